"""Every optimiser takes the steps that TensorFlow's does."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from helpers.oracle import floats
from helpers.twins import tf1, twins
from tfnative.compiler.ops import OPS

SHAPE = (6, 3)
INDICES = np.array([4, 1, 4, 0, 4, 1], np.int32)  # with repeats, which step one after another
SCALARS = (
    {"lr": 0.1, "alpha": 0.3, "epsilon": 1e-3, "rho": 0.9, "momentum": 0.8, "global_step": 3}
    | {"beta": 0.7, "beta1": 0.9, "beta2": 0.99, "beta1_power": 0.81, "beta2_power": 0.95}
    | {"l1": 0.4, "l2": 0.2, "l2_shrinkage": 0.05, "lr_power": -0.5}
    | {"sign_decay": 0.6, "logbase": 1.1}
)
OPTIMIZERS = [name for name in dir(tf.raw_ops) if "Apply" in name and "Accumulator" not in name]


class Step:
    """One node with variables of its own. `changes` replace scalars or set attributes."""

    def __init__(self, op_type, dtype=np.float32, **changes):
        self.variables, self.feeds, inputs = [], {}, {}
        for number, arg in enumerate(op_def_registry.get(op_type).input_arg):
            if arg.is_ref or arg.type == tf.resource:
                low, high = {"var": (-2, 2), "mg": (-0.3, 0.3)}.get(arg.name, (1, 2))
                start = floats(*SHAPE, low=low, high=high, dtype=dtype, seed=number)
                self.variables.append(v := tf1.Variable(start, use_resource=not arg.is_ref))
                inputs[arg.name] = v._ref() if arg.is_ref else v.handle
            elif arg.name in SCALARS:
                value = changes.pop(arg.name, SCALARS[arg.name])
                value = np.asarray(value, np.int64 if arg.name == "global_step" else dtype)
                inputs[arg.name] = tf1.placeholder_with_default(value, None)
            else:
                value = INDICES if arg.name == "indices" else floats(*SHAPE, dtype=dtype)
                inputs[arg.name] = tf1.placeholder(value.dtype)
                self.feeds[inputs[arg.name]] = changes.pop(arg.name, value)
        self.node = getattr(tf.raw_ops, op_type)(**inputs, **changes)


def check_steps(t, steps):
    start = tf1.global_variables_initializer()
    t.theirs.run(start)
    t.ours.run_init()
    for _ in range(2):
        t.run([step.node for step in steps], {k: v for x in steps for k, v in x.feeds.items()})
    t.run([v._as_graph_element() for x in steps for v in x.variables])


def test_all_of_tensorflows_are_there():
    assert set(OPTIMIZERS) <= set(OPS)


@pytest.mark.parametrize("kind", ["Apply", "ResourceApply", "SparseApply", "ResourceSparseApply"])
@pytest.mark.slow
def test_steps(kind):
    with twins() as t:
        check_steps(t, [Step(name) for name in OPTIMIZERS if name.startswith(kind)])


def test_attributes_and_other_scalars():
    with twins() as t:
        nesterov = ["Momentum", "KerasMomentum", "Adam"]
        steps = [Step(f"ResourceApply{name}", use_nesterov=True) for name in nesterov]
        steps += [Step(name, update_slots=False) for name in ("ApplyAdagrad", "ApplyAdagradV2")]
        steps += [Step(name, multiply_linear_by_lr=True) for name in ("ApplyFtrl", "ApplyFtrlV2")]
        steps += [Step("ApplyFtrl", lr_power=-0.7), Step("SparseApplyMomentum", use_nesterov=True)]
        steps += [Step(name, l1=0) for name in ("ApplyProximalAdagrad", "ApplyAdagradDA")]
        check_steps(t, steps)


def test_other_dtypes_and_no_rows():
    with twins() as t:
        steps = [Step("ResourceApplyAdam", dtype) for dtype in (np.float16, np.float64)]
        steps += [Step("SparseApplyAdagrad", np.float64, indices=[5, 0], grad=floats(2, 3))]
        steps += [Step("SparseApplyMomentum", indices=[], grad=floats(0, 3))]
        check_steps(t, steps)


def test_bad_inputs():
    with twins() as t:
        steps = [
            Step("ApplyAdam", grad=floats(3, 6)),
            Step("ResourceApplyMomentum", lr=[0.1, 0.2]),
            Step("SparseApplyFtrl", lr=-1),
            Step("SparseApplyFtrlV2", lr_power=1),
            Step("ApplyProximalAdagrad", l2=-1),
            Step("SparseApplyAdagrad", indices=[6, 0, 0, 0, 0, 0]),
            Step("ResourceSparseApplyMomentum", indices=[-1, 0, 0, 0, 0, 0]),
            Step("SparseApplyRMSProp", indices=[1, 2]),
        ]
        start = tf1.global_variables_initializer()
        t.fails("FailedPreconditionError", steps[0].node, steps[0].feeds)
        t.run(start)
        for step in steps:
            t.fails("InvalidArgumentError", step.node, step.feeds)
