"""The JavaScript module that loads a model's WebAssembly, and its TypeScript declarations."""

from __future__ import annotations

import json
from collections.abc import Sequence
from importlib import resources
from typing import Any

from ...compiler.native.c.tables import LibraryModel, TensorPort
from ...protos import errors
from ...protos.dtypes import DType

_DECLARATIONS = """\
/** A dense, row-major array. A complex number is two items, and a float16 is its bits. */
export interface Tensor<Data> {{ data: Data; shape: number[] }}
/** `data` is `bytes`, read as UTF-8. */
export interface Strings extends Tensor<string[]> {{ bytes: Uint8Array[] }}
type Nested<Item> = Item | Nested<Item>[];
/** A flat list takes the declared shape, in which the first unknown size is what is left over. */
export type Input<Data, Item> = Tensor<Data | Item[]> | Nested<Data | Item>;
export interface Port {{ name: string; dtype: string; shape: (number | null)[] }}

export class ModelError extends Error {{ code: string }}

export interface Entries {{
{entries}
}}

export interface Model {{
  /** The first entry point. */
  run: Entries[{first}];
  entries: Entries;
  inputs: Port[];
  outputs: Port[];
  variables: Port[];
{variables}}}

/** The default is the .wasm file beside this module. */
export function load(
  source?: string | URL | BufferSource | Response | Promise<Response>,
): Promise<Model>;
"""


def _key(port: TensorPort) -> str:
    return port.name.removesuffix(":0")


def _described(ports: Sequence[TensorPort]) -> list[dict[str, Any]]:
    return [
        {
            "name": _key(port),
            "dtype": port.dtype.name,
            "number": port.dtype.number,
            "shape": [size if isinstance(size, int) else None for size in port.shape],
        }
        for port in ports
    ]


def module(model: LibraryModel, file: str) -> bytes:
    entries = [
        {"name": x.name, "inputs": _described(x.inputs), "outputs": _described(x.outputs)}
        for x in model.entries
    ]
    description = {
        "name": model.name,
        "file": file,
        "entries": entries,
        "variables": _described(model.variables),
        "errors": {error.error_code: name for name, error in errors.BY_NAME.items()},
    }
    template = resources.files(__package__).joinpath("model.mjs").read_bytes()
    return template.replace(
        b"/* description */ null", json.dumps(description).replace("<", r"\u003c").encode()
    )


def _array(dtype: DType) -> str:
    bits = 8 * dtype.itemsize // (1 + (dtype.kind == "c"))
    if dtype.kind in "fc" and bits > 16:
        return f"Float{bits}Array"
    return (
        "Big" * (bits == 64)
        + ("Int" if dtype.name.startswith(("int", "qint")) else "Uint")
        + f"{bits}Array"
    )


def _input(port: TensorPort) -> str:
    if port.dtype is DType.string:
        return "Input<never, string | Uint8Array>"
    return f"Input<{_array(port.dtype)}, number | bigint | boolean>"


def _output(port: TensorPort) -> str:
    return "Strings" if port.dtype is DType.string else f"Tensor<{_array(port.dtype)}>"


def declarations(model: LibraryModel) -> bytes:
    entries = []
    for entry in model.entries:
        inputs = "; ".join(f"{json.dumps(_key(x))}: {_input(x)}" for x in entry.inputs)
        outputs = "; ".join(f"{json.dumps(_key(x))}: {_output(x)}" for x in entry.outputs)
        given = f"inputs: {{ {inputs} }}" if inputs else ""
        entries.append(f"  {json.dumps(entry.name)}({given}): {{ {outputs} }};")
    variables = (
        f"  getVariable(name: {json.dumps(_key(x))}): {_output(x)};\n"
        f"  setVariable(name: {json.dumps(_key(x))}, value: {_input(x)}): void;\n"
        for x in model.variables
    )
    first = json.dumps(model.entries[0].name)
    return _DECLARATIONS.format(
        entries="\n".join(entries), first=first, variables="".join(variables)
    ).encode()
