import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opdef.kernels import windows

ANY_U = st.floats(0, 1, exclude_min=True, exclude_max=True) | st.sampled_from(
    [1e-60, 0.9, 0.99999, 1 - 2**-53]
)


@st.composite
def axes(draw):
    size = draw(st.integers(1, 40) | st.integers(1, 70_000))
    kernel = draw(st.integers(1, min(size, 5)))
    return size, draw(st.integers(1, size - kernel + 1) | st.just(size - kernel + 1)), kernel


def bounds(along):
    return list(zip(along.start.ravel().tolist(), along.stop.ravel().tolist(), strict=True))


@given(axes(), ANY_U)
def test_no_fractional_window_is_empty_or_outside(axis, u):
    size, outputs, kernel = axis
    for along in (
        windows.paddle_fractional(size, outputs, 0, u),
        windows.paddle_fractional(size, outputs, kernel, u),
        windows.ceiling_fractional(size, outputs, u),
    ):
        assert len(along) == outputs
        assert ((along.start >= 0) & (along.start < along.stop) & (along.stop <= size)).all()


@given(axes(), ANY_U | st.just(0.0), st.sampled_from(["float16", "float32", "float64"]))
def test_pytorchs_windows_advance_from_end_to_end(axis, u, dtype):
    size, outputs, kernel = axis
    along = windows.torch_fractional(size, outputs, kernel, np.array([u]), dtype)
    (start,), (stop,) = along.start, along.stop
    assert stop[-1] == size and (outputs == 1 or start[0] == 0) and (np.diff(start) > 0).all()
    assert outputs * kernel < size or (start[1:] <= stop[:-1]).all()


@given(axes(), ANY_U)
def test_tensorflows_sequences_have_steps_of_two_lengths(axis, u):
    size, outputs, _ = axis
    shuffled = windows.random_sequence(size, outputs, np.random.default_rng(0))
    for edges in shuffled, windows.pseudo_random_sequence(size, outputs, u):
        assert (edges[0], edges[-1], len(edges)) == (0, size, outputs + 1)
        assert set(np.diff(edges)) <= {size // outputs, size // outputs + 1}


@pytest.mark.parametrize(
    ("size", "outputs", "u", "edges"),
    [(7, 3, 0.25, [0, 2, 4, 7]), (7, 5, 0.3, [0, 1, 3, 4, 6, 7]), (5, 3, 0.75, [0, 1, 3, 4])],
)
def test_paddles_rounding_is_kept(size, outputs, u, edges):
    assert bounds(windows.paddle_fractional(size, outputs, 0, u)) == list(itertools.pairwise(edges))


def test_a_single_window_is_first_in_paddle_and_last_in_pytorch():
    assert bounds(windows.paddle_fractional(9, 1, 3, 0.5)) == [(0, 3)]
    assert bounds(windows.torch_fractional(9, 1, 3, np.array([0.5]), np.float32)) == [(6, 9)]


def test_pytorchs_stall_is_not_kept():
    assert windows.torch_fractional(3, 3, 1, np.array([1 - 2**-24]), np.float32).start.tolist() == [[0, 1, 2]]


def test_adaptive_windows_overlap():
    assert bounds(windows.adaptive(32, 25))[:5] == [(0, 2), (1, 3), (2, 4), (3, 6), (5, 7)]


def test_sliding_windows_list_the_taps_inside_the_input():
    for size, kernel, stride, dilation, before, after in itertools.product(
        (1, 4, 7), *[(1, 2, 3)] * 3, (0, 1, 4), (0, 2)
    ):
        along = windows.sliding(size, 5, kernel, stride, (before, after), dilation)
        for index, (start, stop) in enumerate(bounds(along)):
            taps = [index * stride - before + tap * dilation for tap in range(kernel)]
            assert list(range(start, stop, dilation)) == [tap for tap in taps if 0 <= tap < size]
            assert along.padded[index] == sum(tap < size + after for tap in taps)


def test_ceil_mode_adds_no_window_that_starts_past_the_input():
    assert [windows.sliding_outputs(6, 3, 2, ceil_mode=mode) for mode in (False, True)] == [2, 3]
    assert windows.sliding_outputs(2, 3, 3, (1, 1), ceil_mode=True) == 1
