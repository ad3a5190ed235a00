"""The checks and the reusable functions, and the ops of opdef.nn with unknown dimensions."""

import pytest

from opdef.graph.meta import UNKNOWN, MetaTensor
from opdef.infermeta import binary, enforce, unary
from opdef.infermeta.enforce import InvalidArgument, OutOfRange

X = MetaTensor(("batch", 3, -1, 8), "float16")


@pytest.mark.parametrize(
    ("name", "good", "bad", "error"),
    [
        ("eq", 2, 3, InvalidArgument),
        ("ne", 3, 2, InvalidArgument),
        ("gt", 3, 2, InvalidArgument),
        ("ge", 2, 1, InvalidArgument),
        ("lt", 1, 2, OutOfRange),
        ("le", 2, 3, OutOfRange),
    ],
)
def test_comparisons(name, good, bad, error):
    check = getattr(enforce, f"enforce_{name}")
    for value in good, None, "batch":
        check(value, 2, "why")
    with pytest.raises(error, match="why") as raised:
        check(bad, 2, "why")
    assert isinstance(raised.value, ValueError)


def test_reusable_functions():
    assert unary.unchanged(X) == unary.general_unary_grad(X) == unary.unchanged_check_axis(X, -4) == X
    assert binary.general_binary_grad(X, UNKNOWN) == (X, UNKNOWN)
    for axis in 4, -5:
        with pytest.raises(OutOfRange, match=rf"axis is out of range: expected \[-4, 3\], but got {axis}"):
            unary.unchanged_check_axis(X, axis)


def test_trace():
    assert unary.trace(X, 0, -1, 1) == MetaTensor(("batch", None), "float16")
    assert unary.trace(MetaTensor((None, 5), "int32")) == MetaTensor((1,), "int32")
    assert unary.trace(UNKNOWN) == UNKNOWN
    with pytest.raises(OutOfRange, match="at least 2 dimensions"):
        unary.trace(MetaTensor((5,)))
    with pytest.raises(OutOfRange, match="axis1 is out of range"):
        unary.trace(X, 0, -5, 1)
    with pytest.raises(InvalidArgument, match="must be different axes, but got 3 and -1"):
        unary.trace(X, 0, 3, -1)


def test_unknown_dimensions():
    assert unary.pixel_unshuffle(X, 2) == MetaTensor(("batch", 12, None, 4), "float16")
    assert unary.pixel_shuffle(X, 2, "NHWC") == MetaTensor(("batch", 6, None, 2), "float16")
    assert unary.pixel_unshuffle(UNKNOWN, 2).shape == (None,) * 4
    out, mask = unary.fractional_max_pool(X, 2, (50, None))
    assert out == MetaTensor(("batch", 3, 50, 8), "float16") and mask == MetaTensor(out.shape, "int32")
    assert unary.fractional_max_pool(X, 2, None, output_ratio=0.5)[0].shape == ("batch", 3, None, 4)
    with pytest.raises(InvalidArgument, match="output_size=9"):
        unary.fractional_max_pool(X, 2, 9)


def test_a_plane_too_large_for_int32_gets_a_wider_mask():
    assert unary.fractional_max_pool(MetaTensor((1, 1, 2**16, 2**16)), 2, 4)[1].dtype == "int64"
