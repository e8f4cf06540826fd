"""Graphs at and past the stated limits. As a script, runs each under a cap on memory, and prints
its outcome as JSON."""

import json
import resource

import numpy as np

import tfnative as tn
from helpers.plain_graphs import Nodes

MEMORY_CAP = 2 << 30
CPU_SECONDS = 120  # far above what all of them need; it ends a hang
INVALID, EXHAUSTED = "InvalidArgumentError", "ResourceExhaustedError"
i32, i64, f32 = np.int32, np.int64, np.float32


class Sizes(Nodes):
    """The sizes that its methods take become feeds if they are arrays, and else constants."""

    def __init__(self):
        super().__init__()
        self.feeds = {}

    def sizes(self, values):
        if not isinstance(values, np.ndarray):
            return self.constant(values, i64)
        name = self.placeholder(f"sizes_{len(self.feeds)}", i64)
        self.feeds[f"{name}:0"] = values
        return name

    def fill(self, shape):
        return self.op("Fill", self.sizes(shape), self.constant(1), index_type=i64)

    def tile(self, multiples):
        return self.op("Tile", self.constant(np.eye(2)), self.sizes(multiples), Tmultiples=i64)

    def range(self, limit):
        return self.op("Range", self.sizes(0), self.sizes(limit), self.sizes(1), Tidx=i64)

    def repeating(self, values, shape):
        """A Const that lists only its first values."""
        name = self.constant(0)
        tensor = self.graph_def.node[-1].attr["value"].tensor
        tensor.ClearField("tensor_content")
        tensor.float_val[:] = values
        for size in shape:
            tensor.tensor_shape.dim.add(size=size)
        return name

    def size(self, x):
        return self.op("Size", x, out_type=i64)

    def corner(self, x):
        return self.op("Slice", x, self.sizes([5, 7]), self.sizes([1, 1]), Index=i64)

    def reshaped_nothing(self, shape):
        return self.op("Reshape", self.constant([]), self.sizes(shape), Tshape=i64)

    def branches(self, depth):
        x, switches = self.fill(i64([1])[:0]), []
        for _ in range(depth):
            switches.append(self.op("Switch", x, self.op("Cast", x, SrcT=f32, DstT=bool)))
            x = self.op("Neg", f"{switches[-1]}:1")
        for switch in reversed(switches):
            x = self.op("Merge", switch, x, N=2)
        return x

    def loops(self, depth):
        x, switches = self.constant(1), []
        for level in range(depth):
            x = self.op("Merge", self.op("Enter", x, frame_name=f"{level}"), f"next{level}", N=2)
            goes_on = self.op("LoopCond", self.op("Cast", x, SrcT=f32, DstT=bool))
            switches.append(self.op("Switch", x, goes_on))
            x = self.op("Identity", f"{switches[-1]}:1")
        x = self.op("Sub", x, x)
        for level in reversed(range(depth)):
            self.op("NextIteration", x, name=f"next{level}")
            x = self.op("Exit", switches[level])
        return x

    def calls(self, depth, last):
        """Each function calls the next, and the last of them the op or function `last`."""
        for level in range(depth):
            function = self.graph_def.library.function.add()
            function.signature.name = f"f{level}"
            function.signature.input_arg.add(name="x", type=1)
            function.signature.output_arg.add(name="y", type=1)
            callee = f"f{level + 1}" if level + 1 < depth else last
            function.node_def.add(name="inner", op=callee, input=["x"]).attr["T"].type = 1
            function.ret["y"] = "inner:y:0"
        return self.op("f0", self.constant(1))


def _outer_product(n):
    return n.op("Mul", n.fill(i64([2**32, 1])), n.fill(i64([1, 2**32])))


# Each has its first element, or its error's class and some words of its message.
CASES = {
    "the most elements": (lambda n: n.size(n.fill([2**24, 2**24])), 2**48),
    "the most elements, fed": (lambda n: n.size(n.fill(i64([2**24, 2**24]))), 2**48),
    "too many elements": (lambda n: n.fill([2**24, 2**24 + 1]), INVALID, "cannot have"),
    "too many, fed": (lambda n: n.size(n.fill(i64([2**24, 2**24 + 1]))), INVALID, "cannot have"),
    "a size that wraps": (lambda n: n.size(n.fill(i64([2**16] * 4))), INVALID, "cannot have"),
    "a tile that wraps": (lambda n: n.size(n.tile(i64([2**31] * 2))), INVALID, "cannot have"),
    "a broadcast that wraps": (lambda n: n.size(_outer_product(n)), INVALID, "cannot have"),
    "a reshape that wraps": (
        lambda n: n.corner(n.reshaped_nothing(i64([2**32] * 2))),
        INVALID,
        "cannot",
    ),
    "a range past the limit": (lambda n: n.range(2**63 - 1), INVALID, "cannot have"),
    "a huge fill": (lambda n: n.op("Neg", n.fill([2**20, 2**20])), EXHAUSTED, "out of memory"),
    "a huge fill, fed": (lambda n: n.fill(i64([2**20, 2**20])), EXHAUSTED, "out of memory"),
    "a huge tile": (lambda n: n.tile([2**20, 2**20]), EXHAUSTED, "out of memory"),
    "a huge range": (lambda n: n.range(2**40), EXHAUSTED, "out of memory"),
    "a huge splat": (lambda n: n.repeating([3], [2**40]), EXHAUSTED, "out of memory"),
    "a corner of a splat": (lambda n: n.corner(n.op("Neg", n.repeating([3], [2**20] * 2))), -3),
    "a corner of a tile": (lambda n: n.corner(n.tile([2**20, 2**20])), 1),
    "a fold without memory": (lambda n: n.op("ArgMax", n.fill([2**14] * 2), n.constant(0, i32)), 0),
    "a padded constant": (lambda n: n.repeating([1, 2], [2**29 - 8]), EXHAUSTED, "memory"),
    "too padded a constant": (lambda n: n.repeating([1, 2], [2**29 + 1]), EXHAUSTED, "2 GiB"),
    "the highest rank": (lambda n: n.fill([1] * 32), 1),
    "too high a rank": (lambda n: n.fill([1] * 33), "UnimplementedError", "limit is 32"),
    "too long a list": (lambda n: n.op("Unpack", n.fill([1]), num=2**40), INVALID, "length"),
    "deep branches": (lambda n: n.branches(400), EXHAUSTED, "more than 200 deep"),
    "deep loops": (lambda n: n.loops(51), EXHAUSTED, "more than 50 deep"),
    "deep calls": (lambda n: n.calls(1000, "Neg"), EXHAUSTED, "nested too deeply"),
    "recursion": (lambda n: n.calls(3, "f0"), "UnimplementedError", "calls itself"),
}


def outcome(build):
    nodes = Sizes()
    fetch = f"{build(nodes)}:0"
    try:
        with tn.Session(nodes.graph(), threads=1) as session:
            return [np.asarray(session.run(fetch, nodes.feeds)).item(0)]
    except Exception as error:
        return [type(error).__name__, str(error)]


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    print(json.dumps({name: outcome(build) for name, (build, *_) in CASES.items()}))
