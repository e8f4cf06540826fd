"""What a model's saver computes between a checkpoint and the variables.

Most savers only copy. Any ops on the way, such as a reshape, a cast or a concatenation, are taken
out into a graph of their own, so that no variable changes before all the values are known.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

import numpy as np

from ...compiler.frontend.graphdef.node import TensorName
from ...compiler.ops import OPS
from ...protos.dtypes import Array
from ...protos.errors import InvalidArgumentError, OpError, UnimplementedError
from ...protos.saver import (
    ASSIGN_OPS,
    IMPORT_OPS,
    RESTORE_OPS,
    SAVE_OPS,
    TABLE_OPS,
    VARIABLE_OPS,
    CallScope,
    Place,
    Saver,
    SaverOutput,
    attribute,
)
from ...protos.schema import GraphDef, Message, NodeDef
from ...protos.tensors import to_numpy
from ..graph.variables import Variable, table_name
from .executor import Executor
from .tables import SavedTable

Leaf: TypeAlias = Place | str  # a tensor in the checkpoint, or the name of a variable's node
Key = TypeVar("Key", bound=Hashable)

_READS = ("ReadVariableOp", "VariableShape", "VarIsInitializedOp", "DisableCopyOnRead")
_WRITES_REFERENCE = re.compile("Assign|Scatter|Apply|CountUpTo|^Ref")
_CONTROL_FLOW = re.compile("(Ref)?(Switch|Merge|Enter|Exit|NextIteration)")


@dataclass
class Formula:
    """The tensor `result` of a flat graph of `nodes`, whose other inputs are the `leaves`."""

    result: str = ""
    leaves: dict[str, Leaf] = field(default_factory=dict)
    nodes: dict[str, Message] = field(default_factory=dict)

    @staticmethod
    def of(leaf: Leaf) -> Formula:
        return Formula("leaf", {"leaf": leaf})

    @property
    def places(self) -> list[Place]:
        return [leaf for leaf in self.leaves.values() if isinstance(leaf, Place)]

    @property
    def variables(self) -> list[str]:
        return [leaf for leaf in self.leaves.values() if isinstance(leaf, str)]

    @property
    def foreign_node(self) -> Message | None:
        """A node whose result may depend on more than its inputs."""
        for node in self.nodes.values():
            if node.op not in OPS or OPS[node.op].stateful or _CONTROL_FLOW.fullmatch(node.op):
                return node
        return None


class SaverPlan:
    """Refuses a saver that it cannot follow. State but variables and tables is left out."""

    def __init__(
        self, graph_def: Message, saver_def: Message, variables: Mapping[str, Variable]
    ) -> None:
        self._saver, self._def, self._variables = Saver(graph_def), saver_def, variables
        self._prefix = self._saver.follow(self._saver.top, saver_def.filename_tensor_name)

    def restores(self) -> dict[str, Formula]:
        """The value that the restore op gives each variable, by the variable's node."""
        found: dict[str, Formula] = {}
        assigned: dict[str, str] = {}  # the node, by the variable's name in a store
        for scope, node in self._saver.nodes_behind(self._def.restore_op_name):
            if node.op not in ASSIGN_OPS:
                self._refuse_write(scope, node)
                continue
            target, value = (self._saver.source(scope, node, position) for position in (0, 1))
            if not self._is_variable(target):
                raise _refusal(node, "assigns to a variable that is chosen at run time")
            if not (variable := self._variables[target.node.name]).is_storable:
                continue
            formula = self._formula(value)
            if foreign := formula.foreign_node:
                raise _refusal(foreign, f"gives the variable {target.node.name!r} its value")
            if not formula.nodes and any(x.dtype is not variable.dtype for x in formula.places):
                raise _refusal(node, "assigns a value of another dtype")
            first = assigned.setdefault(variable.name, target.node.name)
            if found.setdefault(first, formula) != formula:
                raise _refusal(node, f"assigns to the variable {first!r} a second time")
        for name, formula in found.items():
            for read in formula.variables:
                if assigned.get(self._variables[read].name, name) != name:
                    raise _refusal(self._saver.top.nodes[read], "is both restored and read")
        return found

    def tables(self) -> list[SavedTable]:
        """Those that the restore op fills from the checkpoint."""
        found = []
        for scope, node in self._saver.nodes_behind(self._def.restore_op_name):
            if node.op in IMPORT_OPS:
                table, *parts = (self._saver.source(scope, node, k) for k in range(3))
                keys, values = (self._formula(part) for part in parts)
                if keys.nodes or values.nodes or table.node.op not in TABLE_OPS:
                    raise _refusal(node, "fills a table with more than a copy")
                if keys.places and values.places:
                    found.append(self._table(table, keys.places[0], values.places[0]))
        return found

    def _table(self, source: SaverOutput, keys: Place, values: Place) -> SavedTable:
        name = table_name(source.scope.prefix + source.node.name, source.node)
        formula = self._formula(source)
        return SavedTable(name, list(formula.nodes.values()), formula.result, keys, values)

    def saves(self) -> dict[Place, Formula]:
        """What the save op writes. That includes constants, such as a TF2 model's object graph."""
        if not self._def.save_tensor_name:
            return self._copies()
        for scope, node in self._saver.nodes_behind(self._def.save_tensor_name):
            self._refuse_write(scope, node)
        found = {}
        for place, source in self._saved():
            if source.node.op.startswith("LookupTableExport"):
                continue
            formula = self._formula(source)
            foreign = formula.foreign_node
            if foreign and formula.variables:
                raise _refusal(foreign, f"makes the checkpoint's tensor {place.key!r}")
            if not foreign and all(self._variables[x].is_storable for x in formula.variables):
                found[place] = formula
        return found

    def _copies(self) -> dict[Place, Formula]:
        """The way back, for a saver without a save op."""
        found = {}
        for name, formula in self.restores().items():
            if formula.nodes or not formula.places:
                raise _refusal(self._saver.top.nodes[name], "is converted, but never saved")
            found[formula.places[0]] = Formula.of(name)
        return found

    def _saved(self) -> Iterator[tuple[Place, SaverOutput]]:
        for scope, node in self._saver.nodes_behind(self._def.save_tensor_name):
            if node.op in SAVE_OPS:
                yield from self._saver.saved(scope, node)

    def _is_variable(self, source: SaverOutput) -> bool:
        return source.scope is self._saver.top and source.node.op in VARIABLE_OPS

    def _refuse_write(self, scope: CallScope, node: Message) -> None:
        if node.op in _READS:
            return
        for position, name in enumerate(node.input):
            source = None if name.startswith("^") else self._saver.follow(scope, name)
            if source and self._is_variable(source):
                writes = position == 0 and _WRITES_REFERENCE.search(node.op)
                if writes or source.node.op == "VarHandleOp":
                    raise _refusal(node, f"may change the variable {source.node.name!r}")

    def _formula(self, root: SaverOutput) -> Formula:
        formula = Formula()
        pending: list[tuple[SaverOutput, Message]] = []
        formula.result = self._enter(root, formula, pending)
        while pending:
            (scope, node, *_), copy = pending.pop()
            positions = [i for i, name in enumerate(node.input) if not name.startswith("^")]
            sources = (self._saver.source(scope, node, position) for position in positions)
            copy.input.extend([self._enter(source, formula, pending) for source in sources])
        return formula if formula.nodes else Formula.of(formula.leaves[formula.result])

    def _enter(
        self, source: SaverOutput, formula: Formula, pending: list[tuple[SaverOutput, Message]]
    ) -> str:
        """The tensor's name in the formula. A new node waits in `pending` for its inputs."""
        if source.node.op == "ReadVariableOp":
            handle = self._saver.source(source.scope, source.node, 0)
            source = handle if self._is_variable(handle) else source
        scope, node = source.scope, source.node
        name = f"{node.name}@{scope.number}" if scope.number else str(node.name)
        if self._is_variable(source):
            formula.leaves[name] = name
            return name
        if node.op in RESTORE_OPS:
            prefix = self._saver.source(scope, node, 0)
            if self._prefix and prefix[:3] != self._prefix[:3]:
                raise _refusal(node, "reads another file than the checkpoint")
            formula.leaves[f"{name}#{source.position}"] = self._saver.restored(source)
            return f"{name}#{source.position}"
        if name not in formula.nodes:
            formula.nodes[name] = NodeDef(name=name, op=node.op, attr=node.attr)
            pending.append((source, formula.nodes[name]))
        index = _output_index(source)
        return f"{name}:{index}" if index else name


