"""The gradient step in JAX, compiled together with an algorithm's update."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends.jax import sharding

from .settings import Settings

Tree: TypeAlias = Any


class Optimizer(NamedTuple):
    """An algorithm as pure functions. All but `scalars` are traced, once."""

    # params -> state
    init: Callable[[Tree], Tree]
    # params, gradients, state, scalars -> params, state
    update: Callable[[Tree, Tree, Tree, Any], tuple[Tree, Tree]]
    # global_step -> plain numbers, such as the rate. They are worked out on the host, in double
    # precision and by code that PyTorch can share.
    scalars: Callable[[int], Any] = lambda global_step: ()
    # params, state -> the weights at which the gradient is taken
    gradient_point: Callable[[Tree, Tree], Tree] = lambda params, state: params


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
        self.scalars = optimizer.scalars
        self.init = jax.jit(optimizer.init, out_shardings=everywhere)
        self.state = self.init(params)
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
        if workload.metrics_logger is not None and is_logged(global_step):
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
    scalars = optimizer_state.scalars(global_step)
    params, model_state = optimizer_state.step(
        workload, current_param_container, model_state, batch, global_step, rng, scalars
    )
    return optimizer_state, params, model_state


def is_logged(global_step: int) -> bool:
    """The only steps on which the host may wait for the device."""
    return global_step % 100 == 0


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
    norm = jnp.sqrt(sum(jnp.sum(jnp.square(grad)) for grad in jax.tree.leaves(grads)))
    if settings.grad_clip is not None:
        scale = jnp.minimum(settings.grad_clip / (norm + 1e-6), 1)
        grads = jax.tree.map(lambda grad: grad * scale, grads)
    params, state = optimizer.update(params, grads, state, scalars)
    return params, new_model_state, state, {"loss": loss, "grad_norm": norm}
