"""Converts lookup tables to and from the keys and values that a checkpoint holds.

Each conversion runs in a graph of its own, so that a table changes together with the variables.
"""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass

from ...compiler.frontend.graphdef.node_table import Node, NodeTable, TensorName, standalone
from ...protos.dtypes import Array, DType
from ...protos.saver import Place, attribute
from ...protos.schema import GraphDef, Message
from ..graph.variables import table_name
from .executor import Executor


@dataclass(frozen=True)
class SavedTable:
    """`nodes` are a graph that makes the table's `handle`. `name` is the table's in a store."""

    name: str
    nodes: list[Message]
    handle: str
    keys: Place
    values: Place

    @staticmethod
    def of(table: NodeTable, node: Node) -> SavedTable:
        """Under the keys that TensorFlow's default Saver gives it."""
        keys, values = (
            Place(
                f"{node.name}-{x}s", "", DType.from_number(attribute(node.proto, f"{x}_dtype").type)
            )
            for x in ("key", "value")
        )
        nodes = list(map(standalone, table.ancestors([node.name])))
        return SavedTable(table_name(node.name, node.proto), nodes, node.name, keys, values)

    def _executor(self, op: str, types: tuple[str, str], *inputs: str) -> tuple[Executor, str]:
        """One with the node "#" of that op, and the name that the table has there."""
        graph_def = GraphDef(node=self.nodes)
        source = next(node for node in self.nodes if node.name == self.handle)
        op += "V2" if source.op.endswith("V2") else ""
        made = graph_def.node.add(name="#", op=op, input=[self.handle, *inputs])
        for attr, place in zip(types, (self.keys, self.values), strict=True):
            made.attr[attr].type = place.dtype.number
        for name, place in zip(inputs, (self.keys, self.values), strict=False):
            graph_def.node.add(name=name, op="Placeholder").attr["dtype"].type = place.dtype.number
        return Executor.of(graph_def), table_name(self.handle, source)

    def filled(self, keys: Array, values: Array) -> Array:
        """The bytes of a table with these entries."""
        executor, name = self._executor("LookupTableImport", ("Tin", "Tout"), "#keys", "#values")
        with closing(executor):
            executor.run(("#",), {TensorName("#keys", 0): keys, TensorName("#values", 0): values})
            return executor.variables.read([name])[name]

    def entries(self, contents: Array | None) -> list[Array]:
        """The keys and the values."""
        executor, name = self._executor("LookupTableExport", ("Tkeys", "Tvalues"))
        with closing(executor):
            executor.variables.write({} if contents is None else {name: contents})
            return executor.run((TensorName("#", 0), TensorName("#", 1)), {})
