"""The gradient step in JAX, compiled together with an algorithm's update."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.jax import sharding
from algorithmic_efficiency.errors import InputError

from .functions import complete
from .schedules import Schedule
from .settings import ScheduledSettings, Settings

Tree: TypeAlias = Any
S = TypeVar("S", bound=ScheduledSettings)


class Optimizer(NamedTuple):
    """An algorithm as pure functions. All but `scalars` and `report` are traced, once."""

    # params -> state
    init: Callable[[Tree], Tree]
    # params, gradients, state, scalars -> params, state
    update: Callable[[Tree, Tree, Tree, Any], tuple[Tree, Tree]]
    # global_step -> plain numbers, such as the rate. They are worked out on the host, in double
    # precision and by code that PyTorch can share.
    scalars: Callable[[int], Any] = lambda global_step: ()
    # params, state -> the weights at which the gradient is taken
    gradient_point: Callable[[Tree, Tree], Tree] = lambda params, state: params
    # that point, its gradients, their norm -> a second point, whose gradients are used instead
    second_point: Callable[[Tree, Tree, jax.Array], Tree] | None = None
    # params, state -> the weights to evaluate, or None if those are the parameters
    evaluation_point: Callable[[Tree, Tree], Tree | None] = lambda params, state: None
    # state -> None. Called on the host at each logged step, to warn of what a compiled one cannot.
    report: Callable[[Tree], None] = lambda state: None


def define(
    namespace: dict[str, Any], self_tuning: S, make_optimizer: Callable[[S, Schedule], Optimizer]
) -> None:
    """Gives a module the functions of a submission."""

    def init_optimizer_state(
        workload: spec.Workload,
        model_params: Tree,
        model_state: spec.ModelAuxiliaryState,
        hyperparameters: spec.Hyperparameters,
        rng: spec.RandomState,
    ) -> Trainer:
        if hasattr(model_params, "named_parameters"):
            raise InputError(
                "This submission is written for jax, but --framework is pytorch. "
                "Pass --framework=jax, or name another file."
            )
        settings = self_tuning.at(hyperparameters)
        optimizer = make_optimizer(settings, settings.schedule(workload.step_hint))
        return Trainer(workload, model_params, settings, optimizer)

    complete(namespace, self_tuning, init_optimizer_state, update_params, prepare_for_eval)


class Trainer:
    """The optimizer state that `update_params` expects. The compiled step is freed with it."""

    def __init__(
        self,
        workload: spec.Workload,
        params: Tree,
        settings: Settings,
        optimizer: Optimizer,
        *,
        update_batch_norm: bool = True,
    ) -> None:
        everywhere = sharding.replicated()
        self.scalars, self._report = optimizer.scalars, optimizer.report
        self.evaluation_point = jax.jit(optimizer.evaluation_point, out_shardings=everywhere)
        # The parameters, while other weights stand in for them to be evaluated.
        self.parked: Tree | None = None
        self.init = jax.jit(optimizer.init, out_shardings=everywhere)
        self.state = self.init(params)
        evaluated = jax.eval_shape(optimizer.evaluation_point, params, self.state)
        self.swaps_for_evaluation = evaluated is not None
        self._step = jax.jit(
            functools.partial(_step, workload, settings, optimizer, update_batch_norm),
            # The batch stays as the harness has placed it.
            in_shardings=(everywhere, everywhere, everywhere, None, everywhere, everywhere),
            out_shardings=everywhere,
            donate_argnums=(0, 1, 2),
        )

    def step(
        self,
        workload: spec.Workload,
        params: Tree,
        model_state: Tree,
        batch: dict[str, Any],
        global_step: int,
        rng: spec.RandomState,
        scalars: Any,
    ) -> tuple[Tree, Tree]:
        """Returns the new parameters and model state. The old ones are donated."""
        params, model_state, self.state, metrics = self._step(
            params, model_state, self.state, batch, rng, scalars
        )
        # The only steps on which the host may wait for the device.
        if global_step % 100 == 0:
            self._report(self.state)
            if workload.metrics_logger is not None:
                workload.metrics_logger.append_scalar_metrics(jax.device_get(metrics), global_step)
        return params, model_state


def update_params(
    workload: spec.Workload,
    current_param_container: Tree,
    current_params_types: spec.ParameterTypeTree,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    batch: dict[str, Any],
    loss_type: spec.LossType,
    optimizer_state: Trainer,
    eval_results: list[tuple[int, dict[str, Any]]],
    global_step: int,
    rng: spec.RandomState,
) -> spec.UpdateReturn:
    trainer, params = optimizer_state, current_param_container
    if trainer.parked is not None:
        params, trainer.parked = trainer.parked, None
    scalars = trainer.scalars(global_step)
    return trainer, *trainer.step(workload, params, model_state, batch, global_step, rng, scalars)


def prepare_for_eval(
    workload: spec.Workload,
    current_param_container: Tree,
    current_params_types: spec.ParameterTypeTree,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    loss_type: spec.LossType,
    optimizer_state: Trainer,
    eval_results: list[tuple[int, dict[str, Any]]],
    global_step: int,
    rng: spec.RandomState,
) -> spec.UpdateReturn:
    trainer, params = optimizer_state, current_param_container
    if trainer.swaps_for_evaluation and trainer.parked is None:
        trainer.parked, params = params, trainer.evaluation_point(params, trainer.state)
    return trainer, params, model_state


def zeros_like(tree: Tree, dtype: Any = None) -> Tree:
    return jax.tree.map(lambda leaf: jnp.zeros_like(leaf, dtype), tree)


def forward(
    workload: spec.Workload,
    settings: Settings,
    params: Tree,
    model_state: Tree,
    batch: dict[str, Any],
    rng: spec.RandomState,
    *,
    update_batch_norm: bool = True,
) -> tuple[spec.Tensor, Tree]:
    """A training pass. Batch norm uses the batch's statistics whether or not it records them."""
    return workload.model_fn(
        params,
        batch,
        model_state,
        spec.ForwardPassMode.TRAIN,
        rng,
        update_batch_norm=update_batch_norm,
        dropout_rate=settings.dropout_rate,
        use_running_average_bn=False,
    )


