"""The JAX backend: any number of devices for each process, under one mesh."""

import collections
import contextlib
import math
import os
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from algorithmic_efficiency.backends.base import Backend, Parts
from algorithmic_efficiency.backends.jax import compilation, layouts, sharding, state
from algorithmic_efficiency.backends.jax.observer import JaxObserver
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.data.streams import Sharding
from algorithmic_efficiency.distributed.topology import Topology
from algorithmic_efficiency.errors import InputError

T = TypeVar("T")


def start(config: RunConfig, topology: Topology) -> Backend:
    return JaxBackend(topology, config.device)


class JaxBackend(Backend):
    key_dtype = np.uint32

    def __init__(self, topology: Topology, device: str = "auto") -> None:
        super().__init__(topology)
        if device != "auto":
            # The CPU stays available for host callbacks.
            jax.config.update("jax_platforms", device if device == "cpu" else f"{device},cpu")
        if topology.world_size > 1:
            _join_processes(topology)
        try:
            platform = jax.devices()[0].platform
        except RuntimeError:
            if device == "auto":
                raise
            platform = None
        self.device_type = "cuda" if platform == "gpu" else str(platform)
        if device not in ("auto", self.device_type):
            raise InputError(
                f"--device={device} is not available to JAX {jax.__version__} here. "
                "Install its plug-in for that device, or choose auto or cpu."
            )
        self.device_count = jax.device_count()
        if len(set(collections.Counter(d.process_index for d in jax.devices()).values())) > 1:
            raise InputError(
                f"The {topology.world_size} processes have unequal shares of the "
                f"{self.device_count} devices. Start the same number of processes on each node."
            )
        # The mesh lists devices process by process.
        first = jax.devices().index(jax.local_devices()[0])
        self.sharding = Sharding(self.device_count, range(first, first + jax.local_device_count()))
        self._along_batch = sharding.along_batch()
        self._pass_through = jax.jit(
            lambda batch: batch, in_shardings=self._along_batch, out_shardings=self._along_batch
        )
        self._replicate = jax.jit(lambda array: array, out_shardings=sharding.replicated())

    def describe(self) -> dict[str, Any]:
        on_gpu = self.device_type == "cuda"
        return {
            "jax_version": jax.__version__,
            "gpu_model_name": jax.local_devices()[0].device_kind if on_gpu else None,
            "gpu_count": self.device_count if on_gpu else 0,
        }

    def _mixins(self) -> list[type]:
        from algorithmic_efficiency.backends.jax.bfloat16 import Bfloat16
        from algorithmic_efficiency.backends.jax.micro_batches import MicroBatched

        wanted = {MicroBatched: self.micro_batches > 1, Bfloat16: self.precision == "bfloat16"}
        return [mixin for mixin, is_wanted in wanted.items() if is_wanted]

    def allow_tf32(self, allowed: bool | None) -> None:
        # JAX's default is TF32 wherever the GPU has it.
        if self.device_type == "cuda":
            usual = os.environ.get("JAX_DEFAULT_MATMUL_PRECISION")
            jax.config.update(
                "jax_default_matmul_precision", "float32" if allowed is False else usual
            )

    def wait_for_device(self) -> None:
        # All arrays, since a submission may keep its results anywhere.
        for array in jax.live_arrays():
            if not array.is_deleted():
                array.block_until_ready()
        jax.effects_barrier()

    def forget_compilations(self) -> None:
        jax.clear_caches()

    def sharing_compilations(self, folder: Path) -> contextlib.AbstractContextManager[None]:
        return compilation.shared_in(folder)

    def take_compilation_s(self) -> float:
        return compilation.take_seconds()

    def close(self) -> None:
        if self.topology.world_size > 1:
            jax.distributed.shutdown()

    def trace(self, folder: Path) -> contextlib.AbstractContextManager[Any]:
        return jax.profiler.trace(folder)

    def place(self, batch: Any) -> Any:
        if self.topology.world_size > 1:
            return jax.tree.map(self._from_local_part, batch)
        if self.device_type == "cpu":
            # `device_put` takes 60 µs for each array, and on a CPU that overlaps with nothing.
            return self._pass_through(batch)
        return jax.device_put(batch, self._along_batch)

    def place_ahead(self, place: Callable[[Any], Any], batch: Any) -> Callable[[], Any]:
        """Starts the copy at once, so that it overlaps the running steps."""
        if self.device_type == "cpu" and self.topology.world_size == 1:
            return super().place_ahead(place, batch)
        # JAX makes a step wait for the arrays that it reads. Placing needs no other process.
        placed = place(batch)
        return lambda: placed

    def _from_local_part(self, array: np.ndarray) -> jax.Array:
        rows = len(array) // len(self.sharding.local) * self.sharding.count
        shape = (rows, *array.shape[1:])
        return jax.make_array_from_process_local_data(self._along_batch, array, shape)

    def is_array(self, value: Any) -> bool:
        return isinstance(value, jax.Array)

    def _to_numpy(self, array: jax.Array) -> np.ndarray:
        if array.is_fully_addressable or array.is_fully_replicated:
            host = np.asarray(array)
        else:
            shards = sorted(array.addressable_shards, key=lambda shard: shard.index[0].start)
            host = np.concatenate([shard.data for shard in shards])
        is_unknown_to_numpy = jnp.issubdtype(host.dtype, jnp.floating) and host.dtype.isbuiltin != 1
        return host.astype(np.float32) if is_unknown_to_numpy else host

    def all_finite(self, params: Any) -> bool:
        def local_parts(leaf: Any) -> list[Any]:
            if not self.is_array(leaf) or leaf.is_fully_replicated:
                return [leaf]
            return [shard.data for shard in leaf.addressable_shards]

        parts = (part for leaf in jax.tree.leaves(params) for part in local_parts(leaf))
        return all(np.isfinite(self.to_host(part)).all() for part in parts)

    def evaluating(self, params: Any, model_state: Any) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext(jax.tree.map(layouts.replicate, (params, model_state)))

    def make_observer(self, workload: Any) -> JaxObserver:
        return JaxObserver(workload)

    def memory_blocks(self, array: jax.Array) -> list[tuple[int, int]]:
        if array.is_deleted():
            return []
        return [(id(array), math.prod(array.sharding.shard_shape(array.shape)) * array.itemsize)]

    def peak_memory_bytes(self) -> int | None:
        if self.device_type == "cpu":
            return super().peak_memory_bytes()
        reports = (device.memory_stats() or {} for device in jax.local_devices())
        return max(report.get("peak_bytes_in_use", 0) for report in reports) or None

    def dump_array(self, array: Any, *, shares_memory: bool) -> tuple[np.ndarray, dict[str, Any]]:
        return state.dump_array(array)

    def load_array(
        self,
        content: bytes,
        facts: dict[str, Any],
        template: Any,
        *,
        may_overwrite: bool,
        base: Any,
    ) -> jax.Array:
        return state.load_array(content, facts, template)

    def memory_id(self, array: jax.Array) -> int:
        return id(array)

    def flatten(self, value: Any) -> Parts | None:
        return state.flatten(value)

    def _share(self, row: np.ndarray) -> jax.Array:
        """Starts an all-gather of `row`. The result has a row for each device."""
        return self._replicate(self._from_local_part(np.tile(row, (len(self.sharding.local), 1))))

    def _gather(self, value: T) -> list[T]:
        message = np.frombuffer(pickle.dumps(value), np.uint8)
        longest = int(np.asarray(self._share(np.array([len(message)], np.int32))).max())
        # Each new length is compiled, so lengths are powers of two. Pickle ignores the padding.
        padded = np.pad(message, (0, max(4096, 1 << longest.bit_length()) - len(message)))
        rows = np.asarray(self._share(padded))[:: len(self.sharding.local)]
        return [pickle.loads(row.tobytes()) for row in rows]

    def start_maximum(self, values: Sequence[float]) -> Callable[[], np.ndarray]:
        # As pairs of integers, since JAX would round doubles to single precision.
        rows = self._share(np.array(values, np.float64).view(np.int32))
        return lambda: np.ascontiguousarray(rows).view(np.float64).max(axis=0)


def _join_processes(topology: Topology) -> None:
    # torchrun's agent already listens on the port itself.
    address = f"{topology.host}:{topology.port + 1}"
    is_loopback = topology.host in ("localhost", "127.0.0.1")
    # JAX's preemption service would catch the SIGTERM on which the harness saves a checkpoint.
    jax.config.update("jax_enable_preemption_service", False)
    # A process takes all the GPUs that it sees, unless others on its node see them too.
    shares_gpus = topology.local_world_size > 1 and "SLURM_GPUS_PER_TASK" not in os.environ
    jax.distributed.initialize(
        coordinator_address=address,
        coordinator_bind_address=address if is_loopback else None,
        num_processes=topology.world_size,
        process_id=topology.rank,
        local_device_ids=[topology.local_rank] if shares_gpus else None,
        cluster_detection_method="deactivate",
    )
