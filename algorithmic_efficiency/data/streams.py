"""Decides which examples each device gets at each step, for every workload and both frameworks.

The training stream is the train split, reshuffled for each epoch and repeated without end. It
depends only on the seed, and a position in it is a count of examples. Every rank computes the
indices of all shards, which is cheap, and assembles only its own.
"""

import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from algorithmic_efficiency.data.pipeline import Batch, Draw, Pipeline
from algorithmic_efficiency.data.prefetch import map_ahead


@dataclasses.dataclass(frozen=True)
class Sharding:
    """How a batch is divided: into `count` shards, of which this process has those in `local`."""

    count: int = 1
    local: range = range(1)


def as_batch(pipeline: Pipeline, shards: Sequence[Batch]) -> Batch:
    """Returns this process's shards as one batch."""
    return shards[0] if len(shards) == 1 else pipeline.join(shards)


def cut(
    pipeline: Pipeline, split: str, indices: np.ndarray, shard_size: int
) -> Iterator[np.ndarray]:
    """Divides `indices` into consecutive shards."""
    while len(indices):
        count = pipeline.fit(split, indices[:shard_size], shard_size)
        yield indices[:count]
        indices = indices[count:]


def _training_order(pipeline: Pipeline, seed: int, position: int) -> Iterator[np.ndarray]:
    """Yields the training stream's example indices from `position` on, in arrays."""
    first, offset = divmod(position, pipeline.size("train"))
    for epoch in itertools.count(first):
        yield from pipeline.order(seed, epoch, offset if epoch == first else 0)


def _training_cuts(
    pipeline: Pipeline, seed: int, position: int, shard_size: int, sharding: Sharding
) -> Iterator[tuple[list[tuple[np.ndarray, Draw]], int]]:
    """Yields, for each batch, each local shard's indices and `Draw`, and the next position."""
    pieces, capacity = _training_order(pipeline, seed, position), pipeline.capacity(shard_size)
    ahead = next(pieces)
    while True:
        shards, starts = [], []
        for _ in range(sharding.count):
            while len(ahead) < capacity:
                ahead = np.concatenate([ahead, next(pieces)])
            count = pipeline.fit_training(ahead[:capacity], shard_size, position)
            shards.append(ahead[:count])
            starts.append(position)
            ahead = ahead[count:]
            position += count
        local = [(shards[i], Draw(seed, starts[i], starts[0], shards)) for i in sharding.local]
        yield local, position


class InputQueue:
    """The iterator that `data_selection` gets. Its batches are already on their devices.

    Args:
        pipeline: Makes the shards.
        seed: The seed of the training stream.
        batch_size: The global batch size.
        sharding: Which shards this process makes.
        place: Moves a NumPy batch to the devices.
        place_ahead: Called with `place` and a batch when the batch is made, so that the backend can
            start the transfer early. Returns a function that gives the placed batch.
        position: Where in the stream to start, when resuming.
        workers: The number of threads that make batches ahead.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        *,
        seed: int,
        batch_size: int,
        sharding: Sharding,
        place: Callable[[Batch], Any],
        place_ahead: Callable[..., Callable[[], Any]] = functools.partial,
        position: int = 0,
        workers: int = 0,
    ) -> None:
        shard_size = batch_size // sharding.count

        def assemble(batch_cut: tuple[list[tuple[np.ndarray, Draw]], int]) -> tuple[Any, int]:
            parts, after = batch_cut
            shards = [pipeline.assemble_training(part, shard_size, draw) for part, draw in parts]
            return place_ahead(place, as_batch(pipeline, shards)), after

        cuts = _training_cuts(pipeline, seed, position, shard_size, sharding)
        self._batches = map_ahead(assemble, cuts, workers)
        # The position after the last batch that was returned. Batches made ahead do not count.
        self.position = position
        self.batches_drawn = 0
        self.waited_s = 0.0

    def __iter__(self) -> "InputQueue":
        return self

    def __next__(self) -> Any:
        start = time.perf_counter()
        finish_placing, self.position = next(self._batches)
        batch = finish_placing()
        self.batches_drawn += 1
        self.waited_s += time.perf_counter() - start
        return batch

    def close(self) -> None:
        self._batches.close()
