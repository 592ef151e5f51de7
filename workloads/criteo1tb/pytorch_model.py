"""DLRM's parameters and loss in PyTorch."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import nn
from torch.nn import functional

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.pytorch import layers
from algorithmic_efficiency.backends.pytorch.workload import PyTorchWorkload, masked_loss

from . import CATEGORIES, COUNTS, TABLE_CHUNKS, DlrmConfig


class _Joined(torch.autograd.Function):
    """`torch.cat` of tensors that already follow each other in memory, so without a copy."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*chunks: torch.Tensor) -> torch.Tensor:
        rows, width = chunks[0].shape
        return chunks[0].detach().as_strided((len(chunks) * rows, width), (width, 1))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return gradient.chunk(TABLE_CHUNKS)


def _are_adjacent(chunks: Sequence[torch.Tensor]) -> bool:
    return all(type(chunk) is nn.Parameter and chunk.is_contiguous() for chunk in chunks) and all(
        first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()
        and first.data_ptr() + first.nbytes == second.data_ptr()
        for first, second in itertools.pairwise(chunks)
    )


def _look_up(chunks: Sequence[torch.Tensor], rows: torch.Tensor) -> torch.Tensor:
    if not torch.compiler.is_compiling() and _are_adjacent(chunks):
        return functional.embedding(rows, _Joined.apply(*chunks))
    # A submission has copied the model or replaced its tensors. This is slower, but exact.
    owner, rows = rows.unsqueeze(-1) // len(chunks[0]), rows % len(chunks[0])
    vectors = functional.embedding(rows, chunks[0])
    for number, chunk in enumerate(chunks[1:], 1):
        vectors = torch.where(owner == number, functional.embedding(rows, chunk), vectors)
    return vectors


def _dense(inputs: int, outputs: int, init_kernel: Callable[[torch.Tensor], Any]) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    init_kernel(layer.weight)
    nn.init.normal_(layer.bias, std=outputs**-0.5)
    return layer


class _Dropout(nn.Module):
    def forward(self, values: torch.Tensor, rate: float) -> torch.Tensor:
        return layers.dropout(values, rate)


class _Block(nn.Module):
    def __init__(self, stages: list[nn.Module], is_residual: bool) -> None:
        super().__init__()
        self.module, self._is_residual = _Mlp(*stages), is_residual

    def forward(self, values: torch.Tensor, dropout_rate: float) -> torch.Tensor:
        branch = self.module(values, dropout_rate)
        return values + branch if self._is_residual else branch


class _Mlp(nn.Sequential):
    def forward(self, input: torch.Tensor, dropout_rate: float = 0.0) -> torch.Tensor:
        for stage in self:
            takes_rate = isinstance(stage, _Dropout | _Block)
            input = stage(input, dropout_rate) if takes_rate else stage(input)
        return input


def _mlp(config: DlrmConfig, inputs: int, is_top: bool) -> _Mlp:
    widths = config.top_widths if is_top else config.bottom_widths
    init_kernel = nn.init.xavier_normal_ if is_top else nn.init.xavier_uniform_
    blocks: list[list[nn.Module]] = []
    for fan_in, fan_out in itertools.pairwise([inputs, *widths]):
        blocks.append([_dense(fan_in, fan_out, init_kernel), nn.ReLU(inplace=True)])
        if config.has_layer_norm:
            blocks[-1].append(layers.layer_norm(fan_out))
    if is_top:
        blocks[-1].append(_Dropout())
        blocks.append([_dense(widths[-1], 1, init_kernel)])
    if config.is_residual:
        return _Mlp(*(_Block(block, 0 < n < len(widths)) for n, block in enumerate(blocks)))
    return _Mlp(*itertools.chain(*blocks))


class Dlrm(nn.Module):
    """The table is four parameters, as optimizers expect, which lie in one piece of memory."""

    def __init__(self, config: DlrmConfig) -> None:
        super().__init__()
        self._config = config
        table = torch.empty(config.vocab_size, config.embedding_width)
        for number, chunk in enumerate(table.uniform_(0, config.table_scale).chunk(TABLE_CHUNKS)):
            parameter = nn.Parameter()
            # Through `data`, or an update of one chunk would count as a change of them all.
            parameter.data = chunk
            self.register_parameter(f"embedding_chunk_{number}", parameter)
        self.bot_mlp = _mlp(config, COUNTS, is_top=False)
        pairs = (CATEGORIES + 1) * (CATEGORIES + 2) // 2
        features = CATEGORIES * config.embedding_width if config.is_residual else pairs
        self.top_mlp = _mlp(config, config.bottom_widths[-1] + features, is_top=True)
        self.embed_ln = layers.layer_norm(config.embedding_width) if config.has_layer_norm else None

    def _chunks(self) -> list[torch.Tensor]:
        return [getattr(self, f"embedding_chunk_{number}") for number in range(TABLE_CHUNKS)]

    def _apply(self, fn: Callable[..., Any], recurse: bool = True) -> Self:
        """Joins the chunks again after a move to another device or type."""
        super()._apply(fn, recurse)
        chunks = self._chunks()
        if all(type(chunk) is nn.Parameter for chunk in chunks) and not _are_adjacent(chunks):
            table = torch.cat([chunk.detach() for chunk in chunks])
            for chunk, place in zip(chunks, table.chunk(TABLE_CHUNKS), strict=True):
                chunk.data = place
        return self

    def forward(self, inputs: torch.Tensor, dropout_rate: float = 0.0) -> torch.Tensor:
        layers.stop_in_place_if_hooked(self)
        counts, ids = inputs.split([COUNTS, CATEGORIES], dim=1)
        bottom = self.bot_mlp(counts)
        features = _look_up(self._chunks(), ids.int() % self._config.vocab_size)
        if self.embed_ln is not None:
            features = self.embed_ln(features)
        if not self._config.is_residual:
            vectors = torch.cat([bottom.unsqueeze(1), features], dim=1)
            count = CATEGORIES + 1
            first, second = torch.triu_indices(count, count, device=inputs.device)
            features = (vectors @ vectors.mT).flatten(1).index_select(1, first * count + second)
        return self.top_mlp(torch.cat([bottom, features.flatten(1)], dim=1), dropout_rate)


class Workload(PyTorchWorkload):
    def build_model(self) -> nn.Module:
        model = Dlrm(self.model_config)
        # The layers of the MLPs are only numbered, so their names do not tell what they are.
        named = dict(model.named_modules())
        self._norms = {name for name, layer in named.items() if isinstance(layer, nn.LayerNorm)}
        *_, self.output_layer = (n for n, layer in named.items() if isinstance(layer, nn.Linear))
        return model

    def parameter_type(self, name: str) -> spec.ParameterType:
        layer, _, leaf = name.rpartition(".")
        if not layer:
            return spec.ParameterType.EMBEDDING
        return super().parameter_type(f"norm.{leaf}" if layer in self._norms else leaf)

    def loss_fn(
        self,
        label_batch: torch.Tensor,
        logits_batch: torch.Tensor,
        mask_batch: torch.Tensor | None = None,
        label_smoothing: float = 0.0,
    ) -> dict[str, torch.Tensor]:
        """Returns the binary cross-entropy. The benchmark ignores label smoothing here."""
        labels, logits = label_batch.flatten().float(), logits_batch.flatten()
        if mask_batch is not None:
            mask_batch = mask_batch.flatten()
            labels = labels.where(mask_batch != 0, 0)
        losses = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
        return masked_loss(losses, mask_batch)
