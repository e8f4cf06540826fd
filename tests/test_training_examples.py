"""The training examples learn the real digits, in a process that cannot import TensorFlow."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import tfnative as tn

EXAMPLES = Path(__file__).parent.parent / "examples"
WITHOUT_TENSORFLOW = """
import runpy, sys
sys.modules["tensorflow"] = None
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def accuracies(example, *arguments):
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, EXAMPLES / example, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    counts = re.findall(r"(\d+) of (\d+) held-out", done.stdout)
    return [int(right) / int(total) for right, total in counts]


@pytest.mark.slow
def test_the_recurrent_classifier_learns(tmp_path):
    [accuracy] = accuracies("train_recurrent.py", "--checkpoint", tmp_path / "gru")
    assert accuracy >= 0.95
    assert "gates/w" in tn.CheckpointReader(tmp_path / "gru")


@pytest.mark.slow
def test_fine_tuning_learns_mirrored_digits():
    before, after = accuracies("fine_tune.py")
    assert before < 0.6
    assert after >= 0.95
