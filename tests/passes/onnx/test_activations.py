import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.onnx_rewrites import Optimised, graph, weights
from support.versions import needs_onnxruntime

EDGES = {"x": np.array([np.nan, np.inf, -np.inf, 0, 3e38, -3e38], np.float32)}
CLAMPS = st.sampled_from(["Relu({})", "Clip({})", "Clip({}, {})", 'Clip({}, "", {})', "Clip({}, {}, {})"])


@given(
    first=CLAMPS, second=CLAMPS, bounds=st.tuples(*[st.sampled_from([-np.inf, -1, 0, 0.5, 2, np.inf])] * 4)
)
def test_any_two_clamps_become_one(first, second, bounds):
    body = f"t = {first.format(*'xab')} y = {second.format(*'tcd')}"
    model = graph("float[N] x", body, **dict(zip("abcd", map(np.float32, bounds), strict=True)))
    assert len(Optimised(model, EDGES, tolerance=0).ops) == 1


@pytest.mark.parametrize("clip", ["Clip<max = 1.5>(t)", "Clip<min = 0.5>(t)"])
def test_bounds_that_are_attributes(clip):
    assert Optimised(graph("float[N] x", f"t = Relu(x) y = {clip}", opset=9), EDGES).ops == ["Clip"]


@pytest.mark.filterwarnings("error")
def test_a_default_bound_may_lie_beyond_half_precision():
    model = graph("float16[8] x", "t = Relu(x) y = Clip<min = 0.1>(t)", opset=9)
    assert Optimised(model).ops == ["Clip"]


def test_integer_clamps():
    model = graph("int32[8] x", 't = Relu(x) y = Clip(t, "", k)', k=np.int32(1))
    assert Optimised(model).ops == ["Clip"]


@pytest.mark.parametrize("opset", [7, 11, 13])
@pytest.mark.parametrize("axis", ["", "<axis = 0>", "<axis = 1>"])
def test_log_softmax_keeps_the_meaning_of_axis(opset, axis):
    model = graph("float[2,3,4] x", f"t = Softmax{axis}(x) y = Log(t)", opset=opset)
    assert Optimised(model, passes="softmax_log").ops == ["LogSoftmax"]


@pytest.mark.parametrize(
    "logits", ["Mul(x, large)", "Div(x, small)", "Add(x, mask)", "MatMul(x, w)", "Exp(x)"]
)
def test_a_softmax_that_is_made_to_underflow_keeps_its_log(logits):
    body = f"u = {logits} v = Transpose(u) t = Softmax(v) y = Log(t)"
    model = graph("float[2,3] x", body, large=1000.0, small=1e-3, mask=[0, -1e9, 0.0], w=weights(3, 3) * 99)
    assert "underflow" in Optimised(model, passes="softmax_log").refusals


@pytest.mark.parametrize("logits", ["u = Transpose(x)", "v = Exp(x) u = Tanh(v)"])
def test_logits_that_the_model_does_not_enlarge_are_fused(logits):
    assert (
        Optimised(graph("float[2,3] x", f"{logits} t = Softmax(u) y = Log(t)"), passes="softmax_log").ops[-1]
        == "LogSoftmax"
    )


GELU = {"root": math.sqrt(2), "inverse": math.sqrt(0.5), "one": 1.0, "half": 0.5, "three": 3.0,
        "c": 0.044715, "d": math.sqrt(2 / math.pi)}  # fmt: skip
CURVES = [
    "u = Div(x, root) e = Erf(u)",
    "u = Mul(inverse, x) e = Erf(u)",
    "p = Pow(x, three) q = Mul(p, c) r = Add(x, q) u = Mul(d, r) e = Tanh(u)",
    "s = Mul(x, x) p = Mul(s, x) q = Mul(c, p) r = Add(q, x) u = Mul(d, r) e = Tanh(u)",
]
PRODUCTS = [
    "t = Mul(x, a) y = Mul(half, t)",
    "t = Mul(x, half) y = Mul(t, a)",
    "t = Mul(half, a) y = Mul(x, t)",
]


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize("product", PRODUCTS)
def test_each_way_to_write_gelu(curve, product):
    model = graph("float[40] x", f"{curve} a = Add(one, e) {product}", opset=20, **GELU)
    assert Optimised(model, tolerance=1e-5).ops == ["Gelu"]


@pytest.mark.parametrize(
    ("opset", "curve", "change"),
    [(19, CURVES[0], {}), (20, CURVES[0], {"half": [[0.5]]}), (20, CURVES[0], {"root": 1.414}),
     (20, "u = Div(root, x) e = Erf(u)", {}), (20, "u = Div(z, root) e = Erf(u)", {}),
     (20, CURVES[2], {"c": 0.05})],
)  # fmt: skip
def test_what_is_not_quite_gelu(opset, curve, change):
    body = f"{curve} a = Add(one, e) {PRODUCTS[0]}"
    assert "Gelu" not in Optimised(graph("float[4] x, float[4] z", body, opset=opset, **GELU | change)).ops


def layer_norm(x="2,3,3", first=(-1,), second=None, keep=1, square="Pow(d, two)", scale=(3,), bias=(3,)):
    body = f"""m = ReduceMean<keepdims = {keep}>(x, first) d = Sub(x, m) q = {square}
        v = ReduceMean(q, second) e = Add(eps, v) r = Sqrt(e) n = Div(d, r) g = Mul(s, n) y = Add(g, o)"""
    constants = {"two": 2.0, "eps": 0.01, "s": weights(*scale), "o": -weights(*bias)}
    return graph(f"float[{x}] x", body, opset=18, first=first, second=second or first, **constants)


@pytest.mark.parametrize(
    "form",
    [{}, {"square": "Mul(d, d)"}, {"x": "N,M,3"}, {"first": (2, 1), "scale": (3, 1)}, {"bias": (1, 1, 1)}],
)
def test_each_way_to_write_layer_norm(form):
    assert Optimised(layer_norm(**form)).ops == ["LayerNormalization"]


@pytest.mark.parametrize(
    "form", [{"first": (1,)}, {"second": (1,)}, {"x": "3,3,3", "keep": 0}, {"x": "2,3,N"}]
)
def test_what_is_not_quite_layer_norm(form):
    assert "LayerNormalization" not in Optimised(layer_norm(**form)).ops


@pytest.mark.parametrize("scale", [(3, 1), (1, 1, 1, 3)])
def test_a_scale_along_other_axes_stays_outside(scale):
    assert Optimised(layer_norm(scale=scale)).ops == ["LayerNormalization", "Mul", "Add"]


@needs_onnxruntime(
    "1.32",
    "an older onnxruntime's LayerNormalization loses the variance far from zero",
)
def test_layer_norm_stays_accurate_far_from_zero():
    far = {"x": (1024 + np.arange(18).reshape(2, 3, 3) * 0.25).astype(np.float32)}
    assert Optimised(layer_norm(), far, tolerance=1e-3).ops == ["LayerNormalization"]
