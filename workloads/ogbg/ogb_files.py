"""The Open Graph Benchmark's own download of a molecule dataset, zipped or unpacked."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from algorithmic_efficiency.data.prepare import archives, tfds
from algorithmic_efficiency.data.progress import ProgressBar
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain
from algorithmic_efficiency.io.text import decode

from . import EDGE_FEATURES, NODE_FEATURES
from .graph_arrays import Graphs

MAX_GRAPHS = 5_000_000
MAX_ATOMS = 200_000_000
MAX_TABLE_BYTES = 4 << 30
_MAX_LINE_BYTES = 1 << 20

_SPLIT_TABLES = {
    "train": "split/scaffold/train.csv",
    "validation": "split/scaffold/valid.csv",
    "test": "split/scaffold/test.csv",
}
_RAW = ("num-node-list", "num-edge-list", "node-feat", "edge-feat", "edge", "graph-label")
_REQUIRED = (*(f"raw/{name}.csv" for name in _RAW), *_SPLIT_TABLES.values())
# Optional: its header names the tasks.
_MAPPING = "mapping/mol.csv"

Tables = dict[str, archives.File]


def find(path: Path) -> Tables | None:
    """Returns the tables of the OGB zip or folder at `path` by name, or None if it is not one."""
    if archives.is_zip(path):
        tables = _in_zip(path)
    else:
        paths = {name: archives.plain_or_gzipped(path, name) for name in (*_REQUIRED, _MAPPING)}
        tables = {name: archives.File(found) for name, found in paths.items() if found}
    return tables if any(name.startswith("raw/") for name in tables) else None


def _in_zip(path: Path) -> Tables:
    by_root: dict[str, Tables] = {}
    for member in archives.zip_members(path):
        # Some Windows tools write backslashes.
        full_name = "/" + member.replace("\\", "/").removesuffix(".gz")
        for name in (*_REQUIRED, _MAPPING):
            if full_name.endswith(f"/{name}"):
                root = full_name.removesuffix(name)[1:]
                by_root.setdefault(root, {})[name] = archives.File(path, member)
    if len(by_root) > 1:
        roots = plain(", ".join(sorted(by_root)[:5]))
        raise InputError(f"{path} holds several datasets ({roots}). Unpack it and name one.")
    return next(iter(by_root.values()), {})


def read(path: Path, tables: Tables) -> tuple[dict[str, Graphs], list[str]]:
    """Returns the splits, each in the order of TensorFlow Datasets, and the task names."""
    if missing := [f"{name}.gz" for name in _REQUIRED if name not in tables]:
        raise InputError(f"{path} lacks {', '.join(missing)}. Get a fresh copy.")
    num_nodes = _numbers(tables["raw/num-node-list.csv"], np.int32, 1, max_rows=MAX_GRAPHS)
    count = len(num_nodes)
    num_edges = _numbers(tables["raw/num-edge-list.csv"], np.int32, 1, rows=count)
    atoms, bonds = int(num_nodes.sum(dtype=np.int64)), int(num_edges.sum(dtype=np.int64))
    if max(atoms, bonds) > MAX_ATOMS:
        raise InputError(f"{path} lists more than the limit of {MAX_ATOMS:,} atoms or bonds.")
    graphs = Graphs.checked(
        path,
        num_nodes=num_nodes,
        num_edges=num_edges,
        node_feat=_numbers(tables["raw/node-feat.csv"], np.uint8, NODE_FEATURES, rows=atoms),
        edge_feat=_numbers(tables["raw/edge-feat.csv"], np.uint8, EDGE_FEATURES, rows=bonds),
        edge_index=_numbers(tables["raw/edge.csv"], np.int32, 2, rows=bonds),
        labels=_numbers(tables["raw/graph-label.csv"], np.float32, None, rows=count),
    )
    members = {
        split: _numbers(tables[name], np.int64, 1, max_rows=count).ravel()
        for split, name in _SPLIT_TABLES.items()
    }
    listed = np.concatenate(list(members.values()))
    if ((listed < 0) | (listed >= count)).any() or len(np.unique(listed)) < len(listed):
        raise InputError(
            f"{path} is damaged: its splits name a molecule twice, or one outside 0 to "
            f"{count - 1}. Get a fresh copy."
        )
    splits = {name: graphs.take(tfds.stored_order(name, keys)) for name, keys in members.items()}
    return splits, _task_names(tables.get(_MAPPING))


def _task_names(mapping: archives.File | None) -> list[str]:
    if mapping is None:
        return []
    header = next(_whole_lines(mapping), b"").partition(b"\n")[0]
    try:
        names = next(csv.reader([decode(header, mapping)]))
    except (csv.Error, InputError):
        return []
    return [name for name in names if name not in ("smiles", "mol_id")]


def _whole_lines(file: archives.File) -> Iterator[bytes]:
    rest = b""
    for block in file.blocks(MAX_TABLE_BYTES):
        lines, newline, rest = (rest + block.replace(b"\r", b"")).rpartition(b"\n")
        if len(rest) > _MAX_LINE_BYTES:
            raise InputError(f"{file} has a line longer than the limit of 1 MiB. Get a fresh copy.")
        if newline:
            yield lines + newline
    if rest:
        yield rest + b"\n"


def _numbers(
    file: archives.File,
    dtype: type,
    columns: int | None,
    *,
    rows: int | None = None,
    max_rows: int = 0,
) -> np.ndarray:
    """Reads a headerless table of exactly `rows` or at most `max_rows`. Floats may be empty."""
    limit = max_rows if rows is None else rows
    parts, seen = [], 0
    with ProgressBar(f"Reading {Path(file.member or file.path).name}", limit, "rows") as progress:
        for lines in _whole_lines(file):
            count = lines.count(b"\n")
            if seen + count > limit:
                raise InputError(f"{file} has more than the {limit:,} rows that it may have.")
            try:
                part = _parsed(_with_nan(lines) if dtype is np.float32 else lines, dtype)
                columns = columns or part.shape[1]
                if part.shape != (count, columns):
                    raise ValueError(f"expected {columns} columns in every row")
            except ValueError as error:
                reason = plain(str(error).partition(";")[0].rstrip("."))[:200]
                after = f" after row {seen:,}" if seen else ""
                raise InputError(f"{file} is damaged{after}: {reason}. Get a fresh copy.") from None
            parts.append(part)
            seen += count
            progress.advance(count)
    if rows is not None and seen < rows:
        raise InputError(f"{file} is cut short: {seen:,} rows of {rows:,}. Get a fresh copy.")
    return np.concatenate(parts) if parts else np.empty((0, columns or 0), dtype)


def _parsed(lines: bytes, dtype: type) -> np.ndarray:
    if lines.isspace():
        raise ValueError("empty rows")
    return np.loadtxt(io.BytesIO(lines), dtype, delimiter=",", comments=None, ndmin=2)


def _with_nan(lines: bytes) -> bytes:
    # pandas writes a lone empty cell as "".
    lines = b"\n" + lines.replace(b'""', b"")
    # Twice where neighbouring matches overlap.
    for gap in (b",,", b",,", b"\n,", b",\n", b"\n\n", b"\n\n"):
        lines = lines.replace(gap, gap[:1] + b"nan" + gap[1:])
    return lines[1:]
