"""Schedule-Free AdamW in JAX. The parameters are x, and y exists only inside the compiled step."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends import observer as observers
from algorithmic_efficiency.backends.jax import sharding
from algorithmic_efficiency.submissions._shared.functions import define
from algorithmic_efficiency.submissions._shared.jax_training import (
    Optimizer,
    Trainer,
    Tree,
    forward,
    zeros_like,
)

from .progress import BATCH_NORM_PERIOD_STEPS, Progress
from .settings import SELF_TUNING, ScheduleFreeSettings


def schedule_free(settings: ScheduleFreeSettings) -> Optimizer:
    v1 = settings.version == "v1"

    def rounded(values: jax.Array) -> jax.Array:
        # v1 rounds to bfloat16 after each operation on v. XLA could drop a pair of casts instead.
        return jax.lax.reduce_precision(values, exponent_bits=8, mantissa_bits=7) if v1 else values

    def lerp(start: Tree, end: Tree, weight: float) -> Tree:
        return jax.tree.map(lambda start, end: start + weight * (end - start), start, end)

    def init(x: Tree) -> Tree:
        # A copy, because x and z are both donated.
        return {"z": jax.tree.map(jnp.copy, x), "v": zeros_like(x, jnp.bfloat16 if v1 else None)}

    def y(x: Tree, state: Tree) -> Tree:
        return lerp(x, state["z"], settings.one_minus_beta1)

    def update(x: Tree, grads: Tree, state: Tree, scalars: Tree) -> tuple[Tree, Tree]:
        step_size, z_weight = scalars

        def update_v(v: jax.Array, grad: jax.Array) -> jax.Array:
            kept = rounded(settings.beta2 * v.astype(grad.dtype))
            return rounded(kept + (1 - settings.beta2) * grad * grad).astype(v.dtype)

        def update_z(z: jax.Array, grad: jax.Array, v: jax.Array, decayed: jax.Array) -> jax.Array:
            root = rounded(rounded(jnp.sqrt(v.astype(grad.dtype))) + settings.epsilon)
            return z - step_size * (grad / root + settings.weight_decay * decayed)

        v = jax.tree.map(update_v, state["v"], grads)
        z = jax.tree.map(update_z, state["z"], grads, v, x if v1 else y(x, state))
        return lerp(x, z, z_weight), {"z": z, "v": v}

    return Optimizer(init, update, gradient_point=y)


class ScheduleFree(Trainer):
    """The optimizer state. `initial` keeps the first weights, if training may restart."""

    def __init__(
        self, workload: spec.Workload, x: Tree, model_state: Tree, settings: ScheduleFreeSettings
    ) -> None:
        self.settings = settings
        self.progress = Progress()
        self.initial = jax.tree.map(np.array, x) if settings.restarts else None
        self.batch_norm_at_x = settings.version == "v2" and bool(jax.tree.leaves(model_state))
        self.gather_statistics = jax.jit(
            lambda *arguments: forward(workload, settings, *arguments)[1],
            out_shardings=sharding.replicated(),
        )
        optimizer = schedule_free(settings)
        super().__init__(
            workload, x, settings, optimizer, update_batch_norm=not self.batch_norm_at_x
        )


def update_params(
    workload: spec.Workload,
    current_param_container: Tree,
    current_params_types: spec.ParameterTypeTree,
    model_state: spec.ModelAuxiliaryState,
    hyperparameters: spec.Hyperparameters,
    batch: dict[str, Any],
    loss_type: spec.LossType,
    optimizer_state: ScheduleFree,
    eval_results: list[tuple[int, dict[str, Any]]],
    global_step: int,
    rng: spec.RandomState,
) -> spec.UpdateReturn:
    """Takes one training step."""
    trainer, x = optimizer_state, current_param_container
    settings, progress = trainer.settings, trainer.progress
    if settings.restarts and progress.restart_if_stalled(workload, eval_results, global_step):
        # On a CPU an array may share the host's memory, so the one to be donated gets a copy.
        x = jax.device_put(jax.tree.map(np.copy, trainer.initial), sharding.replicated())
        trainer.state = trainer.init(x)
    if trainer.batch_norm_at_x and global_step % BATCH_NORM_PERIOD_STEPS == 0:
        model_state = trainer.gather_statistics(x, model_state, batch, rng)
    scalars = progress.advance(settings, workload.step_hint)
    observer = observers.current()
    observer.note_learning_rate(lambda: progress.learning_rate(settings, workload.step_hint))
    x, model_state = trainer.step(workload, x, model_state, batch, global_step, rng, scalars)
    return trainer, x, model_state


define(globals(), "jax", SELF_TUNING, ScheduleFree, update_params)
