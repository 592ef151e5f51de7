"""One split of a defined workload: arrays or a map-style dataset, read as NumPy batches."""

import abc
import functools
import hashlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from algorithmic_efficiency.backends import nesting
from algorithmic_efficiency.defined import generators
from algorithmic_efficiency.errors import InputError

# Arrays up to this size are hashed whole. Of larger ones, and of datasets, a sample is.
MAX_HASHED_BYTES = 256 << 20
SAMPLED_EXAMPLES = 64
_HASH_CHUNK_BYTES = 8 << 20
_FORMS = "a pair of arrays (inputs, targets), or a dataset whose examples are such pairs"

_global_generators = threading.Lock()

# The inputs, which may be a tuple or a dict of arrays, and the targets.
Pair = tuple[Any, np.ndarray]


class Examples(abc.ABC):
    """A split's examples, by their indices."""

    # Whether reading an example draws from a global random generator, as augmentation does.
    is_random = False

    def __init__(self, split: str, count: int) -> None:
        if not count:
            raise InputError(f"The {split} data is empty. Give it at least one example.")
        self.split, self.count = split, count

    @abc.abstractmethod
    def take(self, indices: np.ndarray, seeds: np.ndarray | None = None) -> Pair:
        """Returns the examples as a batch. Each has a seed, which is by default its index."""

    def spread(self, most: int) -> np.ndarray:
        """Returns the indices of at most so many examples, from all over the split."""
        return np.linspace(0, self.count - 1, min(most, self.count)).astype(np.int64)

    def known_targets(self) -> np.ndarray:
        """Returns as many of the targets as can be read quickly."""
        return self.take(self.spread(SAMPLED_EXAMPLES))[1]

    def _hashed_batches(self) -> Iterator[Pair]:
        yield self.take(self.spread(SAMPLED_EXAMPLES))

    def content_hash(self) -> str:
        """Returns a hash of the examples. Raises InputError if one holds NaN."""
        digest = hashlib.sha256(str(self.count).encode())
        for batch in self._hashed_batches():
            for part, tree in zip(("inputs", "targets"), batch, strict=True):
                for array in nesting.leaves(tree):
                    if array.dtype.kind == "f" and np.isnan(array).any():
                        raise InputError(
                            f"The {self.split} {part} hold NaN, which would make every trial "
                            "diverge. Replace those values, or drop those examples."
                        )
                    digest.update(f"{array.dtype}{array.shape}".encode())
                    digest.update(array.tobytes())
        return digest.hexdigest()


def combined_hash(hashes: Mapping[str, str]) -> str:
    """Returns one hash for the content hashes of all splits."""
    return hashlib.sha256(repr(sorted(hashes.items())).encode()).hexdigest()


