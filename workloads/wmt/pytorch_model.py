"""The Transformer in PyTorch, and its side of the beam search."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.pytorch import layers
from algorithmic_efficiency.backends.pytorch.attention import attend
from algorithmic_efficiency.data.pipeline import Batch

from .._tokens.pytorch_model import TokenWorkload
from . import TransformerConfig, beam_search, network
from .network import NO_DROPOUT, Rates

# Keys and values are kept as one tensor: (2, rows, heads, positions, head width).
# In the search, this adds new ones to the cache and returns all that it holds.
Remember = Callable[[Tensor], Tensor]
# The encoder's keys and values, and their mask.
Source = tuple[Tensor, Tensor]


def _linear(inputs: int, outputs: int, *, bias: bool = False, fused: int = 1) -> nn.Linear:
    layer = nn.Linear(inputs, fused * outputs, bias=bias)
    # Xavier's bound for each of the fused matrices, as in Flax.
    bound = (6 / (inputs + outputs)) ** 0.5
    nn.init.uniform_(layer.weight, -bound, bound)
    if bias:
        nn.init.normal_(layer.bias, std=1e-6)
    return layer


class _Attention(nn.Module):
    def __init__(self, config: TransformerConfig, *, is_cross: bool = False) -> None:
        super().__init__()
        self._config = config
        project = functools.partial(_linear, config.width, config.width)
        if is_cross:
            self.q_proj, self.kv_proj = project(), project(fused=2)
        else:
            self.in_proj = project(fused=3)
        self.out_proj = project()

    def heads(self, projected: Tensor) -> Tensor:
        """Reshapes a projection to (fused matrices, rows, heads, positions, head width)."""
        heads = self._config.heads
        return projected.unflatten(2, (-1, heads, self._config.width // heads)).permute(
            2, 0, 3, 1, 4
        )

    def forward(
        self, x: Tensor, visible: Tensor, rate: float, memory: Tensor | Remember | None = None
    ) -> Tensor:
        if isinstance(memory, Tensor):
            (queries,), (keys, values) = self.heads(self.q_proj(x)), memory
        else:
            projected = self.heads(self.in_proj(x))
            queries, keys, values = projected
            if memory is not None:
                keys, values = memory(projected[1:])
        mixed = attend(
            queries, keys, values, attn_mask=visible, dropout_p=rate, scale=self._config.score_scale
        )
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


class _Layer(nn.Module):
    def __init__(self, config: TransformerConfig, *, in_decoder: bool) -> None:
        super().__init__()
        self._config = config
        self.self_attn = _Attention(config)
        if in_decoder:
            self.multihead_attn = _Attention(config, is_cross=True)
        self.linear1 = _linear(config.width, config.mlp_width, bias=True)
        if config.glu:
            self.linear_glu = _linear(config.width, config.mlp_width, bias=True)
        self.linear2 = _linear(config.mlp_width, config.width, bias=True)
        self.norm1, self.norm2 = layers.layer_norm(config.width), layers.layer_norm(config.width)
        if in_decoder:
            self.norm3 = layers.layer_norm(config.width)

    def _mlp(self, x: Tensor, rate: float) -> Tensor:
        hidden = getattr(torch, self._config.activation)(self.linear1(x))
        if self._config.glu:
            hidden = hidden * self.linear_glu(x)
        return self.linear2(layers.dropout(hidden, rate))

    def forward(
        self,
        x: Tensor,
        rates: Rates,
        visible: Tensor,
        source: Source | None = None,
        remember: Remember | None = None,
    ) -> Tensor:
        """Applies the layer. Only one of the decoder has a `source`."""

        def add(x: Tensor, norm: nn.Module, sublayer: Callable[..., Tensor], *rest: Any) -> Tensor:
            if self._config.pre_ln:
                return x + layers.dropout(sublayer(norm(x), *rest), rates.other)
            return norm(x + layers.dropout(sublayer(x, *rest), rates.other))

        x = add(x, self.norm1, self.self_attn, visible, rates.attention, remember)
        if source is None:
            return add(x, self.norm2, self._mlp, rates.other)
        x = add(x, self.norm2, self.multihead_attn, source[1], rates.attention, source[0])
        return add(x, self.norm3, self._mlp, rates.other)


class _Stack(nn.Module):
    """The encoder's or the decoder's layers, and the norm that closes them."""

    def __init__(self, config: TransformerConfig, *, is_decoder: bool) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            _Layer(config, in_decoder=is_decoder) for _ in range(config.layers)
        )
        self.norm = layers.layer_norm(config.width) if config.pre_ln else nn.Identity()

    def forward(
        self, x: Tensor, rates: Rates, visible: Tensor, sources: Sequence[Source] = ()
    ) -> Tensor:
        """Applies the layers. The decoder gets a source for each of them."""
        for number, layer in enumerate(self.layers):
            x = layer(x, rates, visible, sources[number] if sources else None)
        return self.norm(x)


class _Nested(nn.ModuleDict):
    """Calls its only module. The official parameter names have this further level."""

    def forward(self, *arguments: Any) -> Tensor:
        (module,) = self.values()
        return module(*arguments)


def _stack(name: str, config: TransformerConfig) -> Any:
    return _Nested({name: _Stack(config, is_decoder=name == "decoder")})


class Transformer(nn.Module):
    def __init__(self, config: TransformerConfig, vocab_size: int) -> None:
        super().__init__()
        self.config = config
        self.shared_embedding = nn.Embedding(vocab_size, config.width)
        self.encoder, self.decoder = _stack("encoder", config), _stack("decoder", config)

    def embed(self, ids: Tensor, positions: Tensor | None, rate: float, first: int = 0) -> Tensor:
        """Returns embeddings plus position codes. Without `positions`, they count from `first`."""
        count = functools.partial(torch.arange, device=ids.device)
        columns = count(first, first + ids.shape[1])
        code = network.position_code(torch, columns, count(self.config.width // 2))
        code = code if positions is None else functional.embedding(positions, code)
        return layers.dropout(self.shared_embedding(ids) + code, rate)

    def encode(self, rows: Batch, rates: Rates = NO_DROPOUT) -> list[Tensor]:
        """Returns the keys and values that each layer of the decoder attends to."""
        x = self.embed(rows["inputs"], rows.get("inputs_position"), rates.other)
        x = self.encoder(x, rates, network.visible(rows, "inputs", "inputs"))
        attentions = [layer.multihead_attn for layer in self.decoder.decoder.layers]
        return [attention.heads(attention.kv_proj(x)) for attention in attentions]

    def logits(self, x: Tensor) -> Tensor:
        """Returns the logits for the decoder's output."""
        return functional.linear(x * self.config.width**-0.5, self.shared_embedding.weight)

    def forward(self, rows: Batch, rates: Rates = NO_DROPOUT) -> Tensor:
        memories, targets = self.encode(rows, rates), rows["targets"]
        previous = functional.pad(targets[:, :-1], (1, 0))
        x = self.embed(previous, rows.get("targets_position"), rates.other)
        columns = torch.arange(targets.shape[1], device=targets.device)
        earlier = network.visible(rows, "targets", "targets", columns)
        source = network.visible(rows, "targets", "inputs")
        sources = [(memory, source) for memory in memories]
        return self.logits(self.decoder(x, rates, earlier, sources))


