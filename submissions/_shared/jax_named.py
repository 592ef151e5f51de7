"""Makes a submission from nothing but a function that returns an optax transformation."""

import functools
import types
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import optax

from algorithmic_efficiency import spec
from algorithmic_efficiency.errors import InputError

from . import functions, jax_training, jax_user
from .constructor import Constructor, NamedSettings
from .jax_training import Tree


def define(function: Any, label: str, import_object: Callable[[str], Any]) -> types.SimpleNamespace:
    """Returns the functions of a submission. See `Constructor` for the arguments."""
    maker = Constructor(function, label, import_object)
    if (rate_argument := maker.rate) is None:
        raise InputError(
            f"{label} takes no learning rate, so it is at most a part of an optimizer. Write a "
            "function that takes `learning_rate` and returns the whole optax transformation. "
            "Then name that, as FILE.py:FUNCTION."
        )
    rate_name, annotation = rate_argument.name, str(rate_argument.annotation)
    takes_schedule = "Schedule" in annotation or "Callable" in annotation

    def make_state(workload: spec.Workload, params: Tree, state: Tree, settings: Any) -> Any:
        keywords = maker.keywords(settings, workload.step_hint)

        def with_rate(rate: Any) -> Any:
            made = maker.make(**{rate_name: rate}, **keywords)
            if not (hasattr(made, "init") and hasattr(made, "update")):
                raise InputError(
                    f"{label} returned {made!r:.100}. Name a function that returns an "
                    "optax.GradientTransformation."
                )
            return made

        def make(schedule: optax.Schedule, _: Any) -> Any:
            if takes_schedule:
                return with_rate(schedule)
            return _scheduled(with_rate, settings.learning_rate, schedule)

        return jax_user.make_trainer(make, workload, params, state, settings)

    return functions.define(
        {},
        "jax",
        NamedSettings.of(maker.defaults),
        make_state,
        jax_training.update_params,
        jax_training.prepare_for_eval,
    )


def _scheduled(with_rate: Callable[[Any], Any], peak: float, schedule: optax.Schedule) -> Any:
    """Gives each step's rate to a function that may take only a number.

    Unlike with `optax.inject_hyperparams`, the first state is made with the peak, since the rate
    at the start of a warm-up says nothing.
    """

    def init(first: Any, params: Tree) -> Tree:
        return jnp.zeros((), jnp.int32), first.init(params)

    def update(grads: Tree, state: Tree, params: Tree = None, **offered: Any) -> tuple[Tree, Tree]:
        count, inner = state
        step = with_rate(schedule(count)).update
        updates, inner = step(grads, inner, params, **jax_user.accepted(step, offered))
        return updates, (count + 1, inner)

    return optax.GradientTransformationExtraArgs(functools.partial(init, with_rate(peak)), update)
