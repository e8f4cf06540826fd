"""Ops that read and write Base64, CSV, WAV, compressed bytes and pictures."""

from __future__ import annotations

import json
from collections.abc import Sequence

from ....protos.dtypes import DType
from ...builders.builder import Builder
from ...builders.calls import call, each, effect, join
from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...ir import Dim, dims
from ..gradients import no_gradient
from ..operands import settled, vector
from ..registry import Ints, op
from ..state.optionals import from_value
from .text import MAPS, option

STRING, UINT8 = DType.string, DType.uint8
PICTURE = "contents: string -> image: uint8"
# The field of a TensorProto that lists its values, unless that is `int_val`.
_LISTS = {"float32": 5, "float64": 6, "string": 8, "int64": 10, "bool": 11, "float16": 13}
_LISTS |= {"bfloat16": 13, "uint32": 16, "uint64": 17}
MAX_PARSED_BYTES = 2**31  # a TensorProto of a few bytes may repeat its last value
TYPED_PICTURE = "contents: string -> image: dtype; dtype=uint8"


@op("EncodeBase64", MAPS)
def encode_base64(b: Builder, x: Tensor, *, pad: bool = False) -> Tensor:
    return each("formats.encode_base64", x, pad)


@op("DecodeBase64", MAPS)
def decode_base64(b: Builder, x: Tensor) -> Tensor:
    return each("formats.decode_base64", x)


def one_byte(b: Builder, delimiter: str) -> int:
    encoded = delimiter.encode("utf-8", "surrogateescape")
    b.require(int(len(encoded) == 1), f"the delimiter must be one byte, not {len(encoded)}")
    return encoded[0]


@op("DecodeCSV", "records: string, record_defaults: *OUT_TYPE -> output: *OUT_TYPE")
def decode_csv(
    b: Builder,
    lines: Tensor,
    defaults: list[Tensor],
    *,
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Ints = (),
) -> list[Tensor]:
    is_sorted = list(select_cols) == sorted({each for each in select_cols if each >= 0})
    fits = is_sorted and len(select_cols) in (0, len(defaults))
    b.require(int(fits), "select_cols must ascend from 0 or more, with one for each default")
    args = lines, b.constant(select_cols, DType.int64), one_byte(b, field_delim), use_quote_delim
    [fields] = call(b, "formats.csv_fields", *args, gives=[(STRING, [len(defaults), *lines.shape])])
    columns = []
    for column, default in enumerate(defaults):
        fits = default.rank < 2 and (default.dtype is STRING or default.dtype.kind in "if")
        b.require(fits * dims.le(default.size, 1), f"default {column} must be one value or none")
        more = default, na_value, column
        gives = [(default.dtype, lines.shape)]
        columns += effect(b, "formats.csv_column", fields.at(column), *more, gives=gives)
    return columns


@op("DecodeWav", "contents: string -> audio: float32, sample_rate: int32")
def decode_wav(
    b: Builder, x: Tensor, *, desired_channels: int = -1, desired_samples: int = -1
) -> list[Tensor]:
    """Missing channels repeat the last, and missing samples are silent."""
    b.require_rank(x, 0, "the contents")
    frames, channels, rate = sizes = [b.assumptions.fresh() for _ in range(3)]
    gives = [(DType.float32, [frames, channels])]
    [audio] = call(b, "formats.decode_wav", x, gives=gives, sizes=sizes)
    if desired_channels >= 0:
        audio = audio.gather(b.iota(desired_channels), 1)
    if desired_samples >= 0:
        audio = audio.pad([(0, desired_samples - frames), (0, 0)])
    return [audio, b.constant(rate, DType.int64)]


@op("SerializeTensor", "tensor: T -> serialized: string", exact=True, T="bool number string")
def serialize(b: Builder, x: Tensor, packs: bool = False) -> Tensor:
    args = x, b.constant(x.shape, DType.int64), x.dtype.number, packs and x.dtype is STRING
    return call(b, "formats.serialize_tensor", *args, gives=[(STRING, ())])[0]


@op("ParseTensor", "serialized: string -> output: out_type", out_type="bool real string")
def parse_tensor(b: Lowering, x: Tensor, *, out_type: DType) -> Tensor:
    b.require_rank(x, 0, "the serialized tensor")
    call(b, "examples.tensor_rank", x, out_type.number, sizes=[rank := b.assumptions.fresh()])
    usual = 1 if b.declared_rank is None else b.declared_rank
    _, shape = rank_and_shape(
        b, x, out_type, b.speculate_rank(rank, "the serialized tensor", usual)
    )
    return parsed(b, x, out_type, [settled(b, n) for n in b.sizes(shape)])


