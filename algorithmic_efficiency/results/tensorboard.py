"""Scalars in TensorBoard's event format.

The libraries that write it each import torch or TensorFlow wherever one is installed, which would
put a second framework in the process. The format is a TFRecord file of `Event` messages.
"""

import os
import socket
import struct
import time
from collections.abc import Mapping
from pathlib import Path

from algorithmic_efficiency.io import tfrecord

_FLOAT32_MAX = 3.4028234e38
# Field numbers of Event, Summary, Summary.Value and SessionLog.
_WALL_TIME, _STEP, _FILE_VERSION, _SUMMARY, _SESSION_LOG = 1, 2, 3, 5, 7
_VALUE = _TAG = _STATUS = 1
_SIMPLE_VALUE = 2


class EventWriter:
    def __init__(self, folder: Path, resumed_at_step: int | None = None) -> None:
        name = f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}.{os.getpid()}"
        self._file = (folder / name).open("ab", buffering=0)
        self._write(0, _bytes_field(_FILE_VERSION, b"brain.Event:2"))
        if resumed_at_step is not None:
            # Status START makes TensorBoard drop what earlier files have from this step on.
            start = _bytes_field(_SESSION_LOG, bytes([_STATUS << 3, 1]))
            self._write(resumed_at_step + 1, start)

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        summary = b"".join(
            _bytes_field(_VALUE, _bytes_field(_TAG, name.encode()) + _simple_value(value))
            for name, value in values.items()
        )
        self._write(step, _bytes_field(_SUMMARY, summary))

    def close(self) -> None:
        self._file.close()

    def _write(self, step: int, payload: bytes) -> None:
        header = struct.pack("<BdB", _WALL_TIME << 3 | 1, time.time(), _STEP << 3)
        event = header + _varint(step % 2**64) + payload
        self._file.write(tfrecord.frame(event))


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