def _output_index(source: SaverOutput) -> int:
    """A function's nodes count their outputs by argument, and a graph's straight through."""
    outputs = OPS[source.node.op].outputs if source.node.op in OPS else ()
    if len(outputs) < 2 or not source.argument:
        return source.position
    single = [each.name for each in outputs if each.count is None]
    if len(single) < len(outputs) or source.argument not in single:
        raise _refusal(source.node, "has lists among its outputs")
    return single.index(source.argument)


def _refusal(node: Message, cause: str) -> UnimplementedError:
    return UnimplementedError(
        f"cannot follow the model's saver: its node {node.name!r} ({node.op}) {cause}; "
        "restore the model in TensorFlow, and export it with a standard saver",
        node.name,
    )


def evaluate(
    formulas: Mapping[Key, Formula], values: Mapping[Leaf, Array], variables: Mapping[str, Variable]
) -> dict[Key, Array]:
    """The formulas' results, given the values of their leaves."""
    found = {key: _without_code(formula, values) for key, formula in formulas.items()}
    if rest := {key: formulas[key] for key, value in found.items() if value is None}:
        try:
            found |= dict(zip(rest, _compute(list(rest.values()), values, variables), strict=True))
        except OpError as error:
            raise type(error)(f"in the model's saver, {error.message}", error.node) from None
    return {key: value for key, value in found.items() if value is not None}


