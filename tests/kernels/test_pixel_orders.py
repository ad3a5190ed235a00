import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from opdef.kernels import pixel
from support.backends import assert_same

SIZES = st.tuples(st.integers(1, 2), st.sampled_from([1, 2, 3, 4, 16]), st.integers(1, 5), st.integers(1, 20))


@given(SIZES, st.sampled_from([1, 2, 4, 5, 8]), st.booleans(), st.sampled_from(["CRD", "DCR"]))
@example((1, 1, 2, 1), 2, False, "CRD")
@example((2, 64, 3, 9), 4, True, "CRD")
def test_each_pixel_goes_to_its_channel_and_back(on, sizes, r, channels_last, order):
    n, channels, h, w = sizes
    x = np.arange(n * channels * h * r * w * r, dtype=np.float32).reshape(n, channels, h * r, w * r)
    packed = np.empty((n, channels * r * r, h, w), x.dtype)
    for c, i, j in np.ndindex(channels, r, r):
        packed[:, (c * r + i) * r + j if order == "CRD" else (i * r + j) * channels + c] = x[:, c, i::r, j::r]
    if channels_last:
        x, packed = np.moveaxis(x, 1, -1), np.moveaxis(packed, 1, -1)
    assert_same(on(pixel.unshuffle, x, r, channels_last=channels_last, order=order), packed)
    assert_same(on(pixel.shuffle, packed, r, channels_last=channels_last, order=order), x)
