"""Generated graphs with the sizes of molpcba's molecules."""

from typing import Any

import numpy as np

from tests.harness import molecules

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
