"""The one place where the bytes of a user's file become text."""

import codecs
import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from algorithmic_efficiency.errors import InputError

# In order of preference. UTF-16 and UTF-32 are recognised only by their byte-order mark.
UNICODE = ("utf_32", "utf_16", "utf_8")
# Excel saves CSV files in Windows-1252. Latin-1 stands for every other code page: digits and
# ASCII letters are the same in all of them, so only accented names can come out wrong.
UNICODE_OR_WINDOWS = (*UNICODE, "cp1252", "latin_1")

_NOT_TEXT = "{} is not UTF-8 text, or is damaged. Save it as UTF-8."


class MissingFileError(InputError):
    """The file does not exist."""


class UndecodableError(InputError):
    """A stream has bytes that are not valid in its encoding."""

    # The valid text between what was last yielded and those bytes, for counting lines.
    text_before = ""


def read_bytes(path: Path, limit_mib: int) -> bytes:
    """Returns a file's content, and raises InputError if it is unreadable or over the limit."""
    try:
        with path.open("rb") as file:
            # Asking for the whole limit would allocate it. A pipe has no size.
            size = os.fstat(file.fileno()).st_size or limit_mib << 20
            content = file.read(min(size, limit_mib << 20) + 1)
            content += file.read(limit_mib << 20) if size < len(content) <= limit_mib << 20 else b""
    except (FileNotFoundError, NotADirectoryError) as error:
        raise MissingFileError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(content) > limit_mib << 20:
        raise InputError(f"{path} is over the limit of {limit_mib} MiB. Check the path.")
    return content


def without_trailing_zeros(content: bytes) -> bytes:
    """Removes the zeros that a file system can leave at the end of a file after a crash."""
    trimmed = content.rstrip(b"\0")
    # Where there are zeros all through the file, they are parts of its characters.
    return content if b"\0" in trimmed else trimmed


def decode(content: bytes, source: object, encodings: Sequence[str] = UNICODE_OR_WINDOWS) -> str:
    """Returns `content` as text, without its byte-order mark.

    Args:
        content: The whole of a file.
        source: What to call the file in an error message.
        encodings: The encodings to accept. Pass `UNICODE` where every letter matters, as in a text
            corpus, because any bytes at all are valid in a Windows code page.
    """
    return decode_with_encoding(content, source, encodings)[0]


def decode_with_encoding(
    content: bytes, source: object, encodings: Sequence[str] = UNICODE_OR_WINDOWS
) -> tuple[str, str]:
    """Returns the text and the name of its encoding. The arguments are those of `decode`."""
    import charset_normalizer

    # Tables of numbers look like noise to the library, so its noise threshold is off. Its ranking
    # goes by that noise too, and can put a code page above valid UTF-8.
    matches = charset_normalizer.from_bytes(
        # Removed here, because a code page would read the mark as three letters.
        content.removeprefix(codecs.BOM_UTF8),
        cp_isolation=list(encodings),
        threshold=float("inf"),
        preemptive_behaviour=False,
        enable_fallback=False,
    )
    match = min(matches, key=lambda match: encodings.index(match.encoding), default=None)
    if match is None or "\0" in str(match):
        raise InputError(_NOT_TEXT.format(source))
    return str(match), match.encoding


def decode_stream(blocks: Iterable[bytes], source: object) -> Iterator[str]:
    """Yields the text of a `UNICODE` file that is too large to hold, block by block.

    Args:
        blocks: The file's bytes. The first block has at least four, unless the file has fewer.
        source: What to call the file in an error message.

    Raises:
        InputError: If it is not a text file, or `UndecodableError` at the first invalid byte.
    """
    blocks = iter(blocks)
    first = next(blocks, b"")
    encoding = _encoding_of_stream(first, source)
    decoder = codecs.getincrementaldecoder("utf_8_sig" if encoding == "utf_8" else encoding)()
    for number, block in enumerate(itertools.chain([first], blocks, [b""])):
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeDecodeError as cause:
            error = UndecodableError(_NOT_TEXT.format(source))
            error.text_before = cause.object[: cause.start].decode(cause.encoding, "replace")
            raise error from None
        # As in `decode`, but only at the start: a large corpus may well have a NUL somewhere.
        if number == 0 and "\0" in text[:256]:
            raise InputError(_NOT_TEXT.format(source))
        yield text


def _encoding_of_stream(first_block: bytes, source: object) -> str:
    # A byte-order mark has at most four bytes. One of these cuts falls between two characters.
    for size in (4, 3, 2, 1):
        with contextlib.suppress(InputError):
            return decode_with_encoding(first_block[:size], source, UNICODE)[1]
    raise UndecodableError(_NOT_TEXT.format(source))


def read_text(path: Path, limit_mib: int, encodings: Sequence[str] = UNICODE_OR_WINDOWS) -> str:
    """Returns a file's text, and raises InputError if it is not a text file within the limit."""
    return decode(read_bytes(path, limit_mib), path, encodings)


def tail(path: Path, size: int = 4000) -> str:
    """Returns the last `size` bytes of a process's output file, or "" if there is no such file."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - size))
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""
