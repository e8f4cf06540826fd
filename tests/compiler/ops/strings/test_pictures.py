"""Pictures, against TensorFlow's decoders."""

import io
import struct
import sys
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfnative as tn
from helpers.oracle import Case, check_all, ints
from helpers.texts import one
from helpers.twins import tf1, twins
from tfnative.runtime.jit import pictures

PIXELS = ints(9, 7, 4, low=0, high=256, dtype=np.uint8)


def saved(mode, kind, **options):
    image, file = Image.fromarray(PIXELS).convert("RGB" if mode == "P" else mode), io.BytesIO()
    image.convert(mode).save(file, kind, **options)
    return file.getvalue()


def animation():
    return saved("P", "GIF", save_all=True, append_images=[Image.fromarray(PIXELS[::-1, :, :3])])


def test_lossless_formats():
    deep = [ints(5, 6, n, low=0, high=2**16, dtype=np.uint16) for n in (1, 2, 3, 4)]
    files = [saved(mode, "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")]
    files += [tf.io.encode_png(x).numpy() for x in deep]
    check_all(
        [
            *(Case("DecodePng", one(x), channels=n) for x in files for n in (0, 3, 4)),
            *(Case("DecodePng", one(x), dtype=tf.uint16) for x in files[1:]),
            *(Case("DecodeBmp", one(saved(mode, "BMP"))) for mode in ("L", "RGB", "RGBA")),
            Case("DecodeGif", one(animation())),
            Case("DecodePng", one(animation())),
            Case("DecodePng", one(files[4][:60])),
            Case("DecodeImage", one(b"no picture")),
        ]
    )


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_jpeg(mode):
    ramp, file = np.add.outer(np.arange(40), np.arange(30)).astype(np.uint8), io.BytesIO()
    Image.fromarray(np.stack([ramp, 2 * ramp, 200 - ramp], -1)).convert(mode).save(file, "JPEG")
    with twins() as t:
        x = tf1.placeholder(tf.string, [], "x")
        ys = [tf.io.decode_jpeg(x, n, ratio) for n in (0, 1, 3) for ratio in (1, 4)]
        ys.append(tf.io.decode_and_crop_jpeg(x, [3, 4, 20, 10]))
        feeds = {"x:0": file.getvalue()}
        found = t.ours.run([y.name for y in ys], feeds)
        for ours, theirs in zip(found, t.theirs.run(ys, feeds), strict=True):
            np.testing.assert_allclose(
                ours.astype(int), theirs, atol=4
            )  # decoders round differently
        t.fails("InvalidArgumentError", ys[0], {x: file.getvalue()[:-40]})


def test_the_file_decides_the_rank():
    with twins() as t:
        x = tf1.placeholder(tf.string, [])
        y = tf.io.decode_image(x, 3)
        for file in saved("RGB", "PNG"), animation(), saved("L", "PNG"), animation():
            t.run(y, {x: file})


def test_limits_and_a_missing_pillow(monkeypatch):
    header = b"IHDR" + struct.pack(">IIBBBBB", 9000, 9000, 8, 0, 0, 0, 0)
    small = saved("L", "PNG")
    huge = small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    with twins() as t:
        y = tf.io.decode_png(tf1.placeholder(tf.string, [], "x")).name
        with pytest.raises(tn.errors.InvalidArgumentError, match="more than 67108864 pixels"):
            t.ours.run(y, {"x": huge})
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "PIL.Image", None)
            pictures._pillow.cache_clear()
            with pytest.raises(tn.errors.FailedPreconditionError, match="pip install pillow"):
                t.ours.run(y, {"x": small})
        assert t.ours.run(y, {"x": small}).shape == (9, 7, 1)
