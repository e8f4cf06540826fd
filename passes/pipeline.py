"""The passes, in the order in which they run."""

from __future__ import annotations

from functools import partial

from ..compiler.codegen.targets import Target
from ..compiler.ir.manager import Pass
from .bufferize import bufferize
from .cache_derived import cache_derived
from .cse import cse
from .dce import dce
from .elide_copies import elide_copies
from .fold import fold
from .fold_scales import fold_scales
from .forward_invariants import forward_invariants
from .forward_rows import forward_rows
from .fuse import fuse
from .gradients import expand_gradients
from .hoist import hoist
from .hoist_products import hoist_products
from .lower_loops import lower_loops
from .lower_tf import lower_tf
from .merge_loops import merge_loops
from .own_arrays import own_arrays
from .pack import pack
from .plan_buffers import plan_buffers
from .push_slices import push_slices
from .repeat_channels import repeat_channels
from .schedule import schedule
from .simplify import simplify
from .specialisation import Specialisation
from .split_products import split_products
from .split_reductions import split_reductions
from .tile_transposes import tile_transposes
from .unroll_windows import unroll_windows
from .winograd import winograd


def pipeline(given: Specialisation, target: Target) -> list[Pass]:
    """From the tf dialect to kernels over planned buffers, which `codegen` takes."""
    return [
        Pass("expand-gradients", expand_gradients),
        Pass("lower-tf", partial(lower_tf, given=given)),
        Pass("dce", dce),
        Pass("cse", cse),
        Pass("simplify", simplify),
        Pass("fold", fold),
        Pass("hoist", hoist),
        Pass("cse", cse),
        Pass("forward-invariants", forward_invariants),
        Pass("forward-rows", forward_rows),
        Pass("hoist-products", hoist_products),
        Pass("fold-scales", fold_scales),
        Pass("push-slices", push_slices),
        Pass("winograd", winograd),
        Pass("split-products", split_products),
        Pass("pack", partial(pack, target=target)),
        Pass("split-reductions", split_reductions),
        Pass("simplify", simplify),
        Pass("fold", fold),
        Pass("repeat-channels", repeat_channels),
        Pass("hoist", hoist),
        Pass("cse", cse),
        Pass("cache-derived", cache_derived),
        Pass("own-arrays", own_arrays),
        Pass("dce", dce),
        Pass("fuse", fuse),
        Pass("lower-loops", partial(lower_loops, target=target)),
        Pass("merge-loops", merge_loops),
        Pass("unroll-windows", unroll_windows),
        Pass("tile-transposes", partial(tile_transposes, target=target)),
        Pass("schedule", partial(schedule, target=target)),
        Pass("bufferize", bufferize),
        Pass("elide-copies", elide_copies),
        Pass("plan-buffers", plan_buffers),
    ]
