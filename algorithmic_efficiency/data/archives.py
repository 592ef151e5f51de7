"""Reading files that may be gzipped, in a folder or a zip.

A zip is read in place and never unpacked, so no name in it decides where anything is written.
"""

import contextlib
import dataclasses
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.terminal import plain

MAX_ZIP_BYTES = 4 << 30
_BLOCK_BYTES = 4 << 20
_GZIP_MAGIC = b"\x1f\x8b"


@dataclasses.dataclass(frozen=True)
class File:
    """A file on disk, or the `member` of the zip at `path`."""

    path: Path
    member: str | None = None

    def __str__(self) -> str:
        return f"{plain(self.member)} in {self.path}" if self.member else str(self.path)

    def blocks(self, max_bytes: int) -> Iterator[bytes]:
        """The content, gunzipped if it is gzip, whatever its name says."""
        with _read_errors(self), contextlib.ExitStack() as stack:
            stream: IO[bytes] | gzip.GzipFile
            if self.member is None:
                stream = stack.enter_context(self.path.open("rb"))
            else:
                archive = stack.enter_context(zipfile.ZipFile(self.path))
                stream = stack.enter_context(archive.open(self.member))
            is_gzip = stream.read(2) == _GZIP_MAGIC
            stream.seek(0)
            if is_gzip:
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
            size = 0
            while block := stream.read(_BLOCK_BYTES):
                size += len(block)
                if size > max_bytes:
                    raise InputError(
                        f"{self} holds more than the limit of {max_bytes >> 20:,} MiB. "
                        "Check that it is the right file, or use a part of it."
                    )
                yield block

    def read(self, max_bytes: int) -> bytes:
        return b"".join(self.blocks(max_bytes))


def is_zip(path: Path) -> bool:
    """By the first bytes, so that a truncated zip counts, and is then reported as damaged."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def zip_members(path: Path) -> list[str]:
    with _read_errors(path):
        if path.stat().st_size > MAX_ZIP_BYTES:
            raise InputError(
                f"{path} is larger than the limit of {MAX_ZIP_BYTES >> 30} GiB for a zip. "
                "Unpack it and name the folder."
            )
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()


def plain_or_gzipped(folder: Path, name: str) -> Path | None:
    return next((path for path in (folder / f"{name}.gz", folder / name) if path.is_file()), None)


@contextlib.contextmanager
def _read_errors(file: object) -> Iterator[None]:
    try:
        yield
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    # zipfile raises RuntimeError for an encrypted member or an unknown compression.
    except (
        OSError,
        EOFError,
        RuntimeError,
        ValueError,
        lzma.LZMAError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(
            f"{file} is truncated or corrupt ({plain(error)}). Get a fresh copy."
        ) from None