class CachedDecoder:
    """A `beam_search.Step` for these source sentences. To be used without gradients."""

    def __init__(self, model: Transformer, inputs: Tensor) -> None:
        self._model, self._device = model, inputs.device
        used = inputs.any(dim=0).nonzero()
        rows = {"inputs": inputs[:, : int(used.max()) + 1 if len(used) else 1]}
        self._memories = [memory.contiguous() for memory in model.encode(rows)]
        self._source = network.visible(rows, "targets", "inputs")
        *leading, _, head_width = self._memories[0].shape
        shape = (*leading, model.config.max_length * beam_search.BEAMS, head_width)
        self._caches = [memory.new_empty(shape) for memory in self._memories]
        self._rows = np.arange(len(inputs))

    def _keep(self, kept: np.ndarray, slots: int) -> None:
        index, self._rows = torch.from_numpy(kept).to(self._device), self._rows[kept]
        self._source = self._source[index]
        self._memories = [memory[:, index] for memory in self._memories]
        for cache in self._caches:
            cache[:, : len(kept), :, :slots] = cache[:, index, :, :slots]
        self._caches = [cache[:, : len(kept)] for cache in self._caches]

    def __call__(
        self, ids: np.ndarray, ancestors: np.ndarray, is_open: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        model, (beams, slots) = self._model, ancestors.shape[1:]
        # A few sentences take far more steps than the rest.
        if 0 < len(kept := np.flatnonzero(is_open[self._rows])) <= len(self._rows) * 3 // 4:
            self._keep(kept, slots)
        newest, visible = (
            torch.from_numpy(array[self._rows]).to(self._device) for array in (ids, ancestors)
        )

        def remember(cache: Tensor, new: Tensor) -> Tensor:
            cache[..., slots - beams : slots, :] = new
            return cache[..., :slots, :]

        x = model.embed(newest.view(-1, 1), None, 0.0, slots // beams - 1).view(*newest.shape, -1)
        stack = zip(model.decoder.decoder.layers, self._memories, self._caches, strict=True)
        for layer, memory, cache in stack:
            source = memory, self._source
            x = layer(x, NO_DROPOUT, visible[:, None], source, functools.partial(remember, cache))
        logits = model.logits(model.decoder.decoder.norm(x))
        best = logits.log_softmax(dim=-1).topk(min(beam_search.CANDIDATES, logits.shape[-1]))
        shape = (*ids.shape, best.values.shape[-1])
        scores, next_ids = np.full(shape, -np.inf), np.zeros(shape, np.int64)
        scores[self._rows], next_ids[self._rows] = (part.numpy(force=True) for part in best)
        return scores, next_ids


class Workload(network.TwoDropoutRates, TokenWorkload):
    output_layer = "shared_embedding"

    def build_model(self) -> nn.Module:
        return Transformer(self.model_config, self.pipeline.num_outputs)

    def model_fn(
        self,
        params: spec.ParameterContainer,
        augmented_and_preprocessed_input_batch: dict[str, spec.Tensor],
        *args: Any,
        **kwargs: Any,
    ) -> tuple[spec.Tensor, spec.ModelAuxiliaryState]:
        rows = network.model_inputs(augmented_and_preprocessed_input_batch)
        return super().model_fn(params, {"inputs": rows}, *args, **kwargs)

    @torch.no_grad()
    def translate(
        self, params: spec.ParameterContainer, inputs: Tensor, wanted: int = 1
    ) -> beam_search.Hypotheses:
        # Inside the wrappers that distribute and compile it, as each rank stops when it is done.
        model = next(module for module in params.modules() if isinstance(module, Transformer))
        is_real = inputs.any(dim=1).numpy(force=True)
        step = CachedDecoder(model, inputs)
        return beam_search.search(step, is_real, self.model_config.max_length, wanted=wanted)

    def eval_outputs(
        self, params: spec.ParameterContainer, model_state: spec.ModelAuxiliaryState, batch: Batch
    ) -> Any:
        logits = super().eval_outputs(params, model_state, batch)
        outputs = {
            "loss": self.loss_fn(batch["targets"], logits)["per_example"],
            "predicted": logits.argmax(dim=-1),
        }
        del logits
        return {**outputs, "translations": self.translate(params, batch["inputs"]).ids[:, 0, 1:]}
