"""Branches, loops and calls that are nested too deeply give a clear error, and harm nothing."""

import numpy as np
import pytest

import tfnative as tn
from helpers.oversized import Sizes
from tfnative.runtime.graph.handles import store_of


def branches(graph, depth, x):
    if not depth:
        return -x
    return graph.cond(x > 0, lambda inner: branches(inner, depth - 1, x), lambda inner: x)


def loops(graph, depth, x):
    if not depth:
        return -x

    def body(inner, values):
        return [loops(inner, depth - 1, values[0])]

    return graph.while_loop([x], lambda inner, values: values[0] > 0, body)[0]


@pytest.mark.parametrize("nest", [branches, loops])
@pytest.mark.slow
def test_building(nest):
    graph = tn.Graph()
    x = graph.placeholder(np.float32, [])
    with pytest.raises(tn.errors.ResourceExhaustedError, match="nested too deeply"):
        nest(graph, 300, x)
    assert tn.Session(graph).run(nest(graph, 2, x), {x: 3.0}) == -3


def test_a_builder_keeps_its_own_recursion_error():
    def endless(inner):
        return endless(inner)

    with pytest.raises(RecursionError):
        tn.Graph().cond(True, endless, endless)


def _is_float(constant):
    return constant.attr["dtype"].type == 1


@pytest.mark.parametrize(
    "nest", [lambda n: n.branches(300), lambda n: n.loops(300), lambda n: n.calls(1000, "Neg")]
)
def test_the_gradient_of_an_imported_nest(nest):
    n = Sizes()
    y = nest(n)
    x = next(node.name for node in n.graph_def.node if node.op == "Const" and _is_float(node))
    with pytest.raises(tn.errors.ResourceExhaustedError, match="nested"):
        n.graph().add_gradients(f"{y}:0", f"{x}:0")


def test_deep_calls_are_summarised_without_recursion():
    n = Sizes()
    n.calls(1000, "Neg")
    assert store_of(n.graph()).table.library.summary(n.graph_def.node[-1]).size == 1001
