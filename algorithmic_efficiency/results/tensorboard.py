"""Scalars in TensorBoard's event format.

The libraries that write it each import torch or TensorFlow wherever one is installed, which would
put a second framework in the process. The format is a TFRecord file of `Event` messages.
"""

import contextlib
import os
import socket
import struct
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from algorithmic_efficiency.io import tfrecord

_PREFIX = "events.out.tfevents."
_FLOAT32_MAX = 3.4028234e38
# Field numbers of Event, Summary, Summary.Value and SessionLog.
_WALL_TIME, _STEP, _FILE_VERSION, _SUMMARY, _SESSION_LOG = 1, 2, 3, 5, 7
_VALUE = _TAG = _STATUS = 1
_SIMPLE_VALUE = 2
# Every event starts with its wall time, and then the key of its step.
_HEADER = struct.Struct("<BdB")


class EventWriter:
    """Writes one launch's file, with an event for each row of measurements.csv."""

    def __init__(self, folder: Path, launch: int) -> None:
        self._earlier = sorted(folder.glob(f"{_PREFIX}*"))
        self._backup = folder / f"replaced_{launch}_events"
        # TensorBoard reads the files in the order of their names.
        name = f"{_PREFIX}{int(time.time())}.{launch:04}.{socket.gethostname()}.{os.getpid()}"
        self._file = (folder / name).open("ab", buffering=0)
        self._write(0, _bytes_field(_FILE_VERSION, b"brain.Event:2"))

    def rewind(self, count: int, rows: Iterable[tuple[int, Mapping[str, float]]]) -> None:
        """Leaves only the first `count` events of the earlier launches, which held these `rows`.

        TensorBoard can only be told to drop whole steps, and each of its readers obeys that in a
        different way. But a checkpoint's step has rows from both before and after the checkpoint.
        So the rows that stay are written again, and the earlier files are emptied.
        """
        logged = [event for path in self._earlier for event in _steps_and_times(path)]
        if len(logged) == count:
            return
        # For a TensorBoard that has already read the earlier files. It may ignore the first START.
        for _ in range(2):
            self._write(0, _bytes_field(_SESSION_LOG, bytes([_STATUS << 3, 1])))
        wall_times = dict(logged)
        for step, values in rows:
            self.scalars(step, values, wall_times.get(step))
        self._backup.write_bytes(b"".join(path.read_bytes() for path in self._earlier))
        for path in self._earlier:
            # A running TensorBoard would not go on to the next file if this one were removed.
            path.write_bytes(b"")

    def scalars(
        self, step: int, values: Mapping[str, float], wall_time: float | None = None
    ) -> None:
        summary = b"".join(
            _bytes_field(_VALUE, _bytes_field(_TAG, name.encode()) + _simple_value(value))
            for name, value in values.items()
        )
        self._write(step, _bytes_field(_SUMMARY, summary), wall_time)

    def close(self) -> None:
        self._file.close()

    def _write(self, step: int, payload: bytes, wall_time: float | None = None) -> None:
        header = _HEADER.pack(_WALL_TIME << 3 | 1, wall_time or time.time(), _STEP << 3)
        self._file.write(tfrecord.frame(header + _varint(step % 2**64) + payload))


def _steps_and_times(path: Path) -> Iterator[tuple[int, float]]:
    """Yields the step and the wall time of each row in one of our files, as far as it is whole."""
    with contextlib.suppress(tfrecord.DamagedError, struct.error, IndexError):
        for event in tfrecord.read(path):
            step, end = _read_varint(event, _HEADER.size)
            if event[end] >> 3 == _SUMMARY:
                yield step, _HEADER.unpack_from(event)[1]


def _simple_value(value: float) -> bytes:
    if abs(value) > _FLOAT32_MAX:
        value = float("inf") if value > 0 else float("-inf")
    return struct.pack("<Bf", _SIMPLE_VALUE << 3 | 5, value)


def _bytes_field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def _read_varint(content: bytes, start: int) -> tuple[int, int]:
    """Returns the number that begins at `start`, and the position after it."""
    end = start + 1
    while content[end - 1] > 0x7F:
        end += 1
    return sum((byte & 0x7F) << 7 * i for i, byte in enumerate(content[start:end])), end
