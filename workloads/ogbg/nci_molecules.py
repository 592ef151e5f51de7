"""The data of ogbg_mini: real molecules that RDKit ships, with labels computed by RDKit."""

from pathlib import Path

import numpy as np
from rdkit import RDConfig
from rdkit.Chem import Fragments

from algorithmic_efficiency.data.progress import ProgressBar
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError

from . import graph_arrays, molecules, splitting

_MIN_POSITIVES = 50
# The share of ogbg-molpcba's labels that are missing.
_MASKED = 0.39


def make(output: Writer) -> None:
    path = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi")
    if not path.is_file():
        raise InputError(f"This build of RDKit lacks {path}. Install the rdkit package from PyPI.")
    lines = path.read_text(encoding="utf-8").splitlines()
    names = sorted(name for name in vars(Fragments) if name.startswith("fr_"))
    counters = [getattr(Fragments, name) for name in names]
    featuriser, counts = molecules.Featuriser(), []
    with ProgressBar("Featurising", len(lines), "molecules") as progress:
        for line in lines:
            if (molecule := molecules.parse(line.split()[0])) is not None:
                featuriser.add(molecule)
                counts.append([count(molecule) for count in counters])
            progress.advance()
    present = np.array(counts) > 0
    tasks = np.flatnonzero(present.sum(axis=0) >= _MIN_POSITIVES)
    labels = present[:, tasks].astype(np.int8)

    # RandomState, unlike Generator, promises the same stream in every NumPy release.
    random = np.random.RandomState(0)
    labels[random.random_sample(labels.shape) < _MASKED] = graph_arrays.MISSING
    graphs = featuriser.graphs(labels)
    members = splitting.at_random(len(graphs), random)
    splits = {split: graphs.take(indices) for split, indices in members.items()}
    graph_arrays.write(output, splits, [names[task] for task in tasks])
