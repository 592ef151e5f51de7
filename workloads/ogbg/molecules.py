"""From SMILES to the integer features of the Open Graph Benchmark, with RDKit.

Each feature is a position in a fixed list, whose last position takes every other value.
"""

import array
import re
from typing import Any

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem.Scaffolds import MurckoScaffold

from . import EDGE_FEATURES, NODE_FEATURES
from .graph_arrays import Graphs, offsets

MAX_SMILES_LENGTH = 5000
# Finding a scaffold takes time cubic in the atoms: about a second at this limit.
MAX_ATOMS = 1000
# RDKit stops at a space or a character beyond ASCII, and would read "CC O" as ethane.
# Only the |...| of extended SMILES may follow.
_ONE_WORD = re.compile(r"[!-~]+( \|[ -~]*\|)?")


def _positions(*values: object) -> dict[object, int]:
    return {value: position for position, value in enumerate(values)}


def _members(enum: Any, names: str) -> dict[object, int]:
    return _positions(*(getattr(enum, name) for name in names.split()))


_ELEMENT = _positions(*range(1, 119))
_CHIRALITY = _members(
    Chem.ChiralType, "CHI_UNSPECIFIED CHI_TETRAHEDRAL_CW CHI_TETRAHEDRAL_CCW CHI_OTHER"
)
_CHARGE = _positions(*range(-5, 6))
_HYBRIDISATION = _members(Chem.HybridizationType, "SP SP2 SP3 SP3D SP3D2")
_BOND_TYPE = _members(Chem.BondType, "SINGLE DOUBLE TRIPLE AROMATIC")
# OGB fails on any other stereo mark (atropisomers). Here they share the position of STEREOANY.
_STEREO = _members(Chem.BondStereo, "STEREONONE STEREOZ STEREOE STEREOCIS STEREOTRANS")


def parse(smiles: str) -> Chem.Mol | None:
    """Returns the molecule, or None if the SMILES is invalid or over a limit."""
    if _fault_in_text(smiles):
        return None
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(smiles)
    return molecule if molecule and molecule.GetNumAtoms() <= MAX_ATOMS else None


def why_rejected(smiles: str) -> str:
    if fault := _fault_in_text(smiles):
        return fault
    with rdBase.BlockLogs():
        if Chem.MolFromSmiles(smiles, sanitize=False) is None:
            return "not a SMILES"
        if Chem.MolFromSmiles(smiles) is None:
            return "RDKit rejects a valence or an aromatic ring"
    return f"more than the limit of {MAX_ATOMS:,} atoms"


def _fault_in_text(smiles: str) -> str | None:
    if not smiles:
        return "no SMILES"
    if len(smiles) > MAX_SMILES_LENGTH:
        return f"longer than the limit of {MAX_SMILES_LENGTH:,} characters"
    return None if _ONE_WORD.fullmatch(smiles) else "not a SMILES"


def scaffold(molecule: Chem.Mol) -> str:
    """Returns the Bemis-Murcko scaffold, with chirality. It is empty if there are no rings."""
    with rdBase.BlockLogs():
        return MurckoScaffold.MurckoScaffoldSmiles(mol=molecule, includeChirality=True)


class Featuriser:
    """Collects molecules one by one, keeping only their features."""

    def __init__(self) -> None:
        self._node_feat, self._edge_feat = bytearray(), bytearray()
        self._edge_index = array.array("i")
        self._num_nodes: list[int] = []
        self._num_edges: list[int] = []

    def add(self, molecule: Chem.Mol) -> None:
        self._num_nodes.append(molecule.GetNumAtoms())
        self._num_edges.append(molecule.GetNumBonds())
        # By index, because GetAtoms and GetBonds iterate in Python.
        for atom in map(molecule.GetAtomWithIdx, range(self._num_nodes[-1])):
            self._node_feat.extend(
                (
                    _ELEMENT.get(atom.GetAtomicNum(), len(_ELEMENT)),
                    _CHIRALITY.get(atom.GetChiralTag(), len(_CHIRALITY)),
                    min(atom.GetTotalDegree(), 11),
                    _CHARGE.get(atom.GetFormalCharge(), len(_CHARGE)),
                    min(atom.GetTotalNumHs(), 9),
                    min(atom.GetNumRadicalElectrons(), 5),
                    _HYBRIDISATION.get(atom.GetHybridization(), len(_HYBRIDISATION)),
                    atom.GetIsAromatic(),
                    atom.IsInRing(),
                )
            )
        for bond in map(molecule.GetBondWithIdx, range(self._num_edges[-1])):
            self._edge_index.extend((bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()))
            self._edge_feat.extend(
                (
                    _BOND_TYPE.get(bond.GetBondType(), len(_BOND_TYPE)),
                    _STEREO.get(bond.GetStereo(), len(_STEREO)),
                    bond.GetIsConjugated(),
                )
            )

    def graphs(self, labels: np.ndarray) -> Graphs:
        return Graphs(
            node_feat=np.array(self._node_feat, np.uint8).reshape(-1, NODE_FEATURES),
            edge_feat=np.array(self._edge_feat, np.uint8).reshape(-1, EDGE_FEATURES),
            edge_index=np.array(self._edge_index, np.int32).reshape(-1, 2),
            node_offsets=offsets(self._num_nodes),
            edge_offsets=offsets(self._num_edges),
            labels=labels,
        )
