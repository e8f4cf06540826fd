"""Builds and runs C programs against compiled models. A test that lacks a tool is skipped."""

import io
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tfnative.protos.dtypes import DType

PROGRAMS = Path(__file__).parents[1] / "runtime" / "aot" / "programs"
ARM_ROOT = Path("/usr/aarch64-linux-gnu")
STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror"]
ZIG_CC = [sys.executable, "-m", "ziglang", "cc"]

x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")


def tool(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def output_of(*command, cwd=None, stdin=b"", env=None):
    command = [str(part) for part in command]
    done = subprocess.run(command, input=stdin, capture_output=True, cwd=cwd, env=env, timeout=300)
    assert done.returncode == 0, (command, done.returncode, done.stderr.decode(errors="replace"))
    return done.stdout


def gcc(folder, source, *more):
    """Build a strict C99 program in `folder`, where the headers and libraries are."""
    source, program = PROGRAMS / source, folder / Path(source).stem
    options = ["-std=c99", *STRICT, "-I.", f"-Wl,-rpath,{folder}", "-o", program]
    output_of(tool("gcc"), *options, source, *more, cwd=folder)
    return program


def arm_driver(folder, code):
    """Build driver.c for AArch64. Gives the emulator's command, and the program."""
    pytest.importorskip("ziglang")
    if not (ARM_ROOT / "lib" / "libc.so.6").exists():
        pytest.skip("needs libc6-arm64-cross")
    qemu = [tool("qemu-aarch64"), "-L", ARM_ROOT, "-E", f"LD_LIBRARY_PATH={folder}"]
    options = ["-target", "aarch64-linux-gnu.2.28", "-O2", "-rtlib=none", "-fno-sanitize=undefined"]
    sources = [PROGRAMS / "driver.c", code, f"-I{folder}", "-lm", "-lpthread"]
    output_of(*ZIG_CC, *options, *sources, "-o", folder / "driver")
    return qemu, folder / "driver"


def valgrind():
    """Any error fails the program, as does any block that is left at its end."""
    leaks = ["--leak-check=full", "--show-leak-kinds=all", "--errors-for-leak-kinds=all"]
    return [tool("valgrind"), "-q", "--error-exitcode=99", "--fair-sched=try", *leaks]


def drive(command, calls):
    """Have driver.c make `calls`, each an entry point's number and then its inputs.

    Gives for each call its outputs, or else its status and message.
    """
    request = b""
    for number, *inputs in calls:
        request += np.int64(number).tobytes()
        for x in map(np.asarray, inputs):
            request += np.int64([DType.of(x.dtype).number, x.ndim, *x.shape]).tobytes()
            request += x.tobytes()
    reply = io.BytesIO(output_of(*command, stdin=request))

    def read(count, dtype=np.int64):
        return np.frombuffer(reply.read(count * np.dtype(dtype).itemsize), dtype)

    def tensor():
        number, rank = read(2)
        shape = read(rank)
        return read(shape.prod(), DType.from_number(number).numpy).reshape(shape)

    def outcome():
        if status := read(1)[0]:
            return status, tensor().tobytes().decode()
        return [tensor() for _ in range(read(1)[0])]

    return [outcome() for _ in calls]
