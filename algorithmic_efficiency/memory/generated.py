"""Stand-ins for the prepared data of the full-size workloads: random values in the real shapes."""

import io
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency.data.store import SPLITS
from algorithmic_efficiency.errors import require_extra

# In each split. Enough to fill the largest evaluation batch of 16 devices.
EXAMPLES = 8192
MOLECULE_TASKS = 128


class Generated:
    """What a pipeline needs of `Prepared`. Every split has the same arrays."""

    content_hash = "generated"
    unofficial_reason = "the data is generated"
    folder = Path("generated")

    def __init__(self, arrays: Mapping[str, np.ndarray], **info: Any) -> None:
        self._arrays, self.info = arrays, info
        self.names = [f"{split}/{name}" for split in SPLITS for name in arrays]

    def has_split(self, split: str) -> bool:
        return True

    def array(self, name: str) -> np.ndarray:
        return self._arrays[name if name in self._arrays else name.partition("/")[2]]

    def read_into(self, name: str, start: int, rows: np.ndarray) -> None:
        rows[:] = self.array(name)[start : start + len(rows)]


def molecules(count: int = EXAMPLES) -> Generated:
    """Returns graphs with 26 atoms on average, as in molpcba."""
    random = np.random.RandomState(0)
    atoms = 1 + random.poisson(25, count).astype(np.int32)
    bonds = atoms + 2
    ends = random.randint(2**30, size=(bonds.sum(), 2), dtype=np.int32)
    ends %= atoms.repeat(bonds)[:, None]
    arrays: dict[str, np.ndarray] = {
        "node_feat": random.randint(9, size=(atoms.sum(), 9), dtype=np.uint8),
        "edge_feat": random.randint(9, size=(bonds.sum(), 3), dtype=np.uint8),
        "edge_index": ends,
        "node_offsets": _offsets(atoms),
        "edge_offsets": _offsets(bonds),
        "labels": random.randint(-1, 2, (count, MOLECULE_TASKS), dtype=np.int8),
    }
    return Generated(arrays)


def speech(count: int = EXAMPLES, distinct: int = 8) -> Generated:
    """Returns utterances of 12 seconds on average, which are cut from `distinct` long ones."""
    random, arrays = np.random.RandomState(0), {"vocabulary/table": _vocabulary(1024)}
    for kind, lengths, values in (
        ("audio", (64_000, 320_000), (-3000, 3000)),
        ("labels", (20, 80), (3, 1024)),
    ):
        arrays[kind] = random.randint(*values, (distinct + 1) * lengths[1], dtype=np.int16)
        starts, sizes = (
            random.randint(distinct * lengths[1], size=count),
            random.randint(*lengths, count),
        )
        arrays[f"{kind}_spans"] = np.stack([starts, sizes], axis=1)
    return Generated(arrays)


def tokens(count: int = EXAMPLES * 1025) -> Generated:
    """Returns a stream of ids from a vocabulary of the size of GPT-2's."""
    ids = np.random.RandomState(0).randint(50_257, size=count, dtype=np.uint16)
    return Generated({"tokens": ids}, vocab_size=50_257)


def sentence_pairs(vocab_size: int = 32_000, count: int = EXAMPLES) -> Generated:
    """Returns sentences of 30 ids on average, as in WMT."""
    random = np.random.RandomState(0)
    lengths = random.gamma(3, 10, (count, 1)) * random.uniform(0.8, 1.2, (count, 2))
    lengths = lengths.clip(2, 256).astype(np.uint16)
    ids = random.randint(3, vocab_size, size=lengths.sum(axis=0).max(), dtype=np.uint16)
    sides = dict.fromkeys(("inputs", "targets"), ids)
    return Generated({"vocabulary/table": _vocabulary(vocab_size), "lengths": lengths, **sides})


class Clicks(Generated):
    """Impressions that each look up other rows of the table, which is the worst for a cache."""

    def __init__(self) -> None:
        super().__init__(
            {"split_offsets": 2**20 * np.arange(4), "piece_offsets": 2**20 * np.arange(2)}
        )

    def read_into(self, name: str, start: int, rows: np.ndarray) -> None:
        random = np.random.RandomState(start)
        rows[:] = random.randint(2**24 if name == "inputs" else 2, size=rows.shape)
        if name == "inputs":
            rows[:, :13] /= 2**24


def photos() -> Generated:
    """Returns copies of one small image, with labels of 1,000 classes."""
    require_extra("images", "A generated batch of ImageNet", "PIL")
    from PIL import Image

    random, side, file = np.random.RandomState(0), 8, io.BytesIO()
    Image.fromarray(random.randint(256, size=(side, side, 3), dtype=np.uint8)).save(file, "PNG")
    content = np.frombuffer(file.getvalue(), np.uint8)
    arrays: dict[str, np.ndarray] = {
        "labels": random.randint(1000, size=EXAMPLES, dtype=np.int16),
        "headers": np.tile(np.array([side, side, 0], np.int32), (EXAMPLES, 1)),
        "checksums": np.zeros(EXAMPLES, np.uint32),
        "copies": np.tile(content, EXAMPLES),
        "copy_offsets": len(content) * np.arange(EXAMPLES + 1),
    }
    return Generated(arrays, classes=1000)


class Slices(Generated):
    """MRI slices of 320 x 320 pixels, from 368 measured columns."""

    def __init__(self) -> None:
        super().__init__(
            {
                "row_offsets": 320 * 368 * np.arange(EXAMPLES + 1),
                "targets": np.broadcast_to(np.float32(0), (EXAMPLES, 320, 320)),
                "volume_max": np.ones(EXAMPLES, np.float32),
            }
        )

    def read_into(self, name: str, start: int, rows: np.ndarray) -> None:
        rows[:] = np.random.RandomState(start % 2**32).random_sample(rows.shape)


def _small_images(*shape: int) -> Generated:
    random = np.random.RandomState(0)
    images = random.randint(256, size=(10_000, *shape), dtype=np.uint8)
    return Generated({"images": images, "labels": random.randint(10, size=10_000, dtype=np.uint8)})


def _vocabulary(size: int) -> np.ndarray:
    table = json.dumps([(str(piece), f" {piece}") for piece in range(size)])
    return np.frombuffer(table.encode(), np.uint8)


def _offsets(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], counts.cumsum()])


# By `WorkloadSpec.dataset`.
DATASETS: dict[str, Callable[[], Generated]] = {
    "cifar": lambda: _small_images(32, 32, 3),
    "criteo1tb": Clicks,
    "fastmri": Slices,
    "finewebedu_lm": tokens,
    "imagenet": photos,
    "librispeech": speech,
    "mnist": lambda: _small_images(28, 28),
    "ogbg": molecules,
    "wmt": sentence_pairs,
}
