"""Reads the text and JSON files among results, which a crash or an editor may have touched."""

import functools
import json
import os
from pathlib import Path
from typing import Any

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import tables, text

# How files begin that are easily taken for a log or for saved results.
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PICKLE = b"\x80"
_SMALL_BYTES = 4096
_PLACEHOLDER = "<the file>"


def read_bytes(path: Path, limit_mib: int) -> bytes:
    """Returns a file's content. Raises InputError for a pipe too, where reading would hang."""
    if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113  These never raise.
        raise InputError(f"{path} is not a file. Check the path.")
    return text.read_bytes(path, limit_mib)


def decode(content: bytes, path: object) -> str:
    """Returns the content of the file `path` as text, with "\\n" for every kind of line end."""
    if content.startswith(_WORKBOOKS):
        raise InputError(f"{path} is a workbook or an archive, not text. Export it as text.")
    if content.startswith(_PICKLE):
        raise InputError(
            f"{path} is a pickle, which is never loaded because it can run code. "
            "Score the logs themselves, with --submission_directory."
        )
    content = text.without_trailing_zeros(content)
    # Searching a log for other line ends and invisible characters would double the cost.
    is_tidy = content.isascii() and b"\r" not in content and b"\x1a" not in content
    return text.decode(content, path) if is_tidy else tables.decode(content, path)


@functools.lru_cache(maxsize=128)
def _decode_small(content: bytes) -> str:
    """Decodes a side file once, where hundreds of trials have the same hyperparameters."""
    return decode(content, _PLACEHOLDER)


def read_object(path: Path, limit_mib: int = 1) -> dict[str, Any]:
    """Returns the JSON object in a file. Of a key that is repeated, the last value counts."""
    content = read_bytes(path, limit_mib)
    try:
        is_small = len(content) < _SMALL_BYTES
        value = json.loads(_decode_small(content) if is_small else decode(content, path))
    except InputError as error:
        raise InputError(str(error).replace(_PLACEHOLDER, str(path), 1)) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold one JSON object, in braces.")
    return value
