"""Splits tensors into blocks, batches the blocks of each shape, and assigns them to ranks."""

import heapq
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from algorithmic_efficiency.errors import InputError

Shape = tuple[int, ...]

# A tensor with an axis this long is not preconditioned. It is split only to spread it over ranks.
VERY_LARGE_AXIS = 1_000_000
_VERY_LARGE_BLOCK_DIM = 524_288
# At the published max_preconditioner_dim of 1024, a billion parameters make about 1,000 blocks.
MAX_BLOCKS = 100_000


class Region(NamedTuple):
    """A grid of equal blocks within a tensor's merged shape. One block is a grid of one."""

    # The tensor's position in the list that was given to `cut`.
    tensor: int
    merged_shape: Shape
    preconditioned: bool
    # Each of these has an entry for every merged axis.
    start: Shape
    counts: Shape
    block_shape: Shape

    @property
    def num_blocks(self) -> int:
        return math.prod(self.counts)

    @property
    def size(self) -> int:
        return self.num_blocks * math.prod(self.block_shape)

    @property
    def slices(self) -> tuple[slice, ...]:
        axes = zip(self.start, self.counts, self.block_shape, strict=True)
        return tuple(slice(start, start + count * length) for start, count, length in axes)


def is_preconditioned(shape: Sequence[int]) -> bool:
    return max(shape, default=1) < VERY_LARGE_AXIS


def merge(shape: Sequence[int], max_dim: int) -> Shape:
    """Drops axes of length 1, and joins neighbours from the left while they fit in `max_dim`."""
    merged: list[int] = []
    for length in shape:
        if length == 1:
            continue
        if merged and merged[-1] * length <= max_dim:
            merged[-1] *= length
        else:
            merged.append(length)
    return tuple(merged) or (1,)


def cut(shapes: Iterable[Sequence[int]], max_dim: int) -> list[Region]:
    """Returns regions that cover the tensors: on each axis the full blocks, then the remainder."""
    regions = []
    for tensor, shape in enumerate(shapes):
        preconditioned = is_preconditioned(shape)
        dim = max_dim if preconditioned else _VERY_LARGE_BLOCK_DIM
        merged = merge(shape, dim)
        for runs in itertools.product(*(_runs(length, dim) for length in merged)):
            start, counts, block_shape = zip(*runs, strict=True)
            regions.append(Region(tensor, merged, preconditioned, start, counts, block_shape))
    if (total := sum(region.num_blocks for region in regions)) > MAX_BLOCKS:
        raise InputError(
            f"The hyperparameter max_preconditioner_dim is {max_dim}, which cuts this model into "
            f"{total:,} blocks. The limit is {MAX_BLOCKS:,}. Raise it in the search space."
        )
    return regions


def _runs(length: int, dim: int) -> list[tuple[int, int, int]]:
    full, remainder = divmod(length, dim)
    runs = [(0, full, dim), (full * dim, 1, remainder)]
    return [(start, count, piece) for start, count, piece in runs if count and piece]


def single_blocks(regions: Iterable[Region]) -> list[Region]:
    """Returns one region for each block, ordered by tensor and then row by row."""
    blocks = []
    for region in regions:
        axes = zip(region.slices, region.block_shape, strict=True)
        for start in itertools.product(*(range(s.start, s.stop, step) for s, step in axes)):
            blocks.append(region._replace(start=start, counts=(1,) * len(start)))
    return sorted(blocks, key=lambda block: (block.tensor, block.start))


def batched(regions: Iterable[Region]) -> list[list[Region]]:
    """Groups the regions whose blocks can be stacked and updated together."""
    batches: dict[tuple[Shape, bool], list[Region]] = {}
    for region in regions:
        batches.setdefault((region.block_shape, region.preconditioned), []).append(region)
    return list(batches.values())


def owners(blocks: Sequence[Region], world_size: int, bytes_per_element: int) -> list[int]:
    """Returns each block's rank. Largest first, each block goes to the least loaded rank."""
    costs = [math.ceil(block.size * bytes_per_element / 64) * 64 for block in blocks]
    loads = [(0, rank) for rank in range(world_size)]
    ranks = [0] * len(blocks)
    for index in sorted(range(len(blocks)), key=lambda index: -costs[index]):
        load, ranks[index] = loads[0]
        heapq.heapreplace(loads, (load + costs[index], ranks[index]))
    return ranks
