"""What a workload's prepare.py declares: `RECIPES`, a dict from dataset name to a recipe."""

import dataclasses
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from algorithmic_efficiency.data.store import Prepared
from algorithmic_efficiency.data.writer import Writer, writing

# Flags of `algoeff data prepare` that only some datasets take, where the user gave them.
Options = Mapping[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bundled:
    """Data that is generated or comes with an installed package, and is made on first use."""

    make: Callable[[Writer], None]
    # The `Prepared.content_hash` of the data on which the workload's target was set.
    content_hash: str
    # The distribution, and a version of it that gives that hash.
    package: str


def generated(make: Callable[[Writer], None]) -> Bundled:
    """For small data of a user's own, with no hash to keep up to date by hand.

    `make` runs at every launch, so the data is never stale. It must give the same arrays each time.
    """
    with tempfile.TemporaryDirectory() as scratch, writing(Path(scratch, "data"), "", {}) as output:
        make(output)
        return Bundled(make=make, content_hash=output.content_hash, package="seeded generators")


@dataclasses.dataclass(frozen=True)
class Source:
    """Data in someone else's format, recognised but not yet read."""

    path: Path
    # Everything that `convert` reads, so that a change is noticed.
    files: Sequence[Path]
    convert: Callable[[Writer], None]
    # Stands for files that are too many to examine at every launch.
    stamp: str = ""
    # False where converting may download something, so that a run must not start it.
    is_offline: bool = True


@dataclasses.dataclass(frozen=True, kw_only=True)
class Download:
    """Give what the publisher states. Without a checksum, the user is told so."""

    url: str
    # Without it, the server's Content-Length tells when the file is complete.
    size_bytes: int | None = None
    sha256: str | None = None

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclasses.dataclass(frozen=True, kw_only=True)
class External:
    """Data that is downloaded, or that the user has."""

    # Recognises a file or folder by its names. Every run calls it on --data_dir: keep it quick.
    find: Callable[[Path, Options], Source | None]
    # Completes "Expected ...".
    expected: str
    # `find` must recognise a folder that holds these.
    downloads: Sequence[Download] = ()
    # The flags that it takes, of those in cli/data_prepare.py. One that names a file gives only
    # the path: add the file to `Source.files`.
    options: Sequence[str] = ()
    # Flags of a run that stand for one of `options`, where the run converts a folder by itself.
    run_flags: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # Raises if those options contradict the data that the run has opened.
    check: Callable[[Prepared, Options], None] = lambda data, options: None
