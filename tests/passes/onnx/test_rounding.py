"""Rewrites that are right over the reals, but would change what a model gives."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.onnx_rewrites import Optimised, graph, weights

EDGES = np.float32([[np.nan, np.inf], [-np.inf, -0.0], [0.0, 1e-40], [1.0, 0.3]])
LAYERS = {"Gemm(x, w, c)": (2,), "Conv(u, f, c)": (2, 1), "BatchNormalization(x, s, c, z, s)": (2,)}


def layer_model(layer, rest, c, **constants):
    body = f"u = Unsqueeze(x, last) t = {layer} {rest}"
    eye = -np.eye(2, dtype="float32")
    fixed = {"w": eye, "f": eye[..., None], "c": [c, c], "s": [1.0, 1.0], "z": [0.0, 0.0], "last": [2]}
    return graph("float[N,2] x", body, **fixed, **constants)


@pytest.mark.parametrize("layer", LAYERS)
def test_an_epsilon_is_not_merged_into_a_bias_that_absorbs_it(layer):
    model = layer_model(layer, "a = Add(t, eps) y = ReduceSum(a)", 1.0, eps=1e-8)
    assert "absorbed" in Optimised(model, {"x": np.ones((1, 2), "float32")}, tolerance=0).refusals


@pytest.mark.parametrize("layer", [*LAYERS, "MatMul(x, w)"])
@pytest.mark.parametrize("between", ["b = Identity(a)", "b = Mul(a, tiny)"])
def test_a_number_that_is_added_to_round_stays(layer, between):
    magic, tiny = 12582912.0, 2.0**-20
    back = magic * tiny if "Mul" in between else magic
    rest = f"a = Add(t, magic) {between} y = Sub(b, back)"
    result = Optimised(layer_model(layer, rest, 0.3, magic=magic, tiny=tiny, back=back), tolerance=0)
    assert {"Add", "Sub"} <= set(result.ops)


@pytest.mark.parametrize("step", ["Equal(d, one)", "Floor(d)", "Cast<to = 6>(d)", "Log(d)", "Div(one, d)"])
def test_nothing_rounds_in_front_of_a_step_or_a_pole(step):
    body = f"t = Conv(x, w) d = Div(t, n) y = {step}"
    model = graph("float[1,1,8,8] x", body, w=np.ones((1, 1, 5, 5), "float32"), n=25.0, one=1.0)
    assert "magnify" in Optimised(model, {"x": np.ones((1, 1, 8, 8), "float32")}, tolerance=0).refusals


def test_the_sign_of_a_zero_is_followed_through_a_reduction():
    body = "t = Add(x, zero) m = ReduceMax<axes = [1]>(t) y = Reciprocal(m)"
    result = Optimised(graph("float[N,1] x", body, zero=0.0), {"x": np.float32([[-0.0]])})
    assert "-0.0" in result.refusals


def test_log_of_softmax_keeps_its_minus_infinity_by_default():
    masked = {"x": np.float32([[0, 1, -1e9]])}
    assert Optimised(graph("float[N,3] x", "t = Softmax(x) y = Log(t)"), masked).ops == ["Softmax", "Log"]


@pytest.mark.parametrize("pool", ["AveragePool", "MaxPool"])
@pytest.mark.parametrize("width", [0, 2])
def test_padding_stays_in_front_of_a_pool_whose_input_may_be_short(pool, width):
    body = f"t = Pad(x, p, c) y = {pool}<kernel_shape = [5], strides = [2]>(t)"
    model = graph("float[1,1,W] x", body, p=[0, 0, 2, 0, 0, 2], c=0.0 if pool[0] == "A" else -np.inf)
    assert Optimised(model, sizes={"W": width}).ops == ["Pad", pool]


STEPS = [
    "Add({}, zero)", "Add({}, minus_zero)", "Sub({}, zero)", "Sub({}, minus_zero)", "Mul({}, one)", "Neg({})",
    "Mul({}, third)", "Add({}, third)", "Relu({})", "Clip({}, minus_zero)", "Clip({}, minus, zero)",
    'Clip({}, "", minus_zero)', "Clip({}, zero, one)", "MatMul({}, w)", "Gemm({}, w, b)", "Pow({}, one)",
    "BatchNormalization({}, b, b, b, b)", "Identity({})",
]  # fmt: skip
NUMBERS = {"zero": 0.0, "minus_zero": -0.0, "one": 1.0, "minus": -1.0, "third": 1 / 3}


@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=4))
def test_the_exact_passes_keep_every_bit(steps):
    body = " ".join(f"t{at + 1} = {step.format(f't{at}')}" for at, step in enumerate(steps))
    body = f"t0 = Identity(x) {body} y = Identity(t{len(steps)})"
    model = graph("float[N,2] x", body, w=weights(2, 2), b=weights(2), **NUMBERS)
    Optimised(model, {"x": EDGES}, passes="exact", tolerance=None)


@pytest.mark.parametrize(("dtype", "zero"), [("int32", np.int32(0)), ("float", np.float32(-0.0))])
def test_the_exact_passes_drop_a_zero_that_changes_no_bit(dtype, zero):
    model = graph(f"{dtype}[3] x", "t = Add(x, zero) y = Neg(t)", zero=zero)
    assert Optimised(model, passes="exact", tolerance=None).ops == ["Neg"]
