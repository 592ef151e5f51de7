"""Stand-ins for the PyTorch functions whose memory the CPU's meta kernels would get wrong."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional

# The numbers that an LSTM keeps for its backward pass, for each one of its output. cuDNN's are
# taken to be the four gates, the cell and the output. oneDNN's workspace has more.
_LSTM_KEEPS = {"cuda": 6, "cpu": 9}
# CUDA's autocast computes these in float32, and the CPU's in the type of their input.
_IN_FLOAT32 = ("layer_norm", "group_norm", "softmax", "log_softmax")


@contextlib.contextmanager
def like_those_of(device_type: str) -> Iterator[None]:
    """Makes PyTorch allocate what it would on a device of this type, inside the block."""
    replacements: list[tuple[Any, str, Any]] = [
        (functional, "ctc_loss", _ctc_loss),
        (torch, "lstm", functools.partial(_lstm, torch.lstm, _LSTM_KEEPS[device_type])),
    ]
    if device_type == "cuda":
        attention = functional.scaled_dot_product_attention
        optimizers = importlib.import_module("torch.optim.optimizer")
        replacements += [
            (functional, "scaled_dot_product_attention", functools.partial(_attention, attention)),
            (functional, "dropout", functools.partial(_dropout, functional.dropout)),
            *((functional, name, _in_float32(getattr(functional, name))) for name in _IN_FLOAT32),
            # torch.optim then updates all parameters at once, with a temporary for each.
            (optimizers, "_get_foreach_kernels_supported_devices", lambda: ["cpu"]),
            (Tensor, "is_cpu", False),
        ]
    with contextlib.ExitStack() as undo:
        for owner, name, replacement in replacements:
            undo.enter_context(mock.patch.object(owner, name, replacement))
        yield


class _Fused(torch.autograd.Function):
    """A kernel that keeps its inputs and `kept` further numbers for the backward pass."""

    @staticmethod
    def forward(context: Any, shape: tuple[int, ...], kept: int, *inputs: Tensor) -> Tensor:
        output = inputs[0].new_ones(shape)
        context.save_for_backward(output, inputs[0].new_empty(kept), *inputs)
        return output

    @staticmethod
    def backward(context: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *map(torch.ones_like, context.saved_tensors[2:])


def _ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The real kernel sizes its table by the longest label. This one takes every label as full."""
    frames, rows = log_probs.shape[:2]
    labels = targets.shape[-1] if targets.ndim == 2 else frames
    losses = _Fused.apply((rows,), rows * frames * (2 * labels + 1), log_probs)
    return losses if reduction == "none" else losses.sum()


def _lstm(real: Callable[..., Any], keeps: int, *args: Any, **options: Any) -> Any:
    if len(args) != 3 or options["num_layers"] != 1:
        return real(*args, **options)
    inputs, (hidden, cell), weights = args
    shape = (*inputs.shape[:2], len(hidden) * hidden.shape[2])
    kept = keeps * shape[0] * shape[1] * shape[2] if options["train"] else 0
    return _Fused.apply(shape, kept, inputs, *weights), hidden, cell


def _attention(
    real: Callable[..., Tensor],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    """CUDA's memory-efficient kernel also serves dropout, which no fused kernel of a CPU does."""
    is_fused = torch.backends.cuda.mem_efficient_sdp_enabled() and query.ndim == 4
    if not is_fused or options.get("enable_gqa"):
        return real(query, key, value, attn_mask, dropout_p, is_causal, **options)
    if torch.is_autocast_enabled("cpu"):
        query, key, value = (t.to(torch.get_autocast_dtype("cpu")) for t in (query, key, value))
    if attn_mask is not None:
        attn_mask = attn_mask.to(query.dtype).expand(*query.shape[:3], key.shape[2])
    kernel = torch.ops.aten._scaled_dot_product_efficient_attention
    return kernel(query, key, value, attn_mask, torch.is_grad_enabled(), dropout_p, is_causal)[0]


def _dropout(
    real: Callable[..., Tensor],
    input: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
) -> Tensor:
    """CUDA keeps a byte for each unit, and a CPU a float."""
    if training and 0 < p < 1 and not inplace:
        return torch.native_dropout(input, p, True)[0]
    return real(input, p, training, inplace)


def _in_float32(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def widened(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        is_narrow = torch.is_autocast_enabled("cpu") and input.itemsize < 4
        return function(input.float() if is_narrow else input, *args, **kwargs)

    return widened
