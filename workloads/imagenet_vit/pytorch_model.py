"""The vision transformer in PyTorch."""

import torch
from torch import nn

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.pytorch import attention, layers
from algorithmic_efficiency.backends.pytorch.workload import PyTorchImageClassifier

from . import VitConfig
from .positions import position_code


def _projection(width: int, matrices: int = 1) -> nn.Linear:
    """Returns several square projections fused in one layer, each with Xavier initialisation."""
    layer, bound = nn.Linear(width, matrices * width), (3 / width) ** 0.5
    nn.init.uniform_(layer.weight, -bound, bound)
    nn.init.zeros_(layer.bias)
    return layer


def _dense(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.normal_(layer.bias, std=1e-6)
    return layer


def _attend(heads: int, *query_key_value: torch.Tensor) -> torch.Tensor:
    query, key, value = (t.unflatten(-1, (heads, -1)).transpose(1, 2) for t in query_key_value)
    return attention.attend(query, key, value).transpose(1, 2).flatten(2)


class _SelfAttention(nn.Module):
    def __init__(self, config: VitConfig) -> None:
        super().__init__()
        self._heads = config.heads
        self.query, self.key, self.value, self.out = (_projection(config.width) for _ in range(4))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.out(
            _attend(self._heads, self.query(tokens), self.key(tokens), self.value(tokens))
        )


class _Mlp(nn.Module):
    def __init__(self, config: VitConfig, is_gated: bool = False) -> None:
        super().__init__()
        self.linear1 = _dense(config.width, config.mlp_width)
        self.glu_linear = _dense(config.mlp_width, config.mlp_width) if is_gated else None
        self.linear2 = _dense(config.mlp_width, config.width)

    def forward(self, tokens: torch.Tensor, dropout_rate: float) -> torch.Tensor:
        hidden = layers.ACTIVATIONS["gelu"](self.linear1(tokens))
        if self.glu_linear is not None:
            hidden = hidden * self.glu_linear(hidden)
        return self.linear2(layers.dropout(hidden, dropout_rate))


class _Block(nn.Module):
    def __init__(self, config: VitConfig) -> None:
        super().__init__()
        self._norms_first = config.norm == "before"
        self.layer_norm0 = layers.layer_norm(config.width)
        self.self_attention1 = _SelfAttention(config)
        self.layer_norm2 = layers.layer_norm(config.width)
        self.mlp3 = _Mlp(config, config.mlp == "gated")

    def forward(self, tokens: torch.Tensor, rate: float) -> torch.Tensor:
        if self._norms_first:
            tokens = tokens + layers.dropout(self.self_attention1(self.layer_norm0(tokens)), rate)
            return tokens + layers.dropout(self.mlp3(self.layer_norm2(tokens), rate), rate)
        tokens = self.layer_norm0(tokens + layers.dropout(self.self_attention1(tokens), rate))
        return self.layer_norm2(tokens + layers.dropout(self.mlp3(tokens, rate), rate))


class _Encoder(nn.Module):
    def __init__(self, config: VitConfig) -> None:
        super().__init__()
        self.net = nn.ModuleList(_Block(config) for _ in range(config.depth))
        norms_first = config.norm == "before"
        self.encoder_norm = layers.layer_norm(config.width) if norms_first else nn.Identity()

    def forward(self, tokens: torch.Tensor, dropout_rate: float) -> torch.Tensor:
        for block in self.net:
            tokens = block(tokens, dropout_rate)
        return self.encoder_norm(tokens)


class _ProbeAttention(nn.Module):
    def __init__(self, config: VitConfig) -> None:
        super().__init__()
        self._heads = config.heads
        self.q_proj, self.kv_proj, self.out_proj = (_projection(config.width, n) for n in (1, 2, 1))

    def forward(self, probe: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        query = self.q_proj(probe.expand(len(tokens), -1, -1))
        return self.out_proj(_attend(self._heads, query, *self.kv_proj(tokens).chunk(2, dim=-1)))


class _AttentionPooling(nn.Module):
    def __init__(self, config: VitConfig) -> None:
        super().__init__()
        bound = (6 / (1 + config.width)) ** 0.5
        self.probe = nn.Parameter(torch.empty(1, 1, config.width).uniform_(-bound, bound))
        self.mha = _ProbeAttention(config)
        self.layer_norm = layers.layer_norm(config.width)
        self.mlp = _Mlp(config)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        pooled = self.mha(self.probe, tokens)[:, 0]
        return pooled + self.mlp(self.layer_norm(pooled), 0.0)


class Vit(nn.Module):
    _positions: torch.Tensor

    def __init__(self, config: VitConfig, classes: int) -> None:
        super().__init__()
        width, patch = config.width, config.patch_side
        # In the order of the official parameters, not that of their use.
        self.pre_logits = layers.dense(width, width)
        self.conv_patch_extract = layers.lecun(nn.Conv2d(3, width, patch, patch))
        self.encoder = _Encoder(config)
        self.head = nn.Linear(width, classes)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.map = _AttentionPooling(config) if config.pooling == "attention" else None
        self.register_buffer("_positions", torch.tensor(position_code(config)), persistent=False)

    def forward(self, images: torch.Tensor, dropout_rate: float = 0.0) -> torch.Tensor:
        # Otherwise every residual sum would inherit the transposed layout.
        tokens = self.conv_patch_extract(images).flatten(2).transpose(1, 2).contiguous()
        tokens = self.encoder(layers.dropout(tokens + self._positions, dropout_rate), dropout_rate)
        pooled = tokens.mean(dim=1) if self.map is None else self.map(tokens)
        return self.head(self.pre_logits(pooled).tanh())


class Workload(PyTorchImageClassifier):
    output_layer = "head"

    def build_model(self) -> nn.Module:
        return Vit(self.model_config, self.pipeline.num_outputs)

    def parameter_type(self, name: str) -> spec.ParameterType:
        # The pooling head's projections are attention's, as they are in JAX.
        return super().parameter_type(name.replace(".mha.", ".attention."))
