import re

import numpy as np
import pytest

from opdef import nn
from opdef.infermeta.enforce import OutOfRange
from opdef.nn import functional as F
from support.backends import assert_same
from support.gradients import finite_differences

NAN, INF = np.nan, np.inf
X = np.random.default_rng(0).permutation(2 * 3 * 11 * 13).reshape(2, 3, 11, 13).astype(np.float32)
VOLUME = np.random.default_rng(0).permutation(2 * 5 * 6 * 9).reshape(1, 2, 5, 6, 9).astype(np.float32)
SAMPLES = np.full((2, 3, 2), 0.5)


def row(*values, dtype=np.float32):
    return np.array(values, dtype).reshape(1, 1, 1, -1)


@pytest.mark.parametrize(
    ("x", "value", "position"),
    [
        (row(1, NAN), NAN, 1),
        (row(NAN, 1, NAN, 2, 3, 4, 5, 6, 7), NAN, 2),
        (row(-INF, -INF), -INF, 0),
        (row(*[-INF] * 9), -INF, 0),
        (row(-1, -0.0, 0.0, -1, -1, -1, -1, -1), -0.0, 1),
        (row(0, 1e-45, 3e-45, 0, 0, 0, 0, 0), 3e-45, 2),
        (row(-2e39, -1e39, dtype=np.float64), -1e39, 1),
        (row(2**62, 2**62 + 1, dtype=np.int64), 2**62 + 1, 1),
        (row(-(2**31), -(2**31), dtype=np.int32), -(2**31), 0),
    ],
)
def test_extreme_values(on, x, value, position):
    out, mask = on(F.fractional_max_pool2d, x, 1, return_mask=True)
    assert_same(out, row(value, dtype=x.dtype))
    assert_same(on(F.fractional_max_pool2d, x, 1), out)
    assert mask.item() == position


def test_gradient_of_an_infinite_plane_stays_in_that_plane(on):
    x = np.array([[[[1, 2]], [[-INF, -INF]]]], np.float32)
    _, mask = on(F.fractional_max_pool2d, x, 1, return_mask=True)
    x_grad = on(F.fractional_max_pool2d_grad, x, mask, row(10, 100).reshape(1, 2, 1, 1))
    assert x_grad.reshape(2, 2).tolist() == [[0, 10], [100, 0]]


@pytest.mark.parametrize(("size", "outputs", "kernel", "u"), [(11, 4, 1, 0.9), (1024, 1024, None, 0.99999)])
def test_no_window_is_empty(on, size, outputs, kernel, u):
    out, mask = on(F.fractional_max_pool2d, row(*range(size)), (1, outputs), kernel, u, True)
    assert mask.min() == 0 and mask.max() == size - 1
    np.testing.assert_array_equal(out, mask)


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32", "int64", ">f4"])
def test_every_dtype_pools_as_float32_does(on, dtype):
    x, native = X.astype(dtype), np.dtype(dtype).newbyteorder("=")
    expected, positions = F.fractional_max_pool2d(X, (7, 9), 3, 0.4, True)
    out, mask = on(F.fractional_max_pool2d, x, (7, 9), 3, 0.4, True)
    assert_same(out, expected.astype(native))
    assert_same(mask, positions)
    x_grad = F.fractional_max_pool2d_grad(X, mask, -np.ones_like(expected))
    assert_same(on(F.fractional_max_pool2d_grad, x, mask, -np.ones_like(out)), x_grad.astype(native))


def test_an_integer_input_keeps_a_fractional_gradient():
    x_grad = F.fractional_max_pool2d_grad(row(1, 2, dtype=int), row(1, dtype=int), row(0.5))
    assert_same(x_grad, row(0, 0.5))


@pytest.mark.parametrize(
    "view", [X.transpose(1, 0, 3, 2), X[:, ::2, ::-1, 1:], np.broadcast_to(X[0], X.shape)]
)
def test_a_strided_view_is_like_its_copy(on, view):
    out, mask = on(F.fractional_max_pool2d, view, 6, 2, 0.3, True)
    expected, positions = F.fractional_max_pool2d(view.copy(), 6, 2, 0.3, True)
    assert_same(out, expected)
    assert_same(mask, positions)
    x_grad = on(F.fractional_max_pool2d_grad, view, np.asfortranarray(mask), np.asfortranarray(out))
    assert_same(x_grad, F.fractional_max_pool2d_grad(view.copy(), mask, out))


