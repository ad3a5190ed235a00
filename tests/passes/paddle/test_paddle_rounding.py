"""Rewrites that are right over the reals, but would change what Paddle gives."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opdef
from opdef.passes import find_passes
from opdef.rewrite import apply_passes
from support.paddle_models import legacy_model, op
from support.paddle_oracle import run_in_paddle
from support.paddle_rewrites import binary, normal, number, optimise
from support.shared import SHARED, needs_shared

EDGES = np.float32([[np.nan, np.inf, -np.inf, -0.0], [0.0, 1.0, -2.5, 20.0]])
NUMBERS = {"zero": 0.0, "minus_zero": -0.0, "one": 1.0, "three": 3.0, "half": 0.5}
WEIGHTS = {name: number(value) for name, value in NUMBERS.items()}


def test_an_epsilon_is_not_merged_into_an_offset_that_absorbs_it(tmp_path):
    ops = [op("scale", "x", "a", scale=-1.0, bias=1.0), op("scale", "a", "y", bias=1e-8)]
    assert "absorbed" in optimise(tmp_path, ops, np.ones((2, 3), "float32")).refusals


@pytest.mark.parametrize(
    "first",
    [
        binary("add", "x", "zero", "a"),
        binary("mul", "x", "three", "a"),
        binary("pow", "x", "three", "a"),
        op("scale", "x", "a"),
    ],
    ids=lambda spec: spec.type,
)
def test_a_zero_keeps_its_sign_in_front_of_a_division(tmp_path, first):
    assert optimise(tmp_path, [first, op("reciprocal", "a", "y")], EDGES, WEIGHTS).ops[0] == first.type


def test_relu_stays_after_relu6_since_it_clears_nan(tmp_path):
    assert optimise(tmp_path, [op("relu6", "x", "a"), op("relu", "a", "y")], EDGES).ops == ["relu6", "relu"]


@pytest.mark.parametrize("shape", [(0, 3, 6), (2, 0, 6)])
@pytest.mark.parametrize(
    "ops",
    [
        [op("unsqueeze2", "x", "a", axes=[2]), op("unsqueeze2", "a", "y", axes=[2])],
        [op("reshape2", "x", "y", shape=[0, 0, 6])],
        [op("reshape2", "x", "a", shape=[0, 0, 2, 3]), op("reshape2", "a", "y", shape=[0, 0, 6])],
        [op("reshape2", "x", "a", shape=[0, 0, 1, 6]), op("squeeze2", "a", "y", axes=[2])],
        [
            op("flatten_contiguous_range", "x", "a", start_axis=0, stop_axis=1),
            op("unsqueeze2", "a", "y", axes=[0]),
        ],
    ],
)
def test_an_empty_tensor_keeps_its_shape(tmp_path, ops, shape):
    assert len(optimise(tmp_path, ops, normal(*shape), dynamic=(0, 1), pir=False).ops) <= len(ops)


STEPS = [
    *[(name, constant) for name in ("add", "sub", "mul", "div", "pow") for constant in NUMBERS],
    *[(name, None) for name in ("relu", "relu6", "scale", "assign")],
]


@settings(max_examples=settings().max_examples // 2)
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=3))
def test_the_exact_passes_keep_every_bit(tmp_path_factory, steps):
    names = ["x", *(f"v{at}" for at in range(len(steps)))]
    ops = [
        binary(name, x, constant, y) if constant else op(name, x, y)
        for (name, constant), x, y in zip(steps, names, names[1:], strict=False)
    ]
    path = legacy_model(tmp_path_factory.mktemp("exact"), ops, {"x": EDGES}, WEIGHTS)
    model = apply_passes(opdef.load(path), find_passes("exact", "paddle")).model
    (before,), (after,) = (
        run_in_paddle(one, {"x": EDGES}).values()
        for one in (path, opdef.save(model, path.with_stem("exact")))
    )
    assert [repr(one) for one in after.flat] == [repr(one) for one in before.flat]


@needs_shared
@pytest.mark.parametrize("flag", [True, False])
def test_an_if_on_a_constant_gives_way_to_its_branch(tmp_path, flag):
    model = opdef.load(SHARED / "paddle" / "models" / "cond.pir")
    for node in list(model.graph):
        if node.type == "if":
            constant = opdef.graph.Value(f"{node.label}.flag", opdef.graph.MetaTensor((), "bool"))
            constant.weight, model.graph.weights[constant] = opdef.graph.Weight(np.array(flag)), None
            node.inputs["cond"][0].replace_uses(constant)
    path, inputs = opdef.save(model, tmp_path / "model.json"), {"x": normal(2, 4)}
    result = apply_passes(opdef.load(path), find_passes("default", "paddle")).model
    assert "if" not in result.op_counts()
    before, after = (
        run_in_paddle(one, inputs) for one in (path, opdef.save(result, tmp_path / "after.json"))
    )
    np.testing.assert_allclose(list(after.values()), list(before.values()), atol=1e-5)
