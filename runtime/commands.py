"""What each command does, given its parsed arguments.

A command imports what only it needs, so that `run` starts quickly.
"""

from __future__ import annotations

import json
import shlex
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from ..compiler.frontend.nodes import TensorName
from ..protos.disk import os_errors, path_text
from ..protos.errors import InvalidArgumentError
from ..protos.formats import decode_text
from . import array_files, feed_flags
from .cores import available_cores
from .drafts import write_text
from .model_flags import fetches_and_targets, model_words, open_model, open_session
from .terminal import print_json, printable


def inspect(args: Namespace) -> None:
    from . import description

    with open_model(args) as (graph, ends):
        found = description.describe(graph, ends, model_words(args))
    if args.json:
        print_json(found)
    else:
        print(description.render(found))


def run(args: Namespace) -> None:
    with open_model(args) as (graph, ends):
        feeds = {str(name): value for name, value in feed_flags.values(ends, args.feed).items()}
        fetches = {key: str(name) for key, name in ends.fetches(args.fetch).items()}
        with open_session(graph, args, args.threads) as session:
            results = {key: np.asarray(x) for key, x in session.run(fetches, feeds).items()}
    if args.output:
        array_files.write_arrays(args.output, results)
    if args.json:
        print(json.dumps({k: array_files.plain(x, not args.output) for k, x in results.items()}))
        return
    for key, value in results.items():
        print(f"{printable(key)}: {value.dtype}{list(value.shape)}")
        if not args.output:
            print(value)


def check(args: Namespace) -> int:
    """Gives the exit status."""
    from . import check as checks

    if args.tolerance is not None and not 0 <= args.tolerance < np.inf:
        raise InvalidArgumentError(f"--tolerance is {args.tolerance}; give a number from 0 up")
    with open_model(args) as (graph, ends):
        given, fetches = feed_flags.values(ends, args.feed), ends.fetches(args.fetch)
        feeds = feed_flags.with_the_rest(ends, given, fetches.values())
        with open_session(graph, args) as session:
            found = checks.check(session, feeds, fetches, args.tolerance)
    if args.json:
        print_json(found)
    else:
        print(checks.render(found))
    return 0 if found["agrees"] else 1


def compile(args: Namespace) -> None:
    from .aot import command

    command.run(args)


def ir(args: Namespace) -> None:
    from .explorer import command

    command.run(args)


def profile(args: Namespace) -> None:
    from . import profile as profiles

    with open_model(args) as (graph, ends):
        fetches, targets = fetches_and_targets(ends, args)
        given = feed_flags.values(ends, args.feed, bare_shapes=True)
        needs = [*fetches, *(TensorName(name, 0) for name in targets)]
        feeds = feed_flags.with_the_rest(ends, given, needs)
        with open_session(graph, args, args.threads) as session:
            wanted: tuple[TensorName | str, ...] = (*fetches, *targets)
            timings = profiles.typical(lambda: session._run_timed(wanted, feeds)[1], args.seconds)
            peak = profiles.peak_gflops(min(session._settings.threads, available_cores()))
    if args.trace:
        write_text(args.trace, json.dumps(profiles.chrome_trace(timings)))
    rows = profiles.rows(timings, peak)
    if args.json:
        print_json({"peak_gflops": peak, "steps": rows})
        return
    print(profiles.table(rows, peak, args.top))
    if rows and rows[0]["nodes"]:
        keys = {tensor: key for key, tensor in ends.inputs.items()}
        fed = {keys.get(tensor, str(tensor)): value for tensor, value in feeds.items()}
        node = rows[0]["nodes"][0].removeprefix(profiles.shared_scope(rows))
        print(f"To read the slowest step's IR:\n  {printable(_ir_command(args, fed, node))}")


def _ir_command(args: Namespace, feeds: dict[str, Any], node: str) -> str:
    """The command that shows `node` in the compilation that was profiled."""
    words = ["tfnative", "ir", *model_words(args), *["--init"] * args.init]
    flags = {
        "--restore": [args.restore] if args.restore else [],
        "--feed": [f"{key}={','.join(map(str, np.shape(x)))}" for key, x in feeds.items()],
        "--fetch": args.fetch,
        "--target": args.target,
        "--node": [node],
    }
    return shlex.join(
        words + [x for flag, given in flags.items() for each in given for x in (flag, each)]
    )


def opt(args: Namespace) -> None:
    from ..compiler.codegen import targets
    from ..compiler.ir.manager import Timer
    from ..compiler.ir.printer import to_text
    from . import opt as optimiser

    if args.list_passes:
        summaries = optimiser.summaries()
        if args.json:
            print_json({"passes": [{"name": k, "summary": text} for k, text in summaries.items()]})
        else:
            print(*summaries, sep="\n")
        return
    with os_errors(f"read {args.file}"):
        data = (
            sys.stdin.buffer.read() if args.file == "-" else Path(path_text(args.file)).read_bytes()
        )
    source = "<stdin>" if args.file == "-" else args.file
    text = decode_text(data) or data.decode(errors="replace")
    func, timer = optimiser.read_function(text, source), Timer()
    optimiser.optimise(func, args.passes.replace(",", " ").split(), targets.host(), [timer])
    text = to_text(func, constants=True)
    if args.json:
        print_json({"passes": [{"name": k, "ms": s * 1000} for k, s in timer.stages], "text": text})
    else:
        print(text, end="")
    for name, seconds in timer.stages if args.timing else ():
        print(f"{seconds * 1000:9.2f} ms  {name}", file=sys.stderr)
