"""The ONNX ops that run on opdef's own kernels. Each parameter is a def item of the op."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from opdef.graph.meta import Array
from opdef.infermeta.enforce import enforce, enforce_eq, enforce_int, enforce_one_of
from opdef.infermeta.onnx.pooling import Axis, pooled_axes
from opdef.kernels import pixel, pooling, windows
from opdef.kernels.arrays import namespace
from opdef.registry import ONNX
from opdef.runtime.dispatch import BUILT_IN, F, Kernel

Ints = Sequence[int]


def _built_in(op_type: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        BUILT_IN[ONNX, op_type] = Kernel(function, (), (), None)
        return function

    return register


@_built_in("MaxPool")
def max_pool(
    x: Array,
    output_slots: Sequence[str],
    auto_pad: str,
    ceil_mode: int,
    storage_order: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    pads: Ints = (),
    dilations: Ints = (),
) -> Array | tuple[Array, Array]:
    axes = _axes(x, auto_pad, ceil_mode, kernel_shape, strides, pads, dilations)
    sliding = [windows.sliding(*axis) for axis in axes]
    if "Indices" not in output_slots:
        return pooling.max_pool(x, sliding)
    out, mask = pooling.max_pool_with_mask(x, sliding, mask_dtype=np.int64)
    xp, sizes = namespace(x), x.shape[2:]
    position = mask
    if storage_order and mask.size:
        position = xp.ravel_multi_index(xp.unravel_index(xp.maximum(mask, 0), sizes), sizes, order="F")
    planes = xp.arange(math.prod(x.shape[:2]), dtype=np.int64).reshape(*x.shape[:2], *[1] * len(sizes))
    return out, xp.where(mask < 0, mask, position + planes * math.prod(sizes))


@_built_in("AveragePool")
def average_pool(
    x: Array,
    op_version: int,
    auto_pad: str,
    ceil_mode: int,
    count_include_pad: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    pads: Ints = (),
    dilations: Ints = (),
) -> Array:
    axes = _axes(x, auto_pad, ceil_mode, kernel_shape, strides, pads, dilations)
    if _counts_overhang(ceil_mode, dilations, op_version):
        axes = [axis._replace(pads=(axis.pads[0], axis.kernel * axis.dilation)) for axis in axes]
    return pooling.avg_pool(
        x, [windows.sliding(*axis) for axis in axes], count_padding=bool(count_include_pad)
    )


def _counts_overhang(ceil_mode: int, dilations: Ints, opset: int) -> bool:
    """Whether the part of a last window beyond the padding counts as padding. The standard does not say."""
    if ceil_mode:
        # Not in onnxruntime or PyTorch. ONNX's own tests count it for dilated windows, which PyTorch lacks.
        return any(dilation > 1 for dilation in dilations)
    # The window is larger than the whole input, and this is what onnxruntime does.
    return opset < 19


@_built_in("GlobalMaxPool")
def global_max_pool(x: Array) -> Array:
    return pooling.max_pool(x, [windows.adaptive(size, 1) for size in _spatial_sizes(x)])


@_built_in("GlobalAveragePool")
def global_average_pool(x: Array) -> Array:
    return pooling.avg_pool(x, [windows.adaptive(size, 1) for size in _spatial_sizes(x)])


@_built_in("SpaceToDepth")
def space_to_depth(x: Array, blocksize: int, mode: str) -> Array:
    block = _block(x, blocksize, mode)
    fits = not (x.shape[2] % block or x.shape[3] % block)
    enforce(fits, f"blocksize {block} must divide the height and width of its input, of shape {x.shape}")
    return pixel.unshuffle(x, block, order=mode)


@_built_in("DepthToSpace")
def depth_to_space(x: Array, blocksize: int, mode: str) -> Array:
    block = _block(x, blocksize, mode)
    enforce_eq(
        x.shape[1] % block**2, 0, f"the square of blocksize {block} must divide its {x.shape[1]} channels"
    )
    return pixel.shuffle(x, block, order=mode)


def _axes(
    x: Array, auto_pad: str, ceil_mode: int, kernel_shape: Ints, strides: Ints, pads: Ints, dilations: Ints
) -> list[Axis]:
    window = {"kernel_shape": kernel_shape, "strides": strides, "pads": pads, "dilations": dilations}
    return pooled_axes(_spatial_sizes(x), {"auto_pad": auto_pad, "ceil_mode": ceil_mode, **window})


def _spatial_sizes(x: Array) -> tuple[int, ...]:
    enforce(x.ndim >= 3, f"its input must have 3 or more dimensions, but has shape {x.shape}")
    enforce(all(x.shape[2:]) or not x.shape[0], f"its input, of shape {x.shape}, has an empty spatial axis")
    return x.shape[2:]


def _block(x: Array, blocksize: int, mode: str) -> int:
    enforce_eq(x.ndim, 4, f"its input must have 4 dimensions, but has shape {x.shape}")
    enforce_one_of("mode", mode, ("DCR", "CRD"))
    return enforce_int("blocksize", blocksize, minimum=1)
