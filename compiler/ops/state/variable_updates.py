"""Writes to a part of a variable: chosen rows, chosen elements, or a strided slice."""

from __future__ import annotations

from ...builders.lowering import Lowering
from ...builders.tensor import Tensor
from ...dialects import prim
from ..array.indexing import nd_scatterable, scatter_nd, without_nan
from ..array.slicing import BOUNDS, Masks, strided_update, with_masks
from ..gradients import no_gradient
from ..operands import require_axes, scatterable
from ..registry import op
from .variables import assigned, is_reference, read_as

REFERENCE = "ref: ref T, indices: Tindices, updates: T -> output_ref: ref T"
RESOURCE = "resource: resource, indices: Tindices, updates: dtype ->"
RESOURCE_ND = "ref: resource, indices: Tindices, updates: T ->"

_COMBINERS: list[prim.Combiner] = ["set", "add", "sub", "min", "max", "mul", "div"]


def _scatter(verb: str, combine: prim.Combiner) -> None:
    no_gradient(f"Scatter{verb} ResourceScatter{verb}")

    @op(f"Scatter{verb}", REFERENCE, stateful=True, exact=True, T=scatterable(combine))
    @op(f"ResourceScatter{verb}", RESOURCE, stateful=True, exact=True, dtype=scatterable(combine))
    def rule(b: Lowering, handle: Tensor, indices: Tensor, updates: Tensor) -> Tensor | None:
        old = read_as(b, handle, updates.dtype)
        require_axes(b, old, 1, "the variable")
        shape = (*indices.shape, *old.shape[1:])
        rows = b.with_shape(updates, shape, "the updates") if updates.rank else updates
        b.require_indices(indices, old.shape[0])
        if combine == "div" and (old.dtype.kind != "f" or not is_reference(handle)):
            b.require(rows.ne(0), "the updates must not contain 0")
        rows = without_nan(rows, combine).broadcast_to(shape)
        return assigned(b, handle, old.scatter(indices, rows, combine))


def _scatter_nd(verb: str, combine: prim.Combiner) -> None:
    no_gradient(f"ScatterNd{verb} ResourceScatterNd{verb}")

    @op(f"ScatterNd{verb}", REFERENCE, stateful=True, exact=True, T=nd_scatterable(combine))
    @op(
        f"ResourceScatterNd{verb}",
        RESOURCE_ND,
        stateful=True,
        exact=True,
        T=nd_scatterable(combine),
    )
    def rule(
        b: Lowering,
        handle: Tensor,
        indices: Tensor,
        updates: Tensor,
        *,
        bad_indices_policy: str = "",
    ) -> Tensor | None:
        old = read_as(b, handle, updates.dtype)
        new = scatter_nd(b, old, indices, updates, combine, bad_indices_policy)
        return assigned(b, handle, new)


for _combine in _COMBINERS:
    _scatter(_verb := "Update" if _combine == "set" else _combine.title(), _combine)
    if _combine not in ("mul", "div"):
        _scatter_nd(_verb, _combine)


@op(
    "StridedSliceAssign",
    f"ref: ref T, {BOUNDS}, value: T -> output_ref: ref T",
    stateful=True,
    exact=True,
)
@op(
    "ResourceStridedSliceAssign", f"ref: resource, {BOUNDS}, value: T ->", stateful=True, exact=True
)
@with_masks
def strided_slice_assign(
    b: Lowering, masks: Masks, handle: Tensor, *operands: Tensor
) -> Tensor | None:
    old = read_as(b, handle, operands[-1].dtype)
    return assigned(b, handle, strided_update(b, masks, old, *operands))


no_gradient("StridedSliceAssign")
