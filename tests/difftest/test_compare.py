"""The comparer and the noise model."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import opdef
from opdef.difftest.compare import Mismatch, compare
from opdef.difftest.noise import Outcome, nudged, weigh
from opdef.infermeta import infer_model
from support.text_models import model

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("expected", "actual", "kind"),
    [
        (np.float32([1, 1000]), np.float32([1.00001, 1000.01]), None),
        (np.float32([1e-12, 2e-12]), np.float32([1e-12, 2.1e-12]), Mismatch.VALUES),
        (np.float32([1] * 20 + [-1e30]), np.float32([2] + [1] * 19 + [-1e30]), Mismatch.VALUES),
        (np.float64([1]), np.float64([1.000001]), Mismatch.VALUES),
        (np.float16([1]), np.float16([1.002]), None),
        (np.float32([np.nan, np.inf, 1]), np.float32([np.nan, np.inf, 1.000001]), None),
        (np.float32([np.nan]), np.float32([0]), Mismatch.VALUES),
        (np.float32([np.inf]), np.float32([3e38]), Mismatch.VALUES),
        (np.float32([3e38]), np.float32([-3e38]), Mismatch.VALUES),
        (np.float32([3e38]), np.float32([2e38]), Mismatch.VALUES),
        (np.float32([1]), np.float32([np.nan]), Mismatch.VALUES),
        (np.int64([2**60]), np.int64([2**60 + 1]), Mismatch.VALUES),
        (np.float32(1), np.float32(2), Mismatch.VALUES),
        (np.float32([1]), np.float64([1]), Mismatch.DTYPE),
        (np.float32([1]), np.float32([[1]]), Mismatch.SHAPE),
        (np.float32([1]), None, Mismatch.MISSING),
        (np.array(["a"], object), np.array(["b"], object), Mismatch.VALUES),
        ([np.float32([1]), {"k": 0.5}], [np.float32([1]), {"k": 0.50000001}], None),
        ([np.float32([1])], [np.float32([1])] * 2, Mismatch.CONTAINER),
    ],
)
def test_tolerance_follows_dtype_and_scale(expected, actual, kind):
    assert compare(expected, actual).kind is kind


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo("float32").min])
@pytest.mark.parametrize("logits", [1, 12, 50_000])
def test_a_mask_does_not_hide_the_logits_beside_it(mask, logits):
    expected = np.full(100_000, mask, "float32")
    expected[7 : 7 + logits] = RANDOM.uniform(1, 3, logits)
    actual = expected.copy()
    actual[7] += 0.01
    assert compare(expected, actual).at == (7,)


def test_boxes_do_not_hide_the_scores_beside_them():
    expected = (RANDOM.uniform(0, 1, (1, 2000, 5)) * [640, 640, 640, 640, 1]).astype("float16")
    assert not compare(expected, expected * np.float16([1, 1, 1, 1, 0.8])).ok


@settings(max_examples=60, derandomize=True, deadline=None)
@given(hnp.arrays("float32", hnp.array_shapes(min_dims=0), elements=st.floats(-(2.0**99), 2.0**99, width=32)))
def test_one_rounding_is_no_difference_and_a_changed_sign_is_one(array):
    assert compare(array, np.nextafter(array, np.float32(np.inf))).ok
    assert np.abs(array).max() < 1e-36 or not compare(array, -array).ok


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        ("y = Div(x, three)", "y = Mul(x, third)", Outcome.SAME),
        (
            "a = Div(x, three) b = Mul(a, far) y = Sin(b)",
            "a = Mul(x, third) b = Mul(a, far) y = Sin(b)",
            Outcome.ROUNDING,
        ),
        ("a = Add(x, huge) y = Sub(a, huge)", "y = Identity(x)", Outcome.NOISY),
        ("y = Mul(x, tiny)", "n = Neg(x) y = Mul(n, tiny)", Outcome.DIFFERENT),
        (
            "b = Greater(x, three) y = Cast<to = 1>(b)",
            "b = GreaterOrEqual(x, three) y = Cast<to = 1>(b)",
            Outcome.DIFFERENT,
        ),
    ],
)
def test_noise_excuses_only_what_rounding_explains(before, after, outcome):
    head = (
        "(float[400] x) => (float[400] y) <float three = {3}, float third = {0.33333334},"
        " float far = {2000}, float huge = {1e7}, float tiny = {1e-4}>"
    )
    before, after = (model(f"{head} {{ {body} }}") for body in (before, after))
    infer_model(before)
    inputs = {"x": np.float32([3, *np.random.default_rng(0).uniform(1, 5, 399)])}
    others = [opdef.run(*one)["y"] for one in nudged(before, inputs)]
    assert weigh(opdef.run(before, inputs)["y"], opdef.run(after, inputs)["y"], others).outcome is outcome


@pytest.mark.parametrize(
    "mask",
    ["m = Cast<to = 1>(given)", "s = Shape(given) m = ConstantOfShape<value = float[1] {1}>(s)"],
)
def test_a_nudge_leaves_a_mask_as_it_is(mask):
    """Transformers invert a mask in floats, and then cast it to bool."""
    masked = model(
        "(float[4] x, int64[4] given) => (float[4] y) <float one = {1}, float low = {-9}, float k = {0.3}>"
        f"{{ {mask} d = Sub(one, m) b = Cast<to = 9>(d) z = Mul(x, k) y = Where(b, low, z) }}"
    )
    infer_model(masked)
    inputs = {"x": np.float32([1, 2, 3, 4]), "given": np.ones(4, np.int64)}
    others = np.array([opdef.run(*one)["y"] for one in nudged(masked, inputs)])
    assert np.allclose(others, 0.3 * inputs["x"], 1e-5) and np.ptp(others, axis=0).any()


def test_values_say_nothing_where_rounding_always_changes_the_shape():
    ones, longer = np.ones(4, np.float32), np.ones(5, np.float32)
    assert weigh(ones, 2 * ones, [longer, longer]).outcome is Outcome.NOISY
    assert weigh(ones, 2 * ones, [longer, ones]).outcome is Outcome.DIFFERENT
