"""The gradient step in JAX, compiled together with an algorithm's update."""

import functools
import types
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.jax import compilation, sharding
from algorithmic_efficiency.backends.jax import observer as observers

from . import functions
from .schedules import Schedule
from .settings import ScheduledSettings, Settings

Tree: TypeAlias = Any
S = TypeVar("S", bound=ScheduledSettings)


class Objective(NamedTuple):
    """A step's mean loss, and that loss as a function of the weights, with the same dropout."""

    value: jax.Array
    function: Callable[[Tree], jax.Array]


class Optimizer(NamedTuple):
    """An optimizer as pure functions. All but `scalars` and `report` are traced, once."""

    # params -> optimizer state
    init: Callable[[Tree], Tree]
    # params, gradients, optimizer state, scalars -> params, optimizer state
    update: Callable[[Tree, Tree, Tree, Any], tuple[Tree, Tree]]
    # global_step -> Python numbers, such as the learning rate. They are computed on the host, in
    # double precision, by code that PyTorch can share.
    scalars: Callable[[int], Any] = lambda global_step: ()
    # params, optimizer state -> the weights at which the gradient is computed
    gradient_point: Callable[[Tree, Tree], Tree] = lambda params, state: params
    # Those weights, their gradients, the gradient norm -> other weights, at which the gradient is
    # computed again. The update then uses this second gradient, as SAM does.
    second_point: Callable[[Tree, Tree, jax.Array], Tree] | None = None
    # params, optimizer state -> the weights to evaluate, or None to evaluate the parameters
    evaluation_point: Callable[[Tree, Tree], Tree | None] = lambda params, state: None
    # Gets the optimizer state on the host at each logged step. It can log warnings, which the
    # compiled step cannot.
    report: Callable[[Tree], None] = lambda state: None
    # Replaces `update`, and gets the `Objective` after the same arguments.
    update_with_loss: Callable[[Tree, Tree, Tree, Any, Objective], tuple[Tree, Tree]] | None = None
    # Whether `init` and `update` place the optimizer state themselves. Otherwise it is replicated.
    shards_state: bool = False


def define(
    namespace: dict[str, Any], self_tuning: S, make_optimizer: Callable[[S, Schedule], Optimizer]
) -> types.SimpleNamespace:
    """Defines a submission from `make_optimizer(settings, schedule)`. See `functions.define`."""

    def make_state(workload: spec.Workload, params: Tree, _: Tree, settings: S) -> Trainer:
        return make_trainer(workload, params, settings, make_optimizer)

    return functions.define(
        namespace, "jax", self_tuning, make_state, update_params, prepare_for_eval
    )


def make_trainer(
    workload: spec.Workload,
    params: Tree,
    settings: S,
    make_optimizer: Callable[[S, Schedule], Optimizer],
) -> "Trainer":
    """Returns the optimizer state of one trial, on the schedule that `settings` describe."""
    schedule = settings.schedule(workload.step_hint)
    optimizer = make_optimizer(settings, schedule)
    observers.current().learning_rate = lambda step: settings.learning_rate * schedule(step)
    return Trainer(workload, params, settings, optimizer)


class Trainer:
    """The optimizer state that `update_params` expects. The compiled step is freed with it."""

    statistics_at_average: Callable[..., Tree] | None = None

    def __init__(
        self,
        workload: spec.Workload,
        params: Tree,
        settings: Settings,
        optimizer: Optimizer,
        *,
        update_batch_norm: bool = True,
    ) -> None:
        replicated = sharding.replicated()
        self.scalars, self._report = optimizer.scalars, optimizer.report
        self.evaluation_point = jax.jit(optimizer.evaluation_point, out_shardings=replicated)
        # Holds the training weights while other weights, such as an average, are evaluated.
        self.parked: Tree | None = None
        of_state = None if optimizer.shards_state else replicated
        self.init = jax.jit(optimizer.init, out_shardings=of_state)
        self.state = self.init(params)
        evaluated = jax.eval_shape(optimizer.evaluation_point, params, self.state)
        self.swaps_for_evaluation = evaluated is not None
        _prepare_observer(workload, settings, optimizer, update_batch_norm)
        self._step = compilation.jit(
            functools.partial(_step, workload, settings, optimizer, update_batch_norm),
            # The batch keeps the sharding that the harness gave it.
            in_shardings=(replicated, replicated, of_state, None, replicated, replicated),
            out_shardings=(replicated, replicated, of_state, replicated),
            donate_argnums=(0, 1, 2),
        )

    def keep_batch_norm_at_average(self, workload: spec.Workload, settings: Settings) -> None:
        """Makes `update_params` gather the batch-norm statistics at the evaluated weights."""
        average = self.evaluation_point

        def gather(params: Tree, state: Tree, *others: Any) -> Tree:
            return forward(workload, settings, average(params, state), *others)[1]

        self.statistics_at_average = jax.jit(gather, out_shardings=sharding.replicated())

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
        observer = observers.current()
        observer.start_compiled_step(params, self.state, model_state, batch, rng, global_step)
        params, model_state, self.state, metrics = self._step(
            params, model_state, self.state, batch, rng, scalars
        )
        observer.note_loss(metrics["loss"], 1)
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
    """Takes one training step."""
    trainer, params = optimizer_state, current_param_container
    if trainer.parked is not None:
        params, trainer.parked = trainer.parked, None
    if trainer.statistics_at_average and global_step % functions.BATCH_NORM_PERIOD_STEPS == 0:
        model_state = trainer.statistics_at_average(params, trainer.state, model_state, batch, rng)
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
    """Returns the weights to evaluate. The next step switches back to the training weights."""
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
    """Runs the model in training mode, and returns the logits and the new model state.

    Batch norm uses the batch's statistics, even if it does not update its running averages.
    """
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


