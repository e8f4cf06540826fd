"""Takes a run's requests to Python. `runtime/jit/host.py` answers them."""

from __future__ import annotations

from ....protos.errors import AbortedError
from .. import messages
from ..abi import ESCAPED, Context
from ..language.subset import Record, record, start_of, static
from . import api, signals
from .api import Object


@record
class Host(Record):
    answer: Object


HOST = static("host", Host)


def start(answer: Object) -> None:
    HOST.answer = answer


def ask(context: Context, request: bytes, data: bytes) -> int:
    mode, size = signals.suspend(context), 0
    answer = api.PyObject_CallFunction(
        HOST.answer, "LLLLL", context, start_of(request), len(request), start_of(data), len(data)
    )
    if answer:
        size = api.PyLong_AsLongLong(answer)
        api.Py_DecRef(answer)
    else:
        context.error = ESCAPED
    signals.resume(context, mode)
    if not context.error and signals.take_back(context):
        messages.begin(context, AbortedError.error_code)
        messages.add_text(context, b"a signal handler changed a variable; run it again")
    return size
