# mypy: disable-error-code="empty-body"
"""The parts of Python's and NumPy's C interfaces that the routines use."""

from __future__ import annotations

from typing import TypeAlias, cast

from ..language.subset import I32, Address, Bytes, Ptr, Record, external, imported, record

Object: TypeAlias = Address

# Places in the table of NumPy's C API: PyArray_Type, _NewFromDescr and _Return.
NUMPY_API = {"tfn_ndarray": 2, "tfn_new_array": 94, "tfn_scalar_if_0d": 76}
NDARRAY, NONE = imported("tfn_ndarray"), imported("_Py_NoneStruct")
STR = imported("PyUnicode_Type")
_HEADER = object.__basicsize__  # its last field is the type


@record
class NumpyArray(Record):
    """What follows the object's header; part of NumPy's stable ABI."""

    data: Address
    rank: I32
    sizes: Ptr[int]
    strides: Ptr[int]
    base: Object
    dtype: Object
    flags: I32


def class_of(item: Object) -> Object:
    return cast(Ptr[Object], item + _HEADER)[-1]


def as_array(item: Object) -> NumpyArray:
    return cast(NumpyArray, item + _HEADER)


@external("tfn_new_array")
def new_array(
    kind: Object,
    dtype: Object,
    rank: I32,
    sizes: Ptr[int],
    strides: Address,
    data: Address,
    flags: I32,
    base: Object,
) -> Object: ...
@external("tfn_scalar_if_0d")
def scalar_if_0d(array: Object) -> Object: ...


@external()
def Py_IncRef(item: Object) -> None: ...
@external()
def Py_DecRef(item: Object) -> None: ...
@external()
def PyLong_AsVoidPtr(number: Object) -> Address: ...
@external()
def PyLong_AsLongLong(number: Object) -> int: ...
@external()
def PyBytes_AsString(text: Object) -> Bytes: ...
@external()
def PyBytes_Size(text: Object) -> int: ...
@external()
def PyBytes_AsStringAndSize(text: Object, start: Ptr[Bytes], size: Ptr[int]) -> I32: ...
@external()
def PyBytes_FromStringAndSize(start: Bytes, size: int) -> Object: ...
@external()
def PyUnicode_AsUTF8AndSize(text: Object, size: Ptr[int]) -> Bytes: ...
@external()
def PyTuple_GetItem(items: Object, index: int) -> Object: ...
@external()
def PySequence_GetItem(items: Object, index: int) -> Object: ...
@external()
def PyList_New(size: int) -> Object: ...
@external()
def PyList_Size(items: Object) -> int: ...
@external()
def PyList_GetItem(items: Object, index: int) -> Object: ...
@external()
def PyList_SetItem(items: Object, index: int, item: Object) -> I32: ...
@external()
def PyObject_Vectorcall(
    function: Object, args: Ptr[Object], count: int, names: Object
) -> Object: ...
@external()
def PyObject_CallFunction(function: Object, format: str, *args: Object) -> Object: ...
@external()
def PyErr_NoMemory() -> Object: ...
@external()
def PyErr_Clear() -> None: ...
@external()
def PyErr_CheckSignals() -> I32: ...
@external()
def PyEval_SaveThread() -> Address: ...
@external()
def PyEval_RestoreThread(state: Address) -> None: ...
