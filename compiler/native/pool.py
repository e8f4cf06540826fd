"""The thread pool.

The caller is thread 0. Each thread has a range of the iterations, the same from one kernel to the
next so that data stays in its cache. In a long job, a thread that is through helps with the
others'. The caller takes back the range of a worker that has not turned up, so it
never waits for a sleeper.
Idle workers spin for a moment, then sleep. One job runs at a time; a caller that finds the pool
busy does its work alone. Workers may run on the CPUs of the main thread and of the current caller.

A cache line can take 170 ns from one core to another, so a job reaches a worker in a single line.
"""

from __future__ import annotations

from collections.abc import Callable
from ctypes import sizeof
from typing import Annotated, TypeAlias, cast

from . import posix, system
from .abi import Context
from .language.subset import (
    NULL,
    TARGET,
    Address,
    Inline,
    Ptr,
    Record,
    clear,
    exchange,
    fence,
    load,
    prefetch,
    publish,
    record,
    ref,
    stack,
    static,
    swap_if,
    unsigned_quotient,
)

MAX_THREADS = 256
SPIN_NANOSECONDS = 1_000_000  # long enough to bridge the serial parts of a run, and two runs
PAUSES_PER_YIELD = 64  # so that spinning gives way when there are more threads than cores
LONG_JOB = 50_000  # instructions for each thread; in a shorter job, helping is not worth its cost
AFFINITY_NANOSECONDS = 1_000_000  # between two looks at the affinity, which take system calls
MASK_WORDS = 16  # of a cpu_set_t
IDLE, POSTED, WORKING, STOP = range(4)  # a worker's `state`

Task: TypeAlias = Callable[[Address, int, int], None]  # takes its arguments, a start and a stop


@record
class Worker(Record):
    """The padding keeps what different threads write on different pairs of cache lines."""

    state: int
    next: int
    end: int
    task: Task
    args: Address
    grain: int
    ranges: int  # how many to work on: its own, and in a long job all the others
    padding: Annotated[Ptr[int], 9]
    asleep: int
    signal: Inline[system.Signal]
    thread: Address
    more_padding: Annotated[Ptr[int], 14]


@record
class ThreadPool(Record):
    busy: int
    started: int  # workers, not counting the caller
    placed: int  # how many of them have `mask` as their affinity
    placed_at: int
    padding: Annotated[Ptr[int], 12]
    mask: Annotated[Ptr[int], MASK_WORDS]
    workers: Annotated[Ptr[Inline[Worker]], MAX_THREADS]


POOL = static("pool", ThreadPool)


def parallel(
    context: Context, task: Task, args: Address, iterations: int, grain: int, cost: int
) -> None:
    """Calls `task` on parts of the iterations. `cost` is that of one, in instructions."""
    is_worth_sharing = iterations >= 2 * grain and context.threads > 1
    if system.has_threads() and is_worth_sharing and swap_if(ref(POOL.busy), 0, 1):
        _share(context, task, args, iterations, grain, cost)
    elif iterations > 0:
        task(args, 0, iterations)


def _share(
    context: Context, task: Task, args: Address, iterations: int, grain: int, cost: int
) -> None:
    threads = min(context.threads, unsigned_quotient(iterations, grain), MAX_THREADS)
    threads = _start_workers(threads)
    if TARGET.platform.system == "linux":
        _place_workers()
    for number in range(threads):
        worker = POOL.workers[number]
        worker.next = unsigned_quotient(iterations * number, threads)
        worker.end = unsigned_quotient(iterations * (number + 1), threads)
        worker.task, worker.args, worker.grain = task, args, grain
        worker.ranges = 1 if iterations * cost < LONG_JOB * threads else threads
    _post(threads, POSTED)
    _work(0)
    spins = 0
    for number in range(1, threads):
        state = ref(POOL.workers[number].state)
        while load(state) != IDLE:
            if load(state) == POSTED and swap_if(state, POSTED, IDLE):
                _work(number)
            else:
                spins += 1
                _pause(spins)
    publish(ref(POOL.busy), 0)