@pytest.mark.parametrize("rule", ["paddle", "torch"])
def test_an_empty_batch(on, rule):
    out, mask = on(F.fractional_max_pool2d, X[:0], 4, 2, return_mask=True, rule=rule)
    assert out.shape == mask.shape == (0, 3, 4, 4)
    assert on(F.fractional_max_pool2d_grad, X[:0], mask, out).shape == (0, 3, 11, 13)


@pytest.mark.parametrize(
    ("x", "options", "shape"),
    [
        (X, {"output_size": 5}, (5, 5)),
        (X, {"output_size": [None, np.int64(5)]}, (11, 5)),
        (X, {"output_size": np.array([4, 5]), "kernel_size": (0, 2)}, (4, 5)),
        (X, {"output_ratio": 0.5}, (5, 6)),
        (X, {"output_ratio": 0.5, "kernel_size": 2, "random_samples": SAMPLES}, (5, 6)),
        (row(*range(100)), {"output_ratio": (1, 0.29)}, (1, 28)),
        (VOLUME, {"output_ratio": 0.5, "kernel_size": 2, "rule": "torch"}, (2, 3, 4)),
        (VOLUME[..., :3, :3, :3], {"output_size": 2, "kernel_size": 2, "rule": "torch"}, (2, 2, 2)),
        (VOLUME[..., :3, :3, :3], {"output_size": 2, "kernel_size": 2}, (2, 2, 2)),
    ],
)
def test_output_sizes(x, options, shape):
    pool = F.fractional_max_pool2d if x.ndim == 4 else F.fractional_max_pool3d
    assert pool(x, **options).shape == x.shape[:2] + shape


def test_pytorchs_rule_takes_an_unbatched_input(on):
    out, mask = on(F.fractional_max_pool2d, X[0], 5, 2, return_mask=True, random_samples=SAMPLES[:1])
    assert_same(out, F.fractional_max_pool2d(X, 5, 2, random_samples=SAMPLES)[0])
    x_grad = F.fractional_max_pool2d_grad(X[:1], mask[None], out[None])
    assert_same(on(F.fractional_max_pool2d_grad, X[0], mask, out), x_grad[0])


def test_the_ceiling_rule_gives_the_table_of_its_design_document(on):
    edges = [1, 2, 3, 4, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 18, 20, 21, 22, 24, 25, 26, 27, 29, 30, 31, 32]
    x, options = row(*range(32)), {"output_size": (1, 25), "random_u": 0.8, "rule": "ceil"}
    assert (-on(F.fractional_max_pool2d, -x, **options)).ravel().tolist() == edges[:-1]
    assert (on(F.fractional_max_pool2d, x, **options) + 1).ravel().tolist() == edges[1:]


