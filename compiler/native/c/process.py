# mypy: disable-error-code="empty-body"
"""A compiled model's dealings with its process: the CPU's features, `fork`, and unloading."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from ...codegen.llvm.writer import Function, Module, Reg
from ...ir.printer import quote
from .. import pool
from ..language.subset import I32, TARGET, Address, Record, external, record, ref, static
from . import state

if TYPE_CHECKING:
    from ..language.translator import Routines

Handler: TypeAlias = Callable[[], None]

_OSXSAVE = 27  # in leaf 1: the system saves vector registers, and says which in XCR0
_BASIC, _EXTENDED = 0, 0x8000_0000  # the leaves that give the last leaf of their range
_EBX, _ECX = 1, 2

# What each level of the x86-64 psABI adds to the one before: bits by CPUID leaf and register.
_FEATURES: dict[str, list[tuple[int, int, tuple[int, ...]]]] = {
    # SSE3, SSSE3, CMPXCHG16B, SSE4.1, SSE4.2, POPCNT; LAHF
    "x86-64-v2": [(1, _ECX, (0, 9, 13, 19, 20, 23)), (_EXTENDED + 1, _ECX, (0,))],
    # FMA, MOVBE, OSXSAVE, AVX, F16C; BMI1, AVX2, BMI2; LZCNT
    "x86-64-v3": [
        (1, _ECX, (12, 22, _OSXSAVE, 28, 29)),
        (7, _EBX, (3, 5, 8)),
        (_EXTENDED + 1, _ECX, (5,)),
    ],
    # AVX-512 F, DQ, CD, BW, VL
    "x86-64-v4": [(7, _EBX, (16, 17, 28, 30, 31))],
}
_SAVED_REGISTERS = {"x86-64-v3": 0x06, "x86-64-v4": 0xE6}  # in XCR0

# Machine code, since llvmlite can only assemble for the host, which may not be an x86.
_CPUID = (  # void (int leaf, int registers[4])
    "53"  # push %rbx
    "89f8 31c9 0fa2"  # mov %edi, %eax; xor %ecx, %ecx; cpuid
    "8906 895e04 894e08 89560c"  # store %eax, %ebx, %ecx and %edx at (%rsi)
    "5b c3"  # pop %rbx; ret
)
_XGETBV = "31c9 0f01d0 8907 c3"  # void (int *): xor %ecx, %ecx; xgetbv; mov %eax, (%rdi); ret


@record
class Process(Record):
    once: int
    is_started: int


PROCESS = static("process", Process)


@external("tfn_cpu_fits")
def cpu_fits() -> int: ...
@external()
def pthread_once(once: Address, function: Handler) -> I32: ...
@external()
def pthread_atfork(before: Handler, parent: Handler, child: Handler) -> I32: ...
@external("__register_atfork")
def register_atfork(before: Handler, parent: Handler, child: Handler, owner: Address) -> I32: ...
@external("__cxa_finalize")
def finalize(owner: Address) -> None: ...


def start() -> int:
    """Call it before the first run. It gives 0 if there is no memory."""
    pthread_once(ref(PROCESS.once), _register)
    return PROCESS.is_started


def _register() -> None:
    """glibc's `pthread_atfork` only forgets a library's handlers if its linker added the start
    files, which not all do. So this calls what that calls, with a handle of our own.
    """
    if TARGET.triple.endswith("gnu"):
        failure = register_atfork(state.before_fork, state.in_parent, state.in_child, PROCESS)
    else:
        failure = pthread_atfork(state.before_fork, state.in_parent, state.in_child)
    PROCESS.is_started = not failure


def _unload() -> None:
    pool.stop()
    if TARGET.triple.endswith("gnu"):
        finalize(PROCESS)


def emit(routines: Routines) -> None:
    module = routines.module
    # llvmlite would put `llvm.global_dtors` into .dtors, which not every linker knows.
    # Priority 101 runs last, after the program's own destructors.
    unload = routines.define(_unload).name
    entry = f'internal global ptr @{unload}, section ".fini_array.00101", align 8'
    module.add("tfn_finaliser", f"@tfn_finaliser = {entry}")
    kept = '[1 x ptr] [ptr @tfn_finaliser], section "llvm.metadata"'
    module.add("llvm.compiler.used", f"@llvm.compiler.used = appending global {kept}")


def emit_cpu_check(module: Module, cpu: str) -> None:
    with module.define("tfn_cpu_fits", [], "i64", "internal", "noinline") as f:
        if cpu in _FEATURES:
            _check_x86(f, cpu)
        f.ret(1)


def _raw_function(f: Function, name: str, params: str, code: str) -> Reg:
    """Its address, by a volatile load, which keeps LLVM from reasoning about the empty body."""
    data = bytes.fromhex(code)
    body = f"prologue [{len(data)} x i8] c{quote(data)} {{\n  unreachable\n}}"
    head = f"define internal void @{name}({params}) naked noinline optnone nounwind"
    f.module.add(name, f"{head} {body}")
    (place := f.alloca("ptr")).store(f.symbol(name))
    return f.value("ptr", f"load volatile ptr, {place}")


def _check_x86(f: Function, level: str) -> None:
    cpuid = _raw_function(f, "tfn_cpuid", "i32 %leaf, ptr %registers", _CPUID)
    registers = f.alloca("[4 x i32]")

    def ask(leaf: int, register: int) -> Reg:
        f.call(cpuid, [f.i32(leaf), registers])
        return registers.at("i32", register).load("i32")

    def require(holds: Reg) -> None:
        with f.when(~holds):
            f.ret(0)

    for leaf, register, bits in (x for name in _FEATURES if name <= level for x in _FEATURES[name]):
        mask = sum(1 << bit for bit in bits)
        require(ask(_EXTENDED if leaf > _EXTENDED else _BASIC, 0).compare("uge", leaf))
        require((ask(leaf, register) & mask).eq(mask))
    if mask := _SAVED_REGISTERS.get(level, 0):
        f.call(_raw_function(f, "tfn_xgetbv", "ptr %word", _XGETBV), [registers])
        require((registers.load("i32") & mask).eq(mask))
