"""Divides a tensor-by-tensor update among the devices, by stacking the tensors of each shape."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from algorithmic_efficiency.submissions._shared import jax_division
from algorithmic_efficiency.submissions._shared.jax_tensors import Arrangement, arrangements
from algorithmic_efficiency.submissions._shared.jax_training import Optimizer, Tree


def group_by_group(
    new_state: Callable[[Arrangement], Tree],
    move: Callable[[Arrangement, jax.Array, jax.Array, Tree, Any], tuple[jax.Array, Tree]],
    scalars: Callable[[int], Any],
) -> Optimizer:
    """Takes the arguments of `tensor_by_tensor`. `move` must treat equal shapes alike."""

    def grouped(params: Tree, states: list[Tree]) -> Tree:
        groups = _groups(params)
        return {"groups": [_stacked([states[i] for i in group]) for group in groups]}

    def init(params: Tree) -> Tree:
        states = grouped(params, list(map(new_state, arrangements(params))))["groups"]
        stacks = map(_stack_of, _groups(params), states)
        return {"groups": [own.place(state) for own, state in zip(stacks, states, strict=True)]}

    def move_one(arranged: Arrangement, scalars: Any, entry: Tree) -> tuple[jax.Array, Tree]:
        param, grad, state = entry
        return move(arranged, param, grad, state, scalars)

    def update(params: Tree, grads: Tree, state: Tree, scalars: Any) -> tuple[Tree, Tree]:
        # A checkpoint of an earlier release has a list, with the state of each tensor.
        states = (grouped(params, state) if isinstance(state, list) else state)["groups"]
        groups, arranged = _groups(params), arrangements(params)
        stacks = list(map(_stack_of, groups, states))

        def update_own(params: Tree, grads: Tree, states: Tree, scalars: Any) -> tuple[Tree, Tree]:
            leaves, structure = jax.tree.flatten(params)
            both, new_states = (list(leaves), jax.tree.leaves(grads)), []
            for group, own, state in zip(groups, stacks, states, strict=True):
                parts = [
                    own.own_part(jnp.stack([arranged[i].apply(tensors[i]) for i in group]))
                    for tensors in both
                ]
                # A tensor at a time, since the workspace for all at once would outgrow the model.
                one = functools.partial(move_one, arranged[group[0]], scalars)
                moved, state = jax.lax.map(one, (*parts, state))
                for i, tensor in zip(group, own.gather(moved), strict=True):
                    leaves[i] = arranged[i].undo(tensor, leaves[i].shape)
                new_states.append(state)
            return jax.tree.unflatten(structure, leaves), new_states

        divided = jax_division.on_each_device(update_own, stacks)
        params, states = divided(params, grads, states, scalars)
        return params, {"groups": states}

    return Optimizer(init, update, scalars, shards_state=True)


def _groups(params: Tree) -> list[list[int]]:
    """Returns the positions of the leaves of each shape."""
    by_shape: dict[tuple[int, ...], list[int]] = {}
    for position, arranged in enumerate(arrangements(params)):
        by_shape.setdefault(arranged.shape, []).append(position)
    return list(by_shape.values())


def _stacked(states: list[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *states)


def _stack_of(group: list[int], state: Tree) -> jax_division.Stack:
    return jax_division.stack(len(group), is_costly=bool(state["bases"]))
