import numpy as np
import pytest

from opdef.nn import functional as F
from support.backends import assert_same
from support.gradients import finite_differences

X = np.random.default_rng(0).integers(-9, 9, (3, 2, 4))


def test_a_matrix_gives_one_element_of_its_own_dtype(on):
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    assert_same(on(F.trace, x), np.array([4], np.int32))
    assert on(F.trace_grad, x, np.array([7]), 1).tolist() == [[0, 7, 0], [0, 0, 7]]


@pytest.mark.parametrize(
    ("offset", "axis1", "axis2"), [(0, 0, 1), (1, -1, 0), (-2, 0, 2), (5, 1, 2), (-5, 2, 1)]
)
def test_values_and_gradients(on, offset, axis1, axis2):
    x, options = X.astype(np.float64), (offset, axis1, axis2)
    out = on(F.trace, x, *options)
    assert_same(out, np.trace(x, *options))
    weights = np.arange(1.0, out.size + 1)
    numeric = finite_differences(lambda x: np.trace(x, *options), x, weights)
    np.testing.assert_allclose(on(F.trace_grad, x, weights, *options), numeric, atol=1e-6)


def test_arguments_are_checked_first():
    with pytest.raises(ValueError, match="axis2 is out of range"):
        F.trace(X, 0, 0, 3)
    with pytest.raises(ValueError, match=r"out_grad must have the shape \(4,\), but got \(1,\)"):
        F.trace_grad(X, [1.0])