def rank_and_shape(b: Builder, x: Tensor, dtype: DType, count: int) -> tuple[Dim, Tensor]:
    """Of a TensorProto, which must have this dtype. The shape has `count` sizes."""
    effect(b, "examples.tensor_rank", x, dtype.number, sizes=[rank := b.assumptions.fresh()])
    return rank, call(b, "examples.tensor_shape", x, gives=[(DType.int64, [count])])[0]


def parsed(b: Builder, x: Tensor, out_type: DType, shape: Sequence[Dim]) -> Tensor:
    stored = out_type if out_type is STRING else DType[f"uint{8 * out_type.itemsize}"]
    room = b.full(shape, 0, stored)  # checks that the size does not overflow
    b.require(dims.le(room.type.nbytes, MAX_PARSED_BYTES), "the tensor would take over 2 GiB")
    listed = out_type.itemsize if out_type in (DType.float32, DType.float64) else 0
    args = x, _LISTS.get(out_type.name, 7), listed
    [found] = call(b, "examples.tensor_values", *args, gives=[(stored, room.shape)])
    return found.ne(0) if out_type is DType.bool else found.bitcast(out_type)


def from_host(x: Tensor, *request: object) -> Tensor:
    return call(x.builder, "host.each", json.dumps(request), x, gives=[(STRING, x.shape)])[0]


@op(
    "TFRecordDataset",
    "filenames: string, compression_type: string, buffer_size: int64 -> handle: variant",
)
def record_dataset(b: Lowering, path: Tensor, compression: Tensor, size: Tensor) -> Tensor:
    """An Optional of one file's records. Only a table's initialiser can read it."""
    x = from_host(join(b.stack([compression.reshape(()), path.reshape(())]), ":"), "records")
    [shape] = call(b, "examples.tensor_shape", x, gives=[(DType.int64, [1])])
    gives = [(STRING, b.sizes(shape))]
    return from_value(b, call(b, "examples.tensor_values", x, _LISTS["string"], 0, gives=gives))


@op("DecodeCompressed", "bytes: string -> output: string")
def decompress(b: Builder, x: Tensor, *, compression_type: str = "") -> Tensor:
    window = option("compression_type", compression_type, {"": 0, "ZLIB": 15, "GZIP": 31})
    return from_host(x, "decompress", window) if window else x


# Pictures


def _frames(
    b: Builder, x: Tensor, kind: str, channels: int, dtype: DType = UINT8, **options: object
) -> tuple[Tensor, Dim]:
    """[frames, rows, columns, channels], and whether the file is a GIF or a WebP."""
    b.require_rank(x, 0, "the contents")
    b.require(int(channels in (0, 1, 3, 4)), f"channels must be 0, 1, 3 or 4, not {channels}")
    is_offered = dtype in (UINT8, DType.uint16) or (dtype, kind) == (DType.float32, "DecodeImage")
    b.require(int(is_offered), f"it cannot give {dtype}")
    is_gif, *shape = sizes = [b.assumptions.fresh() for _ in range(5)]
    request = json.dumps(["picture", kind, channels, dtype.name, options])
    gives = [(dtype, [*shape[:3], channels or shape[3]])]
    return call(b, "host.picture", request, x, gives=gives, sizes=sizes)[0], is_gif


@op("DecodeJpeg", PICTURE)
@op("DecodeAndCropJpeg", "contents: string, crop_window: int32 -> image: uint8")
def decode_jpeg(
    b: Builder,
    x: Tensor,
    window: Tensor | None = None,
    *,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1.0,
    dct_method: str = "",
) -> Tensor:
    b.require(int(ratio in (1, 2, 4, 8)), f"ratio must be 1, 2, 4 or 8, not {ratio}")
    methods = {"": False, "INTEGER_FAST": False, "INTEGER_ACCURATE": True}
    frames, _ = _frames(
        b,
        x,
        "DecodeJpeg" if window is None else "DecodeAndCropJpeg",
        channels,
        ratio=ratio,
        is_accurate=option("dct_method", dct_method, methods),
        is_blocky=not fancy_upscaling,
        recovers=try_recover_truncated or acceptable_fraction < 1,
    )
    return frames.at(0) if window is None else _cropped(b, frames.at(0), window)


