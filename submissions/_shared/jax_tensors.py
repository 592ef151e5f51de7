"""Gives Flax parameters PyTorch's layout, for optimizers that depend on the order of axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from .jax_training import Optimizer, Tree


class Arrangement(NamedTuple):
    """Transposing by `axes` and reshaping to `shape` gives a parameter PyTorch's layout.

    Matrices are the exception: they keep the shape (inputs, outputs).
    """

    name: str
    axes: tuple[int, ...]
    shape: tuple[int, ...]

    @property
    def is_transposed(self) -> bool:
        return list(self.axes) != sorted(self.axes)

    def apply(self, leaf: jax.Array) -> jax.Array:
        return leaf.transpose(self.axes).reshape(self.shape)

    def undo(self, tensor: jax.Array, leaf_shape: Sequence[int]) -> jax.Array:
        tensor = tensor.reshape([leaf_shape[axis] for axis in self.axes])
        return tensor.transpose(np.argsort(self.axes).tolist())


def arrangements(params: Tree) -> list[Arrangement]:
    """Returns the arrangement of each leaf of `params`, in order."""
    return [
        _arrangement(jax.tree_util.keystr(path, simple=True, separator="/"), leaf.shape)
        for path, leaf in jax.tree.leaves_with_path(params)
    ]


def _arrangement(path: str, shape: tuple[int, ...]) -> Arrangement:
    *_, layer, name = "", *path.split("/")
    axes = tuple(range(len(shape)))
    # Flax's attention keeps an axis for the heads, where PyTorch has plain linear layers.
    if layer in ("query", "key", "value") and name == "bias":
        return Arrangement(path, axes, (math.prod(shape),))
    if not name.endswith("kernel") or len(shape) < 3:
        return Arrangement(path, axes, shape)
    if layer in ("query", "key", "value") and len(shape) == 3:
        return Arrangement(path, axes, (shape[0], shape[1] * shape[2]))
    if layer == "out" and len(shape) == 3:
        return Arrangement(path, axes, (shape[0] * shape[1], shape[2]))
    *window, inputs, outputs = axes
    channels = (inputs, outputs) if layer.startswith("ConvTranspose") else (outputs, inputs)
    axes = (*channels, *window)
    return Arrangement(path, axes, tuple(shape[axis] for axis in axes))


def tensor_by_tensor(
    new_state: Callable[[Arrangement], Tree],
    move: Callable[[Arrangement, jax.Array, jax.Array, Tree, Any], tuple[jax.Array, Tree]],
    scalars: Callable[[int], Any],
) -> Optimizer:
    """Returns an optimizer that updates each parameter separately, in PyTorch's layout.

    Args:
      new_state: Returns the initial optimizer state of one parameter.
      move: Like `Optimizer.update` for one parameter, with its arrangement as the first argument.
      scalars: As in `Optimizer`.
    """

    def update(params: Tree, grads: Tree, states: Tree, scalars: Any) -> tuple[Tree, Tree]:
        leaves, structure = jax.tree.flatten(params)
        updated, new_states = [], []
        for arranged, leaf, grad, state in zip(
            arrangements(params), leaves, jax.tree.leaves(grads), states, strict=True
        ):
            new, state = move(arranged, arranged.apply(leaf), arranged.apply(grad), state, scalars)
            updated.append(arranged.undo(new, leaf.shape))
            new_states.append(state)
        return jax.tree.unflatten(structure, updated), new_states

    return Optimizer(lambda params: list(map(new_state, arrangements(params))), update, scalars)
