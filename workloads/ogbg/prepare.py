"""Where the molecules come from. A reader that needs RDKit is imported only to read."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from algorithmic_efficiency.data.prepare import tfds
from algorithmic_efficiency.data.recipe import Bundled, Download, External, Options, Source
from algorithmic_efficiency.data.store import SPLITS
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError, require_extra

from . import EDGE_FEATURES, NODE_FEATURES, graph_arrays, ogb_files
from .graph_arrays import Graphs

_PCBA = Download(
    url="https://snap.stanford.edu/ogb/data/graphproppred/csv_mol_download/pcba.zip",
    size_bytes=39_533_472,
    sha256="0bb12da2f3ec8b0bb80564114a6174fad2df6a3a0d3c19470b3a27813a7d4e53",
)
_PCBA_GRAPHS = (350_343, 43_793, 43_793)
_PCBA_TASKS = 128
_TFDS_FEATURES = ("num_nodes", "num_edges", "node_feat", "edge_feat", "edge_index", "labels")
_OWN_DATA = "the data is the user's own"


def _write(output: Writer, splits: Mapping[str, Graphs], names: Sequence[object]) -> None:
    tasks = splits["train"].labels.shape[1]
    if len(names) != tasks:
        names = [f"task_{task}" for task in range(tasks)]
    graph_arrays.write(output, splits, list(map(str, names)))
    sizes = tuple(len(splits[split]) for split in SPLITS)
    if (sizes, tasks) != (_PCBA_GRAPHS, _PCBA_TASKS):
        output.unofficial_reason = (
            f"the data is not ogbg-molpcba: its splits have {sizes} molecules and its task count "
            f"is {tasks}, not {_PCBA_GRAPHS} and {_PCBA_TASKS}"
        )


def _convert_tfds(folder: Path, output: Writer) -> None:
    columns = tfds.read(folder, SPLITS, _TFDS_FEATURES)
    tasks = int(columns["train"]["labels"].lengths[0])
    splits = {split: _from_records(columns.pop(split), tasks, folder) for split in SPLITS}
    metadata = folder / "metadata.json"
    names = tfds.read_json(metadata).get("tasks") if metadata.is_file() else None
    _write(output, splits, names if isinstance(names, list) else [])


def _from_records(columns: Mapping[str, tfds.Column], tasks: int, folder: Path) -> Graphs:
    atoms, bonds = columns["num_nodes"].values, columns["num_edges"].values
    lengths = {
        # First, as the other lengths mean nothing unless each record has one of these two.
        "num_nodes": 1,
        "num_edges": 1,
        "node_feat": atoms * NODE_FEATURES,
        "edge_feat": bonds * EDGE_FEATURES,
        "edge_index": bonds * 2,
        "labels": tasks,
    }
    for name, length in lengths.items():
        if (columns[name].lengths != length).any():
            raise InputError(
                f"{folder} is damaged: a record's {name} has the wrong size. Get a fresh copy."
            )
    arrays = {name: column.values for name, column in columns.items()}
    arrays["labels"] = arrays["labels"].reshape(len(atoms), tasks)
    return Graphs.checked(folder, **arrays)


def _ogb_source(path: Path) -> Source | None:
    if not (tables := ogb_files.find(path)):
        return None
    files = sorted({table.path for table in tables.values()})
    return Source(path, files, lambda output: _write(output, *ogb_files.read(path, tables)))


def _find_molpcba(path: Path, options: Options) -> Source | None:
    if folder := tfds.find(path, "ogbg", "ogbg_molpcba", "0.1.3"):
        return Source(folder, tfds.files(folder), functools.partial(_convert_tfds, folder))
    # The zip unpacks to pcba, which OGB's own loader renames to ogbg_molpcba.
    places = (path, path / _PCBA.name, path / "pcba", path / "ogbg_molpcba")
    return next(filter(None, map(_ogb_source, places)), None)


def _find_custom(path: Path, options: Options) -> Source | None:
    # Nothing below `path` is searched: a --data_dir may hold molpcba as well.
    ogb = _ogb_source(path)
    if ogb and options:
        raise InputError(f"--{next(iter(options))} is for a table, and {path} is an OGB dataset.")
    if not ogb and not path.is_file():
        return None

    def convert(output: Writer) -> None:
        if ogb:
            ogb.convert(output)
        else:
            require_extra("molecules", "Reading a table of SMILES", "rdkit")
            from . import smiles_table

            smiles_table.convert(output, path, **options)
        output.unofficial_reason = _OWN_DATA

    return Source(path, ogb.files if ogb else [path], convert)


def _make_mini(output: Writer) -> None:
    require_extra("molecules", "Making ogbg_mini", "rdkit")
    from . import nci_molecules

    nci_molecules.make(output)


RECIPES = {
    "ogbg": External(
        find=_find_molpcba,
        expected="OGB's pcba.zip, the folder it unpacks to, or a TensorFlow Datasets folder of "
        "ogbg_molpcba (a table of SMILES is for ogbg_custom)",
        downloads=[_PCBA],
    ),
    "ogbg_custom": External(
        find=_find_custom,
        expected="a CSV or TSV file of SMILES and binary labels, or an OGB zip or folder",
        options=("smiles_column", "label_columns", "split"),
    ),
    "ogbg_mini": Bundled(
        make=_make_mini,
        content_hash="12d7106b832f2dca9eaf2b185fd1aa6f98c2f6ad264d8b7a21bafc7eab98d85d",
        package="rdkit==2026.9.3",
    ),
}
