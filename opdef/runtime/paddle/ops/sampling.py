"""Reading an image at the points of a grid, whose coordinates are (x, y) and span -1 to 1."""

from itertools import product
from typing import Any

import numpy as np

from opdef.graph.meta import Array
from opdef.kernels.arrays import namespace
from opdef.runtime.dispatch import built_in


@built_in("affine_grid")
def affine_grid(theta: Array, output_shape: list[int], align_corners: bool) -> Any:
    rows, columns = (np.linspace(-1, 1, n) * (1 if align_corners else (n - 1) / n) for n in output_shape[2:])
    points = np.stack([*np.meshgrid(columns, rows), np.ones(output_shape[2:])], -1)
    return namespace(theta).asarray(points, theta.dtype) @ theta.swapaxes(1, 2)[:, None]


def _pixels(coordinates: Array, size: int, padding_mode: str, align_corners: bool) -> Any:
    low, span = (0, size - 1) if align_corners else (-0.5, size)
    offsets = (coordinates + 1) * (span / 2)
    if padding_mode == "reflection" and span:
        offsets = span - abs(abs(offsets) % (2 * span) - span)
    return offsets + low if padding_mode == "zeros" else (offsets + low).clip(0, size - 1)


@built_in("grid_sampler")
def grid_sample(x: Array, grid: Array, mode: str, padding_mode: str, align_corners: bool) -> Any:
    xp, (batch, _, height, width) = namespace(x), x.shape
    images, which = xp.moveaxis(x, 1, -1), xp.arange(batch)[:, None, None]

    def taps(coordinates: Array, size: int) -> list[tuple[Array, Array]]:
        """Each index to read along one axis, with its weight, which is 0 outside the image."""
        at = _pixels(coordinates, size, padding_mode, align_corners)
        below = xp.floor(at)
        found = (
            [(xp.rint(at), 1)] if mode == "nearest" else [(below, below + 1 - at), (below + 1, at - below)]
        )
        return [(i.astype(np.int64).clip(0, size - 1), ((i >= 0) & (i < size)) * share) for i, share in found]

    corners = product(taps(grid[..., 1], height), taps(grid[..., 0], width))
    total = sum(images[which, row, column] * (a * b)[..., None] for (row, a), (column, b) in corners)
    return xp.moveaxis(total, -1, 1)
