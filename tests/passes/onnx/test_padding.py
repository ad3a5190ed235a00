import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.onnx_rewrites import Optimised, graph, weights

X = "float[1,2,6,7] x"
MARGINS = st.lists(st.integers(0, 2), min_size=4, max_size=4)


def spatial(pads):
    return [0, 0, *pads[:2], 0, 0, *pads[2:]]


@given(pads=MARGINS, own=MARGINS, stride=st.integers(1, 3), dilation=st.integers(1, 2))
def test_conv_takes_in_zero_padding(pads, own, stride, dilation):
    attrs = f"pads = {own}, strides = [{stride}, 1], dilations = [1, {dilation}]"
    model = graph(X, f"t = Pad(x, p) y = Conv<{attrs}>(t, w)", p=spatial(pads), w=weights(2, 2, 3, 2))
    assert Optimised(model).ops == ["Conv"]


@given(
    pads=MARGINS,
    own=st.just([0] * 4) | MARGINS,
    op=st.sampled_from(["AveragePool<", "AveragePool<count_include_pad = 1, ", "MaxPool<"]),
    value=st.sampled_from([0.0, -np.inf]),
    stride=st.integers(1, 3),
    ceil=st.sampled_from([0, 0, 1]),
)
def test_pooling_never_changes(pads, own, op, value, stride, ceil):
    attrs = f"kernel_shape = [3, 4], pads = {own}, strides = [{stride}, 2], ceil_mode = {ceil}"
    Optimised(graph(X, f"t = Pad(x, p, c) y = {op}{attrs}>(t)", opset=19, p=spatial(pads), c=value))


@pytest.mark.parametrize(
    ("pad", "opset", "p", "folds"),
    [
        ("Pad<pads = [0, 0, 1, 2, 0, 0, 0, 1]>(x)", 7, [0], True),
        ("Pad<pads = [0, 0, 1, 2, 0, 0, 0, 1], value = 1.0>(x)", 7, [0], False),
        ('Pad(x, p, "", last)', 18, [1, 2], True),
        ('Pad<mode = "reflect">(x, p)', 17, spatial([1, 1, 1, 1]), False),
        ("Pad(x, p)", 17, spatial([1, -1, 1, 1]), False),
        ("Pad(x, p)", 17, [1, 0, 1, 1, 0, 0, 1, 1], False),
    ],
)
def test_which_pads_fold_into_conv(pad, opset, p, folds):
    body = f't = {pad} y = Conv<auto_pad = "VALID">(t, w)'
    model = graph(X, body, opset=opset, p=p, last=[-1], w=weights(2, 2, 2, 2))
    assert (Optimised(model).ops == ["Conv"]) == folds


@pytest.mark.parametrize(("outputs", "folds"), [("y", True), ("y, y2", False)])
def test_max_pool_takes_in_minus_infinity_unless_its_indices_are_used(outputs, folds):
    body = f"t = Pad(x, p, c) {outputs} = MaxPool<kernel_shape = [2, 2]>(t)"
    assert (Optimised(graph(X, body, p=spatial([1, 1, 0, 1]), c=-np.inf)).ops == ["MaxPool"]) == folds


def test_a_kernel_wider_than_the_padded_input_keeps_its_pad():
    body = "t = Pad(x, p) y = AveragePool<kernel_shape = [2, 3], strides = [2, 2]>(t)"
    assert "fits" in Optimised(graph("float[1,1,2,1] x", body, p=spatial([1, 0, 1, 1]))).refusals
