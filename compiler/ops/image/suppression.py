"""Non-max suppression: choosing the best boxes that do not overlap."""

from __future__ import annotations

import math

from ....protos.dtypes import DType
from ...builders.builder import Builder
from ...builders.calls import Result, call
from ...builders.tensor import Tensor
from ...ir import Dim, dims
from ..array.indexing import gather
from ..gradients import refuse_gradient
from ..narrowing import require_fit
from ..operands import scalar
from ..registry import op

FLOAT, INT = DType.float32, DType.int32
INPUTS = "boxes: T, scores: T, max_output_size: int32"
THRESHOLDS = "iou_threshold: T_threshold, score_threshold: T_threshold"
DEFAULTS = "T=float32, T_threshold=float32"


def _thresholds(b: Builder, overlap: Tensor, least: Tensor, *others: Tensor) -> Tensor:
    b.require_rank(overlap, 0, "the overlap threshold")
    b.require_rank(least, 0, "score_threshold")
    return b.stack([x.cast(FLOAT) for x in (overlap, least, *others)])


def _require_share(b: Builder, overlap: Tensor) -> None:
    b.require((overlap >= 0) & (overlap <= 1), "iou_threshold must be between 0 and 1")


def _limit(b: Builder, limit: Tensor, what: str) -> Dim:
    return b.as_size(scalar(b, limit, what), what)


def _suppress(
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor,
    overlap: Tensor,
    least: Tensor,
    sigma: Tensor | None = None,
    padded: bool = False,
) -> list[Tensor]:
    """The chosen boxes' positions, their scores if there is a `sigma`, and how many there are."""
    b = Builder.of(boxes)
    b.require_rank(scores, 1, "the scores")
    boxes = b.with_shape(boxes, [scores.size, 4], "the boxes")
    most = _limit(b, limit, "max_output_size")
    most = most if padded else dims.minimum(most, scores.size)
    require_fit(b, scores.size, INT, "the number of boxes")
    _require_share(b, overlap)
    operands = boxes.cast(FLOAT), scores.cast(FLOAT)
    overlap, least = overlap.cast(scores.dtype), least.cast(scores.dtype)
    if sigma is None:
        numbers = _thresholds(b, overlap, least), scores.size, 1, 1, most, most
        gives: list[Result] = [(INT, [most]), (INT, [])]
        chosen, count = call(b, "boxes.choose", *operands, *numbers, gives=gives)
        rows = [chosen]
    else:
        thresholds = _thresholds(b, overlap, least, sigma)
        gives = [(INT, [most]), (FLOAT, [most]), (INT, [])]
        chosen, values, count = call(b, "boxes.choose_softly", *operands, thresholds, gives=gives)
        rows = [chosen, values.cast(scores.dtype)]
    length = most if padded else b.sizes(count)[0]
    return [*(x.slice(0, 0, length) for x in rows), count]


@op(
    "NonMaxSuppressionWithOverlaps",
    "overlaps: float32, scores: float32, max_output_size: int32, overlap_threshold: float32,"
    " score_threshold: float32 -> selected_indices: int32",
)
def suppress_by_overlaps(
    b: Builder, overlaps: Tensor, scores: Tensor, limit: Tensor, overlap: Tensor, least: Tensor
) -> Tensor:
    b.require_rank(scores, 1, "the scores")
    require_fit(b, scores.size, INT, "the number of boxes")
    operands = b.with_shape(overlaps, scores.shape * 2, "the overlaps"), scores
    gives = [(INT, [dims.minimum(_limit(b, limit, "max_output_size"), scores.size)])]
    count, thresholds = b.assumptions.fresh(), _thresholds(b, overlap, least)
    routine = "boxes.choose_by_overlaps"
    return call(b, routine, *operands, thresholds, gives=gives, sizes=[count])[0].slice(0, 0, count)


@op("NonMaxSuppression", f"{INPUTS.replace('T', 'float32')} -> selected_indices: int32")
def suppress(
    b: Builder, boxes: Tensor, scores: Tensor, limit: Tensor, *, iou_threshold: float = 0.5
) -> Tensor:
    return suppress_v2(b, boxes, scores, limit, b.constant(iou_threshold, scores.dtype))


