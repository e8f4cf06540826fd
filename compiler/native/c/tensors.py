"""Checks the tensors that a C program hands over."""

from __future__ import annotations

from typing import cast

from ....protos.dtypes import DType
from ....protos.errors import InvalidArgumentError, ResourceExhaustedError
from .. import heap
from ..abi import SlotRecord
from ..language.subset import Address, Ptr, Span, copy, is_below, start_of
from ..memory import reserve
from .tables import PortRow
from .types import CTensor

MAX_BYTES = 2**48  # of a tensor, with its empty axes left out; sums of sizes cannot overflow
NEGATIVE, TOO_LARGE = -1, -2
STRING = DType.string.number


def bytes_of(port: PortRow, tensor: CTensor) -> int:
    """NEGATIVE or TOO_LARGE for a bad shape."""
    exact, rough = port.itemsize, float(port.itemsize)
    for axis in range(port.rank):
        if tensor.shape[axis] < 0:
            return NEGATIVE
        exact *= tensor.shape[axis]
        rough *= max(tensor.shape[axis], 1)
    return exact if rough < MAX_BYTES else TOO_LARGE


def set_type(port: PortRow, tensor: CTensor, shape: Ptr[int]) -> None:
    tensor.dtype, tensor.rank = port.dtype, port.rank
    copy(tensor.shape, shape, 8 * port.rank)


def check_type(port: PortRow, tensor: CTensor) -> None:
    if tensor.dtype != port.dtype:
        raise InvalidArgumentError(f"{port.label!s} is given the dtype number {tensor.dtype}")
    if tensor.rank != port.rank:
        raise InvalidArgumentError(f"{port.label!s} is given the rank {tensor.rank}")
    for axis in range(port.rank):
        size = tensor.shape[axis]
        if size < 0 or 0 <= port.shape[axis] != size:
            raise InvalidArgumentError(f"{port.label!s} is given the size {size} for axis {axis}")
    if bytes_of(port, tensor) < 0:
        raise InvalidArgumentError(f"{port.label!s} is given a shape that is too large")


def check_data(port: PortRow, tensor: CTensor) -> None:
    """Of a tensor whose shape is good."""
    if bytes_of(port, tensor) <= 0:
        return
    if not tensor.data:
        raise InvalidArgumentError(f"the data of {port.label!s} is a null pointer")
    if cast(int, tensor.data) & (port.alignment - 1):
        raise InvalidArgumentError(
            f"the data of {port.label!s} is not aligned to {port.alignment} bytes"
        )


def strings_at(data: Address, port: PortRow, tensor: CTensor) -> Span[bytes]:
    """As many as the tensor has, which is none unless it is of strings."""
    count = max(bytes_of(port, tensor), 0) // 16 if port.dtype == STRING else 0
    return Span(cast(Ptr[bytes], data), count)


def check_input(port: PortRow, tensor: CTensor) -> None:
    check_data(port, tensor)
    for number, text in enumerate(strings_at(tensor.data, port, tensor)):
        if not is_below(len(text), MAX_BYTES) or (text and not start_of(text)):
            raise InvalidArgumentError(
                f"string {number} of {port.label!s} has a null pointer or a bad size, {len(text)}"
            )


def give(port: PortRow, tensor: CTensor, data: Address, own: SlotRecord) -> None:
    """Copies a result out. The bytes of strings go to the context, wherever their handles go."""
    if port.dtype == STRING:
        if not heap.keep(own, strings_at(data, port, tensor)):
            raise ResourceExhaustedError(f"out of memory for {port.label!s}")
        data = own.data
    make_room(port, tensor, own)
    if bytes_of(port, tensor) > 0:
        copy(tensor.data, data, bytes_of(port, tensor))


def make_room(port: PortRow, tensor: CTensor, own: SlotRecord) -> None:
    """For a result, given its shape. A negative size comes with a check that fails and says why."""
    size = bytes_of(port, tensor)
    if size == TOO_LARGE:
        raise ResourceExhaustedError(f"{port.label!s} would be too large")
    if size <= 0:
        return
    if tensor.capacity:
        if tensor.capacity < size:
            raise InvalidArgumentError(
                f"{port.label!s} needs {size} bytes, but its capacity is {tensor.capacity}"
            )
        check_data(port, tensor)
    elif reserve(own, size, False):
        tensor.data = own.data
    else:
        raise ResourceExhaustedError(f"out of memory for {port.label!s}")
