"""Turns two lists of molecules that RDKit ships into graphs, and computes their labels."""

import collections
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from algorithmic_efficiency.data.recipe import Bundled
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.workloads._laptop.packages import shipped

from . import ATOM_KINDS, MAX_ATOMS, TASKS

_PACKAGE = "rdkit==2026.9.3"
_LISTS = ("Data/NCI/first_5K.smi", "Data/Pains/test_data/wehi_mols.csv")
_VALIDATION_MOLECULES = 1280


def _molecules() -> Iterator[Any]:
    """Yields each distinct molecule that RDKit accepts and that is small enough."""
    paths = [shipped("graph_laptop", "rdkit", path, _PACKAGE) for path in _LISTS]
    from rdkit import Chem, rdBase

    seen = set()
    for line in (line for path in paths for line in path.read_text("utf-8").splitlines()):
        with rdBase.BlockLogs():
            molecule = Chem.MolFromSmiles(line.replace(",", " ").split()[0].strip('"'))
        if molecule is None or molecule.GetNumAtoms() > MAX_ATOMS:
            continue
        if (smiles := Chem.MolToSmiles(molecule, isomericSmiles=False)) not in seen:
            seen.add(smiles)
            yield molecule


def _most_common(groups: Iterable[Iterable[Any]], count: int) -> dict[Any, int]:
    """Returns the ranks of the most common items. Of equally common ones, the smaller is first."""
    counts = collections.Counter(item for group in groups for item in group)
    ranked = sorted(counts, key=lambda item: (-counts[item], item))
    return {item: rank for rank, item in enumerate(ranked[:count])}


def _make(output: Writer) -> None:
    molecules = list(_molecules())
    from rdkit import Chem
    from rdkit.Chem import rdFingerprintGenerator, rdMolDescriptors

    # An integer for each atom's element, isotope, degree, hydrogens, charge and being in a ring.
    kinds = [rdMolDescriptors.GetConnectivityInvariants(molecule) for molecule in molecules]
    # An integer for each atom's surroundings within one bond, and within two.
    morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2)
    substructures = [
        morgan.GetSparseCountFingerprint(molecule).GetNonzeroElements().keys() - set(own)
        for molecule, own in zip(molecules, kinds, strict=True)
    ]
    kind_ranks, tasks = _most_common(kinds, ATOM_KINDS - 2), _most_common(substructures, TASKS)

    atoms = np.zeros((len(molecules), MAX_ATOMS), np.uint8)
    # Twice the bond order, so that an aromatic bond is 3.
    orders = np.zeros((len(molecules), MAX_ATOMS, MAX_ATOMS), np.uint8)
    labels = np.zeros((len(molecules), TASKS), np.uint8)
    for row, molecule in enumerate(molecules):
        size = molecule.GetNumAtoms()
        atoms[row, :size] = [1 + kind_ranks.get(kind, ATOM_KINDS - 2) for kind in kinds[row]]
        orders[row, :size, :size] = 2 * Chem.GetAdjacencyMatrix(molecule, useBO=True)
        labels[row, [tasks[found] for found in substructures[row] if found in tasks]] = 1

    # RandomState, unlike Generator, promises the same stream in every NumPy release.
    members = np.split(np.random.RandomState(0).permutation(len(atoms)), [-_VALIDATION_MOLECULES])
    for split, rows in zip(("train", "validation"), members, strict=True):
        for name, array in (("atoms", atoms), ("orders", orders), ("labels", labels)):
            output.append(f"{split}/{name}", array[rows])
        output.info.setdefault("examples", {})[split] = len(rows)


RECIPES = {
    "graph_laptop": Bundled(
        make=_make,
        content_hash="477f2ac91c7e4669bb1a9963f171cfebbf6f5f4f6317fc3a913ea63114091175",
        package=_PACKAGE,
    )
}
