"""Pruning, ordering, errors and calls."""

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.python.framework import function
from tensorflow.python.ops import gen_math_ops as raw_math

from tfnative.errors import (
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
    UnimplementedError,
)

v1 = tf.compat.v1
FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'
X = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'


def parse(text):
    return text_format.Parse(text, v1.GraphDef())


def number(name="x"):
    return v1.placeholder(tf.float64, [], name)


def retyped(graph, **types):
    """The GraphDef with some op types replaced, in its functions too."""
    graph_def = graph.as_graph_def()
    for nodes in (graph_def.node, *(each.node_def for each in graph_def.library.function)):
        for node in nodes:
            node.op = types.get(node.op, node.op)
    return graph_def


def test_a_feed_cuts_off_data_edges_but_only_a_placeholders_control_edges(v2_graph, imported):
    x = number()
    middle = tf.negative(x, "middle")
    raw_math.tanh(middle, "cut")
    with tf.control_dependencies([x, middle]):
        tf.constant(5.0, name="held")
    assert imported(v2_graph, ["middle"], ["cut"]).order() == ["cut"]
    held = imported(v2_graph, ["x", "middle"], ["held", "middle"])
    assert held.order() == ["middle", "held"]
    assert held(1.0, 0.0) == [5.0, 0.0]
    assert held.func.attrs == {"feeds": ("x:0", "middle:0"), "fetches": ("held:0", "middle:0")}


def test_producers_stay_near_their_consumers(v2_graph, imported):
    x = number()
    firsts = [tf.negative(x, f"a{i}") for i in range(2)]
    tf.add(*(raw_math.tanh(a, f"b{i}") for i, a in enumerate(firsts)), "sum")
    assert imported(v2_graph, ["x"], ["sum"]).order() == ["a0", "b0", "a1", "b1", "sum"]


@pytest.mark.parametrize("use_resource", [False, True])
def test_writes_come_after_unordered_reads(v2_graph, imported, use_resource):
    variable = v1.Variable(1.0, use_resource=use_resource)
    old = tf.negative(variable, "old")
    write = variable.assign_add(1.0, name="write", read_value=False)
    with tf.control_dependencies([write]):
        new = tf.negative(variable.read_value(), "new")
    order = imported(v2_graph, [], [new.name, old.name]).order()
    assert order.index("old") < order.index("write") < order.index("new")


@pytest.mark.slow
def test_a_long_chain_imports(imported):
    graph_def = parse(X)
    for i in range(20_000):
        node = graph_def.node.add(name=f"n{i}", op="Neg", input=[f"n{i - 1}" if i else "x"])
        node.attr["T"].type = 1
    assert imported(graph_def, ["x"], ["n19999"])(3.0) == [3.0]


def test_all_missing_feeds_are_named(v2_graph, imported):
    number("unused")
    y = number("a") + number("b") + number("c")
    with pytest.raises(InvalidArgumentError, match=r"'a:0' \(float64, \[\]\), 'c:0' [^']*$"):
        imported(v2_graph, ["b"], [y.name])


def test_all_unsupported_ops_are_named_when_needed(v2_graph, imported):
    y = tf.negative(tf.sin(tf.cos(number(), "first"), "second"))
    graph_def = retyped(v2_graph, Sin="Odd", Cos="Strange")
    with pytest.raises(
        UnimplementedError, match=r"Odd \(node 'second'\), Strange \(node 'first'\)"
    ):
        imported(graph_def, ["x"], [y.name])
    assert imported(graph_def, ["second"], [y.name])(2.0) == [-2.0]


@pytest.mark.parametrize("graph", ["v1_graph", "v2_graph"])
def test_an_unsupported_op_in_a_branch_fails_when_reached(request, imported, graph):
    graph = request.getfixturevalue(graph)
    x = number()
    y = tf.cond(x > 0, lambda: tf.sin(x), lambda: -x)
    run = imported(retyped(graph, Sin="Odd"), ["x"], [y.name])
    assert run(-1.0) == [1.0]
    with pytest.raises(UnimplementedError, match="Odd"):
        run(1.0)


def test_old_tensor_arrays_need_an_old_producer(imported):
    text = """node { name: "n" op: "Placeholder" attr { key: "dtype" value { type: DT_INT32 } } }
        node { name: "a" op: "TensorArrayV2" input: "n"
               attr { key: "dtype" value { type: DT_FLOAT } } }"""
    assert imported(parse(text + "versions { producer: 25 }"), ["n"], [], ["a"]).order() == ["a"]
    with pytest.raises(UnimplementedError, match=r"TensorArrayV2 .* 26"):
        imported(parse(text + "versions { producer: 26 }"), ["n"], [], ["a"])


def test_attributes_get_defaults_and_are_checked(imported):
    text = X + f'node {{ name: "y" op: "MatMul" input: ["x", "x"] {FLOAT} %s }}'
    [op] = imported(parse(text % 'attr { key: "odd" value { i: 1 } }'), ["x"], ["y"]).ops(
        "tf.MatMul"
    )
    assert op.attrs["transpose_a"] is False
    assert "odd" not in op.attrs
    with pytest.raises(InvalidArgumentError, match=r"'y'.*'transpose_a' must be of type bool"):
        imported(parse(text % 'attr { key: "transpose_a" value { s: "no" } }'), ["x"], ["y"])


