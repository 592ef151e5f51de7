"""Which row of a user's table is the header, and which columns hold the molecules and labels.

Where a table can be read in two ways, this stops and says why. It never picks one quietly.
"""

import collections
import dataclasses
import itertools
import re
import shlex
from collections.abc import Sequence

from algorithmic_efficiency.config.data import SplitText
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import tables
from algorithmic_efficiency.io.tables import Row
from algorithmic_efficiency.io.terminal import plain

from . import molecules
from .graph_arrays import MISSING

# The header and the first molecule must lie within this many rows that are not empty.
_SEARCHED_ROWS = 200
_SEARCHED_COLUMNS = 20
# Spreadsheets translate TRUE and FALSE when they save.
_WORDS = {
    1: "true t yes y active positive wahr vrai verdadero verdadeiro vero waar",
    0: "false f no n inactive negative falsch faux falso onwaar",
    MISSING: "na n/a n.a. #n/a #nv <na> nan null none nd n.d. missing \\n ? . - -- \u2013 \u2014",
}
_LABELS = {"": MISSING} | {word: value for value, words in _WORDS.items() for word in words.split()}


def label(cell: str) -> int | None:
    """Returns 1, 0 or MISSING for a label, and None for any other cell."""
    if (known := _LABELS.get(cell.casefold())) is not None:
        return known
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return None
    return int(number) if number in (0, 1) else None


def quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 60 else f"{cell[:57]}...")


def listed(items: Sequence[object], most: int = 20) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(plain, items[:most])) + more


def _key(name: str) -> str:
    return " ".join(name.casefold().split())


@dataclasses.dataclass(frozen=True)
class Header:
    delimiter: str
    line: int
    names: list[str]
    # More than one is ambiguous.
    smiles_columns: list[int]

    def is_changed_in(self, cells: Sequence[str]) -> bool:
        """Returns whether `cells` is a second header with other columns, as in joined files."""
        smiles = self.smiles_columns[0]
        return _key(cells[smiles]) == _key(self.names[smiles]) and any(
            _key(cell) != _key(name) for cell, name in zip(cells, self.names, strict=False)
        )


def find_header(text: str, where: object, smiles_name: str | None) -> Header:
    """Tries each delimiter, and keeps the one that gives the widest header with SMILES below it."""
    found, samples, faults = [], [], []
    for delimiter in tables.DELIMITERS:
        sample: list[Row] = []
        try:
            sample.extend(itertools.islice(tables.rows(text, delimiter, where), _SEARCHED_ROWS))
        except InputError as error:
            # With the wrong delimiter, sound quoting can look broken.
            faults.append(error)
        samples += sample
        if header := _header(sample, delimiter, smiles_name):
            found.append(header)
    if not found:
        raise faults[0] if faults else _no_header(samples, where, smiles_name)
    header = max(found, key=lambda header: len(header.names))
    if len(header.smiles_columns) > 1:
        names = listed([quoted(header.names[column]) for column in header.smiles_columns])
        raise InputError(
            f"{where}, line {header.line}: several columns could be the molecules ({names}). "
            "Choose one with --smiles_column, after renaming it if the names are the same."
        )
    return header


def _header(sample: Sequence[Row], delimiter: str, smiles_name: str | None) -> Header | None:
    # A title may mention SMILES too, so the header is the last such row above the first molecule.
    header = None
    for line, cells in sample:
        if header and any(
            column < len(cells) and molecules.parse(cells[column])
            for column in header.smiles_columns[:_SEARCHED_COLUMNS]
        ):
            return header
        if columns := _smiles_columns(cells, smiles_name):
            header = Header(delimiter, line, [" ".join(cell.split()) for cell in cells], columns)
    return None


def _smiles_columns(cells: Sequence[str], smiles_name: str | None) -> list[int]:
    if smiles_name:
        return _named(cells, smiles_name)
    return (
        _named(cells, "smiles")
        or [column for column, cell in enumerate(cells) if "smiles" in cell.casefold()]
        # MoleculeNet's BACE table says "mol".
        or [column for column, cell in enumerate(cells) if _key(cell) in ("smi", "mol")]
    )


def _named(cells: Sequence[str], name: str) -> list[int]:
    exact = [column for column, cell in enumerate(cells) if cell == name]
    alike = [column for column, cell in enumerate(cells) if _key(cell) == _key(name)]
    return exact if len(exact) == 1 else alike


def _no_header(samples: Sequence[Row], where: object, smiles_name: str | None) -> InputError:
    if not samples:
        return InputError(f"{where} is empty. Expected a header row, then a molecule a row.")
    widest = max(samples, key=lambda row: len(row.cells))
    wanted = f"named {quoted(smiles_name)}" if smiles_name else "with SMILES in its name"
    return InputError(
        f"{where} has no column {wanted} and valid SMILES below it. Line {widest.line} has: "
        f"{listed([quoted(cell) for cell in widest.cells])}. Name the column with --smiles_column. "
        "The table needs a header row, and commas, tabs, semicolons or bars between its cells."
    )


