"""Reading text and JSON in whatever encoding an editor or a spreadsheet left them."""

import codecs
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import tables

_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


def read_text(path: Path, limit_mb: int) -> str:
    try:
        if not path.is_file():
            raise InputError(f"{path} is not a file. Check the path.")
        if path.stat().st_size > limit_mb * 2**20:
            raise InputError(f"{path} is larger than the limit of {limit_mb} MB. Check the path.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook or an archive, not text. Export it as text.")
    if data.startswith(b"\x80"):
        raise InputError(
            f"{path} is a pickle, which is never loaded because it can run code. "
            "Score the logs themselves, with --submission_directory."
        )
    # A file system can leave zeros at the end of a file that was being written during a crash.
    return tables.decode(data if data.startswith(_WIDE_MARKS) else data.rstrip(b"\0"), path)


def read_object(
    path: Path, limit_mb: int = 1, pairs_hook: Callable[[Any], Any] | None = None
) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path, limit_mb), object_pairs_hook=pairs_hook)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold one JSON object, in braces.")
    return value
