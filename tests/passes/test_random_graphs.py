"""A few of the random graphs; `python tests/fuzz.py graphs` runs as many as you like."""

import pytest

from helpers import compiling, random_graphs
from tfnative.runtime.tools.opt import PASSES


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_random_graph(seed):
    if not random_graphs.check(seed):
        pytest.skip("TensorFlow refuses this graph, or its numbers grow too large to compare")


def test_the_optional_passes_exist():
    assert set(compiling.OPTIONAL_PASSES) <= set(PASSES)
