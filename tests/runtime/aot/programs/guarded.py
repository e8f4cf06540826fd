"""Feeds each entry point of a library mutated strings that touch an unreadable page.

It takes the library and a count, reads pickled seeds, and prints how many each entry point took.
"""

import ctypes
import mmap
import pickle
import random
import sys

import tfnative as tn
from tfnative.compiler.native.c.types import CTensor

PAGE = mmap.PAGESIZE
REFUSALS = tn.errors.InvalidArgumentError, tn.errors.UnimplementedError


def mutated(draw, seed):
    data = bytearray(seed)
    for _ in range(draw.randint(1, 3)):
        at, size = draw.randint(0, len(data)), draw.choice([0, 1, 1, 1, 4, len(data)])
        pieces = b"", draw.randbytes(1), b"\xff" * draw.randint(1, 10), b"\0", seed[at:], b"\x7f"
        data[at : at + size] = draw.choice(pieces)
    return bytes(data[:PAGE])


def main(path, count):
    memory, draw = mmap.mmap(-1, 3 * PAGE), random.Random(0)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for page in start, start + 2 * PAGE:
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), PAGE, 0)
    model, handle = tn.load_compiled(path), (ctypes.c_int64 * 2)()
    given = CTensor(data=ctypes.addressof(handle), dtype=7, rank=1, shape=(1,))
    pairs = zip(model.entries.values(), pickle.load(sys.stdin.buffer), strict=True)
    with model._binding.context() as context:
        for number, (entry, seeds) in enumerate(pairs):
            outputs, accepted = (CTensor * len(entry.outputs))(), 0
            args = context, number, ctypes.byref(given), 1, outputs, len(outputs)
            for trial in range(count):
                data = mutated(draw, draw.choice(seeds))
                at = PAGE if trial % 4 == 0 else 2 * PAGE - len(data)
                memory[at : at + len(data)], handle[:] = data, (start + at, len(data))
                try:
                    model._binding.call("run", *args)
                except (*REFUSALS, tn.errors.ResourceExhaustedError):
                    continue
                accepted += 1
            print(accepted)


main(sys.argv[1], int(sys.argv[2]))
