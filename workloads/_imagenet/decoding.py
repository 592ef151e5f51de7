"""From an image file's bytes to RGB pixels."""

import io
import struct
from typing import NamedTuple

import numpy as np
import simplejpeg

# ImageNet's largest images stay well below both.
MAX_FILE_BYTES = 64 << 20
MAX_PIXELS = 80_000_000

# Baseline, extended and progressive.
_FRAME_MARKERS = (0xC0, 0xC1, 0xC2)
# A row's colours are interpolated from the next row of blocks too.
_CONTEXT_ROWS = 16


class UnreadableError(Exception):
    pass


class Header(NamedTuple):
    height: int
    width: int
    # Where a plain JPEG states its height. 0 for any other file, which Pillow decodes.
    height_at: int


def examine(encoded: bytes) -> Header:
    """Decodes the whole image, so that one which passes cannot fail in training."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(encoded)
        if colours in ("YCbCr", "Gray", "RGB") and (position := _find_height(encoded)):
            _check_size(height, width)
            simplejpeg.decode_jpeg(encoded)
            return Header(height, width, position)
    # Also raised for a blemish that Pillow, and so the official pipeline, lets pass.
    except (ValueError, KeyError):
        pass
    height, width, _ = _with_pillow(encoded).shape
    return Header(height, width, 0)


def decode(encoded: bytes, header: Header, rows: int) -> np.ndarray:
    """Decodes at least the image's first `rows` rows, to uint8 of shape (rows, width, 3)."""
    height, _, at = header
    if not at:
        return _with_pillow(encoded)
    if rows + _CONTEXT_ROWS < height:
        # The decoder has no crop. Told that the image is shorter, it skips the rest unread.
        view = memoryview(encoded)
        encoded = b"".join((view[:at], struct.pack(">H", rows + _CONTEXT_ROWS), view[at + 2 :]))
    return simplejpeg.decode_jpeg(encoded, strict=False)


def _find_height(encoded: bytes) -> int:
    """Goes from segment to segment, since a thumbnail inside one has a frame header too."""
    position = 2
    while position + 9 < len(encoded) and encoded[position] == 0xFF:
        marker, length = struct.unpack_from(">BH", encoded, position + 1)
        if marker in _FRAME_MARKERS:
            return position + 5
        if marker == 0xFF:
            break
        position += 2 + length
    return 0


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise UnreadableError(f"it has more than the limit of {MAX_PIXELS:,} pixels")


def _with_pillow(encoded: bytes) -> np.ndarray:
    from PIL import Image

    try:
        with Image.open(io.BytesIO(encoded), formats=("JPEG", "PNG")) as image:
            _check_size(image.height, image.width)
            if image.mode.startswith("I"):
                # Pillow would clip 16-bit grey, not scale it.
                return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, axis=2)
            return np.asarray(image.convert("RGB"))
    except Image.UnidentifiedImageError:
        raise UnreadableError("it is neither a JPEG nor a PNG") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UnreadableError(str(error)) from None
