"""Reads plain and gzipped files, zips and tars, with size limits and clear errors.

No name in an archive decides which folder is written to: a zip is read in place, and `unpack_tar`
uses only the last component of each name.
"""

import contextlib
import dataclasses
import functools
import gzip
import itertools
import lzma
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

from algorithmic_efficiency.data.progress import ProgressBar
from algorithmic_efficiency.data.writer import UNFINISHED, require_space
from algorithmic_efficiency.errors import InputError
from algorithmic_efficiency.io.terminal import plain

MAX_ZIP_BYTES = 4 << 30
# How much is read at a time. No result depends on it.
BLOCK_BYTES = 4 << 20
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
        """Yields the content in blocks. It is decompressed if it is gzip, whatever its name says.

        Args:
            max_bytes: The limit on the decompressed size.
            advance: Called with the number of further bytes of the stored file that have been read.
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
            while block := stream.read(BLOCK_BYTES):
                size += len(block)
                if size > max_bytes:
                    raise _too_large(self, max_bytes)
                yield block
                advance(stored.tell() - position)
                position = stored.tell()

    def read(self, max_bytes: int) -> bytes:
        """Returns the whole content, decompressed if it is gzip."""
        return b"".join(self.blocks(max_bytes))


@contextlib.contextmanager
def _gunzipped(stream: IO[bytes]) -> Iterator[gzip.GzipFile]:
    """Yields a decompressing reader. It uses ISA-L, which is three times as fast, if installed."""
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
    """Returns whether the file starts like a zip. So a truncated zip is reported as damaged."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def zip_members(path: Path) -> list[str]:
    """Returns the names in a zip."""
    with read_errors(path):
        if path.stat().st_size > MAX_ZIP_BYTES:
            raise InputError(
                f"{path} is larger than the limit of {MAX_ZIP_BYTES >> 30} GiB for a zip. "
                "Unpack it and name the folder."
            )
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()


def unpack_tar(path: Path, scratch: Path, wanted: Callable[[str], bool], max_bytes: int) -> Path:
    """Unpacks the files whose base name is `wanted` into one folder in `scratch`, and returns it.

    If an earlier attempt finished unpacking the same archive, its folder is reused.
    """
    with read_errors(path):
        status = path.stat()
    folder = scratch / f"{path.name}.{status.st_size}.{status.st_mtime_ns}"
    if folder.exists():
        return folder
    require_space(scratch, status.st_size)
    # If this attempt is interrupted, the next one deletes any folder with this ending.
    growing = folder.with_name(folder.name + UNFINISHED)
    growing.mkdir()
    with ProgressBar(f"Unpacking {path.name}", status.st_size, "B") as progress:
        for member in tar_members(path, max_bytes=max_bytes, advance=progress.advance):
            if not wanted(name := member.file_name):
                continue
            if (growing / name).exists():
                raise InputError(f"{path} has two files called {plain(name)}. Unpack it yourself.")
            with (growing / name).open("wb") as file:
                file.writelines(member.blocks())
    return growing.rename(folder)


@dataclasses.dataclass(frozen=True)
class TarMember:
    """A regular file in a tar. Read its content before asking for the next member."""

    name: str
    # Where its content begins. In a tar that is not compressed, this is a position in the file.
    start: int
    size: int
    # Yields the content in pieces.
    blocks: Callable[[], Iterator[bytes]]

    @property
    def file_name(self) -> str:
        """Returns the last component of its name."""
        return PurePosixPath(self.name).name

    def read(self) -> bytes:
        return b"".join(self.blocks())


def tar_members(
    path: Path,
    *,
    span: tuple[int, int] | None = None,
    max_bytes: int = sys.maxsize,
    advance: Callable[[int], None] = lambda _: None,
) -> Iterator[TarMember]:
    """Yields the regular files of a tar, which may be compressed, in stored order.

    Args:
        path: The file. Its first bytes say how it is compressed, whatever its name says.
        span: The start and size of an uncompressed tar that is stored inside the file.
        max_bytes: The limit on the unpacked size.
        advance: Called with the number of further bytes of the file that have been read.

    Raises:
        InputError: If the tar is over the limit, cut short or corrupt. Some damage shows only
            after the last member, so iterate to the end.
    """

    def blocks(info: tarfile.TarInfo) -> Iterator[bytes]:
        with read_errors(path):
            content: Any = archive.extractfile(info)
            yield from iter(lambda: content.read(BLOCK_BYTES), b"")

    position, end = (span[0], sum(span)) if span else (0, sys.maxsize)
    with read_errors(path), path.open("rb") as stored:
        stored.seek(position)
        with tarfile.open(fileobj=stored, mode="r:" if span else "r:*") as archive:
            unpacked = 0
            for info in itertools.takewhile(lambda info: info.offset < end, archive):
                if (unpacked := unpacked + tarfile.BLOCKSIZE + info.size) > max_bytes:
                    raise _too_large(path, max_bytes)
                if info.isfile():
                    content = functools.partial(blocks, info)
                    yield TarMember(info.name, info.offset_data, info.size, content)
                advance(stored.tell() - position)
                position = stored.tell()
            _check_end_of_tar(archive, end)


def _check_end_of_tar(archive: tarfile.TarFile, end: int) -> None:
    """Raises unless zeros follow, since tarfile takes a cut or a damaged header for the end."""
    stream: Any = archive.fileobj
    # Reading on also makes gzip compare its checksum, which comes last.
    rest = stream.read(max(min(BLOCK_BYTES, end - stream.tell()), 0))
    if not rest:
        raise tarfile.ReadError("it has no end marker")
    if rest.strip(b"\0"):
        raise tarfile.ReadError("a file's header is damaged")


def _too_large(file: object, max_bytes: int) -> InputError:
    return InputError(
        f"{file} holds more than the limit of {max_bytes >> 20:,} MiB. "
        "Check that it is the right file, or use a part of it."
    )


def plain_or_gzipped(folder: Path, name: str) -> Path | None:
    """Returns the file `name.gz` or else `name` in `folder`, or None if there is neither."""
    return next((path for path in (folder / f"{name}.gz", folder / name) if path.is_file()), None)


@contextlib.contextmanager
def read_errors(file: object) -> Iterator[None]:
    """Turns the errors of reading a missing or damaged file into an InputError that names it."""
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
