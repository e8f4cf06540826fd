"""Projective transforms agree with TensorFlow."""

import numpy as np
import pytest

from helpers.gradient_oracle import Table
from helpers.oracle import Case, check_all, floats, ints

V2, V3 = "ImageProjectiveTransformV2", "ImageProjectiveTransformV3"
IMAGES = floats(2, 5, 4, 3)
TURNS = np.float32([[0.8, -0.6, 1.5, 0.6, 0.8, -1, 0, 0], [3, 1, -9.5, -2, 2.5, 3, 0.02, -0.03]])
HORIZON = np.float32([[1, 0, 0, 0, 1, 0, -0.5, 0]])


@pytest.mark.slow
def test_transforms():
    check_all(
        [
            *(
                Case(V3, IMAGES, TURNS, [6, 7], 0.5, interpolation=how, fill_mode=mode)
                for how in ("NEAREST", "BILINEAR")
                for mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST")
            ),
            Case(
                V3, IMAGES[:, :1], HORIZON, [2, 4], 9.0, interpolation="NEAREST", fill_mode="WRAP"
            ),
            Case(
                V2,
                ints(2, 5, 4, 1, low=0, high=256, dtype=np.uint8),
                TURNS[:1],
                [5, 4],
                interpolation="BILINEAR",
            ),
            Case(V2, IMAGES[:1], TURNS, [5, 4], interpolation="NEAREST"),
            Case(V2, IMAGES, TURNS, [0, 4], interpolation="NEAREST"),
        ]
    )


def test_gradients():
    rows = [
        Case(V3, IMAGES, TURNS, [6, 7], 0.5, interpolation="BILINEAR", fill_mode="REFLECT"),
        Case(V2, IMAGES, TURNS[:1], [5, 4], interpolation="NEAREST"),
    ]
    Table(rows).check("unknown")