def choose_labels(
    header: Header, rows: Sequence[Row], where: object, names: Sequence[str] | None
) -> tuple[list[int], dict[int, str]]:
    """Returns the label columns, and the reason why each other column is left out.

    Every row must have as many cells as the header.
    """
    others = [column for column in range(len(header.names)) if column not in header.smiles_columns]
    if isinstance(names, SplitText):
        names = _names_in(names.text, header, others, where)
    if names:
        chosen = [_column_named(name, header, others, where) for name in names]
        for column in chosen:
            _require_labels(column, header, rows, where, "Correct it, or empty the cell.")
        ignored = {column: "not in --label_columns" for column in others if column not in chosen}
    else:
        reasons = {column: _why_not_labels(column, header, rows, where) for column in others}
        chosen = [column for column, reason in reasons.items() if reason is None]
        ignored = {column: reason for column, reason in reasons.items() if reason}
    if not chosen:
        columns = [f"{quoted(header.names[column])} ({why})" for column, why in ignored.items()]
        raise InputError(
            f"{where} has no column of binary labels, such as 1 and 0 or true and false. "
            f"Besides the SMILES it has: {listed(columns) or 'nothing'}. Add such a column."
        )
    counts = collections.Counter(header.names[column] for column in chosen)
    if repeated := [quoted(name) for name, count in counts.items() if count > 1]:
        raise InputError(f"{where}: the label {listed(repeated)} occurs twice. Rename or drop one.")
    return chosen, ignored


def _names_in(text: str, header: Header, others: Sequence[int], where: object) -> list[str]:
    """Returns the names that a comma-separated text lists, where a name may hold commas too.

    Raises:
        InputError: Unless there is exactly one way to cut the text into names of columns.
    """
    known = {_key(header.names[column]) for column in others} - {""}
    # In quotes, with each of its own quotes doubled.
    longest = 2 * max(map(len, known), default=0) + 2
    pieces = re.split("(?<=[,\r\n])", f"{text},")[:-1]
    # For each number of pieces that can be read as names, up to two ways to read them.
    readings: dict[int, list[list[str]]] = {0: [[]]}
    for start in range(len(pieces)):
        for end in range(start + 1, len(pieces) + 1) if start in readings else ():
            part = "".join(pieces[start:end])[:-1].strip()
            if len(_key(part)) > longest:
                break
            name = _unquoted(part) if _key(_unquoted(part)) in known else part
            if _key(name) in known or not part:
                ways = readings.setdefault(end, [])
                longer = [[*names, name] if part else names for names in readings[start]]
                ways += [names for names in longer if names not in ways][: 2 - len(ways)]
    if len(pieces) not in readings:
        rest = "".join(pieces[max(readings) :])[:-1].strip()
        raise InputError(
            f"--label_columns names {rest!r:.200}, and {where} has no such column"
            f"{', nor one that this begins with' if ',' in rest else ''}. "
            f"Choose from: {_choices(header, others)}."
        )
    first, *further = readings[len(pieces)]
    if further:
        raise InputError(
            f"--label_columns={text!r:.200} can be read in several ways, because names of columns "
            f"in {where} hold commas. Put each name in double quotes, as in {_as_flag(first)} or "
            f"{_as_flag(further[0])}. In Python, give a list of names."
        )
    return first


def _unquoted(part: str) -> str:
    """Returns the text of a cell that is quoted as in a CSV file, and any other as it is."""
    return part[1:-1].replace('""', '"') if re.fullmatch('"([^"]|"")*"', part) else part


def _as_flag(names: Sequence[str]) -> str:
    cells = ('"' + name.replace('"', '""') + '"' for name in names)
    return plain(f"--label_columns={shlex.quote(','.join(cells))}")


def _choices(header: Header, others: Sequence[int]) -> str:
    return listed([f"{header.names[column]!r:.200}" for column in others], most=200)


def _column_named(name: str, header: Header, others: Sequence[int], where: object) -> int:
    matches = [column for column in _named(header.names, name) if column in others]
    if len(matches) != 1:
        raise InputError(
            f"--label_columns names {quoted(name)}, and {where} has {len(matches) or 'no'} such "
            f"columns. Choose from: {_choices(header, others)}."
        )
    return matches[0]


def _why_not_labels(column: int, header: Header, rows: Sequence[Row], where: object) -> str | None:
    cells = collections.Counter(row.cells[column] for row in rows)
    counts: collections.Counter[int | None] = collections.Counter()
    distinct_others = 0
    for cell, count in cells.items():
        value = label(cell)
        counts[value] += count
        distinct_others += value is None
    binary, others = counts[0] + counts[1], counts[None]
    if not binary:
        return "not binary" if others else "empty"
    # Ids and measurements have many values, of which 0 and 1 happen to be two. Labels with a typo,
    # or with a third value such as -1 or "inconclusive", must not be dropped as if they were those.
    if others > binary and (distinct_others > 3 or distinct_others == others):
        return "not binary"
    choose = "name the columns to use with --label_columns."
    if others:
        _require_labels(column, header, rows, where, f"Correct or empty such cells, or {choose}")
    name = header.names[column]
    if not name:
        raise InputError(
            f"{where}: column {column + 1} holds labels, but has no name on line {header.line}. "
            f"Give it one, or {choose}"
        )
    if not counts[0]:
        if not counts[MISSING]:
            return "always 1"
        raise InputError(
            f"{where}: {quoted(name)} has positives and gaps but no negatives, so a gap may mean 0 "
            f"or not measured. Write 0 for the negatives, or {choose}"
        )
    return None


def _require_labels(
    column: int, header: Header, rows: Sequence[Row], where: object, remedy: str
) -> None:
    odd = {cell for cell in {row.cells[column] for row in rows} if label(cell) is None}
    for line, cells in rows if odd else ():
        # A row of totals or units has no molecule, and is skipped whatever else it holds.
        if cells[column] in odd and molecules.parse(cells[header.smiles_columns[0]]):
            raise InputError(
                f"{where}, line {line}: {quoted(header.names[column])} has {quoted(cells[column])}"
                f", where a label is 1, 0, true, false, or empty or NA if missing. {remedy}"
            )
