"""Reads the text and JSON files among results, which a crash or an editor may have touched."""

import json
from pathlib import Path
from typing import Any

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import tables, text

# How files begin that are easily taken for a log or for saved results.
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PICKLE = b"\x80"


def read_bytes(path: Path, limit_mib: int) -> bytes:
    """Returns a file's content. Raises InputError for a pipe too, where reading would hang."""
    try:
        if not path.is_file():
            raise InputError(f"{path} is not a file. Check the path.")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return text.read_bytes(path, limit_mib)


def decode(content: bytes, path: Path) -> str:
    """Returns the content of the file `path` as text, with "\\n" for every kind of line end."""
    if content.startswith(_WORKBOOKS):
        raise InputError(f"{path} is a workbook or an archive, not text. Export it as text.")
    if content.startswith(_PICKLE):
        raise InputError(
            f"{path} is a pickle, which is never loaded because it can run code. "
            "Score the logs themselves, with --submission_directory."
        )
    # A file system can leave zeros at the end of a file that was being written during a crash.
    # Where there are zeros all through the file, they are parts of its characters.
    trimmed = content.rstrip(b"\0")
    return tables.decode(content if b"\0" in trimmed else trimmed, path)


def read_object(path: Path, limit_mib: int = 1) -> dict[str, Any]:
    """Returns the JSON object in a file. Of a key that is repeated, the last value counts."""
    try:
        value = json.loads(decode(read_bytes(path, limit_mib), path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold one JSON object, in braces.")
    return value
