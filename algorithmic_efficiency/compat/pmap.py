"""The `pmap` layout: parameters, model state and training batches have a leading device axis.

Evaluation removes the axis, so that it uses the same code and gives the same numbers as with `jit`.
"""

import inspect
import logging
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import jax_utils

from algorithmic_efficiency import spec
from algorithmic_efficiency.backends import nesting
from algorithmic_efficiency.backends.jax import sharding
from algorithmic_efficiency.backends.workload import BaseWorkload
from algorithmic_efficiency.data.pipeline import Batch, Draw, Pipeline

_log = logging.getLogger(__name__)


class StackingPipeline:
    """Stacks the shards along a new axis, so that indices into a shard stay local to it.

    It is not a subclass of Pipeline, whose default methods would hide the workload's own.
    """

    def __init__(self, plain: Pipeline, micro_batches: int = 1) -> None:
        self.plain, self._each = plain, micro_batches

    def __getattr__(self, name: str) -> Any:
        return getattr(self.plain, name)

    def assemble_training(self, indices: np.ndarray, shard_size: int, draw: Draw) -> Batch:
        shard = self.plain.assemble_training(indices, shard_size, draw)
        return shard if self._each > 1 else _with_axis(shard)

    def join(self, shards: Sequence[Batch]) -> Batch:
        if (each := self._each) > 1:
            # A device's micro-batches make up one row of the new axis.
            starts = range(0, len(shards), each)
            shards = [_with_axis(self.plain.join(shards[i : i + each])) for i in starts]
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *shards)


def _with_axis(batch: Batch) -> Batch:
    return nesting.map_leaves(lambda array, _: array[np.newaxis], batch)


def replicate_along_batch() -> None:
    """Makes Flax's `replicate` place arrays as a `pmap` over "batch" returns them.

    With Flax's own name for the axis, the first step's optimizer state has another type than the
    second's, and the submission pays for compiling its step twice.
    """
    parameters = inspect.signature(jax_utils.replicate).parameters.values()
    jax_utils.replicate.__defaults__ = tuple(
        "batch" if parameter.name == "axis_name" else parameter.default
        for parameter in parameters
        if parameter.default is not parameter.empty
    )


def with_device_axis(workload_class: type[BaseWorkload]) -> type[BaseWorkload]:
    """Returns a subclass whose parameters and model state have a leading device axis."""
    return type(workload_class.__name__, (_DeviceAxis, workload_class), {})


class _DeviceAxis:
    """A mixin that adds the device axis. It must precede the JAX workload among the bases."""

    param_shapes: Any
    has_device_axis = True

    def __init__(self, pipeline: StackingPipeline, *others: Any) -> None:
        super().__init__(pipeline.plain, *others)  # type: ignore[call-arg]
        self._plain: Any = super()
        self._without_device_axis = jax.jit(
            without_device_axis, out_shardings=sharding.replicated()
        )
        self._copies_have_differed = False

    def _init_model(self, rng: spec.RandomState) -> spec.ModelInitState:
        # Copied through the host, so that every leaf has its own buffers, which can be donated.
        def stack(leaf: jax.Array) -> jax.Array:
            copies = np.stack([np.asarray(leaf)] * jax.device_count())
            return jax.device_put(copies, sharding.along_batch())

        return jax.tree.map(stack, self._plain._init_model(rng))

    def check_can_evaluate(self, params: spec.ParameterContainer) -> None:
        leaves = jax.tree.leaves(params)
        for leaf, natural in zip(leaves, jax.tree.leaves(self.param_shapes), strict=True):
            if leaf.shape != (expected := (jax.device_count(), *natural.shape_tuple)):
                raise ValueError(
                    f"The submission returned a parameter of shape {leaf.shape}, and the pmap "
                    f"layout needs {expected}. Keep the leading device axis."
                )
        if jax.device_count() > 1 and not self._copies_have_differed and not _copies_agree(leaves):
            self._copies_have_differed = True
            _log.warning(
                "The devices hold different weights, and the first one's are evaluated. "
                "Does the submission sum its gradients with jax.lax.psum?"
            )
        self._plain.check_can_evaluate(params)

    def for_evaluation(
        self, params: spec.ParameterContainer, model_state: spec.ModelAuxiliaryState
    ) -> spec.ModelInitState:
        return self._without_device_axis(params, model_state)


def without_device_axis(params: Any, model_state: Any) -> tuple[Any, Any]:
    """Returns the first device's weights, and the batch statistics averaged over all devices."""

    def average(leaf: jax.Array) -> jax.Array:
        return leaf.mean(axis=0) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf[0]

    return jax.tree.map(lambda leaf: leaf[0], params), jax.tree.map(average, model_state)


@jax.jit
def _copies_agree(leaves: Sequence[jax.Array]) -> jax.Array:
    return jnp.array([jnp.allclose(leaf, leaf[0], equal_nan=True) for leaf in leaves]).all()
