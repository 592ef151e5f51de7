"""The interface between the harness and a framework. It passes NumPy arrays and plain values."""

import abc
import contextlib
import functools
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from algorithmic_efficiency.backends import nesting, process_memory
from algorithmic_efficiency.backends.observer import StepObserver
from algorithmic_efficiency.data.streams import Sharding
from algorithmic_efficiency.distributed.topology import Topology
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.workload_spec import WorkloadSpec

T = TypeVar("T")


class Parts(NamedTuple):
    """An object that has been flattened for a checkpoint, and the way to rebuild it."""

    items: list[tuple[Any, Any]]
    # Takes such items and returns the object that holds them.
    rebuild: Callable[[list[tuple[Any, Any]]], Any]
    # Whether `rebuild` fills the same object, or makes a new one.
    in_place: bool = True
    # The keys of the items that are left out, with a warning, if they could not be restored.
    optional: Collection[str] = ()


class Backend(abc.ABC):
    """What the harness needs from a framework: devices, arrays and communication."""

    # The dtype of a random key, which is a pair of integers.
    key_dtype: type
    # "cpu", "cuda" or "mps".
    device_type: str
    # The number of devices over all processes.
    device_count: int
    sharding: Sharding
    # The rank that writes the logs and shows progress.
    reporting_rank = 0
    # Into how many parts each device divides its batch.
    micro_batches = 1
    # As for --precision. None leaves the framework's defaults.
    precision: str | None = None

    def __init__(self, topology: Topology) -> None:
        self.topology = topology

    @property
    def reports(self) -> bool:
        """Whether this is the reporting rank."""
        return self.topology.rank == self.reporting_rank

    @property
    def training_sharding(self) -> Sharding:
        """How a training batch is divided: into a shard for each micro-batch of each device."""
        each, local = self.micro_batches, self.sharding.local
        return Sharding(self.sharding.count * each, range(local.start * each, local.stop * each))

    def adapt(self, workload_class: type[T]) -> type[T]:
        """Returns the class, or a subclass that follows `micro_batches` and `precision`."""
        if not (mixins := self._mixins()):
            return workload_class
        return type(workload_class.__name__, (*mixins, workload_class), {})

    @abc.abstractmethod
    def _mixins(self) -> list[type]: ...

    def divide_into_stages(self, stages: int) -> None:
        """Arranges the ranks in pipeline stages, and shards the data within each stage."""
        raise InputError(
            f"The submission declares {stages} pipeline stages, which only PyTorch supports. "
            "Remove get_pipeline_stages."
        )

    @abc.abstractmethod
    def describe(self) -> dict[str, Any]:
        """Returns the library versions and the devices, for the metadata."""

    def set_precision(self, precision: str | None) -> None:
        """Takes a value of --precision, or None for the framework's defaults."""
        self.precision = precision
        self.allow_tf32(None if precision is None else precision != "float32")

    @abc.abstractmethod
    def allow_tf32(self, allowed: bool | None) -> None:
        """Sets whether CUDA's products and convolutions use TF32, or with None the defaults."""

    def compiles(self, spec: WorkloadSpec) -> bool:
        """Returns whether the harness itself compiles the model of this workload."""
        return False

    @abc.abstractmethod
    def wait_for_device(self) -> None:
        """Returns once all queued work has finished."""

    @abc.abstractmethod
    def forget_compilations(self) -> None:
        """Clears the compilation caches, so that every trial is charged for its compilation."""

    @abc.abstractmethod
    def close(self) -> None:
        """Leaves the process group after a run that ended on all ranks."""

    def trace(self, folder: Path) -> contextlib.AbstractContextManager[Any]:
        """Returns a context that saves a profiler trace in `folder`, if the framework can."""
        return contextlib.nullcontext()

    def seed(self, seed: int) -> None:  # noqa: B027
        """Seeds the framework's global generators, if it has any."""

    def generator_state(self) -> Any:
        """Returns the state of the framework's global generators, if it has any."""
        return None

    def set_generator_state(self, state: Any) -> None:  # noqa: B027
        """Restores the result of `generator_state`."""

    # Arrays.

    @abc.abstractmethod
    def place(self, batch: Any) -> Any:
        """Moves this process's shards of a batch to their devices."""

    def place_ahead(self, place: Callable[[Any], Any], batch: Any) -> Callable[[], Any]:
        """Starts placing a batch, in the thread that made it.

        Returns a function that the training thread calls to get the placed batch.
        """
        return functools.partial(place, batch)

    @abc.abstractmethod
    def is_array(self, value: Any) -> bool: ...

    @abc.abstractmethod
    def _to_numpy(self, array: Any) -> np.ndarray:
        """Returns this process's part of the array. Float types that NumPy lacks become float32."""

    def to_host(self, outputs: Any) -> Any:
        """Copies an array, or any nesting of lists, tuples and mappings of them, to NumPy."""

        def convert(leaf: Any, path: str) -> np.ndarray:
            if self.is_array(leaf):
                return self._to_numpy(leaf)
            if isinstance(leaf, np.ndarray | np.generic):
                return np.asarray(leaf)
            raise TypeError(
                f"Cannot copy {path} to the host: its type is {type(leaf).__qualname__}. Expected "
                "a tensor, or lists, tuples, named tuples and mappings of tensors."
            )

        return nesting.map_leaves(convert, outputs, "outputs")

    @abc.abstractmethod
    def all_finite(self, params: Any) -> bool:
        """Returns whether this process's parameters have no NaN and no infinity."""

    def release_replicas(self, params: Any) -> None:  # noqa: B027
        """Frees what data parallelism holds, if the submission has sharded the model instead."""

    @abc.abstractmethod
    def evaluating(self, params: Any, model_state: Any) -> contextlib.AbstractContextManager[Any]:
        """Returns a context that gives both with whole weights on each device. All ranks enter."""

    def sharing_compilations(self, folder: Path) -> contextlib.AbstractContextManager[None]:
        """Keeps compiled programs in `folder` during the block, if the framework has any."""
        return contextlib.nullcontext()

    def take_compilation_s(self) -> float:
        """Returns the seconds spent compiling since the last call, if they are off the clock."""
        return 0.0

    def has_overflowed(self, params: Any) -> bool:
        """Returns whether a step that raised an error has left numbers that are not finite.

        A compiled JAX step raises no error over them, and its parameters may have been donated.
        """
        return False

    # Measurements.

    @abc.abstractmethod
    def make_observer(self, workload: Any) -> StepObserver:
        """Returns what watches the steps of one trial of `workload`."""

    @abc.abstractmethod
    def memory_blocks(self, array: Any) -> list[tuple[int, int]]:
        """Returns an identifier and the bytes of each block that the array holds on one device."""

    def reset_peak_memory(self) -> bool:
        """Starts `peak_memory_bytes` afresh, and returns whether that is possible."""
        return self.device_type == "cpu" and process_memory.reset_peak()

    def peak_memory_bytes(self) -> int | None:
        """Returns the peak on the fullest of this process's GPUs, or on a CPU the process's own."""
        return process_memory.peak_bytes() if self.device_type == "cpu" else None

    # Checkpoints.

    @abc.abstractmethod
    def dump_array(self, array: Any, *, shares_memory: bool) -> tuple[np.ndarray, dict[str, Any]]:
        """Returns the bytes of this process's part, and what `load_array` needs, as JSON values."""

    @abc.abstractmethod
    def load_array(
        self,
        content: bytes,
        facts: dict[str, Any],
        template: Any,
        *,
        may_overwrite: bool,
        base: Any,
    ) -> Any:
        """Restores an array from the results of `dump_array`.

        Args:
            content: The array's bytes.
            facts: Its dtype, shape and placement.
            template: The array in the same place of the initial state, or None.
            may_overwrite: Whether the template's memory is free to hold the values.
            base: An array, already restored, with which this one shared memory, or None.
        """

    @abc.abstractmethod
    def memory_id(self, array: Any) -> int:
        """Returns a number that is equal for arrays that share memory."""

    @abc.abstractmethod
    def flatten(self, value: Any) -> Parts | None:
        """Returns the parts of one of the framework's own containers, and otherwise None."""

    def state_dict(self, params: Any) -> dict[str, Any] | None:
        """Returns the model's weights by name, or None if `params` already has their names."""
        return None

    # Ranks.

    @abc.abstractmethod
    def _gather(self, value: T) -> list[T]: ...

    def gather(self, value: T) -> list[T]:
        """Waits for all ranks, and returns their values in rank order on each of them."""
        return [value] if self.topology.world_size == 1 else self._gather(value)

    @abc.abstractmethod
    def start_maximum(self, values: Sequence[float]) -> Callable[[], np.ndarray]:
        """Starts finding each value's maximum over the ranks, and does not wait for it.

        All ranks must call this together. Calling the result waits for the answer.
        """

    def on_first_rank(self, function: Callable[[], T]) -> T:
        """Calls `function` on rank 0. Every rank gets its result, or its InputError."""
        outcome: Any = None
        if self.topology.rank == 0:
            try:
                outcome = function()
            except InputError as error:
                outcome = error
        outcome = self.gather(outcome)[0]
        if isinstance(outcome, InputError):
            raise outcome
        return outcome