def test_a_call_computes_the_results_in_use_and_all_its_effects(v2_graph, imported):
    total = v1.Variable(np.float64(1), name="total")

    @tf.function(autograph=False)
    def step(x):
        total.assign_add(x)
        return tf.negative(x, "inner"), tf.sin(x)

    x = number()
    with tf.control_dependencies([total.initializer]):
        y = step(x)[0]
    run = imported(retyped(v2_graph, Sin="Odd"), ["x"], [y.name])
    assert run(2.0) == [-2.0]
    assert run.variables["total"]["value"] == 3.0
    assert [op.loc for op in run.ops("tf.Neg")] == [f"{y.op.name}/inner"]


def test_a_while_carries_only_what_changes_and_matters(v2_graph, agree):
    x, w = number(), number("w")
    outputs = tf.while_loop(
        lambda a, b, c: a < 10, lambda a, b, c: (a + b, b * w, tf.sin(c)), (x, x, x)
    )
    run = agree(v2_graph, [x, w], outputs[:1], [(1.0, 2.0), (20.0, 2.0)])
    assert len(run.ops("tf.While")[0].operands) == 2


def test_case_and_if_on_any_tensor(v2_graph, agree):
    x, index, anything = number(), v1.placeholder(tf.int32, []), v1.placeholder(tf.float32)
    y = tf.switch_case(index, [lambda: x + 1, lambda: x * 3, lambda: -x])
    sides = [function.Defun(tf.float64)(f) for f in (lambda a: a * a, lambda a: a - 7)]
    [z] = tf.raw_ops.If(
        cond=anything, input=[x], Tout=[tf.float64], then_branch=sides[0], else_branch=sides[1]
    )
    conditions = [0.0, 2.0, np.zeros(2), np.zeros(0), 0.0]
    rows = [(2.0, i - 1, each) for i, each in enumerate(conditions)]
    run = agree(v2_graph, [x, index, anything], [y, z], rows)
    locs = [op.loc for op in run.ops("tf.Mul")]
    assert len(set(locs)) == 2


def test_a_function_may_hold_a_v1_loop(v1_graph, agree):
    @function.Defun(tf.float64)
    def grow(a):
        return tf.while_loop(lambda b: b < 10, lambda b: b + a, [a])

    x = number()
    agree(v1_graph, [x], [grow(grow(x) - 9)], [(4.0,), (10.0,)])


def library(*bodies):
    """Function `fI` has the attribute T and body I, whose node `y` gives its result."""
    functions = "".join(
        f"""function {{
          signature {{ name: "f{i}" attr {{ name: "T" type: "type" }}
            input_arg {{ name: "a" type_attr: "T" }} output_arg {{ name: "z" type_attr: "T" }} }}
          {body} ret {{ key: "z" value: "y:z:0" }} }}"""
        for i, body in enumerate(bodies)
    )
    return parse(f'{X} node {{ name: "y" op: "f0" input: "x" {FLOAT} }} library {{ {functions} }}')


def inner(name, op, *inputs):
    attr = 'attr { key: "T" value { placeholder: "T" } }'
    return f'node_def {{ name: "{name}" op: "{op}" input: {list(inputs)} {attr} }}'


def test_a_function_as_an_op_type_passes_its_attributes_on(imported):
    run = imported(library(inner("y", "f1", "a"), inner("y", "Mul", "a", "a")), ["x"], ["y"])
    assert run.order() == ["y/y/y"]
    assert run(3.0) == [9.0]


def test_bad_functions_are_refused(imported):
    with pytest.raises(UnimplementedError, match="'f0' calls itself"):
        imported(library(inner("y", "f1", "a"), inner("y", "f0", "a")), ["x"], ["y"])
    with pytest.raises(InvalidArgumentError, match=r"'f0'.*'missing'"):
        imported(library(inner("y", "Mul", "a", "missing")), ["x"], ["y"])
    doubling = [inner("b", f"f{i}", "a") + inner("y", f"f{i}", "b:z:0") for i in range(1, 40)]
    with pytest.raises(ResourceExhaustedError, match="expand"):
        imported(library(*doubling, inner("y", "Mul", "a", "a")), ["x"], ["y"])


def test_a_missing_function_is_named(v2_graph, imported):
    y = tf.function(tf.negative, autograph=False)(number())
    graph_def = v2_graph.as_graph_def()
    graph_def.ClearField("library")
    with pytest.raises(NotFoundError, match=r"PartitionedCall.*not in the graph's library"):
        imported(graph_def, ["x"], [y.name])


def test_a_list_attribute_is_checked_by_its_items(v2_graph, imported):
    tf.squeeze(v1.placeholder(tf.float32, name="x"), [0], "y")
    graph_def = v2_graph.as_graph_def()
    graph_def.node[1].attr["squeeze_dims"].list.ClearField("i")
    assert imported(graph_def, ["x"], ["y"]).func.body.first.attrs["squeeze_dims"] == ()
    graph_def.node[1].attr["squeeze_dims"].list.f.append(0.5)
    with pytest.raises(InvalidArgumentError, match=r"list\(int\), not list\(float\)"):
        imported(graph_def, ["x"], ["y"])
