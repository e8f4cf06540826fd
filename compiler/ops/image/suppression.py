"""Non-max suppression: choosing the best boxes that do not overlap."""

from __future__ import annotations

import math

from ....protos.dtypes import DType
from ...builders.builder import Builder
from ...builders.tensor import Tensor
from ...ir import Dim, dims
from ..array.indexing import gather
from ..array.searching import sort_keys
from ..gradients import no_gradient, refuse_gradient
from ..narrowing import require_fit
from ..operands import scalar
from ..registry import op

INPUTS = "boxes: T, scores: T, max_output_size: int32"
THRESHOLDS = "iou_threshold: T_threshold, score_threshold: T_threshold"
DEFAULTS = "T=float32, T_threshold=float32"


def _edges(boxes: Tensor) -> list[Tensor]:
    """The top, left, bottom and right of boxes given by any two opposite corners."""
    y0, x0, y1, x1 = (boxes.at(k, -1) for k in range(4))
    return [y0.min(y1), x0.min(x1), y0.max(y1), x0.max(x1)]


def _overlap(first: Tensor, second: Tensor) -> Tensor:
    """The area of intersection over that of the union; 0 if either box has no area."""
    p, q = _edges(first), _edges(second)
    areas = [(each[2] - each[0]) * (each[3] - each[1]) for each in (p, q)]
    height, width = ((p[k + 2].min(q[k + 2]) - p[k].max(q[k])).max(0) for k in range(2))
    shared = height * width
    return ((areas[0] > 0) & (areas[1] > 0)).select(shared / (areas[0] + areas[1] - shared), 0)


def _pick(x: Tensor, positions: Tensor) -> Tensor:
    """From each row of `x`, the entries at that row's `positions`."""
    return gather(Builder.of(x), x, positions, 1, 1, checked=False)


def _choose(
    boxes: Tensor, scores: Tensor, limit: Dim, overlap: Tensor, sigma: Tensor | None, least: Tensor
) -> tuple[Tensor, Tensor]:
    """Choose up to `limit` boxes in each row, best first: gives their positions and scores.

    Unused places have the score -inf. Where `sigma` is positive, boxes that overlap a chosen one
    lose some of their score and are not dropped outright. That raises a negative score, and as in
    TensorFlow such a box keeps the rank of its given score.
    """
    b, (rows, count) = Builder.of(boxes), scores.shape
    require_fit(b, count, DType.int32, "the number of boxes")
    b.require_rank(overlap, 0, "iou_threshold")
    b.require_rank(least, 0, "score_threshold")
    b.require((overlap >= 0) & (overlap <= 1), "iou_threshold must be between 0 and 1")
    overlap, least = overlap.cast(scores.dtype), least.cast(scores.dtype)
    given = (scores > least).select(scores, -math.inf)

    def unfinished(iteration: Tensor, scores: Tensor, *_: Tensor) -> Tensor:
        return (iteration < limit) & (scores > -math.inf).reduce("or")

    def take(iteration: Tensor, scores: Tensor, chosen: Tensor, values: Tensor) -> list[Tensor]:
        ranks = scores if sigma is None else scores.min(given)
        best = ranks.locate("max", 1).expand(1)
        value = _pick(scores, best).at(0, 1)
        shared = _overlap(boxes, _pick(boxes, best))
        kept = shared <= overlap
        if sigma is not None:
            scores = scores * (sigma > 0).select((shared * shared * (-0.5 / sigma)).exp(), 1)
            kept = kept | (sigma > 0)
        scores = (kept & (scores > least) & best.ne(b.iota(count))).select(scores, -math.inf)
        return [
            iteration + 1,
            scores,
            chosen.scatter(iteration, best),
            values.scatter(iteration, value),
        ]

    starts = [
        b.constant(0, DType.int64),
        given,
        b.full([limit, rows], 0, DType.int64),
        b.full([limit, rows], -math.inf, scores.dtype),
    ]
    _, _, chosen, values = b.loop(starts, unfinished, take)
    return chosen.transpose([1, 0]), values.transpose([1, 0])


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
) -> tuple[Tensor, Tensor, Tensor]:
    """The chosen boxes' positions, their scores, and how many there are."""
    b = Builder.of(boxes)
    b.require_rank(scores, 1, "the scores")
    boxes = b.with_shape(boxes, [scores.size, 4], "the boxes")
    most = _limit(b, limit, "max_output_size")
    most = most if padded else dims.minimum(most, scores.size)
    chosen, values = _choose(boxes.expand(0), scores.expand(0), most, overlap, sigma, least)
    chosen, values = chosen.at(0).cast(DType.int32), values.at(0)
    count = (values > -math.inf).cast(DType.int32).sum()
    if padded:
        return chosen, (values > -math.inf).select(values, 0), count
    [length] = b.sizes(count)
    return chosen.slice(0, 0, length), values.slice(0, 0, length), count


