"""The language model in PyTorch."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.pytorch.attention import attend
from algorithmic_efficiency.data.pipeline import Batch

from .._tokens.pytorch_model import TokenWorkload
from . import EPSILON, INITIAL_STD, LanguageModelConfig, rotation


def _linear(inputs: int, outputs: int, std: float = INITIAL_STD) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=std)
    return layer


class _RmsNorm(nn.RMSNorm):
    def __init__(self, width: int) -> None:
        super().__init__(width, EPSILON)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.float()).to(x.dtype)


class _Attention(nn.Module):
    def __init__(self, config: LanguageModelConfig) -> None:
        super().__init__()
        self._heads = config.heads
        self.attn_scale = nn.Parameter(torch.tensor(config.initial_attention_scale))
        self.w_qkv = _linear(config.width, 3 * config.width)
        self.w_out = _linear(config.width, config.width, config.residual_std)

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.w_qkv(x).unflatten(2, (3, self._heads, -1)).unbind(2)
        counts = [torch.arange(n, device=x.device) for n in (x.shape[1], keys.shape[-1] // 2)]
        queries = rotation.turned_to_unit_length(torch, queries.float(), *counts) * self.attn_scale
        keys = rotation.turned_to_unit_length(torch, keys.float(), *counts)
        mixed = attend(
            queries.to(values.dtype).transpose(1, 2),
            keys.to(values.dtype).transpose(1, 2),
            values.transpose(1, 2),
            is_causal=True,
            scale=1.0,
        )
        return self.w_out(mixed.transpose(1, 2).flatten(2))


class _Mlp(nn.Module):
    def __init__(self, config: LanguageModelConfig) -> None:
        super().__init__()
        self.fc1 = _linear(config.width, 2 * config.mlp_width)
        self.fc2 = _linear(config.mlp_width, config.width, config.residual_std)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(functional.glu(self.fc1(x)))


class _Block(nn.Module):
    def __init__(self, config: LanguageModelConfig) -> None:
        super().__init__()
        self.attn, self.attn_norm = _Attention(config), _RmsNorm(config.width)
        self.mlp, self.mlp_norm = _Mlp(config), _RmsNorm(config.width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attn(self.attn_norm(x))
        return x + self.mlp(self.mlp_norm(x))


class LanguageModel(nn.Module):
    def __init__(self, config: LanguageModelConfig, vocab_size: int, bfloat16: bool) -> None:
        super().__init__()
        self._bfloat16 = bfloat16
        self.embed_tokens = nn.Embedding(vocab_size, config.width)
        nn.init.normal_(self.embed_tokens.weight, std=INITIAL_STD)
        self.layers = nn.ModuleList(_Block(config) for _ in range(config.layers))
        self.out_norm = _RmsNorm(config.width)
        self.lm_head = nn.Linear(config.width, vocab_size, bias=False, device="meta")
        self.lm_head.weight = self.embed_tokens.weight

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # The state dicts of release 0.1 have the tied weight under its first name only.
        if (embedding := state_dict.get(f"{prefix}embed_tokens.weight")) is not None:
            state_dict.setdefault(f"{prefix}lm_head.weight", embedding)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def forward(self, ids: Tensor, dropout_rate: float = 0.0) -> Tensor:
        """Returns the logits. The ids may be one-hot. There is no dropout."""
        x = self.embed_tokens(ids.argmax(dim=-1) if ids.ndim == 3 else ids)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self._bfloat16):
            x = x.bfloat16() if self._bfloat16 else x
            for block in self.layers:
                x = block(x)
            return self.lm_head(self.out_norm(x))


class Workload(TokenWorkload):
    output_layer = "embed_tokens"

    def build_model(self) -> nn.Module:
        is_chosen = self.model_config.uses_bfloat16(self.backend.device_type)
        bfloat16 = is_chosen or self.backend.precision == "bfloat16"
        return LanguageModel(self.model_config, self.pipeline.num_outputs, bfloat16)

    def parameter_type(self, name: str) -> spec.ParameterType:
        return spec.ParameterType.ATTENTION_QKV if "w_qkv" in name else super().parameter_type(name)

    def eval_outputs(
        self, params: spec.ParameterContainer, model_state: spec.ModelAuxiliaryState, batch: Batch
    ) -> Any:
        logits = super().eval_outputs(params, model_state, batch)
        return {"loss": self.loss_fn(batch["targets"], logits)["per_example"]}
