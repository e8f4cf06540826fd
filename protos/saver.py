"""Pairs checkpoint keys with variables by reading a graph's saver, without running it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from . import slices
from .dtypes import Array, DType
from .errors import InvalidArgumentError, UnimplementedError
from .schema import AttrValue, Message
from .tensors import to_numpy

VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")

_ASSIGN_OPS = ("Assign", "AssignVariableOp")
_RESTORE_OPS = ("Restore", "RestoreSlice", "RestoreV2")
_CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")
_IDENTITY_OPS = ("Identity", "IdentityN", "RefIdentity", "Snapshot")
ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # a `shared_name` that shares nothing
_MAX_CALLS = 10_000  # savers make a few; a recursive one would make no end of them


@dataclass(frozen=True)
class Binding:
    """The top-level node `variable` holds the tensor `key`, or the slice of it in `slice_spec`."""

    variable: str
    key: str
    slice_spec: str
    dtype: DType


@dataclass(eq=False)
class _Scope:
    """The graph itself, or one call of a function."""

    nodes: Mapping[str, Message]
    function: Message | None = None
    caller: _Scope | None = None
    arguments: Mapping[str, str] = field(default_factory=dict)  # the caller's input for each
    calls: dict[str, _Scope] = field(default_factory=dict)


def _attr(node: Message, name: str) -> Message:
    """An attribute, or an empty one. Indexing the map would add it to the node."""
    return node.attr[name] if name in node.attr else AttrValue()


class _Saver:
    """Follows edges through identities and function calls."""

    def __init__(self, graph_def: Message) -> None:
        self.top = _Scope({node.name: node for node in graph_def.node})
        self._functions = {each.signature.name: each for each in graph_def.library.function}
        self._calls = 0

    def nodes_behind(self, name: str) -> Iterator[tuple[_Scope, Message]]:
        """Every node that running this tensor or node runs."""
        if name.partition(":")[0] not in self.top.nodes:
            raise InvalidArgumentError(f"the model's saver names {name!r}, which its graph lacks")
        stack, seen = [(self.top, name)], set()
        while stack:
            scope, name = stack.pop()
            name = name.removeprefix("^").partition(":")[0]
            if (scope, name) in seen or name not in scope.nodes:
                continue
            seen.add((scope, name))
            node = scope.nodes[name]
            yield scope, node
            stack += [(scope, each) for each in reversed(node.input)]
            if callee := self._callee(scope, node):
                stack += [(callee, each) for each in reversed(list(callee.nodes))]

    def _callee(self, scope: _Scope, node: Message) -> _Scope | None:
        name = _attr(node, "f").func.name if node.op in _CALL_OPS else node.op
        if name in self._functions and node.name not in scope.calls:
            self._calls += 1
            if self._calls > _MAX_CALLS:
                raise InvalidArgumentError(f"the model's saver calls {name!r} without end")
            function = self._functions[name]
            names = [argument.name for argument in function.signature.input_arg]
            nodes = {each.name: each for each in function.node_def}
            arguments = dict(zip(names, node.input, strict=False))
            scope.calls[node.name] = _Scope(nodes, function, scope, arguments)
        return scope.calls.get(node.name)

    def source(self, scope: _Scope, node: Message, position: int) -> tuple[_Scope, Message, int]:
        """The node that makes this input of `node`, with its scope and the output's index."""
        name, seen = _input(node, position), set()
        while (scope, name) not in seen:
            seen.add((scope, name))
            if scope.caller and name in scope.arguments:
                scope, name = scope.caller, scope.arguments[name]
                continue
            producer, *port = name.split(":")
            number = port[-1] if port else "0"
            if producer not in scope.nodes or not number.isdecimal() or len(number) > 9:
                break
            found, index = scope.nodes[producer], int(number)
            if found.op in _IDENTITY_OPS:
                name = _input(found, index)
            elif callee := self._callee(scope, found):
                by_name = len(port) == 2 and found.op not in _CALL_OPS
                scope, name = callee, _result(callee.function, port[0] if by_name else index)
            else:
                return scope, found, index
        raise InvalidArgumentError(
            f"input {position} of the saver's node {node.name!r} has no source", node.name
        )

    def strings(self, scope: _Scope, node: Message, position: int) -> Array:
        """The constant strings at this input of a save or restore op, as a flat array."""
        _, constant, _ = self.source(scope, node, position)
        value = _attr(constant, "value").tensor
        if constant.op != "Const" or value.dtype != DType.string.number:
            raise UnimplementedError(
                f"the saver's node {node.name!r} computes its keys at run time; "
                "export the model with a standard saver",
                node.name,
            )
        return to_numpy(value).reshape(-1)


