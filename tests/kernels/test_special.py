import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opdef.kernels.special import erf


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_is_within_a_few_units_in_the_last_place(dtype):
    x = np.concatenate([np.linspace(-7, 7, 20_001), np.geomspace(1e-30, 1, 500)]).astype(dtype)
    np.testing.assert_allclose(erf(x), [math.erf(each) for each in x], 4 * np.finfo(dtype).eps)


@given(st.floats(allow_subnormal=False))
def test_erf_of_any_float(x):
    np.testing.assert_allclose(erf(np.array(x)), math.erf(x), 1e-15)
