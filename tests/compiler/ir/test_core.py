"""Editing the IR, and the verifier, the rewriter and the pass manager."""

import random
from contextlib import nullcontext

import pytest

from tfnative.compiler.dialects import prim
from tfnative.compiler.ir import Block, Stage, scalar
from tfnative.compiler.ir.manager import Dump, Hook, Pass, Timer, Verify, run_passes
from tfnative.compiler.ir.parser import parse
from tfnative.compiler.ir.printer import to_text
from tfnative.compiler.ir.rewriter import Rules
from tfnative.compiler.ir.structure import structure
from tfnative.compiler.ir.verifier import verify
from tfnative.compiler.ops import load_all
from tfnative.errors import InternalError
from tfnative.protos.dtypes import DType

Abs, Neg = prim.functions("abs", "neg")


def function(*lines):
    """`T` stands for a type, and `U` for the signature of a unary op."""
    load_all()
    text = "\n".join(['"tfn.func"() ({ ^bb0(%x: T, %c: tensor<i1>):', *lines, "}) : () -> ()"])
    return parse(text.replace("U", ": (T) -> T").replace("T", "tensor<2xf32>"))


def chain(*names):
    steps = [f'%{k} = "prim.{name}"(%{k - 1 if k else "x"}) U' for k, name in enumerate(names)]
    return function(*steps, f'"tfn.return"(%{len(names) - 1}) : (T) -> ()')


def names(func):
    return [op.name.partition(".")[2] for op in func.body][:-1]


@pytest.mark.parametrize("seed", range(5))
def test_operands_and_users_follow_any_edits(seed):
    rng, values = random.Random(seed), Block([scalar(DType.bool)] * 8).args
    model = {Neg(): [] for _ in range(4)}
    for _ in range(300):
        op, old, new = rng.choice(list(model)), rng.choice(values), rng.choice(values)
        if rng.random() < 0.3:
            model[op] = rng.choices(values, k=6)
            op.set_operands(model[op])
        else:
            old.replace_with(new)
            model = {op: [new if x is old else x for x in xs] for op, xs in model.items()}
        assert rng.random() < 0.8 or list(op.operands) == model[op]
        for x in values:
            assert x.users == {op: xs.count(x) for op, xs in model.items() if x in xs}


def test_a_clone_shares_nothing():
    func = chain("exp", "neg", "abs")
    text, copy = to_text(func), func.clone({})
    _, neg, last, _ = func.body
    neg.replace_with(neg.operands)
    func.body.insert(last, func.body.first)
    assert names(func) == ["abs", "exp"]
    assert list(reversed(func.body)) == list(func.body)[::-1]
    assert to_text(copy) == text


RETURN, YIELD = '"tfn.return"() : () -> ()', '"prim.yield"() : () -> ()'


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (['%0 = "prim.exp"(%x) : (T) -> tensor<3xf32>', RETURN], "its type should be"),
        (['%0 = "prim.add"(%x) U', RETURN], "1 operands, but takes 2"),
        (['%0 = "prim.not"(%x) U', RETURN], "does not take float32"),
        (['%0 = "prim.reshape"(%x) U', RETURN], "shape"),
        (['%0 = "prim.constant"() {value = 1} : () -> T', RETURN], "invalid prim.constant"),
        (['"prim.bind"(%c) {defines = 1} : (tensor<i1>) -> ()', RETURN], "'defines' must be"),
        (['%0 = "prim.reshape"(%x) {shape = [#tfn.dim<"s9">]} U', RETURN], r"symbols \['s9'\]"),
        ([RETURN, RETURN], "must end its block"),
        (['%0 = "prim.exp"(%x) U'], "must end with tfn.return"),
        ([f'"prim.if"(%c) ({{ {YIELD} }}) : (tensor<i1>) -> ()', RETURN], "1 regions, but takes 2"),
        ([f'"prim.if"(%x) ({{ {YIELD} }}, {{ {YIELD} }}) : (T) -> ()', RETURN], "bool scalar"),
        ([f'"prim.while"() ({{ {YIELD} }}) : () -> ()', RETURN], "needs one condition"),
        (
            [
                f'"prim.if"(%c) ({{ %0 = "prim.exp"(%x) U {YIELD} }}, {{ {YIELD} }})',
                ': (tensor<i1>) -> () "tfn.return"(%0) : (T) -> ()',
            ],
            "outside, its definition",
        ),
        (
            ['%0 = "prim.fusion"() ({ "prim.yield"(%x) : (T) -> () }) : () -> T', RETURN],
            "outside, its definition",
        ),
    ],
)
def test_the_verifier_refuses(lines, message):
    with pytest.raises(InternalError, match=message):
        verify(function(*lines))


