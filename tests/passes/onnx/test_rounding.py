"""Rewrites that are right over the reals, but would change what a model gives."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opdef
from support.onnx_rewrites import Optimised, graph, session, weights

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


BOX = {"w": np.ones((1, 1, 5, 5), "float32"), "n": 25.0}
ONES = {"x": np.ones((1, 1, 8, 8), "float32")}


@pytest.mark.parametrize("select", ["MaxPool<kernel_shape = [2, 2]>(d)", "ReduceMin(d)", "Resize(d, , s)"])
def test_a_step_is_seen_behind_an_op_that_selects_elements(select):
    body = f"t = Conv(x, w) d = Div(t, n) m = {select} y = Floor(m)"
    model = graph("float[1,1,8,8] x", body, **BOX, s=[1.0, 1.0, 2.0, 2.0])
    assert "magnify" in Optimised(model, ONES, tolerance=0).refusals


def with_function(main, body):
    header = '<ir_version: 10, opset_import: ["": 17, "local": 1]>'
    model = onnx.parser.parse_model(
        f"{header} g (float[1,1,8,8] x) => (float[?,?,?,?] y) {{ {main} }}"
        f'<domain: "local", opset_import: ["": 17]> F (a) => (b) {{ {body} }}'
    )
    constants = (onnx.numpy_helper.from_array(np.float32(data), name) for name, data in BOX.items())
    model.graph.initializer.extend(constants)
    return model


@pytest.mark.parametrize(
    ("main", "body"),
    [
        ("t = Conv(x, w) d = Div(t, n) y = local.F(d)", "b = Floor(a)"),
        ("t = Conv(x, w) d = Div(t, n) e = local.F(d) y = Floor(e)", "b = Abs(a)"),
    ],
)
def test_a_step_or_a_pole_is_seen_across_a_local_function(main, body):
    assert "magnify" in Optimised(with_function(main, body), ONES, tolerance=0).refusals


def test_a_function_keeps_the_sign_of_a_zero_that_its_caller_divides_by():
    body = "z = Constant<value = float {0}>() c = Neg(a) b = Add(c, z)"
    result = opdef.optimize(with_function("e = local.F(x) y = Reciprocal(e)", body), verify=False)
    (y,) = session(result.model.to_proto()).run(None, {"x": np.zeros_like(ONES["x"])})
    assert (y == np.inf).all()


def test_a_smooth_function_stops_no_fold():
    result = Optimised(with_function("t = Conv(x, w) d = Div(t, n) y = local.F(d)", "b = Abs(a)"))
    assert result.ops == ["Conv", "F"]


@pytest.mark.parametrize(
    "body",
    [
        "h = Cast<to = 10>(x) m = Mul(h, one) y = Cast<to = 1>(m)",
        "h = Cast<to = 10>(x) m = Mul(h, big) t = Transpose(m) u = Transpose(t) y = Div(u, big)",
    ],
)
def test_exact_passes_move_no_float16_rounding(body):
    model = graph("float[N,4] x", body, one=np.float16(1), big=np.float16(30000))
    assert "bit for bit" in Optimised(model, passes="exact", tolerance=None).refusals


def test_exact_passes_keep_a_pooled_window_of_minus_infinity():
    body = "p = Pad(x, pads, low) y = MaxPool<kernel_shape = [2, 2]>(p)"
    model = graph("float[1,1,5,5] x", body, pads=[0, 0, 1, 1, 0, 0, 1, 1], low=-np.inf)
    masked = {"x": np.full((1, 1, 5, 5), -np.inf, "float32")}
    assert Optimised(model, masked, passes="exact", tolerance=None).ops == ["Pad", "MaxPool"]
