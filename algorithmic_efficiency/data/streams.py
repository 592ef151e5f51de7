"""Which examples each device gets, and when: the same for every workload and both frameworks.

The training stream is the train split, reshuffled for each epoch, without end. It is a function of
the seed, and a position in it is a count of examples. Every rank works out all the cuts, which is
cheap, and assembles only its own shards.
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
    """A batch has `count` shards, one a device. This process holds those in `local`."""

    count: int = 1
    local: range = range(1)


def as_batch(pipeline: Pipeline, shards: Sequence[Batch]) -> Batch:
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
    first, offset = divmod(position, pipeline.size("train"))
    for epoch in itertools.count(first):
        yield from pipeline.order(seed, epoch, offset if epoch == first else 0)


def _training_cuts(
    pipeline: Pipeline, seed: int, position: int, shard_size: int, sharding: Sharding
) -> Iterator[tuple[list[tuple[np.ndarray, Draw]], int]]:
    """For each batch, the local shards' examples and places, and the position after it."""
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
    """The iterator that `data_selection` gets. Its batches are already on their devices."""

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
        """`place_ahead` is the backend's."""
        shard_size = batch_size // sharding.count

        def assemble(batch_cut: tuple[list[tuple[np.ndarray, Draw]], int]) -> tuple[Any, int]:
            parts, after = batch_cut
            shards = [pipeline.assemble_training(part, shard_size, draw) for part, draw in parts]
            return place_ahead(place, as_batch(pipeline, shards)), after

        cuts = _training_cuts(pipeline, seed, position, shard_size, sharding)
        self._batches = map_ahead(assemble, cuts, workers)
        # After the last batch that was handed out, whatever has been made ahead.
        self.position = position
        self.batches_drawn = 0
        self.waited_s = 0.0

    def __iter__(self) -> "InputQueue":
        return self

    def __next__(self) -> Any:
        start = time.perf_counter()
        hand_over, self.position = next(self._batches)
        batch = hand_over()
        self.batches_drawn += 1
        self.waited_s += time.perf_counter() - start
        return batch

    def close(self) -> None:
        self._batches.close()
