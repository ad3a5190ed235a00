"""Fractional max pooling with channels first: the rules of Paddle, of its design document, and of PyTorch."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opdef.graph.meta import MetaTensor
from opdef.infermeta import fractional as infermeta
from opdef.infermeta.enforce import InvalidArgument, OutOfRange, enforce
from opdef.infermeta.fractional import Ratios, Sizes
from opdef.kernels import pooling, windows
from opdef.kernels.arrays import Array, on_gpu, on_input_device
from opdef.kernels.randomness import Seed, draw_u
from opdef.nn import arguments


def fractional_max_pool2d(
    x: ArrayLike,
    output_size: Sizes = None,
    kernel_size: Sizes = None,
    random_u: float | None = None,
    return_mask: bool = False,
    name: str | None = None,
    *,
    output_ratio: Ratios = None,
    random_samples: ArrayLike | None = None,
    rule: str = "paddle",
    seed: Seed = None,
) -> Any:
    """Pool (N, C, H, W) down to `output_size`, or to `output_ratio` of its size. Returns out, or (out, mask).

    Windows are disjoint, or of `kernel_size`. `random_u`, in (0, 1), places them; without it, each call
    draws its own. `rule` is "paddle", "ceil" or "torch". `random_samples`, of shape (N, C, 2) in the order
    (W, H), selects PyTorch's rule. The mask is each maximum's position in its plane, h * W + w.
    """
    return _pool(
        x, 2, output_size, kernel_size, random_u, return_mask, output_ratio, random_samples, rule, seed
    )


def fractional_max_pool3d(
    x: ArrayLike,
    output_size: Sizes = None,
    kernel_size: Sizes = None,
    random_u: float | None = None,
    return_mask: bool = False,
    name: str | None = None,
    *,
    output_ratio: Ratios = None,
    random_samples: ArrayLike | None = None,
    rule: str = "paddle",
    seed: Seed = None,
) -> Any:
    """As `fractional_max_pool2d`, for (N, C, D, H, W). `random_samples` is (N, C, 3), ordered (D, H, W)."""
    return _pool(
        x, 3, output_size, kernel_size, random_u, return_mask, output_ratio, random_samples, rule, seed
    )


def fractional_max_pool2d_grad(x: ArrayLike, mask: ArrayLike, out_grad: ArrayLike) -> Array:
    """The gradient of `x`: each element of `out_grad` is added at the position that `mask` gives."""
    return _grad(x, 2, mask, out_grad)


def fractional_max_pool3d_grad(x: ArrayLike, mask: ArrayLike, out_grad: ArrayLike) -> Array:
    """As `fractional_max_pool2d_grad`, for (N, C, D, H, W)."""
    return _grad(x, 3, mask, out_grad)


@on_input_device
def _pool(
    value: ArrayLike,
    axes: int,
    output_size: Sizes,
    kernel_size: Sizes,
    u: float | None,
    return_mask: bool,
    output_ratio: Ratios,
    samples: ArrayLike | None,
    rule: str,
    seed: Seed,
) -> Any:
    x, generator = arguments.poolable("x", value), arguments.generator(seed)
    rule = infermeta.window_rule(rule, axes, kernel_size, u, has_samples=samples is not None)
    unbatched = rule == "torch" and x.ndim == axes + 1
    x = x[None] if unbatched else x
    out, mask = infermeta.fractional_max_pool(
        MetaTensor.of(x), axes, output_size, kernel_size, u, output_ratio
    )
    assert out.shape is not None and mask.dtype is not None
    outputs: Any = out.shape[2:]
    plan = list(zip(x.shape[2:], outputs, infermeta.kernel_sizes(kernel_size, axes), strict=True))
    if rule == "torch":
        dtype = x.dtype if x.dtype.kind == "f" else np.dtype(np.float64)
        shifts = zip(plan, _torch_shifts(x, samples, u, generator), strict=True)
        bounds = [windows.torch_fractional(*sizes, shift, dtype) for sizes, shift in shifts]
    else:
        u = draw_u(generator) if u is None else float(u)
        if rule == "ceil":
            bounds = [windows.ceiling_fractional(size, count, u) for size, count, _ in plan]
        else:
            bounds = [windows.paddle_fractional(*sizes, u) for sizes in plan]
    batch = 0 if unbatched else slice(None)
    if not return_mask:
        return pooling.max_pool(x, bounds)[batch]
    results = pooling.max_pool_with_mask(x, bounds, mask_dtype=np.int64 if rule == "torch" else mask.dtype)
    return results[0][batch], results[1][batch]


def _torch_shifts(
    x: Array, given: ArrayLike | None, u: float | None, generator: np.random.Generator
) -> Sequence[Array]:
    """For each axis, the u of every plane."""
    axes = x.ndim - 2
    shape = (*x.shape[:2], axes)
    if given is None:
        samples = generator.random(shape) if u is None else np.full((1, 1, axes), float(u))
    else:
        samples = arguments.numbers("random_samples", given, "iuf")
        if on_gpu(samples):
            arguments.enforce_beside(x, "random_samples", samples)
        enforce(
            samples.shape == shape, f"random_samples must have the shape {shape}, but got {samples.shape}"
        )
        if not (inside := (samples >= 0) & (samples < 1)).all():
            raise InvalidArgument(f"random_samples must lie in [0, 1), but got {samples[~inside][0]}")
    # PyTorch orders them (W, H) in 2-D, but (D, H, W) in 3-D.
    return [samples[..., axis] for axis in ((1, 0) if axes == 2 else (0, 1, 2))]


@on_input_device
def _grad(value: ArrayLike, axes: int, positions: ArrayLike, upstream: ArrayLike) -> Array:
    x, mask = arguments.poolable("x", value), arguments.numbers("mask", positions, "iu")
    out_grad = arguments.gradient(x, upstream)
    arguments.enforce_beside(x, "mask", mask)
    infermeta.fractional_max_pool_grad(MetaTensor.of(x), MetaTensor.of(mask), MetaTensor.of(out_grad), axes)
    plane = math.prod(x.shape[-axes:])
    if not pooling.points_inside(mask, plane):
        stray = int(mask.min()) if mask.min() < 0 else int(mask.max())
        raise OutOfRange(f"mask must lie in [0, {plane}) for x of shape {x.shape}, but got {stray}")
    batch = None if x.ndim == axes + 1 else slice(None)
    return pooling.max_pool_grad(x[batch].shape, mask[batch], out_grad[batch]).reshape(x.shape)