def reset() -> None:
    """For a child after fork, which has none of the threads."""
    clear(POOL, sizeof(ThreadPool))


def stop() -> None:
    """Ends the threads, unless a job is running. The pool stays busy, so callers work alone."""
    if system.has_threads() and swap_if(ref(POOL.busy), 0, 1):
        _post(POOL.started + 1, STOP)
        for number in range(1, POOL.started + 1):
            system.join_thread(POOL.workers[number].thread)


def _pause(spins: int) -> bool:
    """Wait a little. Now and then give way to other threads, and say so."""
    system.pause()
    if spins % PAUSES_PER_YIELD:
        return False
    system.yield_thread()
    return True


def _work(number: int) -> None:
    """Take a third of what is left of a range at a time, so that the last pieces are small."""
    own = POOL.workers[number]
    ranges, grain, task, args = own.ranges, own.grain, own.task, own.args
    if ranges == 1:
        task(args, own.next, own.end)
        return
    for turn in range(number, number + ranges):
        worker = POOL.workers[turn if turn < ranges else turn - ranges]
        start = load(ref(worker.next))
        while start < worker.end:
            end = min(start + max((worker.end - start) // 3, grain), worker.end)
            if swap_if(ref(worker.next), start, end):
                task(args, start, end)
            start = load(ref(worker.next))


def _serve(argument: Address) -> Address:
    number = cast(int, argument)
    worker, spins, idle_since = POOL.workers[number], 0, 0
    system.flush_denormals(True)
    while True:
        state = load(ref(worker.state))
        if state == STOP:
            return NULL
        if state == POSTED:
            idle_since = 0
            prefetch(worker.args)
            if swap_if(ref(worker.state), POSTED, WORKING):
                _work(number)
                publish(ref(worker.state), IDLE)
            continue
        spins += 1
        if _pause(spins):
            time = system.now()
            if not idle_since:
                idle_since = time
            elif time - idle_since > SPIN_NANOSECONDS:
                _sleep(worker)
                idle_since = 0


def _sleep(worker: Worker) -> None:
    """Either the caller sees `asleep` and signals, or this thread sees the caller's job."""
    worker.signal.lock()
    exchange(ref(worker.asleep), 1)
    if load(ref(worker.state)) == IDLE:
        worker.signal.wait()
    exchange(ref(worker.asleep), 0)
    worker.signal.unlock()


def _start_workers(wanted: int) -> int:
    """Gives how many threads there are to use, which is fewer if the system refuses more."""
    for number in range(POOL.started + 1, wanted):
        worker = POOL.workers[number]
        worker.signal.set_up()
        if not system.start_thread(ref(worker.thread), _serve, number):
            return number
        POOL.started = number
    return wanted


def _place_workers() -> None:
    """A new thread inherits its creator's affinity, which may be one CPU, and may change later."""
    time, changed = system.now(), POOL.placed != POOL.started
    if not changed and time - POOL.placed_at <= AFFINITY_NANOSECONDS:
        return
    own: Ptr[int] = stack(MASK_WORDS)  # stays empty if the call fails; an empty one is never set
    main: Ptr[int] = stack(MASK_WORDS)
    posix.sched_getaffinity(0, 8 * MASK_WORDS, own)
    posix.sched_getaffinity(posix.getpid(), 8 * MASK_WORDS, main)
    for word in range(MASK_WORDS):
        changed |= POOL.mask[word] != own[word] | main[word]
        POOL.mask[word] = own[word] | main[word]
    for number in range(1, POOL.started + 1 if changed else 0):
        posix.pthread_setaffinity_np(POOL.workers[number].thread, 8 * MASK_WORDS, POOL.mask)
    POOL.placed, POOL.placed_at = POOL.started, time


def _post(threads: int, state: int) -> None:
    """Give every worker below `threads` a new state, and wake those that sleep."""
    for number in range(1, threads):
        publish(ref(POOL.workers[number].state), state)
    fence()
    for number in range(1, threads):
        worker = POOL.workers[number]
        if load(ref(worker.asleep)):
            worker.signal.lock()
            worker.signal.unlock()
            worker.signal.notify()
