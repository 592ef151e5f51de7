"""Adapts an optax transformation to the JAX training step."""

import types
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from . import jax_training
from .jax_training import Optimizer, S, Tree
from .schedules import Schedule
from .settings import ScheduledSettings


def define(
    namespace: dict[str, Any],
    self_tuning: S,
    make: Callable[[optax.Schedule, S], optax.GradientTransformation],
) -> types.SimpleNamespace:
    """Defines a submission from `make(learning_rate, settings)`, which returns a transformation.

    `learning_rate` is an optax schedule. See `functions.define` for the other arguments.
    """
    return jax_training.define(
        namespace,
        self_tuning,
        lambda settings, schedule: as_optimizer(make(rate(settings, schedule), settings)),
    )


def rate(settings: ScheduledSettings, schedule: Schedule) -> optax.Schedule:
    """Returns the learning rate as an optax schedule."""
    return lambda count: settings.learning_rate * schedule(count, jnp)


def as_optimizer(transformation: optax.GradientTransformation) -> Optimizer:
    """Returns the transformation in the form that the training step takes."""

    def init(params: Tree) -> Tree:
        # A state may hold the parameters themselves, and no buffer can be donated twice.
        return jax.tree.map(jnp.copy, transformation.init(params))

    def update(params: Tree, grads: Tree, state: Tree, scalars: Tree) -> tuple[Tree, Tree]:
        updates, state = transformation.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    return Optimizer(init, update, evaluation_point=_schedule_free_average)


def _schedule_free_average(params: Tree, state: Tree) -> Tree | None:
    """Returns the averaged weights if `state` has a schedule-free state in it, or else None.

    That state may be inside a chain. Under a mask, it covers only some of the parameters.
    """

    def is_schedule_free(node: Any) -> bool:
        return isinstance(node, optax.contrib.ScheduleFreeState)

    def average(state: Any, params: Tree) -> Tree:
        def average_leaf(y: jax.Array, z: Any) -> jax.Array:
            if isinstance(z, optax.MaskedNode):
                return y
            return optax.contrib.schedule_free_eval_params(state._replace(z=z), y)

        return jax.tree.map(average_leaf, params, state.z)

    found = list(filter(is_schedule_free, jax.tree.leaves(state, is_leaf=is_schedule_free)))
    for part in found:
        params = average(part, params)
    return params if found else None