def hash_of_array(value: Any) -> str | None:
    """Returns a hash of an array of numbers, from a sample of its rows if it is large."""
    try:
        array = np.atleast_1d(_as_array(value, ""))
    except InputError:
        return None
    sample = array[:: 1 + array.nbytes // MAX_HASHED_BYTES]
    return f"{array.dtype}{array.shape}{hashlib.sha256(sample.tobytes()).hexdigest()}"


def of(split: str, given: Any) -> Examples:
    """Returns the examples in what the user gave for a split, or raises InputError."""
    kind = type(given)
    if (kind.__name__, kind.__module__.partition(".")[0]) == ("TensorDataset", "torch"):
        given = tuple(given.tensors)
    if isinstance(given, tuple) or (isinstance(given, list) and given and _is_array(given[0])):
        if len(given) != 2:
            raise InputError(
                f"The {split} data has {len(given)} parts. Give (inputs, targets), and make "
                "inputs a tuple or a dict if the model takes several arrays."
            )
        return _Arrays(split, *given)
    if kind.__name__ == "DataLoader":
        raise InputError(
            f"The {split} data is a DataLoader. Give its .dataset: the harness shuffles and "
            "batches, so that a seed fixes the batches and a trial can be resumed."
        )
    is_indexed = hasattr(given, "__len__") and hasattr(given, "__getitem__")
    if not is_indexed or _is_array(given) or isinstance(given, str | Mapping):
        raise InputError(
            f"The {split} data is a {kind.__name__}. Give {_FORMS}. A dataset needs __len__ and "
            "__getitem__."
        )
    return _Dataset(split, given)


class _Arrays(Examples):
    def __init__(self, split: str, inputs: Any, targets: Any) -> None:
        self._inputs = _as_arrays(inputs, f"The {split} inputs")
        self._targets = _as_array(targets, f"The {split} targets")
        arrays = [*nesting.leaves(self._inputs), self._targets]
        if len({array.shape[:1] for array in arrays}) > 1 or not self._targets.ndim:
            raise InputError(
                f"The {split} inputs and targets have the shapes "
                f"{', '.join(str(array.shape) for array in arrays)}. The first axis of each must "
                "have one row for each example."
            )
        super().__init__(split, len(self._targets))
        self._bytes = sum(array.nbytes for array in arrays)

    def take(self, indices: np.ndarray, seeds: np.ndarray | None = None) -> Pair:
        inputs = nesting.map_leaves(lambda array, _: array[indices], self._inputs)
        return _with_standard_types(inputs, self._targets[indices])

    def known_targets(self) -> np.ndarray:
        is_small = self._targets.nbytes <= MAX_HASHED_BYTES
        return _with_standard_types((), self._targets)[1] if is_small else super().known_targets()

    def _hashed_batches(self) -> Iterator[Pair]:
        row_bytes = max(1, self._bytes // self.count)
        indices = self.spread(max(1, MAX_HASHED_BYTES // row_bytes))
        rows = max(1, _HASH_CHUNK_BYTES // row_bytes)
        for start in range(0, len(indices), rows):
            yield self.take(indices[start : start + rows])


class _Dataset(Examples):
    def __init__(self, split: str, dataset: Any) -> None:
        super().__init__(split, len(dataset))
        self._dataset = dataset
        self._read(0)

    @functools.cached_property
    def _generators(self) -> list[generators.Generator]:
        # Seeding all of them for every example would cost time on the clock.
        return generators.used_by(lambda: list(map(self._read, self.spread(SAMPLED_EXAMPLES))))

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return bool(self._generators)

    def _read(self, index: int) -> Pair:
        example = self._dataset[int(index)]
        if not isinstance(example, tuple | list) or len(example) != 2:
            raise InputError(
                f"Example {index} of the {self.split} data is {example!r:.80}. Make the dataset's "
                "__getitem__ return a pair: (inputs, target)."
            )
        where = f"of example {index} of the {self.split} data"
        return _as_arrays(example[0], f"The inputs {where}"), _as_array(
            example[1], f"The targets {where}"
        )

    def take(self, indices: np.ndarray, seeds: np.ndarray | None = None) -> Pair:
        if not self._generators:
            return self._stacked(list(map(self._read, indices)))
        examples = []
        with _global_generators, generators.seeded(0, self._generators):
            for index, seed in zip(indices, indices if seeds is None else seeds, strict=True):
                for generator in self._generators:
                    generator.seed(int(seed))
                examples.append(self._read(index))
        return self._stacked(examples)

    def _stacked(self, examples: Sequence[Pair]) -> Pair:
        def stack(arrays: Sequence[np.ndarray]) -> np.ndarray:
            if len(shapes := {array.shape for array in arrays}) > 1:
                first, second, *_ = sorted(shapes)
                raise InputError(
                    f"The {self.split} examples differ in shape, such as {first} and {second}. "
                    "Pad or crop them to one shape in __getitem__."
                )
            return np.array(arrays)

        return _with_standard_types(*nesting.combine(stack, examples))

    def content_hash(self) -> str:
        if (found := super().content_hash()) != super().content_hash():
            raise InputError(
                f"The {self.split} dataset gives other values each time that an example is read, "
                "so no seed could fix the batches. Take its randomness from the global generators "
                "of torch, numpy.random or random, which the harness seeds for each example."
            )
        return found


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and hasattr(value, "shape")


def _as_arrays(value: Any, what: str) -> Any:
    """Returns an array, or a tuple or dict of them. A list is one array."""
    if isinstance(value, Mapping):
        return {key: _as_arrays(one, what) for key, one in value.items()}
    if isinstance(value, tuple):
        return tuple(_as_arrays(one, what) for one in value)
    return _as_array(value, what)


def _as_array(value: Any, what: str) -> np.ndarray:
    """Returns a NumPy view where it can, so that a memory-mapped array stays on its disk."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if "bfloat" in str(value.dtype) else value).numpy()
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{what} differ in shape. Pad or crop them to one shape.") from None
    if array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} are not numbers: {value!r:.80}. Convert them to an array.")
    return array


def _with_standard_types(inputs: Any, targets: np.ndarray) -> Pair:
    """Floats become float32, and integers int64. Inputs that are bytes or booleans stay so."""

    def convert(array: np.ndarray) -> np.ndarray:
        return array.astype(np.float32 if array.dtype.kind == "f" else np.int64, copy=False)

    kept = (np.uint8, np.bool_)
    inputs = nesting.map_leaves(lambda a, _: a if a.dtype in kept else convert(a), inputs)
    return inputs, convert(targets)
