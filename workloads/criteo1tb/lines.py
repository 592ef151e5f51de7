"""From lines of the click logs to the model's inputs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from algorithmic_efficiency.errors import InputError

from . import CATEGORIES, COUNTS

BUCKETS = np.array(
    [
        39884406, 39043, 17289, 7420, 20263, 3, 7120, 1543, 63, 38532951, 2953546, 403346, 10,
        2208, 11938, 155, 4, 976, 14, 39979771, 25641295, 39664984, 585935, 12972, 108, 36,
    ],
    np.uint64,
)  # fmt: skip
MAX_LINE_BYTES = 1 << 16
FIELDS = 1 + COUNTS + CATEGORIES
MISSING = ["", "-1"]

_MISSING_TOKEN = b"00000000"
_HEX_DIGITS = b"0123456789abcdef"
# Arrow converts so much text at a time, column by column. More would not stay in the cache.
_CACHED_BYTES = 512 << 10
_FARMHASH_K2 = 0x9AE16A3B2F90404F
_FORMAT = (
    f"Expected plain text with no header, and on each line, separated by tabs: 0 or 1, {COUNTS} "
    f"whole numbers and {CATEGORIES} tokens of 8 lower-case hexadecimal digits. Numbers and "
    "tokens may be empty."
)


def fingerprint(tokens: np.ndarray, column: int) -> np.ndarray:
    """FarmHash's Fingerprint64 of each token followed by the column's number in decimal.

    Each token is its 8 bytes as a little-endian uint64. This is the function's branch for 8 to 16
    bytes, on arrays: a library's call for each of 26 tokens would take longer than all else.
    """

    def rotated(words: np.ndarray, bits: int) -> np.ndarray:
        return (words >> bits) | (words << (64 - bits))

    def mixed(words: np.ndarray) -> np.ndarray:
        return words ^ (words >> 47)

    suffix = str(column).encode()
    factor = _FARMHASH_K2 + 2 * (8 + len(suffix))
    head = tokens + _FARMHASH_K2
    tail = (tokens >> (8 * len(suffix))) | int.from_bytes(suffix.rjust(8, b"\0"), "little")
    first = rotated(tail, 37) * factor + head
    second = (rotated(head, 25) + tail) * factor
    return mixed((second ^ mixed((first ^ second) * factor)) * factor) * factor


def parse(blocks: Iterable[bytes], name: object) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Inputs and labels, from the blocks of the file `name`. Blocks may end within a line."""
    line, rest = 1, b""
    for block in _with_final_line_end(blocks):
        text = rest + block
        # A carriage return at the very end may be half of a line end.
        end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
        text, rest = text[:end], text[end:]
        if text.strip(b"\r\n"):
            try:
                yield _parse(text)
            except ValueError:
                raise _bad_line(text, name, line) from None
        line += text.count(b"\n")
        if b"\r" in text:
            line += text.count(b"\r") - text.count(b"\r\n")
        if len(rest) > MAX_LINE_BYTES:
            raise InputError(
                f"Line {line:,} of {name} is longer than the limit of {MAX_LINE_BYTES:,} bytes. "
                f"{_FORMAT}"
            )


def _with_final_line_end(blocks: Iterable[bytes]) -> Iterator[bytes]:
    yield from blocks
    yield b"\n"


def _parse(text: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Raises ValueError if any line is wrong."""
    import pyarrow as pa
    from pyarrow import csv

    names = [str(number) for number in range(FIELDS)]
    types = column_types()
    table = csv.read_csv(
        pa.BufferReader(text),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=_CACHED_BYTES),
        csv.ParseOptions(delimiter="\t", quote_char=False),
        csv.ConvertOptions(column_types=dict(zip(names, types, strict=True)), null_values=MISSING),
    )
    return features([column.combine_chunks() for column in table.columns])


def column_types() -> list[Any]:
    """Returns the Arrow type in which `features` takes each field."""
    import pyarrow as pa

    return [pa.float32()] * (1 + COUNTS) + [pa.binary(8)] * CATEGORIES


def features(columns: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Returns inputs and labels from an Arrow array for each field. Raises ValueError if wrong."""
    labels = _values(columns[0], np.float32(-1))
    if not ((labels == 0) | (labels == 1)).all():
        raise ValueError
    inputs = np.empty((COUNTS + CATEGORIES, len(labels)), np.float32)
    for column in range(COUNTS):
        counts = _values(columns[1 + column], np.float32(0))
        if not (np.isfinite(counts) & (counts == np.rint(counts))).all():
            raise ValueError
        # Rounded from float64, as float32 logarithms differ between processors.
        inputs[column] = np.log(np.maximum(counts, 0) + 1, dtype=np.float64)
    for column in range(CATEGORIES):
        tokens = _values(columns[1 + COUNTS + column], np.frombuffer(_MISSING_TOKEN, "<u8")[0])
        if tokens.tobytes().translate(None, _HEX_DIGITS):
            raise ValueError
        hashes, buckets = fingerprint(tokens, column), BUCKETS[column]
        # NumPy divides by a constant much faster than it takes a remainder. In float32 the larger
        # ids lose their last bits, as the benchmark's do.
        inputs[COUNTS + column] = (hashes - hashes // buckets * buckets).view(np.int64)
    return np.ascontiguousarray(inputs.T), labels.astype(np.uint8)


def _values(array: Any, default: np.generic) -> np.ndarray:
    """Returns an Arrow array as a NumPy array, with `default` for missing values.

    It reads the buffers directly, since Arrow's conversion imports pandas and cannot do tokens.
    """
    present, data = array.buffers()
    start, end = array.offset, array.offset + len(array)
    values = np.frombuffer(data, default.dtype, end)[start:]
    if not array.null_count:
        return values
    bits = np.unpackbits(np.frombuffer(present, np.uint8), count=end, bitorder="little")[start:]
    return np.where(bits.view(bool), values, default)


def _bad_line(text: bytes, name: object, first_line: int) -> InputError:
    """Finds the first wrong line by halving, and says what is wrong with it."""
    lines = text.splitlines(keepends=True)
    while len(lines) > 1:
        half = lines[: len(lines) // 2]
        try:
            if (joined := b"".join(half)).strip(b"\r\n"):
                _parse(joined)
        except ValueError:
            lines = half
        else:
            lines, first_line = lines[len(half) :], first_line + len(half)
    fields = lines[0].decode("utf-8-sig", "replace").rstrip("\r\n").split("\t")
    fault = "is wrong" if len(fields) == FIELDS else f"has {len(fields)} of {FIELDS} fields"
    count, token = r"(-?\d{1,38}(\.0*)?)?", r"([0-9a-f]{8}|-1)?"
    patterns = [r"[01](\.0*)?", *[count] * COUNTS, *[token] * CATEGORIES]
    if len(fields) == FIELDS:
        for number, (field, pattern) in enumerate(zip(fields, patterns, strict=True), 1):
            if not re.fullmatch(pattern, field, re.ASCII):
                fault = f"has {field[:40]!r} in field {number}"
                break
    return InputError(
        f"Line {first_line:,} of {name} {fault}. {_FORMAT} Correct it, or get a fresh copy."
    )
