"""Windows as the compiled kernels take them: always three axes, with their bounds in one table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opdef.kernels.arrays import Array, namespace
from opdef.kernels.windows import Windows


class Volume(NamedTuple):
    sizes: tuple[int, ...]
    outputs: tuple[int, ...]
    steps: tuple[int, ...]
    # (1 or planes, sum(outputs), 2): each window's start and stop, depth first, then height, then width.
    bounds: Array


def as_volume(sizes: Sequence[int], windows: Sequence[Windows]) -> Volume:
    """Missing axes come first and have one element. The table is on the device that holds the windows."""
    ones = (1,) * (3 - len(windows))
    outputs = (*ones, *map(len, windows))
    planes = max(along.start.size // len(along) for along in windows)
    bounds = namespace(windows[0].start).zeros((planes, sum(outputs), 2), np.int64)
    first = len(ones)
    bounds[:, :first, 1] = 1
    for along in windows:
        last = first + len(along)
        bounds[:, first:last, 0], bounds[:, first:last, 1] = along.start, along.stop
        first = last
    return Volume((*ones, *sizes), outputs, (*ones, *(int(along.step) for along in windows)), bounds)