def _step(
    workload: spec.Workload,
    settings: Settings,
    optimizer: Optimizer,
    update_batch_norm: bool,
    params: Tree,
    model_state: Tree,
    state: Tree,
    batch: dict[str, Any],
    rng: spec.RandomState,
    scalars: Any,
) -> tuple[Tree, Tree, Tree, dict[str, jax.Array]]:
    def mean_loss(point: Tree) -> tuple[jax.Array, Tree]:
        logits, new_model_state = forward(
            workload, settings, point, model_state, batch, rng, update_batch_norm=update_batch_norm
        )
        losses = workload.loss_fn(
            label_batch=batch["targets"],
            logits_batch=logits,
            mask_batch=batch.get("weights"),
            label_smoothing=settings.label_smoothing,
        )
        # A batch without one valid label has a gradient of 0, not 0 / 0.
        count = losses["n_valid_examples"]
        return losses["summed"] / jnp.where(count > 0, count, 1), new_model_state

    point = optimizer.gradient_point(params, state)
    (loss, new_model_state), grads = jax.value_and_grad(mean_loss, has_aux=True)(point)
    norm = used_norm = _norm(grads)
    if optimizer.second_point is not None:
        # The same key gives the same dropout masks, and the first pass's model state is kept.
        grads, _ = jax.grad(mean_loss, has_aux=True)(optimizer.second_point(point, grads, norm))
        used_norm = _norm(grads)
    if settings.grad_clip is not None:
        scale = jnp.minimum(settings.grad_clip / (used_norm + 1e-6), 1)
        grads = jax.tree.map(lambda grad: grad * scale, grads)
    params, state = optimizer.update(params, grads, state, scalars)
    return params, new_model_state, state, {"loss": loss, "grad_norm": norm}


def _norm(grads: Tree) -> jax.Array:
    return jnp.sqrt(sum(jnp.sum(jnp.square(grad)) for grad in jax.tree.leaves(grads)))
