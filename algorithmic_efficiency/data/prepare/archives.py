"""Reading files that may be gzipped, in a folder, a zip or a tar.

A zip is read in place and never unpacked. Of the names in a tar, only the last component is used.
"""

import contextlib
import dataclasses
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

from algorithmic_efficiency.data.progress import Progress
from algorithmic_efficiency.data.writer import UNFINISHED, require_space
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain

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

    def blocks(
        self, max_bytes: int, advance: Callable[[int], None] = lambda _: None
    ) -> Iterator[bytes]:
        """The content, gunzipped if it is gzip, whatever its name says.

        `advance` is told how many more bytes of the file as it is stored have been read.
        """
        with read_errors(self), contextlib.ExitStack() as stack:
            stream: IO[bytes] | gzip.GzipFile
            if self.member is None:
                stream = stack.enter_context(self.path.open("rb"))
            else:
                archive = stack.enter_context(zipfile.ZipFile(self.path))
                stream = stack.enter_context(archive.open(self.member))
            is_gzip = stream.read(2) == _GZIP_MAGIC
            stream.seek(0)
            stored, position = stream, 0
            if is_gzip:
                stream = stack.enter_context(_gunzipped(stream))
            size = 0
            while block := stream.read(_BLOCK_BYTES):
                size += len(block)
                if size > max_bytes:
                    raise _too_large(self, max_bytes)
                yield block
                advance(stored.tell() - position)
                position = stored.tell()

    def read(self, max_bytes: int) -> bytes:
        return b"".join(self.blocks(max_bytes))


@contextlib.contextmanager
def _gunzipped(stream: IO[bytes]) -> Iterator[gzip.GzipFile]:
    """With ISA-L where that is installed, as it is three times as fast."""
    try:
        from isal import igzip, isal_zlib
    except ImportError:
        yield gzip.GzipFile(fileobj=stream)
        return
    try:
        with igzip.IGzipFile(fileobj=stream, mode="rb") as file:
            yield file
    except isal_zlib.error as error:  # type: ignore[misc]
        raise zlib.error(error) from None


def is_zip(path: Path) -> bool:
    """By the first bytes, so that a truncated zip counts, and is then reported as damaged."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def zip_members(path: Path) -> list[str]:
    with read_errors(path):
        if path.stat().st_size > MAX_ZIP_BYTES:
            raise InputError(
                f"{path} is larger than the limit of {MAX_ZIP_BYTES >> 30} GiB for a zip. "
                "Unpack it and name the folder."
            )
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()


def unpack_tar(path: Path, scratch: Path, wanted: Callable[[str], bool], max_bytes: int) -> Path:
    """Returns a folder in `scratch` with the regular files whose last name is `wanted`.

    One that an earlier attempt finished is used as it is.
    """
    with read_errors(path):
        status = path.stat()
    folder = scratch / f"{path.name}.{status.st_size}.{status.st_mtime_ns}"
    if folder.exists():
        return folder
    require_space(scratch, status.st_size)
    # The writer clears away what has this ending before the next attempt.
    growing = folder.with_name(folder.name + UNFINISHED)
    growing.mkdir()
    with contextlib.closing(_tar_files(path, wanted, max_bytes)) as files:
        for name, blocks in files:
            if (growing / name).exists():
                raise InputError(f"{path} has two files called {plain(name)}. Unpack it yourself.")
            with (growing / name).open("wb") as file:
                file.writelines(blocks)
    return growing.rename(folder)


def _tar_files(
    path: Path, wanted: Callable[[str], bool], max_bytes: int
) -> Generator[tuple[str, Iterator[bytes]]]:
    def blocks(stream: Any) -> Iterator[bytes]:
        with read_errors(path):
            yield from iter(lambda: stream.read(_BLOCK_BYTES), b"")

    with (
        read_errors(path),
        path.open("rb") as stored,
        tarfile.open(fileobj=stored) as archive,
        Progress(f"Unpacking {path.name}", path.stat().st_size, "B") as progress,
    ):
        size = position = 0
        for member in archive:
            if (size := size + tarfile.BLOCKSIZE + member.size) > max_bytes:
                raise _too_large(path, max_bytes)
            if member.isfile() and wanted(name := PurePosixPath(member.name).name):
                yield name, blocks(archive.extractfile(member))
            progress.advance(stored.tell() - position)
            position = stored.tell()
        # The checksum of a compressed tar comes after its last file.
        if next(blocks(archive.fileobj), b"").strip(b"\0"):
            raise tarfile.ReadError("a file's header is damaged")


def _too_large(file: object, max_bytes: int) -> InputError:
    return InputError(
        f"{file} holds more than the limit of {max_bytes >> 20:,} MiB. "
        "Check that it is the right file, or use a part of it."
    )


def plain_or_gzipped(folder: Path, name: str) -> Path | None:
    return next((path for path in (folder / f"{name}.gz", folder / name) if path.is_file()), None)


@contextlib.contextmanager
def read_errors(file: object) -> Iterator[None]:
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
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(
            f"{file} is truncated or corrupt ({plain(error)}). Get a fresh copy."
        ) from None