def test_the_verifier_sees_edits_that_break_the_ir():
    verify(func := chain("exp", "neg"))
    func.body.insert(func.body.first.next, func.body.first)
    with pytest.raises(InternalError, match="used before"):
        verify(func)
    func = chain("exp")
    func.body.args[0].users.clear()
    with pytest.raises(InternalError, match="out of date"):
        verify(func)


def _negation(op, context):
    [x] = op.operands
    return [op.block.insert(Neg().build([x], [x.type], loc=op.loc), op).result]


def test_rules_run_to_a_fixed_point_and_leave_nothing_unused():
    rules = Rules()
    rules.on(Neg)(lambda op, _: (x := op.operands[0].made_by(Neg)) and x.operands)
    rules.on(Abs)(_negation)
    rules.apply(func := chain("exp", "neg", "abs", "abs", "abs", "tanh", "abs"), None)
    verify(func)
    assert names(func) == ["exp", "tanh", "neg"]


def test_rules_leave_effects_alone():
    rules = Rules()
    rules.on(Neg)(lambda op, _: [op.block.args[0]])
    func = function('%0 = "tf.Print"(%x) U %1 = "prim.neg"(%0) U "tfn.return"(%1) : (T) -> ()')
    rules.apply(func, None)
    assert names(func) == ["Print"]


def test_endless_rewriting_is_reported():
    rules = Rules()
    rules.on(Neg)(_negation)
    with pytest.raises(InternalError, match="does not end"):
        rules.apply(chain("neg"), None)


def _drop_first(func):
    func.body.first.replace_with(func.body.first.operands)


def run(func, hooks, **steps):
    passes = [Pass(name, lambda f, _, x=x: x(f), Stage.TENSOR) for name, x in steps.items()]
    run_passes(func, passes, None, hooks)


def test_the_first_hook_is_closest_to_the_pass():
    events = []

    class Record(Hook):
        def __init__(self, name):
            self.name = name

        def before(self, stage):
            events.append(f"{self.name} before {stage}")

        def after(self, stage, func):
            events.append(f"{self.name} after {stage}")

    run(chain("exp"), [Record("a"), Record("b")], p=lambda _: events.append("p"))
    assert events == ["b before p", "a before p", "p", "a after p", "b after p"]


def test_dumping_and_timing():
    timer, dump = Timer(), Dump()
    run(chain("exp", "neg", "abs"), [timer, dump, Verify()], one=_drop_first, two=_drop_first)
    assert dump.stages == [("one", to_text(chain("neg", "abs"))), ("two", to_text(chain("abs")))]
    assert [name for name, _ in timer.stages] == ["one", "two"]


def test_verifying_names_the_pass_at_fault():
    with pytest.raises(InternalError, match=r"after bad: invalid tfn\.return"):
        run(chain("exp", "neg"), [Verify()], good=_drop_first, bad=lambda f: f.body.first.erase())


@pytest.mark.parametrize(
    "damage",
    [
        lambda op: op.attrs.update(defines=3),
        lambda op: setattr(op.result, "type", scalar(DType.bool)),
        lambda op: setattr(op.block.args[0], "type", scalar(DType.bool)),
        lambda op: op.set_operands([op.next.result]),
        lambda op: op.result.users.clear(),
        lambda op: op.block.insert(op.next, op),
    ],
)
def test_verifying_sees_a_change_made_in_place(damage):
    with pytest.raises(InternalError, match="after bad: invalid"):
        run(chain("exp", "neg"), [Verify()], idle=id, bad=lambda func: damage(func.body.first))


CHECKED = [
    '"prim.bind"(%c) {defines = ["s0"]} : (tensor<i1>) -> ()',
    """"prim.check"() {condition = #tfn.dim<"s0">, error = "InvalidArgumentError", message = ""}""",
    ": () -> ()",
]


@pytest.mark.parametrize(
    ("work", "may_move"),
    [
        ('%0 = "prim.exp"(%x) U', True),
        ('%0 = "prim.view"(%x) {index = [#tfn.dim<"1 - i0">], shape = [2]} U', True),
        ('%0 = "prim.view"(%x) {index = [#tfn.dim<"9*s0 - 9">], shape = [2]} U', False),
    ],
)
def test_only_a_speculatable_op_may_pass_a_check(work, may_move):
    func = function(*CHECKED, work, '"tfn.return"(%0) : (T) -> ()')
    _, check, moved, _ = func.body
    with nullcontext() if may_move else pytest.raises(InternalError, match="under the guard"):
        run(func, [Verify()], idle=id, lift=lambda func: func.body.insert(moved, check))


def test_a_default_that_is_spelt_out_leaves_the_structure_as_it_is():
    def of_loop(more):
        attributes = f'{{index = "i0", extent = 2, kind = "parallel"{more}}}'
        body = '({ "loop.yield"() : () -> () })'
        return structure(function(f'"loop.for"() {body} {attributes} : () -> ()').body)

    assert of_loop("") == of_loop(", lanes = 0") != of_loop(", lanes = 2")