def _summed_loss(
    workload: spec.Workload,
    settings: Settings,
    update_batch_norm: bool,
    params: Tree,
    model_state: Tree,
    batch: dict[str, Any],
    rng: spec.RandomState,
) -> tuple[jax.Array, tuple[jax.Array, Tree]]:
    """Returns the loss, with the number of examples that it sums and the new model state."""
    logits, new_model_state = forward(
        workload, settings, params, model_state, batch, rng, update_batch_norm=update_batch_norm
    )
    losses = workload.loss_fn(
        label_batch=batch["targets"],
        logits_batch=logits,
        mask_batch=batch.get("weights"),
        label_smoothing=settings.label_smoothing,
    )
    return losses["summed"], (losses["n_valid_examples"], new_model_state)


def _mean(summed: jax.Array, count: jax.Array) -> jax.Array:
    # A batch without one valid label has a gradient of 0, not 0 / 0.
    return summed / jnp.where(count > 0, count, 1)


def _mean_loss(*arguments: Any) -> tuple[jax.Array, Tree]:
    """Takes the arguments of `_summed_loss`, and returns the loss and the new model state."""
    summed, (count, new_model_state) = _summed_loss(*arguments)
    return _mean(summed, count), new_model_state


def _loss_and_gradient(
    workload: Any,
    settings: Settings,
    update_batch_norm: bool,
    params: Tree,
    model_state: Tree,
    batch: dict[str, Any],
    rng: spec.RandomState,
) -> tuple[tuple[jax.Array, Tree], Tree]:
    """Returns the result of `_mean_loss` and its gradient, summed over any micro-batches."""
    fixed = workload, settings, update_batch_norm
    if not getattr(workload, "accumulates", False):
        loss = functools.partial(_mean_loss, *fixed)
        return jax.value_and_grad(loss, has_aux=True)(params, model_state, batch, rng)
    differentiate = jax.value_and_grad(functools.partial(_summed_loss, *fixed), has_aux=True)
    (summed, (count, _)), grads = workload.sum_over_micro_batches(
        functools.partial(differentiate, params, model_state), batch, rng
    )
    return (_mean(summed, count), model_state), jax.tree.map(lambda g: _mean(g, count), grads)


def _prepare_observer(
    workload: spec.Workload, settings: Settings, optimizer: Optimizer, update_batch_norm: bool
) -> None:
    """Gives the diagnostics their functions. Without them, none is ever traced or compiled."""
    observer, replicated = observers.current(), sharding.replicated()
    both = functools.partial(_loss_and_gradient, workload, settings, update_batch_norm)
    observer.gradient_point = jax.jit(optimizer.gradient_point, out_shardings=replicated)
    observer.gradient = jax.jit(
        lambda *arguments: both(*arguments)[1],
        in_shardings=(replicated, replicated, None, replicated),
        out_shardings=replicated,
    )
    observer.parked_weights = lambda trainer: getattr(trainer, "parked", None)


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
    def at(point: Tree) -> tuple[Any, ...]:
        return workload, settings, update_batch_norm, point, model_state, batch, rng

    point = optimizer.gradient_point(params, state)
    (loss, new_model_state), grads = _loss_and_gradient(*at(point))
    norm = used_norm = _global_norm(grads)
    if optimizer.second_point is not None:
        # The same key gives the same dropout masks, and the first pass's model state is kept.
        _, grads = _loss_and_gradient(*at(optimizer.second_point(point, grads, norm)))
        used_norm = _global_norm(grads)
    with compilation.depends_on_hyperparameters():
        if settings.grad_clip is not None:
            scale = jnp.minimum(settings.grad_clip / (used_norm + 1e-6), 1)
            grads = jax.tree.map(lambda grad: grad * scale, grads)
        if optimizer.update_with_loss is None:
            params, state = optimizer.update(params, grads, state, scalars)
        else:
            objective = Objective(loss, lambda point: _mean_loss(*at(point))[0])
            params, state = optimizer.update_with_loss(params, grads, state, scalars, objective)
    return params, new_model_state, state, {"loss": loss, "grad_norm": norm}


def _global_norm(grads: Tree) -> jax.Array:
    return jnp.sqrt(sum(jnp.sum(jnp.square(grad)) for grad in jax.tree.leaves(grads)))
