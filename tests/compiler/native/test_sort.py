"""`tfn_argsort` agrees with NumPy's stable sort."""

import ctypes

import numpy as np
import pytest

from tfnative.compiler import targets
from tfnative.compiler.codegen.llvm import writer as llvm
from tfnative.compiler.codegen.objects import machine
from tfnative.compiler.native import sort


@pytest.fixture(scope="module")
def library():
    module = llvm.Module()
    sort.emit(module, "")
    return machine.LoadedCode([machine.object_code(module.text(), targets.host())], ["tfn_argsort"])


@pytest.mark.parametrize("spread", [1, 5, 2**63])
def test_stable_order(library, spread):
    kind = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)
    argsort, rng = kind(library.addresses["tfn_argsort"]), np.random.default_rng(0)
    for n in [*range(70), 1024, 100_001]:
        drawn = rng.integers(-spread, spread, n)
        for keys in (drawn, np.sort(drawn), np.sort(drawn)[::-1].copy()):
            order, scratch = np.full((2, n + 2), -7)
            argsort(keys.ctypes.data, order[1:].ctypes.data, scratch[1:].ctypes.data, n)
            np.testing.assert_array_equal(order[1:-1], np.argsort(keys, kind="stable"))
            assert order[0] == order[-1] == scratch[0] == scratch[-1] == -7
