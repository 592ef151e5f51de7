"""SOAP in JAX. The devices divide the tensors of each shape among them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from algorithmic_efficiency.submissions._shared.jax_tensors import Arrangement, tensor_by_tensor
from algorithmic_efficiency.submissions._shared.jax_training import Optimizer, Tree, define
from algorithmic_efficiency.submissions._shared.schedules import Schedule

from . import rule
from .jax_groups import group_by_group
from .settings import SELF_TUNING, SOAPSettings
from .settings import get_starting_point as get_starting_point


class _Scalars(NamedTuple):
    rate: float
    corrections: tuple[float, float]
    is_first: bool
    refreshes: bool


def soap(settings: SOAPSettings, schedule: Schedule) -> Optimizer:
    def scalars(global_step: int) -> _Scalars:
        if global_step == 0:
            return _Scalars(0.0, (1.0, 1.0), is_first=True, refreshes=False)
        rate = settings.learning_rate * schedule(global_step)
        refreshes = settings.refreshes_bases(global_step)
        return _Scalars(rate, settings.corrections(global_step), False, refreshes)

    def new_state(arranged: Arrangement) -> Tree:
        return rule.new_state(settings, arranged.shape, jnp.zeros, jnp.eye)

    # With a GPU's default, TF32, rotating into a basis and back would not restore the tensor.
    @jax.default_matmul_precision("highest")
    def update_tensor(
        _: Arrangement, param: jax.Array, grad: jax.Array, state: Tree, scalars: _Scalars
    ) -> tuple[jax.Array, Tree]:
        step_grad = jnp.where(scalars.is_first, 0, grad)
        param, state = rule.step(
            settings, param, step_grad, state, scalars.rate, scalars.corrections
        )
        factors, bases = rule.new_factors(settings, grad, state["factors"]), state["bases"]
        branches = (
            lambda: bases,
            lambda: jax.tree.map(lambda old, new: jnp.linalg.qr(new @ old).Q, bases, factors),
            lambda: jax.tree.map(_eigenvectors, factors),
        )
        bases = jax.lax.switch(jnp.where(scalars.is_first, 2, scalars.refreshes), branches)
        return param, state | {"factors": factors, "bases": bases}

    combine = tensor_by_tensor if jax.device_count() == 1 else group_by_group
    return combine(new_state, update_tensor, scalars)


def _eigenvectors(factor: jax.Array) -> jax.Array:
    """Returns the eigenvectors, ordered from the largest eigenvalue down.

    It uses float64: a single gradient's factor has low rank, and float32 may fail to converge.
    """
    # An iterative solver may never terminate on NaN. The weights will show the divergence.
    finite = jnp.isfinite(factor).all()
    matrix = jnp.where(finite, factor, 0)
    with jax.enable_x64(True):
        vectors, _ = jax.lax.linalg.eigh(matrix.astype(jnp.float64), symmetrize_input=False)
        vectors = vectors.astype(factor.dtype)
    return jnp.where(finite, vectors[:, ::-1], jnp.nan)


define(globals(), SELF_TUNING, soap)
