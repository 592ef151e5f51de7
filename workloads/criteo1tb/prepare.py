"""From Criteo's text or Parquet files, or the pieces that the official set-up cuts a day into."""

import collections
import functools
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from algorithmic_efficiency.data.prepare import archives
from algorithmic_efficiency.data.recipe import Bundled, External, HubFolder, Options, Source
from algorithmic_efficiency.data.spool import PartOutput
from algorithmic_efficiency.data.store import SPLITS
from algorithmic_efficiency.data.writer import Writer
from algorithmic_efficiency.errors import InputError, require_extra

from . import generated, lines, parquet_files
from .data import STORED_ORDER

OFFICIAL_SIZES = {"train": 4_195_197_692, "validation": 83_274_637, "test": 95_000_000}
# Each day is cut into pieces of this many lines, and training shuffles the pieces.
PIECE_LINES = 5_000_000

_DAYS = 24
_NAME = re.compile(r"day_(\d{1,3})(?:_(\d{2,4}))?(\.csv|\.tsv|\.txt|\.parquet)?(\.gz)?", re.ASCII)
# A folder of one day's Parquet files. Its name has the day's date or number.
_PARTITION = re.compile(r"day=(\d{4}-\d\d-\d\d|\d{1,3})", re.ASCII)
# A day has about 50 GB.
_MAX_FILE_BYTES = 256 << 30
# The real logs take 687 GB once prepared, 1.1 TB as text and 342 GB gzipped.
_PREPARED_PER_PLAIN_BYTE, _PREPARED_PER_GZIPPED_BYTE = 0.63, 2.02
_PREPARED_ROW_BYTES = 39 * 4 + 1
_MINI_PIECE_LINES = 250
_MINI_SIZES = {"train": 50_000, "validation": 8000, "test": 2000}


def _append(rows: Iterable[tuple[np.ndarray, np.ndarray]], output: Writer | PartOutput) -> int:
    count = 0
    for inputs, labels in rows:
        output.append("inputs", inputs)
        output.append("labels", labels)
        count += len(labels)
    return count


def _convert_file(path: Path, output: PartOutput) -> int:
    if parquet_files.is_parquet(path):
        # A day may have empty files among its others.
        return _append(parquet_files.parse(path), output)
    blocks = archives.File(path).blocks(_MAX_FILE_BYTES, output.advance)
    if count := _append(lines.parse(blocks, path), output):
        return count
    raise _no_lines(path)


def _no_lines(path: Path) -> InputError:
    return InputError(f"{path} has no lines. Get a fresh copy, or move it away.")


def _prepared_bytes(path: Path, size: int) -> float:
    if parquet_files.is_parquet(path):
        return parquet_files.count_rows(path) * _PREPARED_ROW_BYTES
    return size * (_PREPARED_PER_GZIPPED_BYTE if path.suffix == ".gz" else _PREPARED_PER_PLAIN_BYTE)


def _divide(
    output: Writer, days: Sequence[int], sizes: Mapping[str, int], piece_lines: int
) -> None:
    """Writes where each split and piece begins. `days` has each day's training line count."""
    pieces = [min(piece_lines, day - at) for day in days for at in range(0, day, piece_lines)]
    output.append_offsets("piece_offsets", np.array(pieces))
    output.append_offsets("split_offsets", np.array([sizes[split] for split in STORED_ORDER]))
    output.info["examples"] = {split: sizes[split] for split in SPLITS}


