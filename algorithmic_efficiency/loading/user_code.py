"""Telling the user's own code from libraries and from the harness."""

import functools
import os
import sys
import sysconfig
from pathlib import Path

from algorithmic_efficiency.loading import registry

_PACKAGE = Path(__file__).resolve().parent.parent


def is_library(file: str) -> bool:
    """Returns whether a file or folder belongs to Python itself or to an installed package."""
    is_installed = "site-packages" in file or "dist-packages" in file
    return is_installed or file.startswith((_standard_library(), "<frozen "))


def is_harness(file: str) -> bool:
    return file.startswith(_harness_folders())


def is_users(file: str | None) -> bool:
    """Returns whether a source file is the user's. Editable installs are, whoever wrote them."""
    return bool(file) and not (is_library(str(file)) or is_harness(str(file)))


@functools.cache
def _standard_library() -> str:
    return os.path.join(sysconfig.get_path("stdlib"), "")  # noqa: PTH118


@functools.cache
def _harness_folders() -> tuple[str, ...]:
    # In a checkout, the user may keep algorithms of their own beside the bundled ones.
    submissions = registry.plug_in_folder("submissions").resolve()
    bundled = [submissions / name for name in ("_shared", *registry.bundled_algorithms())]
    folders = [_PACKAGE, registry.plug_in_folder("workloads").resolve(), *bundled]
    return (*(f"{folder}{os.sep}" for folder in folders), *map(str, submissions.glob("*.py")))


def put_working_folder_last() -> None:
    """Keeps the working folder importable, without letting it shadow anything."""
    here = Path.cwd()
    sys.path[:] = [*(entry for entry in sys.path if Path(entry).resolve() != here), str(here)]
