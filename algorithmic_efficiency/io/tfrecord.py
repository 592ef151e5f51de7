"""The TFRecord file format, which TensorBoard and TensorFlow Datasets use.

A record is the payload's length, a checksum of that length, the payload, and its checksum.
"""

import struct
from collections.abc import Iterator
from pathlib import Path

# The number of bytes before and after each payload.
HEADER_BYTES, FOOTER_BYTES = 12, 4
MAX_RECORD_BYTES = 64 << 20


class DamagedError(Exception):
    """A file is cut short or corrupt."""


def frame(payload: bytes) -> bytes:
    """Returns the record that holds `payload`."""
    length = struct.pack("<Q", len(payload))
    return length + _checksum(length) + payload + _checksum(payload)


def read(path: Path) -> Iterator[bytes]:
    """Yields the payload of each record, and raises DamagedError at the first bad one."""

    def verified(content: bytes) -> bytes:
        stored = file.read(4)
        if len(stored) < 4:
            raise DamagedError(f"{path.name} is cut short")
        if stored != _checksum(content):
            raise DamagedError(f"{path.name} has a wrong checksum before byte {file.tell():,}")
        return content

    with path.open("rb") as file:
        while header := file.read(8):
            (length,) = struct.unpack("<Q", verified(header))
            if length > MAX_RECORD_BYTES:
                limit = f"{MAX_RECORD_BYTES >> 20} MiB"
                raise DamagedError(f"{path.name} has a record larger than the limit of {limit}")
            yield verified(file.read(length))


def _checksum(content: bytes) -> bytes:
    """Returns the CRC-32C, rotated and offset as the format requires."""
    import google_crc32c

    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