def split_sizes(days: Sequence[int]) -> tuple[list[int], dict[str, int]]:
    """Returns each day's number of training lines and each split's size, from line counts.

    The last day is held out, or the last tenth of an only day. It is divided as day 23 is.
    """
    *training, held_out = days
    if not training:
        training, held_out = [held_out - held_out // 10], held_out // 10
    test, validation = OFFICIAL_SIZES["test"], OFFICIAL_SIZES["validation"]
    test = held_out * test // (test + validation)
    return training, {"train": sum(training), "validation": held_out - test, "test": test}


def _convert(days: Mapping[int, Sequence[Path]], output: Writer) -> None:
    from algorithmic_efficiency.data.parts import Part, convert_parts

    require_extra("criteo", "Preparing the click logs", "pyarrow")
    parts = [Part.of_file(path) for files in days.values() for path in files]
    # This opens every Parquet file, so that a damaged one is not found hours later.
    estimates = [_prepared_bytes(Path(part.name), part.size) for part in parts]
    # A part is on disk twice while it joins the arrays.
    needed = sum(estimates) + max(estimates)
    counts = iter(
        convert_parts(output, _convert_file, parts, label="Click logs", needed_bytes=int(needed))
    )
    per_day = [sum(itertools.islice(counts, len(files))) for files in days.values()]
    for files, count in zip(days.values(), per_day, strict=True):
        if not count:
            raise _no_lines(files[0])
    training, sizes = split_sizes(per_day)
    if not all(sizes.values()):
        raise InputError(
            f"{parts[-1].name} is too short to give lines to both validation and test. The last "
            "day needs at least 2 lines, and an only day 20."
        )
    _divide(output, training, sizes, PIECE_LINES)
    output.info["lines_by_day"] = dict(zip(map(str, days), per_day, strict=True))
    if sizes != OFFICIAL_SIZES or list(days) != list(range(_DAYS)):
        output.unofficial_reason = (
            f"the data is not the whole click logs: it has {sum(per_day):,} lines of {len(days)} "
            f"days, not {sum(OFFICIAL_SIZES.values()):,} of the days 0 to {_DAYS - 1}"
        )
    elif any(map(parquet_files.is_parquet, itertools.chain(*days.values()))):
        # The two splits' targets differ by 2%, so another cut would be another task.
        output.unofficial_reason = (
            "the Parquet files are not known to have the rows in the order of the text files, "
            "and that order divides the last day into test and validation"
        )


def _files_by_day(paths: Iterable[Path]) -> dict[int, list[Path]]:
    """Returns each day's pieces, or else its whole file. The official set-up leaves both."""
    found: dict[int, dict[int | None, Path]] = collections.defaultdict(dict)
    # Of several copies, one that is gzipped: its checksum tells if it is complete. Text
    # comes before Parquet, since its order is the benchmark's.
    preference = {".parquet": -1, ".gz": 1}
    for path in sorted(paths, key=lambda path: (preference.get(path.suffix, 0), path.name)):
        if (match := _NAME.fullmatch(path.name)) and not path.is_dir():
            found[int(match[1])][int(match[2]) if match[2] else None] = path
    return {
        day: [files[n] for n in sorted(n for n in files if n is not None)] or [files[None]]
        for day, files in sorted(found.items())
    }


def _partitions_by_day(paths: Iterable[Path]) -> dict[int, list[Path]]:
    """Returns the Parquet files of each folder day=DATE. The days are numbered from 0."""

    def by_numbers(path: Path) -> list[int | str]:
        pieces = re.split(r"([0-9]+)", path.name)
        return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)]

    def files_in(folder: Path) -> list[Path]:
        files = filter(parquet_files.is_parquet, folder.iterdir())
        return sorted((file for file in files if file.name[0] not in "._"), key=by_numbers)

    folders = (path for path in paths if _PARTITION.fullmatch(path.name) and path.is_dir())
    return dict(enumerate(filter(None, map(files_in, sorted(folders, key=by_numbers)))))


def _days_in(folder: Path) -> dict[int, list[Path]]:
    """Looks for text files, and then for folders of Parquet files: these, or the hub's data/."""
    inside = [*folder.iterdir()]
    partitions = [folder, *inside, *folder.glob("data/day=*")]
    return _files_by_day(inside) or _partitions_by_day(partitions)


def _find(path: Path, options: Options) -> Source | None:
    if path.is_file():
        if archives.is_zip(path):
            raise InputError(f"{path} is a zip. Unpack it, and name the folder of day_*.gz files.")
        return Source(path, [path], functools.partial(_convert, {0: [path]}))
    for folder in (path / "criteo1tb", path):
        if folder.is_dir() and (days := _days_in(folder)):
            files = list(itertools.chain(*days.values()))
            return Source(folder, files, functools.partial(_convert, days))
    return None


def _make_mini(output: Writer) -> None:
    require_extra("criteo", "Making criteo1tb_mini", "pyarrow")
    log = generated.click_log(sum(_MINI_SIZES.values()))
    _append(lines.parse([log], "the generated log"), output)
    _divide(output, [_MINI_SIZES["train"]], _MINI_SIZES, _MINI_PIECE_LINES)


RECIPES = {
    "criteo1tb": External(
        find=_find,
        expected="a folder with day_0.gz to day_23.gz of Criteo AI Lab's Terabyte click logs, "
        "with their Parquet files in folders such as day=2015-02-15, or with the official "
        "set-up's files day_0_00, day_0_01 and so on",
        hub=HubFolder(
            repository="criteo/CriteoClickLogs", path="data", suffix=".parquet", extra="criteo"
        ),
    ),
    "criteo1tb_mini": Bundled(
        make=_make_mini,
        content_hash="240d7f326af0337e8cb59502917581fc2895b2cb4a59b650804cf876010e5348",
        package="pyarrow==27.0.0",
    ),
}
