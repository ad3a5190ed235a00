"""Each back end against loops that read one window at a time."""

import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opdef.kernels import pooling, windows
from support.backends import assert_same

AWKWARD = [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, np.inf, -np.inf, 1e-45, -1e-45]


@st.composite
def problems(draw, dtypes):
    """An (N, C, ...) input with many ties, windows for it, and whether to pool it with channels last."""
    random, rank = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.integers(1, 4))
    sizes = [*random.integers(1, 7 if rank < 4 else 4, rank - 1).tolist(), int(random.integers(1, 26))]
    bounds = []
    for size in sizes:
        outputs, kernel, stride, dilation, *pads = random.integers(
            [1, 1, 1, 1, 0, 0], [5, 7, 4, 3, 3, 3]
        ).tolist()
        sliding = windows.sliding(size, outputs, kernel, stride, tuple(pads), dilation)
        bounds.append(sliding if random.random() < 0.6 else windows.adaptive(size, outputs))
    shape, dtype = (*random.integers(1, 4, 2), *sizes), np.dtype(draw(st.sampled_from(dtypes)))
    x = random.integers(-3, 4, shape).astype(dtype)
    if dtype.kind == "f" and draw(st.booleans()):
        x = random.choice(AWKWARD, shape).astype(dtype)
        x[random.random(shape) < random.choice([0, 0.05])] = np.nan
    return x, bounds, draw(st.booleans())


def each_window(x, bounds):
    positions = np.arange(math.prod(x.shape[2:])).reshape(x.shape[2:])
    for index in np.ndindex(*x.shape[:2], *map(len, bounds)):
        window = tuple(slice(w.start[i], w.stop[i], w.step) for w, i in zip(bounds, index[2:], strict=True))
        yield index, x[index[:2]][window].ravel(), positions[window].ravel()


def laid_out(x, channels_last):
    return np.moveaxis(x, 1, -1) if channels_last else x


@given(problems(["float32", "float32", "float64"]))
def test_max_pool(on, problem):
    x, bounds, last = problem
    shape = (*x.shape[:2], *map(len, bounds))
    out, mask = np.full(shape, np.finfo(x.dtype).min), np.full(shape, -1, np.int32)
    for index, values, positions in each_window(x, bounds):
        if len(values):
            best = np.flatnonzero(np.isnan(values))[-1] if np.isnan(values).any() else values.argmax()
            out[index], mask[index] = values[best], positions[best]
    results = on(pooling.max_pool_with_mask, laid_out(x, last), bounds, channels_last=last)
    assert_same(results[0], laid_out(out, last))
    assert_same(results[1], laid_out(mask, last))
    assert_same(on(pooling.max_pool, laid_out(x, last), bounds, channels_last=last), laid_out(out, last))


@given(problems(["float32"]), st.booleans())
def test_avg_pool_and_its_gradient(on, problem, count_padding):
    x, bounds, last = problem
    x = np.nan_to_num(x, posinf=5, neginf=-5)
    weights = np.random.default_rng(0).random((*x.shape[:2], *map(len, bounds)), np.float32)
    out, x_grad = np.zeros_like(weights), np.zeros(x.shape, x.dtype)
    for index, values, positions in each_window(x, bounds):
        padded = [
            w.lengths[i] if w.padded is None else w.padded[i] for w, i in zip(bounds, index[2:], strict=True)
        ]
        count = math.prod(padded) if count_padding else len(values)
        out[index] = values.sum() / count if count else np.nan
        x_grad[index[:2]].flat[positions] += weights[index] / max(count, 1)
    x, out, weights, x_grad = (laid_out(array, last) for array in (x, out, weights, x_grad))
    options, close = {"channels_last": last, "count_padding": count_padding}, {"atol": 1e-5, "strict": True}
    np.testing.assert_allclose(on(pooling.avg_pool, x, bounds, **options), out, **close)
    np.testing.assert_allclose(
        on(pooling.avg_pool_grad, x.shape, bounds, weights, **options), x_grad, **close
    )


@pytest.mark.parametrize(("dtype", "lowest"), [(np.int8, -128), (np.uint8, 0), (np.float16, -65504)])
def test_narrow_dtypes(on, dtype, lowest):
    x = np.array([[[3, -128, 127, -1]]]).astype(dtype)
    expected = np.array([[[lowest, x[..., :2].max(), x[..., 2:].max()]]], dtype)
    assert_same(on(pooling.max_pool, x, [windows.sliding(4, 3, 2, 2, (2, 0))]), expected)


def test_half_precision_is_summed_in_single():
    for dtype in np.float16, ml_dtypes.bfloat16:
        out = pooling.avg_pool(np.full((1, 1, 4096), 256, dtype), [windows.adaptive(4096, 1)])
        assert out.dtype == dtype and out.item() == 256


def test_windows_for_another_size_are_refused():
    with pytest.raises(ValueError, match="windows for an axis of 9 cannot pool one of 4"):
        pooling.max_pool(np.zeros((1, 1, 4)), [windows.adaptive(9, 2)])
