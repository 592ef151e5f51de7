"""Many graphs as a few flat arrays: what every source of molecules is turned into."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from algorithmic_efficiency.data.store import SPLITS
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError

from . import EDGE_FEATURES, NODE_FEATURES

_log = logging.getLogger(__name__)

MISSING = -1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Graphs:
    node_feat: np.ndarray  # uint8 (atoms, 9)
    edge_feat: np.ndarray  # uint8 (bonds, 3)
    edge_index: np.ndarray  # int32 (bonds, 2): each bond once, atoms numbered within the graph
    node_offsets: np.ndarray  # int64 (graphs + 1,)
    edge_offsets: np.ndarray  # int64 (graphs + 1,)
    labels: np.ndarray  # int8 (graphs, tasks)

    @classmethod
    def checked(
        cls,
        where: object,
        *,
        node_feat: np.ndarray,
        edge_feat: np.ndarray,
        edge_index: np.ndarray,
        num_nodes: np.ndarray,
        num_edges: np.ndarray,
        labels: np.ndarray,
    ) -> Self:
        """Validates and converts raw arrays, and raises InputError if they are inconsistent.

        They may have any numeric type, matrices may be flattened, and NaN is a missing label.
        """

        def require(condition: object, fault: str) -> None:
            if not condition:
                raise InputError(f"{where} is damaged: {fault}. Get a fresh copy.")

        def whole(name: str, values: np.ndarray, dtype: type, shape: tuple[int, ...]) -> np.ndarray:
            size = int(np.prod(shape))
            require(values.size == size, f"{name} has {values.size:,} values, not {size:,}")
            with np.errstate(invalid="ignore"):
                cast: np.ndarray = values.astype(dtype, copy=False)
            require(
                np.array_equal(cast, values) and cast.min(initial=0) >= 0,
                f"{name} has a value that is not a whole number from 0 to {np.iinfo(dtype).max}",
            )
            return cast.reshape(shape)

        num_nodes = whole("the list of atom counts", num_nodes, np.int32, (len(labels),))
        num_edges = whole("the list of bond counts", num_edges, np.int32, (len(labels),))
        node_offsets, edge_offsets = offsets(num_nodes), offsets(num_edges)
        atoms, bonds = int(node_offsets[-1]), int(edge_offsets[-1])
        edge_index = whole("the list of bonds", edge_index, np.int32, (bonds, 2))
        require(
            (edge_index < np.repeat(num_nodes, num_edges)[:, None]).all(),
            "a bond names an atom that its molecule lacks",
        )
        missing = np.isnan(labels)
        require((missing | (labels == 0) | (labels == 1)).all(), "a label is not 0, 1 or empty")
        return cls(
            node_feat=whole("the atom table", node_feat, np.uint8, (atoms, NODE_FEATURES)),
            edge_feat=whole("the bond table", edge_feat, np.uint8, (bonds, EDGE_FEATURES)),
            edge_index=edge_index,
            node_offsets=node_offsets,
            edge_offsets=edge_offsets,
            labels=np.where(missing, np.int8(MISSING), labels == 1),
        )

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, members: np.ndarray) -> Self:
        atoms, node_offsets = _rows_of(members, self.node_offsets)
        bonds, edge_offsets = _rows_of(members, self.edge_offsets)
        return type(self)(
            node_feat=self.node_feat[atoms],
            edge_feat=self.edge_feat[bonds],
            edge_index=self.edge_index[bonds],
            node_offsets=node_offsets,
            edge_offsets=edge_offsets,
            labels=self.labels[members],
        )


def offsets(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def _rows_of(members: np.ndarray, old_offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    counts = np.diff(old_offsets)[members]
    new_offsets = offsets(counts)
    shifts = np.repeat(old_offsets[members] - new_offsets[:-1], counts)
    return np.arange(new_offsets[-1]) + shifts, new_offsets


def write(
    output: Writer,
    splits: Mapping[str, Graphs],
    tasks: Sequence[str],
    advice: str = "Use data that is split another way.",
) -> None:
    """Refuses splits that cannot be scored. `advice` says why they came out so, and what to do."""
    for split in SPLITS:
        if not len(splits[split]):
            raise InputError(f"The {split} split has no molecules. {advice}")
    labels = splits["validation"].labels
    positive, negative = (labels == 1).any(axis=0), (labels == 0).any(axis=0)
    if not positive.any():
        raise InputError(
            f"None of the {len(labels):,} validation molecules has a positive label, so mean "
            f"average precision is undefined. {advice}"
        )
    if not (positive & negative).any():
        raise InputError(
            f"No task has both positive and negative labels among the {len(labels):,} validation "
            f"molecules, so any model would score a mean average precision of 1. {advice}"
        )
    for split in ("train", "test"):
        if not (splits[split].labels == 1).any():
            _log.warning("The %s split has no positive label. %s", split, advice)
    output.info["tasks"] = list(tasks)
    output.info["examples"] = {split: len(splits[split]) for split in SPLITS}
    for split in SPLITS:
        for field in dataclasses.fields(Graphs):
            output.append(f"{split}/{field.name}", getattr(splits[split], field.name))
