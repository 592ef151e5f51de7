"""Which examples each device gets, and when: the same for every workload and both frameworks.

The training stream is the train split, reshuffled for each epoch, without end. It is a function of
the seed, and a position in it is a count of examples. Every rank works out all the cuts, which is
cheap, and assembles only its own shards.
"""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from algorithmic_efficiency import rng
from algorithmic_efficiency.data.pipeline import Batch, Pipeline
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


def _training_cuts(
    pipeline: Pipeline, seed: int, position: int, shard_size: int, sharding: Sharding
) -> Iterator[tuple[list[np.ndarray], int]]:
    """For each batch, the examples of the local shards and the position after it."""
    size = pipeline.size("train")
    epoch, offset = divmod(position, size)
    ahead = rng.permutation(seed, epoch, size)[offset:]
    while True:
        shards = []
        for _ in range(sharding.count):
            while len(ahead) < shard_size:
                epoch += 1
                ahead = np.concatenate([ahead, rng.permutation(seed, epoch, size)])
            count = pipeline.fit("train", ahead[:shard_size], shard_size)
            shards.append(ahead[:count])
            ahead = ahead[count:]
            position += count
        yield [shards[index] for index in sharding.local], position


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
        position: int = 0,
        workers: int = 0,
    ) -> None:
        shard_size = batch_size // sharding.count

        def assemble(batch_cut: tuple[list[np.ndarray], int]) -> tuple[Batch, int]:
            shards = [pipeline.assemble("train", part, shard_size) for part in batch_cut[0]]
            return as_batch(pipeline, shards), batch_cut[1]

        cuts = _training_cuts(pipeline, seed, position, shard_size, sharding)
        self._batches = map_ahead(assemble, cuts, workers)
        self._place = place
        # After the last batch that was handed out, whatever has been made ahead.
        self.position = position
        self.batches_drawn = 0
        self.waited_s = 0.0

    def __iter__(self) -> "InputQueue":
        return self

    def __next__(self) -> Any:
        start = time.perf_counter()
        batch, self.position = next(self._batches)
        batch = self._place(batch)
        self.batches_drawn += 1
        self.waited_s += time.perf_counter() - start
        return batch

    def close(self) -> None:
        self._batches.close()
