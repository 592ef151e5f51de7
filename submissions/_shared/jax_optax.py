"""An optax transformation as an algorithm."""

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
) -> None:
    """Gives a module the functions of a submission. `make` gets the rate as an optax schedule."""
    jax_training.define(
        namespace,
        self_tuning,
        lambda settings, schedule: as_optimizer(make(rate(settings, schedule), settings)),
    )


def rate(settings: ScheduledSettings, schedule: Schedule) -> optax.Schedule:
    return lambda count: settings.learning_rate * schedule(count, jnp)


def as_optimizer(transformation: optax.GradientTransformation) -> Optimizer:
    def init(params: Tree) -> Tree:
        # A state may hold the parameters themselves, and no buffer can be donated twice.
        return jax.tree.map(jnp.copy, transformation.init(params))

    def update(params: Tree, grads: Tree, state: Tree, scalars: Tree) -> tuple[Tree, Tree]:
        updates, state = transformation.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    return Optimizer(init, update, evaluation_point=_schedule_free_average)


def _schedule_free_average(params: Tree, state: Tree) -> Tree | None:
    """The state may lie inside a chain, and under a mask it covers only some of the parameters."""

    def is_schedule_free(node: Any) -> bool:
        return isinstance(node, optax.contrib.ScheduleFreeState)

    def average(state: Any, params: Tree) -> Tree:
        def one(y: jax.Array, z: Any) -> jax.Array:
            if isinstance(z, optax.MaskedNode):
                return y
            return optax.contrib.schedule_free_eval_params(state._replace(z=z), y)

        return jax.tree.map(one, params, state.z)

    found = list(filter(is_schedule_free, jax.tree.leaves(state, is_leaf=is_schedule_free)))
    for part in found:
        params = average(part, params)
    return params if found else None
