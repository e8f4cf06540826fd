"""The limits of docs/limits.md hold in a process that has little memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from helpers.oversized import CASES


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    # Each thread of NumPy's BLAS would reserve address space.
    env = os.environ | {
        "OPENBLAS_NUM_THREADS": "1",
        "TFNATIVE_CACHE_DIR": str(tmp_path_factory.mktemp("cache")),
    }
    command = [sys.executable, "-m", "helpers.oversized"]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parent, env=env))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce RLIMIT_AS")
@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_the_outcome_under_a_memory_cap(outcomes, name):
    _, expected, *words = CASES[name]
    found, *message = outcomes[name]
    assert found == expected, message
    assert all(each in message[0] for each in words), message
