import re

import numpy as np
import pytest

from opdef.nn import functional as F
from support.backends import assert_same
from support.gradients import finite_differences

X = np.random.default_rng(0).normal(size=(1, 4, 4, 4))


def test_channel_order(on):
    assert on(F.pixel_unshuffle, np.arange(8).reshape(1, 2, 2, 2), 2).ravel().tolist() == list(range(8))
    out = on(F.pixel_unshuffle, np.arange(1, 13).reshape(1, 2, 2, 3), 2, "NHWC")
    assert out.tolist() == [[[[1, 4, 7, 10, 2, 5, 8, 11, 3, 6, 9, 12]]]]


def test_an_empty_batch(on):
    assert on(F.pixel_unshuffle, np.zeros((0, 1, 4, 4)), 2).shape == (0, 4, 2, 2)
    assert on(F.pixel_shuffle, np.zeros((0, 4, 2, 2)), 2).shape == (0, 1, 4, 4)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int32", "int64", "uint8", "bool", "complex128"])
def test_shuffle_is_the_inverse_in_every_dtype(on, dtype):
    x = (abs(X) * 9).astype(dtype).transpose(0, 3, 2, 1)
    assert_same(on(F.pixel_shuffle, on(F.pixel_unshuffle, x, 2, "NHWC"), 2, "NHWC"), x)


def test_the_result_is_never_a_view():
    assert not np.shares_memory(F.pixel_unshuffle(X, 1), X)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("name", ["pixel_unshuffle", "pixel_shuffle"])
def test_gradients_agree_with_finite_differences(name, layout):
    function = getattr(F, name)
    weights = np.random.default_rng(1).normal(size=function(X, 2, layout).shape)
    numeric = finite_differences(lambda x: function(x, 2, layout), X, weights)
    np.testing.assert_allclose(getattr(F, name + "_grad")(weights, 2, layout), numeric, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "tensor", "factor"),
    [
        ("pixel_unshuffle", "x", "downscale_factor"),
        ("pixel_unshuffle_grad", "out_grad", "downscale_factor"),
        ("pixel_shuffle", "x", "upscale_factor"),
        ("pixel_shuffle_grad", "out_grad", "upscale_factor"),
    ],
)
def test_bad_arguments_are_named(name, tensor, factor):
    function = getattr(F, name)
    for value in 2.0, True, "2", None:
        with pytest.raises(TypeError, match=re.escape(f"{factor} must be an integer, but got {value!r}")):
            function(X, value)
    for value in 0, -2, 3:
        with pytest.raises(ValueError, match=f"{factor}.*{value}"):
            function(X, value)
    with pytest.raises(ValueError, match="data_format must be one of 'NCHW', 'NHWC', but got 'nchw'"):
        function(X, 2, "nchw")
    for x in X[0], X[None]:
        with pytest.raises(ValueError, match=f"^{tensor} must be 4-D"):
            function(x, 2)