def _input(node: Message, position: int) -> str:
    return node.input[position] if position < len(node.input) else ""


def _result(function: Message, output: str | int) -> str:
    """The tensor that a function returns as the output with this name or index."""
    outputs = function.signature.output_arg
    if isinstance(output, int):
        output = outputs[output].name if output < len(outputs) else ""
    return str(function.ret.get(output, ""))


def _text(strings: Array, index: int) -> str:
    return str(strings[index].decode("utf-8", "surrogateescape"))


def _restored(saver: _Saver, scope: _Scope, node: Message) -> list[tuple[str, str, DType]]:
    """The key, slice spec and dtype of each output of a restore op."""
    dtypes = _attr(node, "dtypes").list.type if node.op == "RestoreV2" else [_attr(node, "dt").type]
    keys = saver.strings(scope, node, 1)
    specs = None if node.op == "Restore" else saver.strings(scope, node, 2)
    if len(keys) != len(dtypes) or (specs is not None and len(specs) != len(dtypes)):
        raise InvalidArgumentError(
            f"the saver's node {node.name!r} needs one key and one slice per dtype", node.name
        )
    return [
        (_text(keys, i), "" if specs is None else _text(specs, i), DType.from_number(number))
        for i, number in enumerate(dtypes)
    ]


def checkpoint_bindings(graph_def: Message, saver_def: Message | None = None) -> list[Binding]:
    """What the saver's restore op assigns to each variable; without one, `default_bindings`.

    Whatever else it restores, such as lookup tables, is left out.
    """
    if saver_def is None or not saver_def.restore_op_name:
        return default_bindings(graph_def.node)
    saver, bindings = _Saver(graph_def), []
    outputs: dict[tuple[_Scope, str], list[tuple[str, str, DType]]] = {}
    for scope, node in saver.nodes_behind(saver_def.restore_op_name):
        if node.op not in _ASSIGN_OPS:
            continue
        owner, variable, _ = saver.source(scope, node, 0)
        origin, restore, index = saver.source(scope, node, 1)
        if owner is not saver.top or variable.op not in VARIABLE_OPS:
            continue
        if restore.op not in _RESTORE_OPS:
            continue
        if (origin, restore.name) not in outputs:
            outputs[origin, restore.name] = _restored(saver, origin, restore)
        restored = outputs[origin, restore.name]
        if index >= len(restored):
            raise InvalidArgumentError(
                f"the node {restore.name!r} has no output {index}", node.name
            )
        bindings.append(Binding(variable.name, *restored[index]))
    return list(dict.fromkeys(bindings))


def checkpoint_constants(graph_def: Message, saver_def: Message) -> dict[str, Array]:
    """The constants that the saver writes beside the variables, by key.

    A TF2 model saves its object graph so, and TensorFlow cannot restore a checkpoint without it.
    """
    if not saver_def.save_tensor_name:
        return {}
    saver, constants = _Saver(graph_def), {}
    for scope, node in saver.nodes_behind(saver_def.save_tensor_name):
        if node.op == "SaveV2":
            keys = saver.strings(scope, node, 1)
            for index in range(min(len(keys), len(node.input) - 3)):
                _, value, _ = saver.source(scope, node, 3 + index)
                if value.op == "Const":
                    constants[_text(keys, index)] = to_numpy(_attr(value, "value").tensor)
    return constants


def default_bindings(nodes: Iterable[Message], variables: Iterable[Message] = ()) -> list[Binding]:
    """The keys that TensorFlow's default Saver gives these NodeDefs' variables: their names.

    Of nodes that share a variable, the first stands for it. `variables` are VariableDefs, which
    tell the parts of partitioned variables.
    """
    parts = {
        variable.variable_name.partition(":")[0]: variable.save_slice_info_def
        for variable in variables
        if variable.save_slice_info_def.full_name
    }
    bindings: dict[object, Binding] = {}
    for node in nodes:
        if node.op not in VARIABLE_OPS:
            continue
        key, spec = node.name, ""
        if part := parts.get(node.name):
            extents = zip(part.var_offset, part.var_shape, strict=False)
            key, spec = part.full_name, slices.format_spec(part.full_shape, extents)
        shared = _attr(node, "shared_name").s
        name = node.name.encode() if shared in (b"", ANONYMOUS.encode()) else shared
        identity = (node.op == "VarHandleOp", _attr(node, "container").s, name)
        dtype = DType.from_number(_attr(node, "dtype").type)
        bindings.setdefault(identity, Binding(node.name, key, spec, dtype))
    return list(bindings.values())
