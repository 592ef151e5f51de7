"""Holds a converted part's rows on disk until the parts before it have been appended."""

import contextlib
import errno
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np

from algorithmic_efficiency.data.writer import UNFINISHED, Writer
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain

_CONTENTS = "contents.json"
_BLOCK_BYTES = 8 << 20


class PartOutput:
    """Receives one part's rows in `convert_parts`, and writes them straight to disk.

    Attributes:
        scratch: A temporary folder, for example for a file that must be taken out of an archive.
        advance: Call it with an amount of `Part.size` to report progress within a long part.
    """

    def __init__(self, folder: Path, advance: Callable[[int], None]) -> None:
        self.scratch = folder
        self.advance = advance
        self._arrays: dict[str, dict[str, Any]] = {}
        self._files: dict[str, IO[bytes]] = {}

    def append(self, name: str, rows: np.ndarray) -> None:
        """Appends rows like `Writer.append`. Parts need not all write the same arrays."""
        self._append(name, rows, are_lengths=False)

    def append_offsets(self, name: str, lengths: np.ndarray) -> None:
        """Appends offsets like `Writer.append_offsets`. They continue those of earlier parts."""
        self._append(name, np.asarray(lengths, np.int64), are_lengths=True)

    def _append(self, name: str, rows: np.ndarray, are_lengths: bool) -> None:
        kind = [rows.dtype.str, list(rows.shape[1:]), are_lengths]
        if name not in self._arrays:
            file = f"{len(self._files)}.rows"
            self._arrays[name] = {"kind": kind, "file": file, "rows": 0}
            self._files[name] = (self.scratch / file).open("wb")
        if kind != self._arrays[name]["kind"]:
            raise ValueError(f"{name} has rows of {self._arrays[name]['kind']}, not {kind}")
        self._files[name].write(np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data)
        self._arrays[name]["rows"] += len(rows)

    def _finish(self, facts: Any) -> None:
        self._files[_CONTENTS] = (self.scratch / _CONTENTS).open("wb")
        self._files[_CONTENTS].write(json.dumps({"facts": facts, "arrays": self._arrays}).encode())
        for file in self._files.values():
            file.flush()
            os.fsync(file.fileno())


def fill(
    convert: Callable[[Any, PartOutput], Any],
    name: str,
    argument: Any,
    folder: Path,
    advance: Callable[[int], None],
) -> None:
    """Converts one part. `folder` appears only once it is complete."""
    output = PartOutput(Path(tempfile.mkdtemp(UNFINISHED, dir=folder.parent)), advance)
    try:
        output._finish(convert(argument, output))
        output.scratch.rename(folder)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise InputError(f"Cannot convert {plain(name)}: {plain(error)}.") from None
    finally:
        for file in output._files.values():
            with contextlib.suppress(OSError):
                file.close()
        shutil.rmtree(output.scratch, ignore_errors=True)


def append_to(output: Writer, folder: Path) -> Any:
    """Appends a complete part's rows, and returns what its function returned."""
    contents = json.loads((folder / _CONTENTS).read_bytes())
    for name, array in contents["arrays"].items():
        dtype, row_shape, are_lengths = array["kind"]
        append = output.append_offsets if are_lengths else output.append
        row_bytes = np.empty((1, *row_shape), dtype).nbytes
        step = max(_BLOCK_BYTES // max(row_bytes, 1), 1)
        with (folder / array["file"]).open("rb") as file:
            # An array without rows must still be created.
            for start in range(0, array["rows"] or 1, step):
                rows = min(step, array["rows"] - start)
                append(name, np.ndarray((rows, *row_shape), dtype, file.read(rows * row_bytes)))
    return contents["facts"]


def discard(folder: Path) -> None:
    """Deletes a part's folder, if it exists."""
    if folder.exists():
        # Renamed first, so that a half-deleted folder is never taken for a complete part.
        shutil.rmtree(folder.rename(folder.with_name(folder.name + UNFINISHED)))
