"""The Numba loops that large results take, here forced on small ones, and on two threads."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from opdef.kernels import pixel, pooling
from opdef.nn import use_backend
from support.backends import assert_same


@pytest.fixture(scope="module", autouse=True)
def stream_everything():
    pytest.importorskip("numba", reason="needs the `fast` extra")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("opdef.kernels.cpu.streaming.LEAST_BYTES", 0)
        patch.setattr("opdef.kernels.cpu.engine.ELEMENTS_PER_THREAD", 64)
        yield


@given(st.integers(1, 5), st.integers(1, 200), st.integers(1, 200), st.sampled_from(["float32", "float64"]))
@example(3, 64, 32, "float32")
@example(5, 3, 40, "float32")
def test_gradients_of_planes_of_any_length(planes, size, count, dtype):
    rng = np.random.default_rng(size)
    mask = rng.integers(size, size=(planes, 1, count), dtype=np.int32)
    out_grad = rng.integers(1, 9, mask.shape).astype(dtype)
    sums = [np.bincount(*pair, size) for pair in zip(mask[:, 0], out_grad[:, 0], strict=True)]
    with use_backend("numba", threads=2):
        x_grad = pooling.max_pool_grad((planes, 1, size), mask, out_grad)
    assert_same(x_grad[:, 0], np.array(sums, dtype))


@given(st.integers(1, 4), st.integers(1, 50), st.integers(0), st.sampled_from([-1, 7]))
def test_one_stray_position_is_found_anywhere(planes, count, place, stray):
    mask = np.full((planes, 1, count), 6, np.int32)
    with use_backend("numba", threads=2):
        assert pooling.points_inside(mask, 7)
        mask.flat[place % mask.size] = stray
        assert not pooling.points_inside(mask, 7)


@pytest.mark.parametrize(("r", "dtype"), [(2, "float32"), (3, "uint8")])
@pytest.mark.parametrize(("h", "w"), [(1, 64), (7, 128), (5, 70)])
def test_unshuffle_of_rows_with_and_without_whole_lines(r, dtype, h, w):
    x = np.random.default_rng(0).integers(256, size=(1, 3, h * r, w * r)).astype(dtype)
    expected = np.stack([x[:, c, i::r, j::r] for c, i, j in np.ndindex(3, r, r)], axis=1)
    with use_backend("numba", threads=2):
        assert_same(pixel.unshuffle(x, r), expected)
