"""Stand-ins for the full-size workloads' prepared data: random values, in the real sizes."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from algorithmic_efficiency.data import writer
from algorithmic_efficiency.data.store import SPLITS, Prepared
from tests.harness import InMemory, molecules

GRAPHS, EVAL_GRAPHS, TASKS, BATCH_SIZE = 350_343, 43_793, 128, 512


def generated_molecules(count: int) -> Any:
    random = np.random.RandomState(0)
    atoms = 1 + random.poisson(25, count).astype(np.int32)
    bonds = atoms + 2
    ends = random.randint(2**30, size=(bonds.sum(), 2), dtype=np.int32)
    ends %= atoms.repeat(bonds)[:, None]
    features = (
        random.randint(9, size=shape, dtype=np.uint8)
        for shape in ((atoms.sum(), 9), (bonds.sum(), 3))
    )
    labels = random.randint(-1, 2, (count, TASKS), dtype=np.int8)
    return molecules(*features, ends, atoms, bonds, labels)


def _vocabulary(size: int) -> np.ndarray:
    table = json.dumps([(str(piece), f" {piece}") for piece in range(size)])
    return np.frombuffer(table.encode(), np.uint8)


def generated_speech(folder: Path, utterances: int = 512) -> Prepared:
    random = np.random.RandomState(0)
    with writer.writing(folder, "librispeech", {}) as output:
        output.append("vocabulary/table", _vocabulary(1024))
        # The mean is 12 seconds, as in the corpus.
        for kind, lengths, values in (
            ("audio", (64_000, 320_000), (-3000, 3000)),
            ("labels", (20, 80), (3, 1024)),
        ):
            sizes = random.randint(*lengths, utterances)
            output.append(kind, random.randint(*values, sizes.sum(), dtype=np.int16))
            for split in SPLITS:
                output.append(f"{split}/{kind}_spans", np.stack([sizes.cumsum() - sizes, sizes], 1))
    return Prepared(folder)


def generated_tokens() -> InMemory:
    """Far more than a CPU's caches hold."""
    tokens = np.random.RandomState(0).randint(50_257, size=100_000_000, dtype=np.uint16)
    return InMemory({"tokens": tokens}, vocab_size=50_257)


def generated_pairs(vocab_size: int = 32_000, pairs: int = 1_000_000) -> InMemory:
    """Sentences have 30 ids on average."""
    random = np.random.RandomState(0)
    lengths = random.gamma(3, 10, (pairs, 1)) * random.uniform(0.8, 1.2, (pairs, 2))
    lengths = lengths.clip(2, 256).astype(np.uint16)
    ids = random.randint(3, vocab_size, size=lengths.sum(axis=0).max(), dtype=np.uint16)
    sides = dict.fromkeys(("inputs", "targets"), ids)
    return InMemory({"vocabulary/table": _vocabulary(vocab_size), "lengths": lengths, **sides})


class GeneratedClicks:
    """Every lookup is of another row of the table, which is the worst case for a cache."""

    def array(self, name: str) -> np.ndarray:
        return 2**20 * np.arange(4 if name == "split_offsets" else 2)

    def read_into(self, name: str, start: int, rows: np.ndarray) -> None:
        random = np.random.RandomState(start)
        rows[:] = random.randint(2**24 if name == "inputs" else 2, size=rows.shape)
        if name == "inputs":
            rows[:, :13] /= 2**24
