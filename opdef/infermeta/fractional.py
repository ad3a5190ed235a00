"""InferMeta of fractional max pooling, whose arguments come in the forms of three frameworks."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdef.graph.meta import Dim, MetaTensor
from opdef.infermeta.enforce import (
    InvalidType,
    enforce,
    enforce_eq,
    enforce_ge,
    enforce_int,
    enforce_one_of,
)

Sizes = int | Sequence[int | None] | None
Ratios = float | Sequence[float] | None


def fractional_max_pool(
    x: MetaTensor,
    axes: int,
    output_size: Sizes,
    kernel_size: Sizes = None,
    random_u: float | None = None,
    output_ratio: Ratios = None,
) -> tuple[MetaTensor, MetaTensor]:
    """The output and the mask of pooling over the last `axes` axes of an (N, C, ...) input."""
    enforce_eq(x.rank, axes + 2, f"x must be {axes + 2}-D, but got the {x.rank}-D {x}")
    if random_u is not None:
        inside = 0 < _real("random_u", random_u) < 1
        enforce(inside, f"random_u must lie strictly between 0 and 1, but got {random_u}")
    enforce(
        (output_size is None) != (output_ratio is None),
        "exactly one of output_size and output_ratio must be given, "
        f"but got output_size={output_size} and output_ratio={output_ratio}",
    )
    shape = x.shape or (None,) * (axes + 2)
    if output_ratio is None:
        given = f"output_size={output_size}"
        pairs = zip(shape[2:], _per_axis("output_size", output_size, axes), strict=True)
        outputs = [size if wanted is None else enforce_int("output_size", wanted) for size, wanted in pairs]
    else:
        given = f"output_ratio={output_ratio}"
        ratios = [_real("output_ratio", ratio) for ratio in _per_axis("output_ratio", output_ratio, axes)]
        enforce(all(0 < r <= 1 for r in ratios), f"output_ratio must lie in (0, 1], but got {output_ratio}")
        pairs = zip(shape[2:], ratios, strict=True)
        outputs = [math.floor(size * ratio) if isinstance(size, int) else None for size, ratio in pairs]
    for size, count, kernel in zip(shape[2:], outputs, kernel_sizes(kernel_size, axes), strict=True):
        enforce_ge(count, 1, f"every output size must be at least 1, but {given} gives {count} for {x}")
        enforce_ge(size, count, f"the output must not be larger than the input, but got {given} for {x}")
        if isinstance(size, int) and isinstance(count, int):
            enforce(
                count + kernel - 1 <= size,
                f"{given} with kernel_size={kernel_size} needs an input of at least "
                f"{count + kernel - 1} along an axis where {x} has {size}",
            )
    pooled = (*shape[:2], *outputs)
    plane = MetaTensor(shape[2:]).size or 0
    return MetaTensor(pooled, x.dtype), MetaTensor(pooled, np.int32 if plane <= 2**31 else np.int64)


def fractional_max_pool_by_ratio(x: MetaTensor, pooling_ratio: Ratios) -> MetaTensor:
    """The output of TensorFlow's form: NHWC, with each size divided by its ratio, or unknown without one."""
    enforce_eq(x.rank, 4, f"x must be 4-D, but got the {x.rank}-D {x}")
    n, height, width, c = x.shape or (None,) * 4
    if pooling_ratio is None:
        return MetaTensor((n, None, None, c), x.dtype)
    ratios = [_real("pooling_ratio", ratio) for ratio in _listed(pooling_ratio)]
    if len(ratios) == 4:
        kept = ratios[0] == ratios[3] == 1
        enforce(kept, f"pooling_ratio must be 1 for the batch and the channels, but got {pooling_ratio}")
        ratios = ratios[1:3]
    enforce(len(ratios) in (1, 2), f"pooling_ratio must have 1, 2 or 4 entries, but got {pooling_ratio}")
    outputs: list[Dim] = []
    for size, ratio in (height, ratios[0]), (width, ratios[-1]):
        enforce(ratio >= 1, f"pooling_ratio must be at least 1, but got {pooling_ratio}")
        enforce_ge(size, ratio, f"pooling_ratio must not exceed the input, but got {pooling_ratio} for {x}")
        # TensorFlow holds the ratio and divides in float32.
        outputs.append(
            min(int(np.float32(size) / np.float32(ratio)), size) if isinstance(size, int) else None
        )
    return MetaTensor((n, *outputs, c), x.dtype)


def fractional_max_pool_grad(x: MetaTensor, mask: MetaTensor, out_grad: MetaTensor, axes: int) -> MetaTensor:
    """The gradient is like `x`, which may lack its batch axis, as it may under PyTorch's rule."""
    enforce(x.rank in (None, axes + 1, axes + 2), f"x must be {axes + 2}-D, but got the {x.rank}-D {x}")
    if x.shape is not None and mask.shape is not None:
        cause = f"mask must have the shape of a pooled x, but got {mask.shape} for x of shape {x.shape}"
        enforce_eq(mask.rank, x.rank, cause)
        for axis, (size, pooled) in enumerate(zip(x.shape, mask.shape, strict=True)):
            (enforce_eq if axis < len(x.shape) - axes else enforce_ge)(size, pooled, cause)
    enforce(
        not MetaTensor(mask.shape).conflicts(MetaTensor(out_grad.shape)),
        f"mask and out_grad must have the same shape, but got {mask.shape} and {out_grad.shape}",
    )
    return x


def window_rule(rule: str, axes: int, kernel_size: Sizes, random_u: float | None, has_samples: bool) -> str:
    """The rule that the arguments select, if they suit it."""
    enforce_one_of("rule", rule, ("paddle", "ceil", "torch"))
    if has_samples:
        enforce(rule != "ceil", "random_samples selects PyTorch's rule, but got rule='ceil'")
        enforce(
            random_u is None, f"random_samples takes the place of random_u, but got random_u={random_u} too"
        )
        rule = "torch"
    kernels = kernel_sizes(kernel_size, axes)
    if rule == "torch":
        enforce(all(kernels), f"PyTorch's rule needs a kernel_size of at least 1, but got {kernel_size}")
    if rule == "ceil":
        enforce(not any(kernels), f"rule='ceil' has only disjoint windows, but got kernel_size={kernel_size}")
    return rule


def kernel_sizes(kernel_size: Sizes, axes: int) -> list[int]:
    """One kernel size for each axis; 0 makes an axis disjoint."""
    kernels = _per_axis("kernel_size", 0 if kernel_size is None else kernel_size, axes)
    return [enforce_int("kernel_size", kernel, minimum=0) for kernel in kernels]


def _per_axis(name: str, value: object, axes: int) -> list[Any]:
    entries = _listed(value)
    if entries and entries[0] is value:
        return entries * axes
    enforce(len(entries) == axes, f"{name} must be one number or have {axes} entries, but got {value}")
    return entries


def _listed(value: object) -> list[Any]:
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return list(value)
    return [value]


def _real(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise InvalidType(f"{name} must be a number, but got {value!r}")
    return float(value)
