"""Running a model without keeping its activations, which the backward pass computes again."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch._subclasses.fake_tensor import is_fake

from algorithmic_efficiency.backends import micro_batches, nesting
from algorithmic_efficiency.errors import InputError


class _Layers:
    """How `in_parts` runs a layer. torch.compile can read this, and not a context variable."""

    count = 1
    check: Callable[[], None] | None = None


def in_parts(function: Callable[..., Any], *arguments: Any) -> Any:
    """Returns `function(*arguments)`, for a function that treats each example by itself.

    A model whose batch norm spans the micro-batches calls its other layers through this. They then
    run on one micro-batch at a time, and keep only their inputs.
    """
    if _Layers.count == 1:
        return function(*arguments)

    def parts_of(leaf: Any, _path: str) -> Iterator[Any]:
        # Indexing would give each part a gradient of the whole batch's size.
        return iter(leaf.unbind()) if micro_batches.has_rows(leaf) else itertools.repeat(leaf)

    remaining = nesting.map_leaves(parts_of, micro_batches.stack(arguments, _Layers.count))
    outputs = []
    for _ in range(_Layers.count):
        part = nesting.map_leaves(lambda parts, _: next(parts), remaining)
        outputs.append(recomputed(function, *part, check=_Layers.check))
    return nesting.combine(lambda parts: torch.cat(list(parts)), outputs)


@contextlib.contextmanager
def dividing_layers(count: int, check: Callable[[], None]) -> Iterator[None]:
    """Makes `in_parts` use `count` parts inside the block. `check` is as for `recomputed`."""
    _Layers.count, _Layers.check = count, check
    try:
        yield
    finally:
        _Layers.count, _Layers.check = 1, None


def recomputed(
    function: Callable[..., Any], *arguments: Any, check: Callable[[], None] | None = None
) -> Any:
    """Returns `function(*arguments)`. The backward pass calls `check`, and then calls it again."""
    if not torch.is_grad_enabled():
        return function(*arguments)
    from torch.utils.checkpoint import checkpoint

    if check is None or torch.compiler.is_compiling():
        return checkpoint(function, *arguments, use_reentrant=False)
    has_run = False

    def checked(*given: Any) -> Any:
        nonlocal has_run
        if has_run:
            check()
        has_run = True
        return function(*given)

    # From a tensor among its arguments, `checkpoint` learns whose random generator to rewind.
    return checkpoint(checked, *arguments, use_reentrant=False)


class WeightsCheck:
    """Raises InputError when called, if the weights are no longer those that it was made with."""

    def __init__(self, model: nn.Module) -> None:
        self._model, self._checked_in = model, -1
        self._norms = self._measure()

    @torch.no_grad()
    def _measure(self) -> torch.Tensor:
        # Many optimizers write to `.data`, which leaves a tensor's version as it was.
        return torch.stack(torch._foreach_norm(list(self._model.parameters()))).nan_to_num()

    def __call__(self) -> None:
        backward_pass = torch._C._current_graph_task_id()
        if backward_pass >= 0 and backward_pass == self._checked_in:
            return
        self._checked_in = backward_pass
        has_values = not (self._norms.is_meta or is_fake(self._norms))
        if has_values and not torch.equal(self._norms, self._measure()):
            raise InputError(
                "The submission has changed the weights between model_fn and its backward pass. "
                "With --micro_batches that pass runs the model again, and would give another "
                "gradient. Call backward before changing them, or drop the flag."
            )


class Buffers:
    """A model's buffers as they were when a batch began, which is how each of K ranks has them."""

    def __init__(self, model: nn.Module) -> None:
        self._saved = [
            (layer._buffers, name, buffer.clone())
            for layer in model.modules()
            for name, buffer in layer._buffers.items()
            if buffer is not None
        ]

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Gives the model copies of them inside the block, and then its own buffers back."""
        own = [(holder, name, holder[name]) for holder, name, _ in self._saved]
        for holder, name, saved in self._saved:
            holder[name] = saved.clone()
        try:
            yield
        finally:
            for holder, name, buffer in own:
                holder[name] = buffer


class DeferredLogits:
    """Stands for logits that may be too large to hold. `loss_fn` computes them piece by piece.

    Any other use computes them whole, and gives what the tensor itself would.
    """

    def __init__(self, compute: Callable[..., Any]) -> None:
        self.compute = compute

    @functools.cached_property
    def _whole(self) -> torch.Tensor:
        return self.compute()

    @property
    def is_whole(self) -> bool:
        return "_whole" in vars(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = resolved((args, kwargs or {}))
        return function(*args, **kwargs)


def resolved(tree: Any) -> Any:
    """Returns the nesting with the tensor itself in place of any deferred logits."""
    return nesting.map_leaves(
        lambda leaf, _: leaf._whole if isinstance(leaf, DeferredLogits) else leaf, tree
    )


def _forward_operator(name: str) -> None:
    def operator(self: DeferredLogits, *others: Any) -> Any:
        return getattr(self._whole, name)(*resolved(others))

    setattr(DeferredLogits, name, operator)


# Python looks operators up on the class, where `__getattr__` is not asked.
for _name in ("add", "sub", "mul", "truediv", "pow", "matmul"):
    _forward_operator(f"__{_name}__")
    _forward_operator(f"__r{_name}__")
for _name in (
    "neg",
    "abs",
    "len",
    "iter",
    "getitem",
    "setitem",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
):
    _forward_operator(f"__{_name}__")
