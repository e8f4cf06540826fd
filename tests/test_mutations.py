"""A short run of each kind of mutation fuzzing; `tests/fuzz.py` makes long ones."""

from dataclasses import replace

import pytest

import tfnative as tn
from helpers import mutations
from tfnative.compiler.builders.builder import Builder
from tfnative.compiler.dialects import prim
from tfnative.compiler.ir import Block
from tfnative.runtime.tools import opt


@pytest.mark.parametrize(
    ("check", "count"),
    [(mutations.check_graph_def, 30), (mutations.check_checkpoint, 60), (mutations.check_ir, 60)],
)
@pytest.mark.slow
def test_only_op_errors_come_out(check, count):
    for seed in range(count):
        check(seed)


def _recurse(func, context):
    _recurse(func, context)


def _mistype(func, context):
    b = Builder(Block())
    b.prim(prim.ELEMENTWISE["add"](), b.constant([1, 2]), b.constant(1.5))


@pytest.mark.parametrize(
    "fault",
    [lambda *_: {}["key"], lambda func, _: func.body.terminator.erase(), _recurse, _mistype],
    ids=["exception", "invalid result", "endless recursion", "ill-typed op"],
)
def test_the_ir_fuzzer_sees_a_pass_crash(monkeypatch, fault):
    for name, each in opt.PASSES.items():
        if name != "lower-tf":
            monkeypatch.setitem(opt.PASSES, name, replace(each, run=fault))
    with pytest.raises(tn.errors.InternalError, match="the pass "):
        for seed in range(60):
            mutations.check_ir(seed)
