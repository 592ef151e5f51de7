"""Reading JSON files with a size limit, a format version and a schema, and writing them safely."""

import collections
import json
from pathlib import Path
from typing import Any, TypeVar

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io import files, tables, text

T = TypeVar("T")


class MalformedJsonError(InputError):
    """The file is not JSON, or does not have the expected fields."""

    def __init__(self, source: object, problem: str, remedy: str) -> None:
        super().__init__(f"{source}: {problem}. {remedy}".rstrip())
        self.source, self.problem, self.remedy = source, problem, remedy

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.source, self.problem, self.remedy)


class NewerFormatError(InputError):
    """The file was written by a later release."""


def read(
    path: Path,
    schema: type[T],
    *,
    limit_mib: int = 1,
    newest_version: int | None = None,
    remedy: str = "",
) -> T:
    """Reads a JSON file and validates it.

    Args:
        path: The file.
        schema: A dataclass, or any other type that msgspec supports. `object` accepts any JSON.
        limit_mib: A larger file is refused.
        newest_version: The highest `format_version` that the caller can read.
        remedy: A sentence that tells the user what to do about a malformed file.

    Raises:
        InputError: Or, where callers need to tell them apart, its subclasses
            `text.MissingFileError`, `MalformedJsonError` and `NewerFormatError`.
    """
    content = text.without_trailing_zeros(text.read_bytes(path, limit_mib))
    try:
        # The standard parser, because logs hold NaN, and msgspec lets a repeated key pass.
        value = json.loads(tables.decode(content, "it"), object_pairs_hook=_without_repeated_keys)
    except json.JSONDecodeError as error:
        problem = (
            f"not valid JSON at line {error.lineno}, column {error.colno} ({error.msg}). "
            "JSON needs double quotes, and allows no comments or trailing commas"
        )
        raise MalformedJsonError(path, problem, remedy) from None
    except RecursionError:
        raise MalformedJsonError(path, "it is nested deeper than can be read", remedy) from None
    except (InputError, ValueError) as error:
        raise MalformedJsonError(path, str(error).rstrip("."), remedy) from None
    version = value.get("format_version") if isinstance(value, dict) else None
    if newest_version is not None and isinstance(version, int) and version > newest_version:
        raise NewerFormatError(
            f"{path} was written by a newer release: it has format version {version}, and this "
            f"release reads up to {newest_version}. Upgrade algorithmic-efficiency to read it."
        )
    return validate(value, schema, path, remedy=remedy)


def validate(
    value: Any, schema: type[T], source: object, *, remedy: str = "", strict: bool = True
) -> T:
    """Converts parsed JSON to `schema`. Unless `strict`, a number may be written as a string."""
    import msgspec

    try:
        return msgspec.convert(value, schema, strict=strict)
    except msgspec.ValidationError as error:
        raise MalformedJsonError(source, str(error), remedy) from None


def write(path: Path, value: Any) -> None:
    """Writes `value` atomically: after a crash the file is either the old one or the new one."""
    with files.replacing(path) as file:
        file.write(json.dumps(value, indent=2).encode() + b"\n")


def _without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        name = collections.Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {name!r} appears twice in one object. Keep one")
    return result