def _cropped(b: Builder, image: Tensor, window: Tensor) -> Tensor:
    box = vector(b, window, "the window", 4)
    for axis, (start, size) in enumerate(zip(box[:2], box[2:], strict=True)):
        fits = dims.nonneg(start) * dims.lt(0, size) * dims.le(start + size, image.shape[axis])
        b.require(fits, "the window [{}, {}, {}, {}] does not lie in the picture", *box)
        image = image.slice(axis, start, size)
    return image


@op("ExtractJpegShape", "contents: string -> image_shape: output_type; output_type=int32")
def jpeg_shape(b: Builder, x: Tensor) -> Tensor:
    return b.constant(_frames(b, x, "ExtractJpegShape", 0)[0].shape[1:], DType.int64)


@op("DecodePng", TYPED_PICTURE)
def decode_png(b: Builder, x: Tensor, *, dtype: DType, channels: int = 0) -> Tensor:
    return _frames(b, x, "DecodePng", channels, dtype)[0].at(0)


@op("DecodeBmp", PICTURE)
def decode_bmp(b: Builder, x: Tensor, *, channels: int = 0) -> Tensor:
    return _frames(b, x, "DecodeBmp", channels)[0].at(0)


@op("DecodeGif", PICTURE)
def decode_gif(b: Builder, x: Tensor) -> Tensor:
    return _frames(b, x, "DecodeGif", 3)[0]


@op("DecodeWebP", TYPED_PICTURE)
def decode_webp(b: Builder, x: Tensor, *, dtype: DType, channels: int = 0) -> Tensor:
    return _frames(b, x, "DecodeWebP", channels, dtype)[0]


@op("DecodeImage", TYPED_PICTURE)
def decode_image(
    b: Lowering, x: Tensor, *, dtype: DType, channels: int = 0, expand_animations: bool = True
) -> Tensor:
    frames, is_gif = _frames(b, x, "DecodeImage", channels, dtype, animates=expand_animations)
    if not expand_animations or b.speculate(
        dims.iszero(is_gif), "whether the file is a GIF or WebP"
    ):
        return frames.at(0)
    return frames


def _encoded(b: Builder, x: Tensor, level: Dim, *request: object) -> Tensor:
    """A file for each picture in the last three axes."""
    shape = x.shape[-3:]
    is_filled = dims.lt(0, dims.product(shape))
    b.require(is_filled, "a picture of {} x {} x {} has no pixels to encode", *shape)
    args = json.dumps(request), b.constant([*shape, level], DType.int64), x
    return call(b, "host.encode", *args, gives=[(STRING, x.shape[:-3])])[0]


@op("EncodePng", "image: T -> contents: string; T=uint8", T="integer")
def encode_png(b: Builder, x: Tensor, *, compression: int = -1) -> Tensor:
    b.require(
        int(x.dtype in (UINT8, DType.uint16) and x.rank >= 3), "it takes uint8 or uint16 pixels"
    )
    b.require(int(-1 <= compression <= 9), f"compression must be -1 to 9, not {compression}")
    b.require(dims.le(x.shape[-1], 4), "a PNG has 1 to 4 channels, not {}", x.shape[-1])
    return _encoded(b, x, compression, "png", x.dtype.itemsize)


@op("EncodeJpeg", "image: uint8 -> contents: string")
def encode_jpeg(
    b: Builder,
    x: Tensor,
    fed_quality: Tensor | None = None,
    *,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: str = "",
) -> Tensor:
    b.require_rank(x, 3, "the picture")
    counts = option("format", format, {"": (1, 3), "grayscale": (1, 1), "rgb": (3, 3)})
    fits = dims.either(*(dims.eq(x.shape[2], count) for count in counts))
    b.require(fits, f"a JPEG of the format {format!r} cannot have {{}} channels", x.shape[2])
    level = quality if fed_quality is None else b.integer(fed_quality)
    b.require(dims.nonneg(level) * dims.le(level, 100), "quality must be 0 to 100, not {}", level)
    density = option("density_unit", density_unit, {"in": 1, "cm": 2}), x_density, y_density
    options = {"progressive": progressive, "optimize": optimize_size}
    sampling = {"subsampling": 2 * chroma_downsampling}
    return _encoded(b, x, level, "jpeg", density, xmp_metadata, options | sampling)


@op("EncodeJpegVariableQuality", "images: uint8, quality: int32 -> contents: string")
def encode_jpeg_with_quality(b: Builder, x: Tensor, quality: Tensor) -> Tensor:
    return encode_jpeg(b, x, quality)


no_gradient("DecodeCSV")
