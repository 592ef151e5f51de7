"""Chooses the layout of JAX arrays that a submission was written for.

Under `jit`, arrays have their natural shapes. Under `pmap`, each has a leading axis of devices.
"""

import logging
import typing
from collections.abc import Sequence

from algorithmic_efficiency.backends.base import Backend
from algorithmic_efficiency.backends.workload import BaseWorkload
from algorithmic_efficiency.compat.sources import Source
from algorithmic_efficiency.data.pipeline import Pipeline
from algorithmic_efficiency.errors import InputError

_SIGNS_OF_JIT = (
    *("jax.sharding.", "jax.NamedSharding", "jax.jit(in_shardings=)"),
    *("jax_sharding_utils", "algorithmic_efficiency.submissions."),
)

_log = logging.getLogger(__name__)


def detect(main: Sequence[Source], others: Sequence[Source]) -> str:
    """Returns "pmap" or "jit", from the names that the submission's source uses.

    Args:
        main: The submission's file, and the file that defines its `update_params`.
        others: Its other files.
    """
    if any("jax.pmap" in source.names for source in main):
        return "pmap"
    # A library that was copied in may mention pmap in code that never runs.
    if any(sign in name for source in main for name in source.names for sign in _SIGNS_OF_JIT):
        return "jit"
    return "pmap" if any("jax.pmap" in source.names for source in others) else "jit"


def choose(framework: str, flag: str, detected: str) -> str | None:
    """Returns --jax_layout, or the detected layout if that is "auto". None under PyTorch."""
    if framework != "jax":
        if flag != "auto":
            _log.warning("--jax_layout is ignored: the framework is %s.", framework)
        return None
    if flag == "auto" and detected == "pmap":
        _log.info(
            "The submission uses jax.pmap, so its arrays get a leading device axis. "
            "--jax_layout=jit overrides this."
        )
    return detected if flag == "auto" else flag


def adapt(
    layout: str | None, backend: Backend, pipeline: Pipeline, workload_class: type[BaseWorkload]
) -> tuple[Pipeline, type[BaseWorkload]]:
    """Returns the training pipeline and the workload class that the layout needs."""
    if layout != "pmap":
        return pipeline, workload_class
    # Such a submission splits its key among the local devices, so every process would draw the
    # same dropout masks, and it counts only local devices wherever else it needs their number.
    if (processes := backend.topology.world_size) > 1:
        raise InputError(
            f"The submission has the pmap layout, which is for one process, but the run has "
            f"{processes}. Start a single process, without torchrun: it uses every GPU of its "
            "node. If the submission does not train with jax.pmap, pass --jax_layout=jit."
        )
    from algorithmic_efficiency.compat import pmap

    pmap.replicate_along_batch()
    stacking = pmap.StackingPipeline(pipeline, backend.micro_batches)
    return typing.cast(Pipeline, stacking), pmap.with_device_axis(workload_class)
