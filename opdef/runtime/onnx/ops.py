"""The ONNX ops that run on opdef's own kernels."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opdef.graph.ir import Node
from opdef.graph.meta import Array
from opdef.infermeta.enforce import enforce, enforce_eq, enforce_int, enforce_one_of
from opdef.infermeta.onnx.pooling import pooled_axes
from opdef.kernels import pixel, pooling, windows
from opdef.kernels.arrays import namespace
from opdef.registry import KINDS, ONNX


class Kernel(NamedTuple):
    compute: Callable[[Node, Array], list[Array]]
    attrs: frozenset[str] = frozenset()  # all that it answers for


def find_kernel(node: Node) -> Kernel | None:
    """Our kernel, if the registry knows this version of the op and the kernel answers for all of the node."""
    kernel = KERNELS.get(node.type) if node.domain == ONNX else None
    if kernel is None or (op := node.op) is None or (schema := op.schema(node.version)) is None:
        return None
    items = [(kind, name) for kind in KINDS for name in getattr(node, kind)]
    well_formed = len(node.input_values) == 1 and schema.names("outputs")[0] in node.outputs
    return (
        kernel
        if well_formed and schema.items.keys() >= set(items) and kernel.attrs >= node.attrs.keys()
        else None
    )


def _max_pool(node: Node, x: Array) -> list[Array]:
    sliding = [windows.sliding(*axis) for axis in pooled_axes(_spatial_sizes(x), node.attrs)]
    if "Indices" not in node.outputs:
        return [pooling.max_pool(x, sliding)]
    out, mask = pooling.max_pool_with_mask(x, sliding, mask_dtype=np.int64)
    xp, sizes = namespace(x), x.shape[2:]
    position = mask
    if node.attrs.get("storage_order") and mask.size:
        position = xp.ravel_multi_index(xp.unravel_index(xp.maximum(mask, 0), sizes), sizes, order="F")
    planes = xp.arange(math.prod(x.shape[:2]), dtype=np.int64).reshape(*x.shape[:2], *[1] * len(sizes))
    return [out, xp.where(mask < 0, mask, position + planes * math.prod(sizes))]


def _average_pool(node: Node, x: Array) -> list[Array]:
    axes = pooled_axes(_spatial_sizes(x), node.attrs)
    if _counts_overhang(node):
        axes = [axis._replace(pads=(axis.pads[0], axis.kernel * axis.dilation)) for axis in axes]
    sliding = [windows.sliding(*axis) for axis in axes]
    return [pooling.avg_pool(x, sliding, count_padding=bool(node.attrs.get("count_include_pad")))]


def _counts_overhang(node: Node) -> bool:
    """Whether the part of a last window beyond the padding counts as padding. The standard does not say."""
    if node.attrs.get("ceil_mode"):
        # Not in onnxruntime or PyTorch. ONNX's own tests count it for dilated windows, which PyTorch lacks.
        return any(dilation > 1 for dilation in node.attrs.get("dilations", ()))
    # The window is larger than the whole input, and this is what onnxruntime does.
    return node.version is not None and node.version < 19


def _global_max_pool(node: Node, x: Array) -> list[Array]:
    return [pooling.max_pool(x, [windows.adaptive(size, 1) for size in _spatial_sizes(x)])]


def _global_average_pool(node: Node, x: Array) -> list[Array]:
    return [pooling.avg_pool(x, [windows.adaptive(size, 1) for size in _spatial_sizes(x)])]


def _space_to_depth(node: Node, x: Array) -> list[Array]:
    block, order = _blocks(node, x)
    fits = not (x.shape[2] % block or x.shape[3] % block)
    enforce(fits, f"blocksize {block} must divide the height and width of its input, of shape {x.shape}")
    return [pixel.unshuffle(x, block, order=order)]


def _depth_to_space(node: Node, x: Array) -> list[Array]:
    block, order = _blocks(node, x)
    enforce_eq(
        x.shape[1] % block**2, 0, f"the square of blocksize {block} must divide its {x.shape[1]} channels"
    )
    return [pixel.shuffle(x, block, order=order)]


def _spatial_sizes(x: Array) -> tuple[int, ...]:
    enforce(x.ndim >= 3, f"its input must have 3 or more dimensions, but has shape {x.shape}")
    enforce(all(x.shape[2:]) or not x.shape[0], f"its input, of shape {x.shape}, has an empty spatial axis")
    return x.shape[2:]


def _blocks(node: Node, x: Array) -> tuple[int, str]:
    """The block size and channel order. ONNX's default order is not pixel_unshuffle's."""
    enforce_eq(x.ndim, 4, f"its input must have 4 dimensions, but has shape {x.shape}")
    order = node.attrs.get("mode", "DCR")
    enforce_one_of("mode", order, ("DCR", "CRD"))
    return enforce_int("blocksize", node.attrs.get("blocksize"), minimum=1), order


_WINDOW = frozenset({"auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "strides"})
_BLOCK = frozenset({"blocksize", "mode"})
KERNELS = {
    "AveragePool": Kernel(_average_pool, _WINDOW | {"count_include_pad"}),
    "DepthToSpace": Kernel(_depth_to_space, _BLOCK),
    "GlobalAveragePool": Kernel(_global_average_pool),
    "GlobalMaxPool": Kernel(_global_max_pool),
    "MaxPool": Kernel(_max_pool, _WINDOW | {"storage_order"}),
    "SpaceToDepth": Kernel(_space_to_depth, _BLOCK),
}
