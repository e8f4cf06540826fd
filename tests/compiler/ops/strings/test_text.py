"""The ops on strings, against TensorFlow."""

import gzip
import zlib

import numpy as np
import pytest
import tensorflow as tf

from helpers.oracle import Case, Const, check_all, floats, ints
from helpers.texts import one, strings, texts

X, ROWS, VALID = texts(30), texts(4, 5), texts(30, valid=True)
NONE = texts(0)
LONG = strings(*(bytes(range(256))[:n] for n in (0, 1, 3, 4, 8, 16, 17, 32, 33, 64, 65, 128, 255)))
NUMBERS = "0", "-7", " 12 ", "+3", "2147483647", "-2147483648"
REALS = "1.5", "-1e-3", ".5", "5.", "inf", "-Infinity", "nan", "1e39", "1e-46", " 2 ", "0.1", "0x10"
i64, i32 = np.int64, np.int32

TABLES = {
    "moving": [
        Case("ConcatV2", [ROWS, texts(4, 2)], 1),
        Case("Pack", [X, VALID], axis=1),
        Case("GatherV2", ROWS, ints(7, low=0, high=5), 1),
        Case("GatherNd", ROWS, ints(3, 2, low=0, high=4)),
        Case("Transpose", ROWS, [1, 0]),
        Case("Tile", ROWS, [2, 3]),
        Case("ReverseV2", ROWS, [1]),
        Case("PadV2", ROWS, [[1, 0], [0, 2]], one("pad")),
        Case("Pad", ROWS, [[1, 0], [0, 2]]),
        Case("Fill", [2, 40], one("x")),
        Case("ZerosLike", ROWS),
        Case("SelectV2", ints(30) > 0, X, one("no")),
        Case("StridedSlice", ROWS, [3, 0], [0, 5], [-1, 2]),
        Case("DynamicPartition", X, ints(30, low=0, high=3), num_partitions=3),
        Case("DynamicStitch", [i32([2, 0]), i32([1])], [texts(2), texts(1)]),
        Case("SparseToDense", i64([[0, 1], [2, 2]]), i64([3, 4]), texts(2), one("-")),
        Case("TensorScatterUpdate", X, i32([[3], [5]]), texts(2)),
        Case("OneHot", i32([0, 2]), 3, one("on"), one("off")),
        Case("Identity", Const(texts(300))),
    ],
    "comparing": [
        Case("Equal", texts(40, longest=2), texts(40, seed=1, longest=2)),
        Case("NotEqual", texts(9, 1, longest=2), texts(7, longest=2)),
        Case("Equal", one(""), X),
        Case("Add", ROWS, texts(5)),
        Case("UniqueWithCounts", texts(60, longest=2)),
        Case("UniqueV2", texts(40, 2, longest=2), [0]),
        Case("ListDiff", texts(40, longest=2), texts(9, longest=2)),
    ],
    "cutting": [
        *(Case("StringLength", X, unit=unit) for unit in ("BYTE", "UTF8_CHAR")),
        Case("StringStrip", X),
        *(Case(op, X, encoding=x) for op in ("StringLower", "StringUpper") for x in ("", "utf-8")),
        *(Case("Substr", X, 0, n, unit=x) for n in (0, 3, -1) for x in ("BYTE", "UTF8_CHAR")),
        Case("Substr", strings("héllo", "wörld"), [-2, 1], [9, 2], unit="UTF8_CHAR"),
        Case("Substr", strings("abc"), 4, 1),
        *(
            Case("StringSplit", X, one(at), skip_empty=x)
            for at in ("", " ,")
            for x in (True, False)
        ),
        *(Case("StringSplitV2", X, one(at), maxsplit=n) for at in ("", ",,") for n in (-1, 0, 1)),
        Case("StringSplitV2", NONE, one(" ")),
    ],
    "joining": [
        Case("StringJoin", [X, one("-"), VALID], separator="::"),
        Case("StringJoin", [X, texts(3)]),
        *(Case("ReduceJoin", ROWS, axes, separator=",") for axes in ([0], [1], [1, 0], [0, 1])),
        Case("UnsortedSegmentJoin", ROWS, i32([2, 0, 2, 0]), 3, separator="|"),
        *(
            Case(
                "StringNGrams",
                X,
                i64([0, 0, 1, 3, 30]),
                separator=" ",
                ngram_widths=[1, 4],
                left_pad="<",
                right_pad=">",
                pad_width=pad,
                preserve_short_sequences=keeps,
            )
            for pad, keeps in [(0, False), (0, True), (1, True), (-1, False)]
        ),
    ],
    "hashing": [
        Case("StringToHashBucketFast", LONG, num_buckets=2**62),
        Case("StringToHashBucket", LONG, num_buckets=2**62),
        Case("StringToHashBucketStrong", LONG, num_buckets=2**62, key=[3, 2**40]),
        *(Case("Fingerprint", x, one("farmhash64")) for x in (LONG, ROWS, floats(3, 20))),
    ],
    "numbers": [
        *(Case("StringToNumber", strings(*NUMBERS), out_type=x) for x in (tf.int32, tf.int64)),
        *(Case("StringToNumber", strings(*REALS), out_type=x) for x in (tf.float32, tf.float64)),
        *(Case("StringToNumber", one(x), out_type=tf.int32) for x in ("", "1.0", "2147483648")),
        *(Case("StringToNumber", one(x)) for x in ("1,5", "1e", "1\0")),
        *(Case("AsString", x) for x in (ints(5), floats(5), ints(3) > 0, i64([-(2**63)]))),
        Case("AsString", floats(5), scientific=True, precision=2, width=12, fill="0"),
        Case("AsString", floats(5) * 1e7, shortest=True),
        Case("StringFormat", [floats(9, 8), ROWS, i32(3)], template="%s|%s|%s", summarize=2),
    ],
    "unicode": [
        *(
            Case("UnicodeDecodeWithOffsets", X, input_encoding="UTF-8", errors=errors)
            for errors in ("replace", "ignore", "strict")
        ),
        *(
            Case("UnicodeDecode", strings("añ語".encode(name, "ignore")), input_encoding=name)
            for name in ("UTF-16-BE", "UTF-32-LE", "latin1", "Shift_JIS")
        ),
        *(
            Case("UnicodeTranscode", X, input_encoding="UTF-8", output_encoding=name)
            for name in ("UTF-8", "UTF-16-BE", "UTF-32-BE")
        ),
        Case(
            "UnicodeEncode", i32([65, 0xD800, 0x1F642, -1]), i64([0, 1, 4]), output_encoding="UTF-8"
        ),
        Case("UnicodeScript", i32([-1, 32, 65, 0x3A3, 0x8A9E, 0x627, 0x110000])),
    ],
    "formats": [
        *(Case("EncodeBase64", LONG, pad=pad) for pad in (True, False)),
        *(Case("DecodeBase64", strings(*x)) for x in (["YQ", "YWI=", "", "-_8"], ["Y"], ["+/8="])),
        *(Case("DecodeRaw", LONG[7:8], out_type=tf.int16, little_endian=x) for x in (True, False)),
        Case("DecodeRaw", LONG, out_type=tf.uint8),
        Case("DecodePaddedRaw", LONG, 8, out_type=tf.int32),
        *(
            Case("DecodeCSV", strings(*lines), [i32([7]), floats(1), strings("none")])
            for lines in (['1,2.5,"a,""b"""', ",,"], ["1,2"], ['1,2,a"b'], ["x,1,a"])
        ),
        Case("DecodeCompressed", strings(zlib.compress(b"ab" * 99)), compression_type="ZLIB"),
        Case("DecodeCompressed", strings(gzip.compress(b"", mtime=0)), compression_type="GZIP"),
        *(Case("SerializeTensor", x) for x in (floats(2, 3), ROWS, i64(5))),
        *(
            Case(
                "ParseTensor",
                one(tf.make_tensor_proto(x, shape=shape).SerializeToString()),
                out_type=x.dtype,
            )
            for x, shape in [(floats(2, 3), None), (i64(-4), [3]), (ints(1) > 0, None), (X, None)]
        ),
    ],
}


@pytest.mark.parametrize("name", TABLES)
def test_against_tensorflow(name):
    check_all(TABLES[name])