@pytest.mark.parametrize(
    "pool",
    [
        lambda **seed: F.fractional_max_pool2d(X, 8, **seed),
        lambda **seed: F.fractional_max_pool2d(X, 8, 2, rule="torch", **seed),
        lambda **seed: F.fractional_max_pool(X.transpose(0, 2, 3, 1), 1.5, **seed)[0],
        lambda **seed: F.fractional_max_pool(X.transpose(0, 2, 3, 1), 1.5, True, **seed)[0],
    ],
)
def test_draws_vary_and_repeat_when_seeded(pool):
    runs = []
    for _ in range(2):
        nn.seed(7)
        runs.append([pool().tobytes() for _ in range(8)])
    nn.seed(None)
    assert runs[0] == runs[1] and len(set(runs[0])) > 1
    assert_same(pool(seed=3), pool(seed=np.random.default_rng(3)))


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (X[:1, :1], {"output_size": (7, 4)}),
        (X[:1, :1], {"output_size": (7, 9), "kernel_size": 3}),
        (X[:1, :1], {"output_size": 8, "kernel_size": 2, "rule": "torch"}),
        (VOLUME[:, :1], {"output_size": (3, 4, 4), "kernel_size": 2}),
    ],
)
def test_gradients_agree_with_finite_differences(x, options):
    name, x = f"fractional_max_pool{x.ndim - 2}d", x.astype(np.float64)
    out, mask = getattr(F, name)(x, **options, return_mask=True, seed=1)
    weights = np.random.default_rng(0).normal(size=out.shape)
    numeric = finite_differences(lambda x: getattr(F, name)(x, **options, seed=1), x, weights)
    np.testing.assert_allclose(getattr(F, name + "_grad")(x, mask, weights), numeric, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_size": 12}, "output_size=12"),
        ({"output_size": 0}, "output_size=0"),
        ({"output_size": -1}, "output_size=-1"),
        ({"output_size": 2.0}, "output_size must be an integer, but got 2.0"),
        ({"output_size": "4"}, "output_size must be an integer, but got '4'"),
        ({"output_size": (4,)}, "output_size must be one number or have 2 entries, but got (4,)"),
        ({"output_size": (4, 4, 4)}, "output_size must be one number or have 2 entries"),
        ({"output_size": None}, "output_size=None and output_ratio=None"),
        ({"output_ratio": 0.5}, "output_size=4 and output_ratio=0.5"),
        ({"output_size": None, "output_ratio": 1.5}, "output_ratio must lie in (0, 1], but got 1.5"),
        ({"output_size": None, "output_ratio": NAN}, "output_ratio must lie in (0, 1], but got nan"),
        ({"output_size": None, "output_ratio": 0.01}, "output_ratio=0.01 gives 0"),
        ({"kernel_size": 9}, "output_size=4 with kernel_size=9"),
        ({"kernel_size": -1}, "kernel_size must be at least 0, but got -1"),
        ({"kernel_size": 2, "rule": "ceil"}, "kernel_size=2"),
        *[({"random_u": u}, f"random_u must lie strictly between 0 and 1, but got {u}") for u in (0, 1, NAN)],
        ({"random_u": "0.5"}, "random_u must be a number, but got '0.5'"),
        ({"rule": "tf"}, "rule must be one of 'paddle', 'ceil', 'torch', but got 'tf'"),
        ({"seed": -1}, "seed must be at least 0, but got -1"),
        ({"random_samples": SAMPLES}, "kernel_size of at least 1, but got None"),
        ({"kernel_size": 2, "random_samples": SAMPLES, "random_u": 0.5}, "random_u=0.5"),
        ({"kernel_size": 2, "random_samples": SAMPLES[0]}, "shape (2, 3, 2), but got (3, 2)"),
        ({"kernel_size": 2, "random_samples": SAMPLES * 2}, "random_samples must lie in [0, 1), but got 1.0"),
        (
            {"kernel_size": 2, "random_samples": SAMPLES * NAN},
            "random_samples must lie in [0, 1), but got nan",
        ),
        ({"x": X[0]}, "x must be 4-D, but got the 3-D float32[3, 11, 13]"),
        ({"x": X[..., :0]}, "output_size=4"),
        ({"x": X.astype(complex)}, "the dtype of x must be one of float16"),
        ({"x": None}, "x must be an array of numbers, but got NoneType"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        F.fractional_max_pool2d(**{"x": X, "output_size": 4} | options)


@pytest.mark.parametrize(
    ("dtype", "position"), [("int32", -1), ("int32", 143), ("int64", 2**32), ("int8", -128)]
)
def test_a_mask_out_of_range_is_refused(on, dtype, position):
    mask = np.zeros((2, 3, 4, 4), dtype)
    mask[1, 2, 3, 3] = position
    with pytest.raises(OutOfRange, match=rf"mask must lie in \[0, 143\).*but got {position}$"):
        on(F.fractional_max_pool2d_grad, X, mask, np.ones(mask.shape, np.float32))


@pytest.mark.parametrize(
    ("mask", "out_grad", "message"),
    [
        (np.zeros((2, 3, 4, 4), int), (2, 3, 4, 5), "(2, 3, 4, 4) and (2, 3, 4, 5)"),
        (np.zeros((3, 2, 4, 4), int), (3, 2, 4, 4), "but got (3, 2, 4, 4)"),
        (np.zeros((2, 3, 12, 4), int), (2, 3, 12, 4), "but got (2, 3, 12, 4)"),
        (np.zeros((2, 3, 16), int), (2, 3, 16), "but got (2, 3, 16)"),
        (np.zeros((2, 3, 4, 4)), (2, 3, 4, 4), "integers, but got ndarray of float64"),
    ],
)
def test_a_mask_of_the_wrong_shape_or_dtype_is_refused(mask, out_grad, message):
    with pytest.raises(ValueError, match=f"^mask .*{re.escape(message)}"):
        F.fractional_max_pool2d_grad(X, mask, np.ones(out_grad))
