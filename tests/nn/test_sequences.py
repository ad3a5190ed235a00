import re

import numpy as np
import pytest

from opdef.nn import functional as F
from support.backends import assert_same
from support.gradients import finite_differences

X = np.random.default_rng(0).permutation(9 * 7 * 2).reshape(1, 9, 7, 2).astype(np.float64)
EDGES = {"rows": [0, 4, 9], "cols": [0, 2, 5, 7]}


@pytest.mark.parametrize("pseudo_random", [False, True])
def test_the_returned_sequences_are_accepted_back(on, pseudo_random):
    out, rows, cols = on(F.fractional_max_pool, X, [1, 1.44, 2.2, 1], pseudo_random, True)
    assert out.shape == (1, 6, 3, 2) and set(np.diff(rows)) == {1, 2} and set(np.diff(cols)) == {2, 3}
    assert_same(on(F.fractional_max_pool, X, overlapping=True, rows=rows, cols=cols.tolist())[0], out)


@pytest.mark.parametrize("overlapping", [False, True])
def test_gradients_agree_with_finite_differences(overlapping):
    weights, options = (
        np.random.default_rng(0).normal(size=(1, 2, 3, 2)),
        {"overlapping": overlapping, **EDGES},
    )
    numeric = finite_differences(lambda x: F.fractional_max_pool(x, **options)[0], X, weights)
    np.testing.assert_allclose(F.fractional_max_pool_grad(X, weights, **options), numeric, atol=1e-6)


@pytest.mark.parametrize(
    ("values", "out", "x_grad"), [([1, np.nan], np.nan, [0, 5]), ([-np.inf] * 2, -np.inf, [5, 0])]
)
def test_inputs_that_tensorflow_gets_wrong(on, values, out, x_grad):
    x = np.reshape(values, (1, 1, 2, 1))
    pooled, rows, cols = on(F.fractional_max_pool, x, (1, 2))
    np.testing.assert_equal(pooled.item(), out)
    assert on(F.fractional_max_pool_grad, x, np.full_like(pooled, 5), rows, cols).ravel().tolist() == x_grad


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "pooling_ratio must be given"),
        ({"pooling_ratio": 0.5}, "pooling_ratio must be at least 1, but got 0.5"),
        ({"pooling_ratio": np.nan}, "pooling_ratio must be at least 1, but got nan"),
        ({"pooling_ratio": 8}, "pooling_ratio must not exceed the input, but got 8"),
        ({"pooling_ratio": [2, 2, 2, 1]}, "1 for the batch and the channels, but got [2, 2, 2, 1]"),
        ({"pooling_ratio": [2, 2, 2]}, "1, 2 or 4 entries"),
        ({"pooling_ratio": 2, **EDGES}, "pooling_ratio gives 4 rows"),
        ({"rows": [0, 9]}, "rows and cols must be given together"),
        (EDGES | {"rows": [0, 4, 10]}, "rows must rise strictly from 0 to 9, but got [ 0  4 10]"),
        (EDGES | {"cols": [0, 2, 2, 7]}, "cols must rise strictly from 0 to 7"),
        (EDGES | {"cols": [7]}, "cols must list two or more edges"),
        (EDGES | {"cols": [0.0, 7.0]}, "cols must be an array of integers"),
        ({"x": X[0], "pooling_ratio": 2}, "x must be 4-D"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        F.fractional_max_pool(**{"x": X} | options)


def test_a_gradient_of_the_wrong_shape_is_refused():
    with pytest.raises(
        ValueError, match=re.escape("out_grad must have the shape (1, 2, 3, 2), but got (1, 9, 7, 2)")
    ):
        F.fractional_max_pool_grad(X, X, **EDGES)
