"""The short hash by which results remember the code of a submission or a workload."""

import ast
import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

_DIGITS = 16


def of_bytes(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()[:_DIGITS]


def of_files(paths: Iterable[Path]) -> str:
    """Returns a hash of the files' contents. Moving their folder does not change it."""
    return of_bytes(block for path in sorted(paths) for block in _blocks(path))


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(1 << 20), b"")


def of_bundled_algorithm(folder: Path) -> str:
    """Returns NAME@REVISION, so that editing a comment in the folder does not block resuming.

    The folder's `__init__.py` sets REVISION, and a test fails if the algorithm's trajectory changes
    while that number stays the same.
    """
    for statement in ast.parse((folder / "__init__.py").read_bytes()).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id="REVISION")], value=ast.Constant(value=int(n))):
                return f"{folder.name}@{n}"
    raise ValueError(f"{folder / '__init__.py'} does not set REVISION.")
