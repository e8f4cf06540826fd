"""Has Pillow decode a picture, and gives it the channels and the depth that TensorFlow would."""

from __future__ import annotations

import io
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...protos.dtypes import Array
from ...protos.errors import FailedPreconditionError, InvalidArgumentError

MAX_PIXELS = 2**26  # of all the frames of one file
_MARKS = {b"\xff\xd8\xff": "JPEG", b"\x89PNG\r\n\x1a\n": "PNG", b"GIF8": "GIF", b"BM": "BMP"}
_TAKES = {"DecodeBmp": ["BMP"], "ExtractJpegShape": ["JPEG"], "DecodeImage": [*_MARKS.values()]}
_LUMA = np.array([9797, 19234, 3737], np.uint32)  # libpng's weights for TensorFlow, in 15 bits


def decode_picture(
    data: bytes, op: str, channels: int, dtype: str, options: Mapping[str, Any]
) -> bytes:
    """Five int64, which are whether it is a GIF and its shape, and then its pixels."""
    kind = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "")
    if kind not in (taken := _TAKES.get(op, ["JPEG", "PNG", "GIF"])):
        found = f"a {kind}" if kind else "no picture" if data else "empty"
        raise InvalidArgumentError(f"the file is {found}, but it takes {' or '.join(taken)}")
    try:
        from PIL import Image
    except ImportError:
        raise FailedPreconditionError(
            "decoding pictures needs Pillow; run: pip install 'tfnative[images]'"
        ) from None
    is_cut = kind == "JPEG" and options.get("recovers")
    try:
        image = Image.open(io.BytesIO(data + b"\xff\xd9" if is_cut else data), formats=[kind])
        count = getattr(image, "n_frames", 1) if kind == "GIF" and options.get("animates", 1) else 1
        _check_size(count, *image.size)
        if count > 1 and op not in ("DecodeGif", "DecodeImage"):
            raise InvalidArgumentError(
                f"the GIF has {count} frames, but it takes one; use DecodeGif"
            )
        if kind == "GIF":
            frames = _gif(image, count, channels)
        elif kind == "JPEG":
            frames = _jpeg(image, channels, options.get("ratio", 1))[None]
        else:
            frames = (
                _png(image, data, channels) if kind == "PNG" else _bmp(image, data, channels)
            )[None]
    except Image.DecompressionBombError:
        raise _too_large("the picture") from None
    except (OSError, ValueError, SyntaxError, EOFError, LookupError, struct.error) as error:
        cause = (
            "its header is not valid" if isinstance(error, Image.UnidentifiedImageError) else error
        )
        raise InvalidArgumentError(f"the {kind} file is damaged: {cause}") from None
    if frames.dtype != dtype:
        frames = frames >> 8 if dtype == "uint8" else frames.astype(dtype) * 257
    return struct.pack("<5q", kind == "GIF", *frames.shape) + frames.astype(dtype).tobytes()


def _too_large(what: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"{what} has more than {MAX_PIXELS} pixels; make it smaller")


def _check_size(frames: int, columns: int, rows: int) -> None:
    if frames * columns * rows > MAX_PIXELS:
        raise _too_large(f"a picture of {frames} x {rows} x {columns}")


def _pixels(image: Any) -> Array:
    return np.asarray(image).reshape(image.height, image.width, -1)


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
    if channels == 4:
        raise InvalidArgumentError("a JPEG has 1 or 3 channels, not 4")
    mode = "L" if channels == 1 or (not channels and image.mode == "L") else "RGB"
    wanted = tuple(-(-size // ratio) for size in image.size)
    image.draft(mode, tuple(max(size // ratio, 1) for size in image.size))
    return _pixels(image.convert(mode).resize(wanted))


def _bmp(image: Any, data: bytes, channels: int) -> Array:
    """TensorFlow reads no palette, and takes a fourth byte for opacity."""
    tile = image.tile[0]
    if tile.args[0] == "BGRX":
        from PIL import Image

        image = Image.frombytes(
            "RGBA", image.size, data[tile.offset :], "raw", "BGRA", *tile.args[1:]
        )
    if image.mode not in ("L", "P", "RGB", "RGBA"):
        raise InvalidArgumentError("the BMP must have 8, 24 or 32 bits to a pixel")
    return _with_channels(_pixels(image), channels)


def _png(image: Any, data: bytes, channels: int) -> Array:
    raw = image.tile[0].args
    if raw == "LA;16B":
        image.tile = [image.tile[0]._replace(args="RGBA")]
        return _with_channels(_pixels(image).view(">u2").astype(np.uint16), channels)
    if raw in ("RGB;16B", "RGBA;16B"):  # Pillow keeps the high bytes, so ask again for the low
        again = type(image)(io.BytesIO(data))
        again.tile = [again.tile[0]._replace(args=raw[:-1] + "L")]
        return _with_channels(_pixels(image).astype(np.uint16) << 8 | _pixels(again), channels)
    if "transparency" in image.info and (image.mode == "P" or channels == 4) and raw != "I;16B":
        image = image.convert("RGBA")
    elif image.mode in ("1", "P"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return _with_channels(_pixels(image), channels, depth=data[24])


def _with_channels(pixels: Array, channels: int, depth: int = 0) -> Array:
    """An added opacity is the greatest number of the file's `depth` in bits, as in TensorFlow."""
    held = pixels.shape[-1]
    if channels in (0, held):
        return pixels
    colours = pixels[..., : 1 if held < 3 else 3]
    if channels == 1:
        return colours if held < 3 else (colours @ _LUMA >> 15).astype(pixels.dtype)[..., None]
    opaque = np.full_like(pixels[..., :1], 2 ** (depth or 8 * pixels.itemsize) - 1)
    parts = [colours] * (3 if held < 3 else 1) + [opaque if held % 2 else pixels[..., -1:]]
    return np.concatenate(parts, -1)[..., :channels]
