"""The PyTorch backend: one device for each process, and torch.distributed between them."""

import contextlib
import functools
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from algorithmic_efficiency.backends import nesting
from algorithmic_efficiency.backends.base import Backend, Parts
from algorithmic_efficiency.backends.pytorch import mesh, sharded, state
from algorithmic_efficiency.backends.pytorch.observer import PyTorchObserver
from algorithmic_efficiency.config import RunConfig
from algorithmic_efficiency.data.streams import Sharding
from algorithmic_efficiency.distributed.topology import Topology
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.workload_spec import WorkloadSpec

T = TypeVar("T")

_log = logging.getLogger(__name__)


def start(config: RunConfig, topology: Topology) -> Backend:
    return PyTorchBackend(
        topology,
        config.device,
        compile_model=config.torch_compile,
        limit_split_size=config.set_pytorch_max_split_size,
    )


class PyTorchBackend(Backend):
    key_dtype = np.int32
    device_mesh: DeviceMesh | None = None

    def __init__(
        self,
        topology: Topology,
        device: str = "auto",
        *,
        compile_model: bool | None = False,
        limit_split_size: bool = False,
    ) -> None:
        """If `compile_model` is None, each workload decides whether to use torch.compile."""
        super().__init__(topology)
        if limit_split_size:
            _set_allocator_option("max_split_size_mb", "256")
        self.compile_model = compile_model
        self.device = _choose_device(device, topology)
        self.device_type = self.device.type
        self.device_count = topology.world_size
        self.sharding = Sharding(topology.world_size, range(topology.rank, topology.rank + 1))
        if self.device_type == "cuda":
            if not any(word in _allocator_options() for word in ("expandable_segments", "backend")):
                _set_allocator_option("expandable_segments", "True")
            torch.cuda.set_device(self.device)
            torch.backends.cudnn.benchmark = True
            self._input_stream = torch.cuda.Stream(self.device)
        if topology.host is not None:
            # Submissions read these too, whichever launcher started the run.
            os.environ.update(topology.torchrun_variables())
            dist.init_process_group("nccl" if self.device_type == "cuda" else "gloo")
            # The harness's own messages go through a separate group, on the CPU.
            self._control = dist.new_group(backend="gloo")
        self._last_exchange: Any = None

    def divide_into_stages(self, stages: int) -> None:
        self.device_mesh = mesh.make(self.device_type, stages, self.topology.world_size)
        self.reporting_rank = mesh.first_rank_of_last_stage(self.device_mesh)
        data = self.device_mesh[mesh.DATA]
        index = data.get_local_rank()
        self.sharding = Sharding(data.size(), range(index, index + 1))

    def describe(self) -> dict[str, Any]:
        on_gpu = self.device_type == "cuda"
        return {
            "torch_version": torch.__version__,
            "gpu_model_name": torch.cuda.get_device_name(self.device) if on_gpu else None,
            "gpu_count": self.device_count if on_gpu else 0,
            "threads": torch.get_num_threads(),
        }

    def _mixins(self) -> list[type]:
        # They import the workload's base class, which imports this module.
        from algorithmic_efficiency.backends.pytorch.bfloat16 import Bfloat16
        from algorithmic_efficiency.backends.pytorch.micro_batches import MicroBatched

        wanted = {MicroBatched: self.micro_batches > 1, Bfloat16: self.precision == "bfloat16"}
        return [mixin for mixin, is_wanted in wanted.items() if is_wanted]

    def allow_tf32(self, allowed: bool | None) -> None:
        # Not `fp32_precision`: once that is set, reading these raises, and submissions read them.
        if self.device_type == "cuda":
            torch.backends.cuda.matmul.allow_tf32 = bool(allowed)
            torch.backends.cudnn.allow_tf32 = allowed is not False

    def compiles(self, spec: WorkloadSpec) -> bool:
        # A submission with pipeline stages takes the model apart.
        is_wanted = spec.compile_by_default if self.compile_model is None else self.compile_model
        return is_wanted and self.device_mesh is None and self._can_compile

    @functools.cached_property
    def _can_compile(self) -> bool:
        compiler = os.environ.get("CXX", "clang++" if os.uname().sysname == "Darwin" else "g++")
        if self.device_type != "cpu" or shutil.which(compiler):
            return True
        problem = f"torch.compile needs a C++ compiler on a CPU, and {compiler} was not found."
        if self.compile_model:
            raise InputError(f"{problem} Install it, set CXX, or pass --notorch_compile.")
        _log.warning("%s The model runs without it.", problem)
        return False

    def wait_for_device(self) -> None:
        if self.device_type != "cpu":
            torch.accelerator.synchronize(self.device)

    def forget_compilations(self) -> None:
        if "torch._dynamo" in sys.modules:
            torch.compiler.reset()

    def close(self) -> None:
        if dist.is_initialized():
            if self._last_exchange is not None:
                self._last_exchange.wait()
            dist.destroy_process_group()

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def generator_state(self) -> Any:
        on_device = torch.get_device_module(self.device) if self.device_type != "cpu" else torch
        return torch.get_rng_state(), on_device.get_rng_state()

    def set_generator_state(self, state: Any) -> None:
        torch.set_rng_state(state[0])
        if self.device_type != "cpu":
            torch.get_device_module(self.device).set_rng_state(state[1])

    def place(self, batch: Any) -> Any:
        return nesting.map_leaves(self._place_array, batch)

    def place_ahead(self, place: Callable[[Any], Any], batch: Any) -> Callable[[], Any]:
        """Copies the batch on a CUDA stream of its own, so that it overlaps the running steps."""
        if self.device_type != "cuda":
            return super().place_ahead(place, batch)
        # A new thread starts on GPU 0, and would take memory there for a context.
        torch.cuda.set_device(self.device)
        with torch.cuda.stream(self._input_stream):
            placed = place(batch)
            arrived = self._input_stream.record_event()

        def hand_over() -> Any:
            stream = torch.cuda.current_stream(self.device)
            stream.wait_event(arrived)

            def reserve(leaf: Any, _path: str) -> None:
                # Otherwise a later batch could reuse this memory before a queued step has read it.
                if self.is_array(leaf) and leaf.is_cuda:
                    leaf.record_stream(stream)

            nesting.map_leaves(reserve, placed)
            return placed

        return hand_over

    def _place_array(self, array: np.ndarray, _path: str) -> torch.Tensor:
        tensor = torch.from_numpy(array)
        if self.device_type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def is_array(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def _to_numpy(self, array: torch.Tensor) -> np.ndarray:
        if array.is_floating_point() and array.itemsize < 4 and array.dtype != torch.float16:
            array = array.float()
        return array.numpy(force=True)

    def all_finite(self, params: torch.nn.Module) -> bool:
        return all(sharded.local(parameter).isfinite().all() for parameter in params.parameters())

    def release_replicas(self, params: torch.nn.Module) -> None:
        sharded.release_replicas(params)

    @contextlib.contextmanager
    def evaluating(self, params: torch.nn.Module, model_state: Any) -> Iterator[Any]:
        # Training and evaluation have tensors of other sizes, and cannot use each other's blocks.
        self._empty_cache()
        with sharded.gathered(params):
            yield params, model_state
        self._empty_cache()

    def _empty_cache(self) -> None:
        if self.device_type == "cuda":
            torch.cuda.empty_cache()

    def has_overflowed(self, params: torch.nn.Module) -> bool:
        pairs = ((parameter, parameter.grad) for parameter in params.parameters())
        tensors = (sharded.local(t) for pair in pairs for t in pair if t is not None)
        # Optimizers square them, which overflows sooner.
        return not all(tensor.detach().float().norm().square().isfinite() for tensor in tensors)

    def make_observer(self, workload: Any) -> PyTorchObserver:
        return PyTorchObserver(workload)

    def memory_blocks(self, array: torch.Tensor) -> list[tuple[int, int]]:
        if hasattr(array, "__tensor_flatten__"):
            # A sharded or quantized tensor is a wrapper around plain ones.
            inner = [getattr(array, name) for name in array.__tensor_flatten__()[0]]
        elif array.is_sparse:
            inner = [array._indices(), array._values()]
        else:
            return [(state.memory_id(array), array.untyped_storage().nbytes())]
        return [
            block for part in filter(self.is_array, inner) for block in self.memory_blocks(part)
        ]

    def reset_peak_memory(self) -> bool:
        if self.device_type != "cuda":
            return super().reset_peak_memory()
        torch.cuda.reset_peak_memory_stats(self.device)
        return True

    def peak_memory_bytes(self) -> int | None:
        if self.device_type != "cuda":
            return super().peak_memory_bytes()
        return torch.cuda.max_memory_allocated(self.device)

    def dump_array(self, array: Any, *, shares_memory: bool) -> tuple[np.ndarray, dict[str, Any]]:
        return state.dump_tensor(array, shares_memory)

    def load_array(
        self,
        content: bytes,
        facts: dict[str, Any],
        template: Any,
        *,
        may_overwrite: bool,
        base: Any,
    ) -> torch.Tensor:
        return state.load_tensor(
            content, facts, template, may_overwrite=may_overwrite, base=base, device=self.device
        )

    def memory_id(self, array: torch.Tensor) -> int:
        return state.memory_id(array)

    def flatten(self, value: Any) -> Parts | None:
        return state.flatten(value)

    def state_dict(self, params: torch.nn.Module) -> dict[str, Any]:
        return state.plain_state_dict(params)

    def _gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.topology.world_size
        dist.all_gather_object(values, value, group=self._control)
        return values

    def start_maximum(self, values: Sequence[float]) -> Callable[[], np.ndarray]:
        tensor = torch.tensor(values, dtype=torch.float64)
        work = self._last_exchange = dist.all_reduce(
            tensor, dist.ReduceOp.MAX, group=self._control, async_op=True
        )

        def result() -> np.ndarray:
            work.wait()
            return tensor.numpy()

        return result


def _allocator_options() -> str:
    # PyTorch reads only the first of these that is set.
    return os.environ.get("PYTORCH_CUDA_ALLOC_CONF") or os.environ.get("PYTORCH_ALLOC_CONF", "")


def _set_allocator_option(name: str, value: str) -> None:
    """Adds to the user's options. CUDA's allocator reads them at its first allocation."""
    options = filter(None, [_allocator_options(), f"{name}:{value}"])
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = ",".join(options)


def _choose_device(name: str, topology: Topology) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "cpu": True}
    # Several processes cannot share MPS through torch.distributed.
    available["mps"] = torch.backends.mps.is_available() and topology.world_size == 1
    usable = [kind for kind in ("cuda", "mps", "cpu") if available[kind]]
    if name == "auto":
        name = usable[0]
    if name not in usable:
        raise InputError(
            f"--device={name} is not available to PyTorch {torch.__version__} here. "
            f"Choose from: auto, {', '.join(usable)}."
        )
    if name != "cuda":
        return torch.device(name)
    count = torch.cuda.device_count()
    # Slurm's --gpus-per-task shows each process only its own GPU.
    if count == 1 and "SLURM_GPUS_PER_TASK" in os.environ:
        return torch.device("cuda", 0)
    if topology.local_rank >= count:
        raise InputError(
            f"Local rank {topology.local_rank} has no GPU: this node shows {count}. "
            f"Start at most {count} processes on it, or pass --device=cpu."
        )
    return torch.device("cuda", topology.local_rank)
