"""A simulated device for JAX: programs are compiled for the CPU, and XLA says what they need."""

import contextlib
import functools
import math
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from algorithmic_efficiency.backends.jax.backend import JaxBackend
from algorithmic_efficiency.distributed.topology import Topology
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.memory.device import SimulatedDevice, untouched_memory

# A program that needs no more than this is run, so that counters and keys have their values.
_SMALL_BYTES = 2**16
# The machine code is never run, so the least work goes into it.
_OPTIONS = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_parallel_codegen_split_count": 1,
}
if jax.__version_info__ < (0, 11):
    # The older code generator is quicker. JAX 0.12 no longer has it, and refuses the option.
    _OPTIONS["xla_cpu_use_fusion_emitters"] = False
# A GPU's compiler orders the operations so as to save memory, and a CPU's to keep its cores busy.
_OPTIONS_FOR_GPU = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
# A GPU's also respects the barriers of jax.checkpoint. A CPU's does so only with this option and
# its usual order, which may be the worse one in other ways. So both are tried.
_OPTIONS_FOR_BARRIERS = {"xla_disable_hlo_passes": "cse_barrier_expander"}
_NOT_COMPILED = "It runs the model, or differentiates it, outside jax.jit and jax.pmap."


class JaxDevice(SimulatedDevice):
    """One of `count` devices of this type. It changes the process for good."""

    def __init__(self, device_type: str, count: int) -> None:
        super().__init__()
        jax.config.update("jax_num_cpu_devices", count)
        self.backend = JaxBackend(Topology(), "cpu")
        self._is_gpu, self._options = device_type == "cuda", _known(_OPTIONS)
        self._for_gpu, self._for_barriers = _known(_OPTIONS_FOR_GPU), _known(_OPTIONS_FOR_BARRIERS)
        self._compiles = True

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        with (
            mock.patch.object(jax, "jit", self._replacing(jax.jit)),
            mock.patch.object(jax, "pmap", self._replacing(jax.pmap)),
        ):
            yield

    @contextlib.contextmanager
    def making_model(self) -> Iterator[None]:
        # The initializers take longer to compile than a step, and need less memory.
        self._compiles = False
        try:
            yield
        finally:
            self._compiles = True

    def watch(self, workload: Any) -> None:
        model_fn = workload.model_fn

        @functools.wraps(model_fn)
        def checked(*args: Any, **kwargs: Any) -> Any:
            if not _is_tracing():
                raise InputError(_NOT_COMPILED)
            return model_fn(*args, **kwargs)

        workload.model_fn = checked

    def live_bytes(self) -> int:
        first = jax.devices()[0]
        parts = (a.addressable_data(0) for a in jax.live_arrays() if not a.is_deleted())
        own = (part for part in parts if not part.is_deleted() and part.devices() == {first})
        return sum({part.unsafe_buffer_pointer(): part.nbytes for part in own}.values())

    def _replacing(self, transform: Callable[..., Any]) -> Callable[..., Any]:
        def replacement(function: Any = None, *args: Any, **options: Any) -> Any:
            if (function := options.pop("fun", function)) is None:
                return functools.partial(replacement, **options)
            return _Compiled(transform(function, *args, **options), self._call)

        return replacement

    def _call(self, function: Any, args: Any, kwargs: Any) -> Any:
        if _is_tracing():
            return function(*args, **kwargs)
        leaves = jax.tree.leaves((args, kwargs))
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            raise InputError(_NOT_COMPILED)
        if not self._compiles:
            return jax.tree.map(
                lambda o: _zeros(o, o.sharding), function.eval_shape(*args, **kwargs)
            )
        lowered = function.lower(*args, **kwargs)
        compiled = self._compile(lowered)
        needs = compiled.memory_analysis()
        added = needs.temp_size_in_bytes + needs.output_size_in_bytes - needs.alias_size_in_bytes
        self.note(self.live_bytes() + added)
        if added + needs.argument_size_in_bytes <= _SMALL_BYTES:
            return function(*args, **kwargs)
        # Static arguments are missing from `args_info`, and none of them is an array.
        arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array | np.ndarray) and leaf.ndim]
        described = [info for info in jax.tree.leaves(lowered.args_info) if info.shape]
        for array, info in zip(arrays, described, strict=True):
            if info.donated and isinstance(array, jax.Array):
                array.delete()
        return jax.tree.map(_zeros, compiled.out_info, compiled.output_shardings)

    def _compile(self, lowered: Any) -> Any:
        if not self._is_gpu:
            return lowered.compile(self._options)
        ways = [self._for_gpu]
        if "optimization_barrier" in lowered.as_text():
            ways.append(self._for_barriers)
        programs = (lowered.compile(self._options | way) for way in ways)
        return min(programs, key=lambda program: program.memory_analysis().temp_size_in_bytes)


class _Compiled:
    """The result of `jax.jit` or `jax.pmap`, whose calls go through `call`."""

    def __init__(self, function: Any, call: Callable[[Any, Any, Any], Any]) -> None:
        self._function, self._call = function, call
        self.__wrapped__ = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(self._function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __get__(self, owner: Any, _: Any = None) -> Any:
        return self if owner is None else types.MethodType(self, owner)


def _known(options: dict[str, Any]) -> dict[str, Any]:
    """Returns those that this release of XLA has."""
    known = {}
    for name, value in options.items():
        with contextlib.suppress(RuntimeError):
            jax.jit(jnp.negative).lower(1.0).compile({name: value})
            known[name] = value
    return known


def _is_tracing() -> bool:
    return isinstance(jnp.ones(2), jax.core.Tracer)


def _zeros(like: Any, sharding: Any) -> jax.Array:
    if jnp.issubdtype(like.dtype, jax.dtypes.prng_key):
        return jax.device_put(jnp.broadcast_to(jax.random.key(0), like.shape), sharding)
    if like.weak_type and not like.shape:
        # With another type, the next step would be compiled again.
        return jax.device_put(np.zeros((), like.dtype).item(), sharding)
    sharding = sharding or jax.sharding.SingleDeviceSharding(jax.devices()[0])
    shape = sharding.shard_shape(like.shape)
    size = math.prod(shape)
    # A CPU device takes aligned memory over without a copy.
    part = np.frombuffer(untouched_memory(size * like.dtype.itemsize), like.dtype, size)
    return jax.make_array_from_callback(like.shape, sharding, lambda _: part.reshape(shape))


def limit_bytes() -> int:
    """Returns the share of a real GPU that JAX takes for its arrays: by default three quarters."""
    return min(device.memory_stats()["bytes_limit"] for device in jax.local_devices())
