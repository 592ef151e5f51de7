"""PyTorch's fused attention, with the second derivatives that its kernels lack."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, *, fused: bool = True, **options: Any
) -> Tensor:
    """Returns `scaled_dot_product_attention` of the arguments, in a twice differentiable form.

    An ordinary backward pass uses the fused kernel. One with `create_graph=True` forms the whole
    matrix of attention weights, and so do forward mode and the transforms of `torch.func`.
    Without `fused`, every pass does.
    """

    def attention(*inputs: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(*inputs, **options)  # type: ignore[arg-type]

    inputs = queries, keys, values
    if fused and torch.compiler.is_compiling():
        # A compiled model has no second derivatives in any case.
        return attention(*inputs)
    if not fused or torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        with sdpa_kernel(SDPBackend.MATH):
            return attention(*inputs)
    mixed = attention(*inputs)
    # A dropout mask cannot be drawn again. On a CPU, PyTorch fuses no attention that has one.
    if not mixed.requires_grad or options.get("dropout_p"):
        return mixed
    return _DifferentiableBackward.apply(mixed, attention, *inputs)


class _DifferentiableBackward(torch.autograd.Function):
    """Passes a fused kernel's result on, and takes over a backward pass that builds a graph."""

    @staticmethod
    def forward(context: Any, mixed: Tensor, attention: Any, *inputs: Tensor) -> Tensor:
        context.attention = attention
        # The kernel keeps these too, so they take no further memory.
        context.save_for_backward(*inputs)
        return mixed.view_as(mixed)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,) = gradients
        if not torch.is_grad_enabled():
            return gradient, None, None, None, None
        # Autocast may have given the kernel another dtype than the inputs have.
        inputs = [saved.to(gradient.dtype) for saved in context.saved_tensors]
        with sdpa_kernel(SDPBackend.MATH):
            _, pull_back, *_ = torch.func.vjp(context.attention, *inputs)
        return None, None, *pull_back(gradient)
