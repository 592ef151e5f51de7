"""The data of ogbg_custom: the user's table of SMILES and binary labels."""

import collections
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from algorithmic_efficiency.data.prepare import archives
from algorithmic_efficiency.data.progress import ProgressBar
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import tables
from algorithmic_efficiency.io.tables import Row

from . import graph_arrays, molecules, splitting, table_columns
from .table_columns import Header, listed, quoted

_log = logging.getLogger(__name__)

_MIN_MOLECULES = 10
_SKIPPED_SHOWN = 20
_SKIPPED_RECORDED = 10_000


def convert(
    output: Writer,
    path: Path,
    smiles_column: str | None = None,
    label_columns: Sequence[str] | None = None,
    split: str = "scaffold",
) -> None:
    if archives.is_zip(path):
        raise InputError(
            f"{path} is a workbook or a zip, not a text table. Save or unpack it as CSV."
        )
    text = tables.decode(archives.File(path).read(tables.MAX_BYTES), path)
    header = table_columns.find_header(text, path, smiles_column)
    rows = _body(text, header, path)
    del text
    columns, ignored = table_columns.choose_labels(header, rows, path, label_columns)
    smiles = header.smiles_columns[0]
    tasks = [header.names[column] for column in columns]
    _log.info("SMILES column: %s", quoted(header.names[smiles]))
    _log.info("Label columns (%d): %s", len(tasks), listed(list(map(quoted, tasks)), most=200))
    unused = [
        f"{quoted(name) if (name := header.names[column]) else f'column {column + 1}'} ({reason})"
        for column, reason in ignored.items()
        if header.names[column] or reason != "empty"
    ]
    if unused:
        _log.info("Columns not used: %s", listed(unused, most=200))

    featuriser, scaffolds = molecules.Featuriser(), []
    kept: list[Row] = []
    skipped: list[Row] = []
    with ProgressBar("Featurising", len(rows), "molecules") as progress:
        for row in rows:
            if molecule := molecules.parse(row.cells[smiles]):
                featuriser.add(molecule)
                kept.append(row)
                if split == "scaffold":
                    scaffolds.append(molecules.scaffold(molecule))
            else:
                skipped.append(row)
            progress.advance()
    _report_skipped(skipped, len(kept), header, path)

    graphs = featuriser.graphs(_labels(kept, columns))
    if split == "scaffold":
        members = splitting.by_scaffold(scaffolds)
        advice = (
            "The scaffold split keeps molecules with the same ring system together, and gives "
            "validation and test the rarest ones, by row order. Shuffle the rows if they are "
            "sorted by label, add molecules, or use --split=random."
        )
    else:
        members = splitting.at_random(len(graphs), np.random.RandomState(0))
        advice = "Add molecules, so that a tenth of them has both positives and negatives."
    splits = {name: graphs.take(indices) for name, indices in members.items()}
    graph_arrays.write(output, splits, tasks, advice)
    output.info.update(
        smiles_column=header.names[smiles],
        split=split,
        skipped_rows=len(skipped),
        skipped_lines=[row.line for row in skipped[:_SKIPPED_RECORDED]],
    )


def _body(text: str, header: Header, path: Path) -> list[Row]:
    """Returns the rows below the header, each with as many cells as the header."""
    rows = [row for row in tables.rows(text, header.delimiter, path) if row.line > header.line]
    width, smiles = len(header.names), header.smiles_columns[0]
    if len(rows) * width > tables.MAX_CELLS:
        raise InputError(f"{path} has more than the limit of {tables.MAX_CELLS:,} cells.")
    # Some programs end every row but the header with a delimiter.
    usual = collections.Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    short = []
    for line, cells in rows:
        has_molecule = smiles < len(cells) and bool(cells[smiles])
        if any(cells[width:]) or len(cells) > max(width, usual):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells, where the header on line {header.line} "
                f"has {width}. Put quotation marks around a cell that holds {header.delimiter!r}."
            )
        if len(cells) < min(width, usual) and has_molecule and molecules.parse(cells[smiles]):
            short.append(line)
        cells.extend([""] * (width - len(cells)))
        if header.is_changed_in(cells):
            raise InputError(
                f"{path}, line {line}: a second header, unlike the one on line {header.line}. "
                "Put the rows under one header."
            )
    if short == [rows[-1].line] and not text.endswith("\n"):
        raise InputError(
            f"{path} ends in the middle of line {short[0]}, so it may be truncated. "
            "Get a fresh copy, or complete that line."
        )
    if short:
        _log.warning(
            "Lines with fewer cells than the header, whose last cells count as empty: %s",
            listed(short),
        )
    return rows


def _labels(rows: Sequence[Row], columns: Sequence[int]) -> np.ndarray:
    labels = np.empty((len(rows), len(columns)), np.int8)
    for task, column in enumerate(columns):
        cells = [row.cells[column] for row in rows]
        values = {cell: table_columns.label(cell) for cell in set(cells)}
        labels[:, task] = np.array([values[cell] for cell in cells], np.int8)
    return labels


def _report_skipped(skipped: Sequence[Row], kept: int, header: Header, path: Path) -> None:
    smiles = header.smiles_columns[0]
    if skipped:
        lines = [
            f"line {line}: {molecules.why_rejected(cells[smiles])}"
            + (f": {quoted(cells[smiles])}" if cells[smiles] else "")
            for line, cells in skipped[:_SKIPPED_SHOWN]
        ]
        if len(skipped) > _SKIPPED_SHOWN:
            lines.append(f"and {len(skipped) - _SKIPPED_SHOWN:,} more: see manifest.json")
        total = len(skipped) + kept
        _log.warning("Skipped %d of %d rows:\n  %s", len(skipped), total, "\n  ".join(lines))
    if len(skipped) > kept:
        raise InputError(
            f"{path}: most rows have no valid SMILES in {quoted(header.names[smiles])}. "
            "Name the right column with --smiles_column, or remove those rows."
        )
    if kept < _MIN_MOLECULES:
        raise InputError(
            f"{path} has {kept} molecules. An 80/10/10 split needs at least {_MIN_MOLECULES}."
        )