@op(
    "NonMaxSuppressionWithOverlaps",
    "overlaps: float32, scores: float32, max_output_size: int32, overlap_threshold: float32,"
    " score_threshold: float32 -> selected_indices: int32",
)
def suppress_by_overlaps(
    b: Builder, overlaps: Tensor, scores: Tensor, limit: Tensor, overlap: Tensor, least: Tensor
) -> Tensor:
    b.require_rank(scores, 1, "the scores")
    b.require_rank(overlap, 0, "overlap_threshold")
    b.require_rank(least, 0, "score_threshold")
    overlaps, at = b.with_shape(overlaps, scores.shape * 2, "the overlaps"), b.iota(scores.size)
    most = _limit(b, limit, "max_output_size")

    def take(count: Tensor, is_left: Tensor, chosen: Tensor) -> list[Tensor]:
        best = is_left.select(scores, -math.inf).locate("max", 0)
        is_left &= at.ne(best) & ~(overlaps.gather(best, 1) > overlap)
        return [count + 1, is_left, chosen.scatter(count, best)]

    starts = [b.constant(0, DType.int64), scores > least, at]
    count, _, chosen = b.loop(starts, lambda n, is_left, _: (n < most) & is_left.reduce("or"), take)
    return chosen.slice(0, 0, b.sizes(count)[0]).cast(DType.int32)


no_gradient("NonMaxSuppressionWithOverlaps")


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
) -> tuple[Tensor, Tensor]:
    chosen, _, count = _suppress(boxes, scores, limit, overlap, least, None, pad_to_max_output_size)
    return chosen, count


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
) -> tuple[Tensor, Tensor, Tensor]:
    b.require_rank(sigma, 0, "soft_nms_sigma")
    b.require(sigma >= 0, "soft_nms_sigma must not be negative")
    return _suppress(boxes, scores, limit, overlap, least, sigma, pad_to_max_output_size)


def _boxes_by_class(b: Builder, boxes: Tensor, scores: Tensor) -> Tensor:
    """From [image, box, class or 1, 4] to [image and class, box, 4]."""
    b.require_rank(boxes, 4, "the boxes")
    b.require_rank(scores, 3, "the scores")
    (images, count, classes), kinds = scores.shape, boxes.shape[2]
    fits = dims.either(dims.eq(kinds, 1), dims.eq(kinds, classes))
    b.require(fits, "there are boxes for {} classes, but scores for {}", kinds, classes)
    boxes = b.with_shape(boxes, [images, count, kinds, 4], "the boxes")
    boxes = boxes.broadcast_to([images, count, classes, 4]).move_axis(2, 1)
    return boxes.reshape([images * classes, count, 4])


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
    boxes = _boxes_by_class(b, boxes, scores)
    images, count, classes = scores.shape
    each, total = _limit(b, class_limit, "the class limit"), _limit(b, total_limit, "the limit")
    b.require(dims.lt(0, each) * dims.lt(0, total), "both limits must be positive")
    total = dims.minimum(total, each * classes) if pad_per_class else total
    each = dims.minimum(each, count)
    scores = scores.move_axis(2, 1).reshape([images * classes, count])
    chosen, values = _choose(boxes, scores, each, overlap, None, least)
    boxes = _pick(boxes, chosen).reshape([images, classes * each, 4])
    values = values.reshape([images, classes * each])
    values = values.pad([(0, 0), (0, dims.maximum(total - classes * each, 0))], -math.inf)
    order = (~sort_keys(values)).argsort().slice(1, 0, total)
    boxes, values = _pick(boxes, order), _pick(values, order)
    real = values > -math.inf
    return (
        real.expand(2).select(boxes.max(0).min(1) if clip_boxes else boxes, 0),
        real.select(values, 0),
        real.select(order / each, 0).cast(DType.float32),
        real.cast(DType.int32).sum([1]),
    )


no_gradient("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4")
refuse_gradient("NonMaxSuppressionV5 CombinedNonMaxSuppression")
