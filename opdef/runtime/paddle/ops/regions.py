"""Pooling each box of an image to a fixed size. A box is (left, top, right, bottom)."""

import math
from typing import Any

import numpy as np

from opdef.errors import UnsupportedError
from opdef.graph.meta import Array
from opdef.infermeta.enforce import enforce
from opdef.kernels.arrays import namespace
from opdef.runtime.devices import to_host
from opdef.runtime.dispatch import built_in
from opdef.runtime.paddle.ops.quantization import round_half_away

_MAX_SAMPLES = 1 << 22  # along one side of one box


@built_in("roi_align")
def roi_align(
    x: Array,
    ROIs: Array,
    RoisNum: Array | None,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Any:
    xp, (images, boxes) = namespace(x), _boxes(x, ROIs, RoisNum, spatial_scale)
    out = xp.zeros((len(boxes), x.shape[1], pooled_height, pooled_width), x.dtype)
    for index, (left, top, right, bottom) in enumerate(boxes - (0.5 if aligned else 0)):
        height, width = (size if aligned else np.maximum(size, 1) for size in (bottom - top, right - left))
        rows, down = _bin_weights(top, height, pooled_height, sampling_ratio, x.shape[2])
        columns, across = _bin_weights(left, width, pooled_width, sampling_ratio, x.shape[3])
        patch = x[images[index], :, rows, columns]
        out[index] = xp.asarray(down, x.dtype) @ patch @ xp.asarray(across.T, x.dtype)
    return out


def _bin_weights(start: Any, length: Any, bins: int, ratio: int, size: int) -> tuple[slice, Array]:
    """The pixels that a box reads along one axis, and their weight in each bin's mean of bilinear samples."""
    samples = ratio if ratio > 0 else max(math.ceil(length / bins), 0)
    enforce(samples * bins <= _MAX_SAMPLES, f"a box needs more than {_MAX_SAMPLES} samples along one side")
    step, kind = length / bins, length.dtype
    at = start + step * (
        np.arange(bins, dtype=kind)[:, None] + (np.arange(samples, dtype=kind) + 0.5) / samples
    )
    which, _ = np.nonzero(inside := (at >= -1) & (at <= size))
    if not len(which):
        return slice(0), np.zeros((bins, 0))
    at = at[inside].clip(0, size - 1)
    below = at.astype(np.int64)
    above, first = np.minimum(below + 1, size - 1), int(below.min())
    weights = np.zeros((bins, int(above.max()) + 1 - first))
    np.add.at(weights, (which, below - first), 1 - (at - below))
    np.add.at(weights, (which, above - first), at - below)
    return slice(first, first + weights.shape[1]), weights / samples


@built_in("roi_pool")
def roi_pool(
    x: Array, ROIs: Array, RoisNum: Array | None, pooled_height: int, pooled_width: int, spatial_scale: float
) -> Any:
    xp, (images, boxes) = namespace(x), _boxes(x, ROIs, RoisNum, spatial_scale)
    out = xp.zeros((len(boxes), x.shape[1], pooled_height, pooled_width), x.dtype)
    argmax = xp.full(out.shape, -1, np.int64)
    for index, (left, top, right, bottom) in enumerate(round_half_away(boxes)):
        across = _bins(left, right, pooled_width, x.shape[3])
        for row, rows in enumerate(_bins(top, bottom, pooled_height, x.shape[2])):
            for column, columns in enumerate(across):
                if (patch := x[images[index], :, rows, columns]).size:
                    flat, width = patch.reshape(len(patch), -1), patch.shape[2]
                    best = flat.argmax(1)
                    out[index, :, row, column] = flat.max(1)
                    argmax[index, :, row, column] = (
                        (rows.start + best // width) * x.shape[3] + columns.start + best % width
                    )
    return out, argmax


def _bins(first: Any, last: Any, bins: int, size: int) -> list[slice]:
    edges = np.arange(bins + 1, dtype=first.dtype) * (np.maximum(last - first + 1, 1) / bins)
    starts, stops = ((ends + first).clip(0, size) for ends in (np.floor(edges[:-1]), np.ceil(edges[1:])))
    return [slice(int(start), int(stop)) for start, stop in zip(starts, stops, strict=True)]


def _boxes(x: Array, rois: Array, counts: Array | None, scale: float) -> tuple[list[int], Array]:
    """The image that each box lies in, and the boxes in its pixels."""
    enforce(x.ndim == 4, f"X must have 4 dimensions, but has shape {x.shape}")
    enforce(rois.ndim == 2 and rois.shape[1] == 4, f"ROIs must have shape [n, 4], but has {rois.shape}")
    if not len(rois):
        return [], np.zeros((0, 4))
    if counts is None:
        raise UnsupportedError("it has no RoisNum, and the LoD of ROIs is not supported")
    counts, boxes = to_host(counts).ravel(), to_host(rois).astype(x.dtype) * x.dtype.type(scale)
    fits = len(counts) == len(x) and counts.min(initial=0) >= 0 and counts.sum() == len(boxes)
    enforce(
        bool(fits), f"RoisNum must share {len(boxes)} boxes among {len(x)} images, but is {counts.tolist()}"
    )
    enforce(bool(np.isfinite(boxes).all()), "ROIs holds NaN or infinity")
    return np.repeat(np.arange(len(x)), counts).tolist(), boxes
