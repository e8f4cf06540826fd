"""Has Pillow decode a picture, and gives it the channels and the depth that TensorFlow would."""

from __future__ import annotations

import io
import struct
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from ...protos.dtypes import Array
from ...protos.errors import FailedPreconditionError, InvalidArgumentError

MAX_PIXELS = 2**26  # of all the frames of one file
_HEADER = struct.Struct("<5q")  # whether it is a GIF; its frames, rows, columns and channels
_KINDS = {b"\xff\xd8": "JPEG", b"\x89P": "PNG", b"GI": "GIF", b"BM": "BMP"}
_TAKES = {"DecodeBmp": ["BMP"], "ExtractJpegShape": ["JPEG"], "DecodeImage": [*_KINDS.values()]}
_LUMA = np.array([9797, 19234, 3737], np.uint32)  # libpng's weights for TensorFlow, in 15 bits
_MODES = {1: "L", 3: "RGB"}


@cache
def _pillow() -> Any:
    try:
        return import_module("PIL.Image")
    except ImportError:
        raise FailedPreconditionError(
            "decoding pictures needs Pillow; run: pip install pillow"
        ) from None


def decode_picture(
    data: bytes, op: str, channels: int, dtype: str, options: Mapping[str, Any]
) -> bytes:
    """The header, and then the pixels."""
    kind, pillow = _KINDS.get(data[:2], ""), _pillow()
    if kind not in (taken := _TAKES.get(op, ("JPEG", "PNG", "GIF"))):
        found = f"a {kind}" if kind else "no picture" if data else "empty"
        raise InvalidArgumentError(f"the file is {found}, but it takes {' or '.join(taken)}")
    if kind == "JPEG" and channels == 4:
        raise InvalidArgumentError("a JPEG has 1 or 3 channels, not 4")
    data += b"\xff\xd9" if kind == "JPEG" and options.get("recovers") else b""
    try:
        is_plain = kind == "JPEG" and dtype == "uint8" and options.get("ratio", 1) == 1
        if is_plain and (answer := _plain_jpeg(data, channels)):
            return answer
        frames = _frames(pillow.open(io.BytesIO(data), formats=[kind]), data, op, channels, options)
    except pillow.DecompressionBombError:
        raise _too_large("the picture") from None
    except pillow.UnidentifiedImageError:
        raise InvalidArgumentError(f"the {kind} file is damaged: its header is not valid") from None
    except (OSError, ValueError, SyntaxError, EOFError, LookupError, struct.error) as error:
        raise InvalidArgumentError(f"the {kind} file is damaged: {error}") from None
    if (frames.itemsize == 1) != (dtype == "uint8"):
        frames = (frames >> 8).astype(dtype) if dtype == "uint8" else frames.astype(dtype) * 257
    return _HEADER.pack(kind == "GIF", *frames.shape) + frames.tobytes()


def _too_large(what: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"{what} has more than {MAX_PIXELS} pixels; make it smaller")


def _check_size(frames: int, columns: int, rows: int) -> None:
    if frames * columns * rows > MAX_PIXELS:
        raise _too_large(f"a picture of {frames} x {rows} x {columns}")


def _plain_jpeg(data: bytes, channels: int) -> bytes:
    """Empty unless it is grey or in colour. For a small file, `Image.open` is slow."""
    at = 2
    while data[at] == 0xFF and 0xC2 < data[at + 1] < 0xFF:  # segments ahead of the frame's header
        at += 2 + (data[at + 2] << 8 | data[at + 3])
    marker, bits, rows, columns, held = struct.unpack_from(">H2xBHHB", data, at)
    if not (0xFFC0 <= marker <= 0xFFC2 and bits == 8 and held in _MODES and rows and columns):
        return b""
    _check_size(1, columns, rows)
    mode = _MODES[channels or held]
    image = _pillow().new(mode, (columns, rows), None)
    image.frombytes(data, "jpeg", mode, "")
    return _HEADER.pack(False, 1, rows, columns, channels or held) + bytes(image.tobytes())


