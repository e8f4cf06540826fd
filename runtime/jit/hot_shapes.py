"""Finds the shapes that most calls of a function have, and gets code made for them meanwhile."""

from __future__ import annotations

import logging
import os
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from ...compiler.native.python.entry import Plan
from ...protos.dtypes import Array
from .executable import Executable

SAMPLES, HOT_SAMPLES = 16, 12  # a shape is hot when so many of the latest samples have it
MIN_SECONDS = 0.5  # a function that has been in use for less is not worth another process
MAX_HOT_SHAPES = 4  # of one function
SAMPLE_SECONDS = 0.002  # between samples, each of which takes a few microseconds
MAX_PERIOD = 1024  # calls between samples

Specialise: TypeAlias = Callable[[Sequence[Array]], Callable[[], None]]

_RANDOM = random.Random()  # a fixed period could keep step with a cycle of shapes
_jobs: list[threading.Thread] = []  # at most one runs in a process; `fork` leaves none alive


class HotShapes:
    """`specialise` is a weak reference. What it refers to makes the job for a hot call."""

    def __init__(self, specialise: Callable[[], Specialise | None]) -> None:
        self._specialise = specialise
        self._samples: deque[object] = deque(maxlen=SAMPLES)
        self._done: set[object] = set()
        self._period, self._first, self._last = 1, 0.0, 0.0

    def watch(self, executable: Executable) -> None:
        if os.environ.get("TFNATIVE_HOT_SHAPES") != "0":
            executable.observe(partial(self._sample, executable.plan))

    def _sample(self, plan: Plan, *arrays: Array) -> None:
        now = time.monotonic()
        is_soon = now - self._last < SAMPLE_SECONDS
        self._period = min(2 * self._period, MAX_PERIOD) if is_soon else -(-self._period // 2)
        self._first, self._last = self._first or now, now
        plan.countdown = _RANDOM.randint(1, self._period)
        self._samples.append(shapes := tuple(x.shape for x in arrays))
        is_hot = list(self._samples).count(shapes) >= HOT_SAMPLES
        if len(self._done) >= MAX_HOT_SHAPES:
            plan.countdown = 1 << 62
        elif is_hot and shapes not in self._done and now - self._first >= MIN_SECONDS:
            self._start(shapes, arrays)

    def _start(self, shapes: object, arrays: Sequence[Array]) -> None:
        if (specialise := self._specialise()) and not any(job.is_alive() for job in _jobs):
            self._done.add(shapes)
            job = partial(_run, specialise(arrays))
            _jobs[:] = [threading.Thread(target=job, name="tfnative-hot-shape", daemon=True)]
            try:
                _jobs[0].start()
            except RuntimeError:  # no more threads, or Python is shutting down
                _jobs.clear()


def _run(job: Callable[[], None]) -> None:
    """The code for all sizes goes on serving, whatever stops the job."""
    try:
        job()
    except Exception:
        logging.getLogger("tfnative").debug("a hot shape was not compiled", exc_info=True)
