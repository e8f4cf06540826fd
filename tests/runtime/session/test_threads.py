"""Sessions under many threads, closing during a run, the idle pool, and fork."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tfnative as tn
from helpers.plain_graphs import Nodes
from helpers.processes import wait_until
from tfnative import errors
from tfnative.protos.schema import RunOptions
from tfnative.runtime.jit import variables
from tfnative.runtime.session.session import executor_of

WEIGHTS = np.random.default_rng(0).integers(-3, 4, (256, 256)).astype(np.float32)
SQUARE = np.einsum("ij,jk", WEIGHTS, WEIGHTS)
TASKS = Path("/proc/self/task")
linux_only = pytest.mark.skipif(not TASKS.exists(), reason="it looks at threads through /proc")


def product_graph():
    g = Nodes()
    g.op("MatMul", g.placeholder("x"), g.constant(WEIGHTS), name="y")
    return g.graph()


def multiply(session, rows=256):
    assert np.array_equal(session.run("y:0", {"x": WEIGHTS[:rows]}), SQUARE[:rows])


def test_many_threads_share_a_session_from_its_first_run():
    with tn.Session(product_graph(), threads=3) as session, ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda rows: multiply(session, rows), range(256)))


def test_runs_either_finish_or_are_refused_when_the_session_closes():
    session, finished = tn.Session(product_graph(), threads=2), []

    def work():
        with pytest.raises(errors.FailedPreconditionError, match="closed"):
            while True:
                finished.append(multiply(session))

    with ThreadPoolExecutor(4) as threads:
        futures = [threads.submit(work) for _ in range(4)]
        wait_until(lambda: len(finished) > 20 or any(each.done() for each in futures))
        session.close()
    assert [each.result() for each in futures] == [None] * 4


def _spinning(milliseconds):
    """A session with a variable, and a thread that holds it in an endless loop until a timeout."""
    g = Nodes()
    cell = g.op("VariableV2", name="cell", dtype=np.float32, shape=())
    g.op("Assign", cell, g.constant(1), name="set")
    graph = g.graph()
    start = graph.operation("set").output(0)
    [y] = graph.while_loop([start], lambda g, a: a[0] > 0.0, lambda g, a: a, name="spin")
    session = tn.Session(graph)
    runner = session.runner().fetch(y).set_options(RunOptions(timeout_in_ms=milliseconds))
    thread = threading.Thread(
        target=pytest.raises, args=(errors.DeadlineExceededError, runner.run), daemon=True
    )
    thread.start()
    wait_until(lambda: executor_of(session).lifetime.settings.running or not thread.is_alive())
    return session, thread


def test_closing_waits_for_runs_and_the_graph_for_its_sessions():
    session, thread = _spinning(200)
    closing = threading.Thread(target=session.graph.close)
    closing.start()
    assert session.graph.operation("set") is not None
    session.close()
    assert not executor_of(session).lifetime.settings.running
    closing.join()
    thread.join()
    with pytest.raises(errors.FailedPreconditionError):
        session.graph.operation("set")


def _threads():
    return {each.name for each in TASKS.iterdir()}


def _activity(thread):
    lines = (TASKS / thread / "status").read_text().splitlines()
    return [
        line.split()[1] for line in lines if line.startswith("State") or "ctxt_switches" in line
    ]


def idle_pool():
    before = _threads()
    with tn.Session(product_graph(), threads=1) as session:
        multiply(session)
        assert _threads() == before
    with tn.Session(product_graph(), threads=3) as session:
        multiply(session)
        workers = sorted(_threads() - before)
        assert len(workers) == 2
        wait_until(lambda: all(_activity(each)[0] == "S" for each in workers))
        asleep = list(map(_activity, workers))
        time.sleep(0.05)
        assert list(map(_activity, workers)) == asleep  # so they do not poll either
        multiply(session)
        wait_until(lambda: list(map(_activity, workers)) != asleep)


def pool_affinity():
    before, everywhere = _threads(), os.sched_getaffinity(0)
    session, first = tn.Session(product_graph(), threads=3), {min(everywhere)}

    def workers_get(cpus):
        multiply(session)
        return [os.sched_getaffinity(int(x)) for x in _threads() - before] == [cpus] * 2

    with ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, first)) as pinned:
        before.add(str(pinned.submit(threading.get_native_id).result()))
        assert pinned.submit(workers_get, everywhere).result()
    for cpus in first, everywhere:
        os.sched_setaffinity(0, cpus)
        wait_until(lambda cpus=cpus: workers_get(cpus))


def forked_child():
    variables.FORK_PATIENCE_NANOSECONDS = 10**6
    session = tn.Session(product_graph(), threads=3)
    multiply(session)
    busy, _ = _spinning(10**6)
    wait_until(lambda: all(cell.native.lock for cell in busy._variables.cells()[:-1]))
    if (child := os.fork()) == 0:
        signal.alarm(60)
        assert len(_threads()) == 1
        found = session.run("y:0", {"x": WEIGHTS})
        assert len(_threads()) == 3 and np.array_equal(found, SQUARE)
        multiply(session, 5)
        with pytest.raises(errors.FailedPreconditionError):  # its writer never finished
            busy.run("cell:0")
        assert busy.run("set:0") == 1
        busy.close()
        os._exit(0)
    multiply(session)
    os._exit(os.waitpid(child, 0)[1] != 0)


@linux_only
@pytest.mark.parametrize("scenario", [idle_pool, pool_affinity, forked_child])
def test_in_a_fresh_process(scenario):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, __file__, scenario.__name__]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=environment)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    globals()[sys.argv[1]]()


def test_a_run_fits_the_stack_of_a_musl_thread():
    script = """
import threading, numpy as np, tfnative as tn
graph = tn.Graph()
x = graph.placeholder(np.float32, [64, 10880], name="x")
model = tn.Session(graph, threads=1).make_callable(graph.ops.softmax(graph.ops.softmax(x)), [x])
feed = np.zeros((64, 10880), np.float32)
model(feed)
threading.stack_size(128 << 10)
threading.Thread(target=lambda: print(round(float(model(feed).sum())))).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"64\n"