def _without_code(formula: Formula, values: Mapping[Leaf, Array]) -> Array | None:
    """The value of a leaf, of a constant, or of one of those in another shape."""

    def known(name: str) -> Array | None:
        if name in formula.leaves:
            return values[formula.leaves[name]]
        node = formula.nodes.get(name)
        return to_numpy(attribute(node, "value").tensor) if node and node.op == "Const" else None

    node = formula.nodes.get(formula.result)
    if not node or node.op != "Reshape" or len(node.input) != 2:
        return known(formula.result)
    value, shape = map(known, node.input)
    if value is None or shape is None:
        return None
    try:
        return value.reshape(shape.tolist())
    except (ValueError, TypeError):
        keys = "".join(f" ({place.key!r})" for place in formula.places)
        raise InvalidArgumentError(
            f"the saver's node {node.name!r} cannot give a tensor of shape {list(value.shape)}"
            f"{keys} the shape {shape.tolist()}; use a checkpoint that was saved from this model",
            node.name,
        ) from None


def _compute(
    formulas: list[Formula], values: Mapping[Leaf, Array], variables: Mapping[str, Variable]
) -> list[Array]:
    leaves = {name: leaf for each in formulas for name, leaf in each.leaves.items()}
    graph_def = GraphDef(node={k: v for each in formulas for k, v in each.nodes.items()}.values())
    for name, leaf in leaves.items():
        dtype = leaf.dtype if isinstance(leaf, Place) else variables[leaf].dtype
        graph_def.node.add(name=name, op="Placeholder").attr["dtype"].type = dtype.number
    feeds = {TensorName(name, 0): values[leaf] for name, leaf in leaves.items()}
    fetches = tuple(TensorName.parse(formula.result) for formula in formulas)
    with closing(Executor.of(graph_def)) as executor:
        return [
            np.asarray(x, object if isinstance(x, bytes) else None)
            for x in executor.run(fetches, feeds)
        ]
