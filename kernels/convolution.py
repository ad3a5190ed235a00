"""Convolution and its transpose along any number of axes, as matrix products. Arrays are (N, C, *sizes)."""

import itertools
import math
from collections.abc import Iterable, Sequence

from opdef.kernels.arrays import Array, namespace, on_gpu

# Patches are unrolled this many bytes at a time: what a CPU's cache holds, or what keeps a GPU busy.
_CPU_CHUNK, _GPU_CHUNK = 1 << 19, 1 << 28


def conv(
    x: Array,
    weights: Array,
    *,
    outputs: Sequence[int],
    strides: Sequence[int],
    before: Sequence[int],
    dilations: Sequence[int],
    groups: int = 1,
) -> Array:
    """`weights` is (O, C / groups, *kernel). The input is padded with as many zeros as `outputs` needs."""
    xp, (batch, channels, *sizes) = namespace(x), x.shape
    filters, per_group, *kernel = weights.shape
    result: Array = xp.empty((batch, filters, *outputs), x.dtype)
    if not result.size or not channels:
        result.fill(0)
        return result
    depth = per_group * math.prod(kernel)
    matrices = weights.reshape(groups, filters // groups, depth)
    flat = result.reshape(batch, groups, filters // groups, -1)
    if depth == per_group and sizes == list(outputs) and not any(before) and max(strides) == 1:
        xp.matmul(matrices, x.reshape(batch, groups, per_group, -1), out=flat)
        return result
    reach = [
        (n - 1) * s + (k - 1) * d + 1 for n, s, k, d in zip(outputs, strides, kernel, dilations, strict=True)
    ]
    padded = _padded(x, before, reach)
    step, lane, *along = padded.strides
    patches = xp.lib.stride_tricks.as_strided(
        padded,
        (batch, groups, per_group, *kernel, *outputs),
        (
            step,
            lane * per_group,
            lane,
            *(a * d for a, d in zip(along, dilations, strict=True)),
            *(a * s for a, s in zip(along, strides, strict=True)),
        ),
    )
    row = math.prod(outputs[1:])
    # Never so few columns that reading the weights costs more than the product.
    rows = max((_GPU_CHUNK if on_gpu(x) else _CPU_CHUNK) // (depth * row * x.itemsize), -(-1024 // row))
    together = max(rows // outputs[0], 1)
    leading = (slice(None),) * (len(kernel) + 1)
    for n, g, r in itertools.product(range(batch), range(0, groups, together), range(0, outputs[0], rows)):
        some = slice(g, g + together)
        chunk = xp.ascontiguousarray(patches[(n, some, *leading, slice(r, r + rows))])
        target = flat[n, some, :, r * row : (r + rows) * row]
        xp.matmul(matrices[some], chunk.reshape(len(chunk), depth, -1), out=target)
    return result


def conv_transpose(
    x: Array,
    weights: Array,
    *,
    outputs: Sequence[int],
    strides: Sequence[int],
    before: Sequence[int],
    dilations: Sequence[int],
    groups: int = 1,
) -> Array:
    """`weights` is (C, O / groups, *kernel). Each axis loses `before`, and then keeps `outputs`."""
    xp, (batch, channels, *sizes) = namespace(x), x.shape
    _, per_group, *kernel = weights.shape
    axes = list(zip(sizes, strides, kernel, dilations, before, outputs, strict=True))
    whole = [max((size - 1) * s + (k - 1) * d + 1, cut + kept) for size, s, k, d, cut, kept in axes]
    result: Array = xp.zeros((batch, groups * per_group, *whole), x.dtype)
    if x.size:
        grouped = xp.ascontiguousarray(x).reshape(batch, groups, channels // groups, -1)
        taps = weights.reshape(groups, channels // groups, per_group, -1).transpose(3, 0, 2, 1)
        overlap = any((k - 1) * d >= s for _, s, k, d, _, _ in axes)
        for matrices, tap in zip(
            xp.ascontiguousarray(taps), itertools.product(*map(range, kernel)), strict=True
        ):
            place = _spatial(
                slice(i * d, i * d + (size - 1) * s + 1, s)
                for i, (size, s, _, d, _, _) in zip(tap, axes, strict=True)
            )
            product = matrices * grouped if channels == groups else xp.matmul(matrices, grouped)
            if overlap:
                result[place] += product.reshape(batch, -1, *sizes)
            else:
                result[place] = product.reshape(batch, -1, *sizes)
    return result[_spatial(slice(cut, cut + kept) for *_, cut, kept in axes)]


def _spatial(slices: Iterable[slice]) -> tuple[slice, ...]:
    return slice(None), slice(None), *slices


def _padded(x: Array, before: Sequence[int], reach: Sequence[int]) -> Array:
    """`x` moved along by `before`, with zeros around it, and at least `reach` long."""
    sizes = x.shape[2:]
    needed = tuple(max(size + pad, least) for size, pad, least in zip(sizes, before, reach, strict=True))
    if needed == sizes:
        return x
    padded: Array = namespace(x).zeros((*x.shape[:2], *needed), x.dtype)
    padded[_spatial(slice(pad, pad + size) for size, pad in zip(sizes, before, strict=True))] = x
    return padded
