# mypy: disable-error-code="empty-body"
"""What routines need of the operating system and the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

from ..targets.cpus import ARCH_PRCTL, ASK_FOR_PART, TILE_DATA
from .abi import HUGE_PAGE
from .language.subset import (
    I32,
    NULL,
    TARGET,
    U32,
    Address,
    Ptr,
    Record,
    Size,
    external,
    record,
    stack,
    static,
)

ALIGNMENT = 64
_MADV_HUGEPAGE, _CLOCK_MONOTONIC = 14, 1
_X86_FLUSH = 0x8040  # flush to zero, and denormals are zero, in MXCSR
_ARM_FLUSH = 1 << 24  # in FPCR

# Memory


@external()
def calloc(count: Size, size: Size) -> Address: ...
@external()
def free(memory: Address) -> None: ...
@external()
def posix_memalign(found: Ptr[Address], alignment: Size, size: Size) -> I32: ...
@external()
def madvise(memory: Address, size: Size, advice: I32) -> I32: ...


def allocate(size: int) -> Address:
    """Null if there is no memory."""
    found: Ptr[Address] = stack()
    if posix_memalign(found, HUGE_PAGE if size >= HUGE_PAGE else ALIGNMENT, max(size, 1)):
        return NULL
    if size >= HUGE_PAGE:
        madvise(found[0], size, _MADV_HUGEPAGE)
    return found[0]


def deallocate(memory: Address) -> None:
    """Frees what `allocate` has given."""
    return free(memory)


# Time and chance


@external()
def clock_gettime(clock: I32, time: Ptr[int]) -> I32: ...
@external()
def usleep(microseconds: U32) -> I32: ...
@external()
def getentropy(target: Address, size: Size) -> I32: ...
@external()
def getpid() -> I32: ...


def now() -> int:
    """Nanoseconds on the monotonic clock."""
    time: Ptr[int] = stack(2)
    clock_gettime(_CLOCK_MONOTONIC, time)
    return time[0] * 10**9 + time[1]


# Threads


@record
class Signal(Record):
    """A mutex and a condition variable."""

    mutex: Annotated[Ptr[int], 8]
    condition: Annotated[Ptr[int], 8]

    def set_up(self) -> None:
        pthread_mutex_init(self.mutex, NULL)
        pthread_cond_init(self.condition, NULL)

    def lock(self) -> None:
        pthread_mutex_lock(self.mutex)

    def unlock(self) -> None:
        pthread_mutex_unlock(self.mutex)

    def wait(self) -> None:
        pthread_cond_wait(self.condition, self.mutex)

    def notify(self) -> None:
        pthread_cond_signal(self.condition)


@external()
def pthread_mutex_init(mutex: Address, attributes: Address) -> I32: ...
@external()
def pthread_mutex_lock(mutex: Address) -> I32: ...
@external()
def pthread_mutex_unlock(mutex: Address) -> I32: ...
@external()
def pthread_cond_init(condition: Address, attributes: Address) -> I32: ...
@external()
def pthread_cond_wait(condition: Address, mutex: Address) -> I32: ...
@external()
def pthread_cond_signal(condition: Address) -> I32: ...
@external()
def pthread_create(
    thread: Ptr[Address], attributes: Address, main: Callable[[Address], Address], argument: Address
) -> I32: ...
@external()
def pthread_join(thread: Address, result: Address) -> I32: ...
@external()
def pthread_setaffinity_np(thread: Address, size: Size, mask: Ptr[int]) -> I32: ...
@external()
def sched_getaffinity(thread: I32, size: Size, mask: Ptr[int]) -> I32: ...
@external()
def sched_yield() -> I32: ...
@external()
def pthread_key_create(key: Address, destructor: Address) -> I32: ...
@external()
def pthread_getspecific(key: Size) -> Address: ...
@external()
def pthread_setspecific(key: Size, value: Address) -> I32: ...


# The CPU


@external("llvm.x86.sse2.pause")
def _pause() -> None: ...
@external("llvm.aarch64.isb")
def _isb(option: I32) -> None: ...
@external("llvm.x86.sse.stmxcsr")
def _stmxcsr(word: Ptr[U32]) -> None: ...
@external("llvm.x86.sse.ldmxcsr")
def _ldmxcsr(word: Ptr[U32]) -> None: ...
@external("llvm.aarch64.get.fpcr")
def _get_fpcr() -> int: ...
@external("llvm.aarch64.set.fpcr")
def _set_fpcr(mode: int) -> None: ...


def pause() -> None:
    """For a thread that spins."""
    return _pause() if TARGET.is_x86 else _isb(15)


def flush_denormals(flush: bool) -> int:
    """Have denormals count as zero in this thread, as in TensorFlow. Gives the earlier mode."""
    if TARGET.is_x86:
        word: Ptr[U32] = stack()
        _stmxcsr(word)
        mode, bits = word[0], _X86_FLUSH
    else:
        mode, bits = _get_fpcr(), _ARM_FLUSH
    set_float_mode(mode | bits if flush else mode & ~bits)
    return mode


def set_float_mode(mode: int) -> None:
    if TARGET.is_x86:
        word: Ptr[U32] = stack()
        word[0] = mode
        _ldmxcsr(word)
    else:
        _set_fpcr(mode)


@external()
def syscall(number: int, *args: int) -> int: ...


@record
class Tiles(Record):
    are_allowed: int


TILES = static("tiles", Tiles)


def allow_tiles() -> int:
    """Whether the process may use AMX's registers, for which it must ask Linux once."""
    if TARGET.is_x86 and not TILES.are_allowed:
        TILES.are_allowed = syscall(ARCH_PRCTL, ASK_FOR_PART, TILE_DATA) == 0
    return TILES.are_allowed
