"""Window rules: from the sizes along one axis to the bounds that the pooling kernels read."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from opdef.kernels.arrays import Array, namespace

__all__ = [
    "Windows",
    "adaptive",
    "ceiling_fractional",
    "from_sequence",
    "paddle_fractional",
    "pseudo_random_sequence",
    "random_sequence",
    "sliding",
    "sliding_outputs",
    "torch_fractional",
]


@dataclass(frozen=True, slots=True, eq=False)
class Windows:
    """Along an axis of `size`, output i reads `range(start[i], stop[i], step)`, which lies inside the input.

    The bounds are int64 and of shape (outputs,), or (N * C, outputs) where each plane has its own.
    `padded` is each window's length with the padding that it covers, if there is any padding.
    """

    size: int
    start: Array
    stop: Array
    step: int = 1
    padded: Array | None = None

    def __len__(self) -> int:
        return int(self.start.shape[-1])

    @property
    def lengths(self) -> Array:
        """How many elements each window reads."""
        lengths: Array = (self.stop - self.start + (self.step - 1)) // self.step
        return lengths


def sliding_outputs(
    size: int,
    kernel: int,
    stride: int = 1,
    pads: tuple[int, int] = (0, 0),
    dilation: int = 1,
    ceil_mode: bool = False,
) -> int:
    """How many windows fit. As in ONNX and PyTorch, `ceil_mode` adds none that starts past the input."""
    room = size + sum(pads) - (kernel - 1) * dilation - 1
    if not ceil_mode:
        return room // stride + 1
    outputs = -(-room // stride) + 1
    return outputs - ((outputs - 1) * stride >= size + pads[0])


def sliding(
    size: int, outputs: int, kernel: int, stride: int = 1, pads: tuple[int, int] = (0, 0), dilation: int = 1
) -> Windows:
    """Evenly spaced windows. The caller says how many, since frameworks round that differently."""
    first = np.arange(outputs, dtype=np.int64) * stride - pads[0]
    end = first + (kernel - 1) * dilation + 1
    padded = np.maximum(-((first - np.minimum(end, size + pads[1])) // dilation), 0)
    start = np.minimum(np.where(first < 0, first % dilation, first), size)
    return Windows(size, start, np.clip(end, start, size), dilation, padded)


def adaptive(size: int, outputs: int) -> Windows:
    """The smallest windows that cover equal shares of the input."""
    shares = np.arange(outputs + 1, dtype=np.int64) * size
    return Windows(size, shares[:-1] // max(outputs, 1), -(-shares[1:] // max(outputs, 1)))


def paddle_fractional(size: int, outputs: int, kernel: int, u: float) -> Windows:
    """Paddle's windows, disjoint if `kernel` is 0. Each step rounds to float32, as Paddle's does."""
    single = np.float32
    shift = min(single(u), np.nextafter(single(1), single(0)))
    if kernel:
        alpha = single(size - kernel) / single(outputs - 1) if outputs > 1 else single(0)
        start = _edges(np.arange(outputs, dtype=single), shift, alpha)
        return _never_empty(start, start + kernel, size)
    alpha = single(size) / single(outputs)
    edges = _edges(np.arange(outputs + 1, dtype=single), shift * _largest_shift(size, outputs, alpha), alpha)
    return _never_empty(edges[:-1], edges[1:], size)


def ceiling_fractional(size: int, outputs: int, u: float) -> Windows:
    """Disjoint windows with edges at ceil(alpha * (i + u) - 1), in float64."""
    alpha = size / outputs
    edges = np.ceil(alpha * (np.arange(outputs + 1) + u * _largest_shift(size, outputs, alpha)) - 1)
    return _never_empty(edges[:-1], edges[1:], size)


def torch_fractional(size: int, outputs: int, kernel: int, u: Array, dtype: DTypeLike) -> Windows:
    """PyTorch's windows for planes with one `u` each, computed in `dtype`, on the device that holds `u`."""
    xp, room, gaps = namespace(u), size - kernel, max(outputs - 1, 1)
    index, u = xp.arange(outputs, dtype=np.int64), u.reshape(-1, 1)
    with np.errstate(over="ignore", invalid="ignore"):
        real: Any = np.dtype(dtype).type
        rounded = _edges(index.astype(dtype), u.astype(dtype), real(room) / real(gaps)).astype(np.int64)
    offset = xp.minimum((u.astype(np.float64) * room).astype(np.int64), max(room - 1, 0))
    exact = (index * room + offset) // gaps - offset // gaps
    rounded[:, -1] = exact[:, -1] = room
    # Rounding can make windows stall, or skip columns that they should cover. Such a plane gets exact starts.
    steps = rounded[:, 1:] - rounded[:, :-1]
    sound = (steps >= 1) & (steps <= (kernel if room <= kernel * gaps else room))
    start = xp.where(sound.all(axis=1, keepdims=True), rounded, exact)
    return Windows(size, start, start + kernel)


def random_sequence(size: int, outputs: int, generator: np.random.Generator) -> Array:
    """TensorFlow's edges from 0 to `size`: the short and the long steps, shuffled."""
    steps = size // outputs + (np.arange(outputs) < size % outputs)
    return np.concatenate([[0], np.cumsum(generator.permutation(steps))], dtype=np.int64)


def pseudo_random_sequence(size: int, outputs: int, u: float) -> Array:
    """TensorFlow's edges from 0 to `size`: the ceiling rule with both ends pinned."""
    base = size // outputs
    # In integers, so that rounding cannot make a step too short.
    shifts = min((base + 2) * outputs - size, size - (base - 1) * outputs)
    inner = (np.arange(1, outputs) * size + math.ceil(u * shifts) - 1) // outputs
    return np.concatenate([[0], inner, [size]], dtype=np.int64)


def from_sequence(size: int, edges: Array, overlapping: bool) -> Windows:
    """The windows between `edges`. Overlapping ones also read the first element of the next."""
    return Windows(size, edges[:-1], namespace(edges).minimum(edges[1:] + int(overlapping), size))


def _edges(index: Array, shift: Any, alpha: Any) -> Any:
    xp = namespace(index)
    return xp.floor((index + shift) * alpha).astype(np.float64) - xp.floor(shift * alpha)


def _largest_shift(size: int, outputs: int, alpha: Any) -> Any:
    """The bound on u that keeps the first and last windows as long as the others, in alpha's precision."""
    base = size // outputs
    return min((base + 2) / alpha - 1, (size + 1 - base) / alpha - (outputs - 1))


def _never_empty(start: Array, stop: Array, size: int) -> Windows:
    start = np.minimum(np.maximum(start, 0), size - 1).astype(np.int64)
    return Windows(size, start, np.minimum(np.maximum(stop, start + 1), size).astype(np.int64))
