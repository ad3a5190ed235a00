"""Seeded sweeps against Paddle. A ramp shows where windows end, and its negative where they start."""

from random import Random

import numpy as np
import pytest

from opdef.kernels.windows import paddle_fractional
from opdef.nn import functional as F
from support.backends import assert_same

paddle = pytest.importorskip("paddle")


def combinations(count):
    """Pairs of (size, outputs, kernel), with a u. The first has a window that Paddle leaves empty."""
    yield [(11, 4, 1), (12, 4, 2)], 0.9
    random = Random(2024)
    for _ in range(count):
        axes, overlapping = [], random.random() < 0.5
        for limit in 16, 130:
            size = random.randint(1, limit)
            kernel = random.randint(1, min(size, 6)) if overlapping else 0
            axes.append((size, random.randint(1, size - max(kernel, 1) + 1), kernel))
        # Short decimals land on the edges where rounding decides.
        yield axes, round(random.uniform(0.051, 0.949), random.choice([1, 2, 7]))


def test_ten_thousand_combinations_of_size_kernel_and_u():
    seen, faulty = set(), 0
    for number, (axes, u) in enumerate(combinations(6000)):
        sizes, outputs, kernels = zip(*axes, strict=True)
        ramp = np.arange(sizes[0] * sizes[1], dtype=np.float32).reshape(sizes)
        x, options = np.array([[-ramp, ramp]]), (outputs, kernels if kernels[0] else None, u, True)
        expected = paddle.nn.functional.fractional_max_pool2d(paddle.to_tensor(x), *options)[1].numpy()
        if number % 20:  # The bounds alone say the same, and sooner.
            rows, cols = (paddle_fractional(*axis, u) for axis in axes)
            firsts, lasts = ramp[rows.start][:, cols.start], ramp[rows.stop - 1][:, cols.stop - 1]
            mask = np.array([[firsts, lasts]])
        else:
            mask = F.fractional_max_pool2d(x, *options)[1]
        # Paddle marks an empty window with -1.
        assert ((mask == expected) | (expected < 0)).all() and mask.min() >= 0, (axes, u)
        seen.update((axis, u) for axis in axes)
        faulty += expected.min() < 0
    assert len(seen) >= 10_000 and 0 < faulty < 60


def test_gradients_in_three_dimensions():
    random = np.random.default_rng(1)
    for kernel in None, 2, (1, 0, 3):
        x = random.integers(0, 4, (2, 2, 7, 9, 12)).astype(np.float64)
        leaf = paddle.to_tensor(x, stop_gradient=False)
        result = paddle.nn.functional.fractional_max_pool3d(leaf, (5, 4, 7), kernel, 0.3)
        out, mask = F.fractional_max_pool3d(x, (5, 4, 7), kernel, 0.3, True)
        weights = random.normal(size=out.shape)
        assert_same(out, result.numpy())
        x_grad = paddle.grad(result, leaf, paddle.to_tensor(weights))[0].numpy()
        np.testing.assert_allclose(F.fractional_max_pool3d_grad(x, mask, weights), x_grad)