@op(
    "NonMaxSuppressionV2",
    f"{INPUTS}, iou_threshold: T_threshold -> selected_indices: int32; {DEFAULTS}",
    T="float",
    T_threshold="float",
)
def suppress_v2(
    b: Builder, boxes: Tensor, scores: Tensor, limit: Tensor, overlap: Tensor
) -> Tensor:
    return _suppress(boxes, scores, limit, overlap, b.constant(-math.inf, scores.dtype))[0]


@op(
    "NonMaxSuppressionV3",
    f"{INPUTS}, {THRESHOLDS} -> selected_indices: int32; {DEFAULTS}",
    T="float",
    T_threshold="float",
)
def suppress_v3(
    b: Builder, boxes: Tensor, scores: Tensor, limit: Tensor, overlap: Tensor, least: Tensor
) -> Tensor:
    return _suppress(boxes, scores, limit, overlap, least)[0]


@op(
    "NonMaxSuppressionV4",
    f"{INPUTS}, {THRESHOLDS} -> selected_indices: int32, valid_outputs: int32; {DEFAULTS}",
    T="float",
    T_threshold="float",
)
def suppress_v4(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor,
    overlap: Tensor,
    least: Tensor,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Tensor]:
    return _suppress(boxes, scores, limit, overlap, least, None, pad_to_max_output_size)


@op(
    "NonMaxSuppressionV5",
    f"{INPUTS}, iou_threshold: T, score_threshold: T, soft_nms_sigma: T"
    " -> selected_indices: int32, selected_scores: T, valid_outputs: int32; T=float32",
    T="float",
)
def suppress_v5(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor,
    overlap: Tensor,
    least: Tensor,
    sigma: Tensor,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Tensor]:
    b.require_rank(sigma, 0, "soft_nms_sigma")
    b.require(sigma >= 0, "soft_nms_sigma must not be negative")
    return _suppress(boxes, scores, limit, overlap, least, sigma, pad_to_max_output_size)


@op(
    "CombinedNonMaxSuppression",
    "boxes: float32, scores: float32, max_output_size_per_class: int32, max_total_size: int32,"
    " iou_threshold: float32, score_threshold: float32 -> nmsed_boxes: float32,"
    " nmsed_scores: float32, nmsed_classes: float32, valid_detections: int32",
)
def suppress_by_class(
    b: Builder,
    boxes: Tensor,
    scores: Tensor,
    class_limit: Tensor,
    total_limit: Tensor,
    overlap: Tensor,
    least: Tensor,
    *,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> tuple[Tensor, ...]:
    b.require_rank(boxes, 4, "the boxes")
    b.require_rank(scores, 3, "the scores")
    (images, count, classes), kinds = scores.shape, boxes.shape[2]
    fits = dims.either(dims.eq(kinds, 1), dims.eq(kinds, classes))
    b.require(fits, "there are boxes for {} classes, but scores for {}", kinds, classes)
    boxes = b.with_shape(boxes, [images, count, kinds, 4], "the boxes")
    require_fit(b, count * classes, INT, "the number of an image's scores")
    each, total = _limit(b, class_limit, "the class limit"), _limit(b, total_limit, "the limit")
    b.require(dims.lt(0, each) * dims.lt(0, total), "both limits must be positive")
    total = dims.minimum(total, each * classes) if pad_per_class else total
    _require_share(b, overlap)
    numbers = _thresholds(b, overlap, least), count, kinds, classes, each, total
    gives: list[Result] = [(INT, [images, total]), (INT, [images])]
    chosen, found = call(b, "boxes.choose", boxes, scores, *numbers, gives=gives)
    real, number = b.iota(total, INT) < found.expand(1), chosen / classes
    kind = chosen - number * classes

    def pick(x: Tensor, places: Tensor) -> Tensor:
        rows = x.reshape([images, count * x.shape[2], *x.shape[3:]])
        return gather(b, rows, places, 1, 1, checked=False)

    boxes = pick(boxes, number * kinds + kind.min(kinds - 1))
    return (
        real.expand(2).select(boxes.max(0).min(1) if clip_boxes else boxes, 0),
        real.select(pick(scores, chosen), 0),
        real.select(kind, 0).cast(FLOAT),
        found,
    )


refuse_gradient("NonMaxSuppressionV5 CombinedNonMaxSuppression")
