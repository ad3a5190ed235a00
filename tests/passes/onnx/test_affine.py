import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.onnx_rewrites import Optimised, graph, weights

NORM = dict(zip("somv", weights(4, 4) * np.float32([[1], [-1], [-1], [1]]), strict=True))


@given(
    layer=st.sampled_from(["Conv", "ConvTranspose"]),
    groups=st.sampled_from([1, 2, 4]),
    bias=st.booleans(),
    follower=st.sampled_from(["Add(t, k)", "Add(k, t)", "Sub(t, k)", "Sub(k, t)", "Mul(k, t)", "Div(t, k)"]),
    shape=st.lists(st.sampled_from([1, 4]), max_size=5),
)
def test_a_convolution_takes_in_exactly_the_per_channel_constants(layer, groups, bias, follower, shape):
    body = f"t = {layer}<group = {groups}>(x, w{', b' * bias}) y = {follower}"
    model = graph("float[4,4,4,4] x", body, w=weights(4, 4 // groups, 1, 1), b=weights(4), k=weights(*shape))
    per_channel = len(shape) <= 4 and np.broadcast_shapes(shape, (1, 4, 1, 1)) == (1, 4, 1, 1)
    assert (Optimised(model).ops == [layer]) == (per_channel and follower != "Sub(k, t)")


@pytest.mark.parametrize("opset", [7, 9, 14, 15, 22])
@pytest.mark.parametrize("layer", ["Conv", "ConvTranspose"])
def test_batch_norm_folds_into_a_grouped_layer_in_every_opset(layer, opset):
    body = f"t = {layer}<group = 2>(x, w) y = BatchNormalization<epsilon = 0.25>(t, s, o, m, v)"
    assert Optimised(graph("float[N,4,5] x", body, opset=opset, w=weights(4, 2, 2), **NORM)).ops == [layer]


@given(
    flags=st.tuples(st.integers(0, 1), st.integers(0, 1)),
    factors=st.tuples(st.sampled_from([1.0, -0.5]), st.sampled_from([1.0, 0.0, 3.0])),
    bias=st.sampled_from([None, (), (4,), (4, 1), (1, 4), (4, 4)]),
    follower=st.sampled_from(["BatchNormalization(t, s, o, m, v)", "Mul(t, s)", "Sub(t, s)", "Add(s, t)"]),
)
def test_gemm_keeps_its_factors_and_transpositions(flags, factors, bias, follower):
    attrs = "transA = {}, transB = {}, alpha = {}, beta = {}".format(*flags, *factors)
    body = f"t = Gemm<{attrs}>(x, w{'' if bias is None else ', c'}) y = {follower}"
    model = graph("float[4,4] x", body, w=weights(4, 4), c=weights(*bias or ()), **NORM)
    assert Optimised(model).ops == ["Gemm"]


@pytest.mark.parametrize(("x", "ops"), [("4,4", ["Gemm"]), ("4,4,4", ["MatMul", "BatchNormalization"])])
def test_batch_norm_folds_into_matmul_only_where_its_channels_are_the_columns(x, ops):
    body = "t = MatMul(x, w) y = BatchNormalization(t, s, o, m, v)"
    assert Optimised(graph(f"float[{x}] x", body, w=weights(4, 4), **NORM)).ops == ops


def test_a_reshape_that_regroups_the_columns_stops_the_fold():
    body = "t = Gemm(x, w) r = Reshape(t, shape) y = Mul(r, k)"
    model = graph("float[2,4] x", body, w=weights(4, 4), shape=[4, 2], k=weights(2))
    assert "Mul" in Optimised(model).ops


def test_batch_norm_takes_in_the_scale_and_shift_after_it():
    body = "t = BatchNormalization(x, s, o, m, v) u = Mul(t, k) y = Add(u, k)"
    assert Optimised(graph("float[2,4,4] x", body, k=weights(4, 1), **NORM)).ops == ["BatchNormalization"]


def test_asking_for_running_statistics_means_training_before_opset_14():
    body = "t = Conv(x, w) y, a, b, c, d = BatchNormalization(t, s, o, m, v)"
    result = Optimised(graph("float[2,4,5] x", body, opset=9, w=weights(4, 4, 1), **NORM))
    assert result.ops == ["Conv", "BatchNormalization"]


@pytest.mark.parametrize("follower", ["Div(t, zero)", "Mul(t, huge)", "BatchNormalization(t, s, o, m, bad)"])
def test_a_fold_that_is_not_finite_is_refused(follower):
    constants = {"w": weights(4, 4, 1) * 8, "zero": 0.0, "huge": 3e38, "bad": -weights(4)}
    result = Optimised(graph("float[2,4,5] x", f"t = Conv(x, w) y = {follower}", **constants, **NORM))
    assert "would not be finite" in result.refusals


def test_half_precision_weights_are_not_rounded_again():
    constants = {"w": weights(4, 4, 1, dtype=np.float16), "k": weights(4, 1, dtype=np.float16)}
    result = Optimised(graph("float16[2,4,5] x", "t = Conv(x, w) y = Mul(t, k)", **constants))
    assert "W is float16" in result.refusals


@pytest.mark.parametrize(("size", "folds"), [(4, 1), (600, 0)])
def test_large_shared_weights_are_not_copied(size, folds):
    body = "t = MatMul(x, w) u = MatMul(z, w) y = Mul(t, k) y2 = Neg(u)"
    model = graph(f"float[1,{size}] x, float[1,{size}] z", body, w=weights(size, size) / size, k=2.0)
    assert Optimised(model).rules.count("fold_matmul_mul") == folds


@pytest.mark.parametrize("layer", ["Conv(x, w)", "Conv(x, w, o)", "ConvTranspose(x, w, o)"])
def test_a_half_precision_batch_norm_folds(layer):
    constants = {
        name: array.astype("float16") for name, array in (NORM | {"w": weights(4, 4, 2) / 8}).items()
    }
    model = graph("float16[N,4,5] x", f"t = {layer} y = BatchNormalization(t, s, o, m, v)", **constants)
    assert len(Optimised(model, tolerance=5e-3).ops) == 1


def test_statistics_that_a_training_batch_norm_updates_are_not_constant():
    body = """y, a, b = BatchNormalization<training_mode = 1>(x, s, o, m, v)
        t = Conv(y, w) y2 = BatchNormalization(t, s, o, m, v)"""
    result = Optimised(graph("float[2,4,5] x", body, w=weights(4, 4, 1), **NORM))
    assert result.ops == ["BatchNormalization", "Conv", "BatchNormalization"]


def test_a_copy_of_running_statistics_stays():
    body = "y, a, b = BatchNormalization<training_mode = 1>(x, s, o, m, v) y2 = Identity(a)"
    assert Optimised(graph("float[2,4,5] x", body, **NORM)).ops == ["BatchNormalization", "Identity"]