def _frames(image: Any, data: bytes, op: str, channels: int, options: Mapping[str, Any]) -> Array:
    _check_size(1, *image.size)
    if image.format == "GIF":
        count = image.n_frames if options.get("animates", True) else 1
        if count > 1 and op not in ("DecodeGif", "DecodeImage"):
            raise InvalidArgumentError(f"the GIF has {count} frames; use DecodeGif")
        return _gif(image, count, channels)
    if image.format in ("PNG", "BMP"):
        return (_png if image.format == "PNG" else _bmp)(image, data, channels)[None]
    return _jpeg(image, channels, options.get("ratio", 1))[None]


def _pixels(image: Any) -> Array:
    dtype = np.uint16 if image.mode == "I;16" else np.uint8
    return np.frombuffer(image.tobytes(), dtype).reshape(image.height, image.width, -1)


def _gif(image: Any, count: int, channels: int) -> Array:
    if channels not in (0, 3):
        raise InvalidArgumentError(f"a GIF has 3 channels, not {channels}")
    frames = []
    for number in range(count):
        image.seek(number)
        _check_size(count, *image.size)
        colours = _pixels(image.convert("RGBA"))
        frames.append(colours[..., :3] * (colours[..., 3:] > 0))
    return np.stack(frames)


def _jpeg(image: Any, channels: int, ratio: int) -> Array:
    mode = _MODES[channels or (1 if image.mode == "L" else 3)]
    wanted = tuple(-(-size // ratio) for size in image.size)
    image.draft(mode, tuple(max(size // ratio, 1) for size in image.size))
    return _pixels(image.convert(mode).resize(wanted))


def _bmp(image: Any, data: bytes, channels: int) -> Array:
    """TensorFlow reads no palette, and takes a fourth byte for opacity."""
    if (tile := image.tile[0]).args[0] == "BGRX":
        rows = data[tile.offset :]
        image = _pillow().frombytes("RGBA", image.size, rows, "raw", "BGRA", *tile.args[1:])
    if image.mode not in ("L", "P", "RGB", "RGBA"):
        raise InvalidArgumentError("the BMP must have 8, 24 or 32 bits to a pixel")
    return _with_channels(_pixels(image), channels, 8)


def _png(image: Any, data: bytes, channels: int) -> Array:
    raw, depth = image.tile[0].args, data[24]
    if raw == "LA;16B":
        image.tile = [image.tile[0]._replace(args="RGBA")]
        return _with_channels(_pixels(image).view(">u2").astype(np.uint16), channels, depth)
    if raw in ("RGB;16B", "RGBA;16B"):  # Pillow keeps the high bytes, so ask again for the low
        again = type(image)(io.BytesIO(data))
        again.tile = [again.tile[0]._replace(args=raw[:-1] + "L")]
        pixels = _pixels(image).astype(np.uint16) << 8 | _pixels(again)
        return _with_channels(pixels, channels, depth)
    if "transparency" in image.info and (image.mode == "P" or channels == 4) and depth < 16:
        image = image.convert("RGBA")
    elif image.mode in ("1", "P"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return _with_channels(_pixels(image), channels, depth)


def _with_channels(pixels: Array, channels: int, depth: int) -> Array:
    """An added opacity is the greatest number of the file's `depth` in bits, as in TensorFlow."""
    held = pixels.shape[-1]
    if channels in (0, held):
        return pixels
    colours = pixels[..., : 1 if held < 3 else 3]
    if channels == 1:
        return colours if held < 3 else (colours @ _LUMA >> 15).astype(pixels.dtype)[..., None]
    found = np.empty((*pixels.shape[:-1], channels), pixels.dtype)
    found[..., :3] = colours
    if channels == 4:
        found[..., 3] = 2**depth - 1 if held % 2 else pixels[..., -1]
    return found
