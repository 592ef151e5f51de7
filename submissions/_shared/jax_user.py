"""Adapts a user's optax transformation to the training step."""

import contextvars
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.jax import observer as observers

from . import jax_optax, user_settings
from .jax_training import Objective, Optimizer, Trainer, Tree
from .user_settings import LOWEST_FRACTION, UserSettings

# While a step is traced, what the user's schedule function returned on the host for that step.
_fraction: contextvars.ContextVar[Any] = contextvars.ContextVar("fraction")


def make_trainer(
    make_optimizer: Callable[[optax.Schedule, Any], Any],
    workload: spec.Workload,
    params: Tree,
    model_state: Tree,
    settings: UserSettings,
) -> Trainer:
    """Calls the user's function, and returns the optimizer state of one trial."""
    schedule = settings.schedule(workload.step_hint)
    is_on_host = callable(settings.schedule_name)

    def rate(count: Any) -> jax.Array:
        observers.current().schedule_is_used = True
        fraction = _fraction.get(schedule(0)) if is_on_host else schedule(count, jnp)
        return settings.learning_rate * jnp.maximum(fraction, LOWEST_FRACTION)

    label = functools.partial(label_parameters, workload)
    made = make_optimizer(
        rate, settings.hyperparameters(workload.step_hint, label_parameters=label)
    )
    user_settings.check_returned(made, "an optax.GradientTransformation", ("init", "update"))
    optimizer = _as_optimizer(made, params)
    if is_on_host:
        optimizer = optimizer._replace(scalars=schedule)
    averages = jax.eval_shape(lambda p: optimizer.evaluation_point(p, optimizer.init(p)), params)
    at_average = averages is not None and bool(jax.tree.leaves(model_state))
    trainer = Trainer(workload, params, settings, optimizer, update_batch_norm=not at_average)
    if at_average:
        trainer.keep_batch_norm_at_average(workload, settings)
    # MultiSteps counts only some of the steps, and so lags behind on the schedule.
    if is_on_host or not _has_state(trainer.state, optax.MultiStepsState):
        observer = observers.current()
        observer.learning_rate = lambda step: (
            settings.learning_rate * max(schedule(step), LOWEST_FRACTION)
            if observer.schedule_is_used
            else None
        )
    return trainer


def label_parameters(workload: spec.Workload, params: Tree) -> Tree:
    """Returns "hidden" for each hidden matrix and "other" for the rest, for `optax.partition`."""

    def label(path: Any, param: jax.Array, kind: spec.ParameterType) -> str:
        # The output layer of a user's model may lie inside other modules.
        layers = {path[0].key, "/".join(part.key for part in path[:-1])}
        name, is_output = jax.tree_util.keystr(path), any(map(workload.is_output_params, layers))
        is_hidden = user_settings.is_hidden_matrix(name, kind, param.ndim, is_output)
        return "hidden" if is_hidden else "other"

    return jax.tree.map_with_path(label, params, workload.model_params_types)


def _as_optimizer(transformation: Any, params: Tree) -> Optimizer:
    """Extends `jax_optax.as_optimizer` to those that need the loss, and to Lookahead."""

    def apply(params: Tree, grads: Tree, state: Tree, scalars: Any, loss: Objective) -> Any:
        def value_fn(point: Tree, obj_fn: Any = None, grad_fn: Any = None) -> jax.Array:
            # optax's line searches refuse every extra argument that this function does not name.
            return loss.function(point)

        offered = {
            "value": loss.value,
            "grad": grads,
            "value_fn": value_fn,
            "obj_fn": loss.function,
            "grad_fn": lambda point, _: jax.grad(loss.function)(point),
        }
        token = _fraction.set(scalars)
        try:
            extra = accepted(transformation.update, offered)
            updates, state = transformation.update(grads, state, params, **extra)
        finally:
            _fraction.reset(token)
        return optax.apply_updates(params, updates), state

    plain = jax_optax.as_optimizer(transformation)
    if not _has_state(jax.eval_shape(transformation.init, params), optax.LookaheadState):
        return plain._replace(update_with_loss=apply)

    # The model holds the fast weights, and the state the slow ones, which are evaluated.
    def init(fast: Tree) -> Tree:
        state = plain.init(optax.LookaheadParams.init_synced(fast))
        return {"slow": jax.tree.map(jnp.copy, fast), "state": state}

    def apply_to_both(fast: Tree, grads: Tree, state: Tree, *others: Any) -> Any:
        both = optax.LookaheadParams(fast=fast, slow=state["slow"])
        both, inner = apply(both, grads, state["state"], *others)
        return both.fast, {"slow": both.slow, "state": inner}

    return plain._replace(
        init=init,
        update_with_loss=apply_to_both,
        evaluation_point=lambda fast, state: jax.tree.map(jnp.copy, state["slow"]),
    )


def _has_state(state: Tree, kind: type) -> bool:
    def is_its_state(node: Any) -> bool:
        return isinstance(node, kind)

    return any(map(is_its_state, jax.tree.leaves(state, is_leaf=is_its_state)))


def accepted(function: Callable[..., Any], offered: dict[str, Any]) -> dict[str, Any]:
    """Returns the keyword arguments that `function` takes, after its three positional ones."""
    parameters = list(inspect.signature(function).parameters.values())
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        return offered
    return {each.name: offered[each.name] for each in parameters[3:] if each.name in offered}
