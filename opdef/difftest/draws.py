"""Random tensors of any dtype, in styles that expose different faults."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from opdef.graph.meta import Array


class Style(NamedTuple):
    name: str
    sign: int = 0  # 0 for mixed
    spread: float = 1.0
    ordinary: bool = True  # whether a model should be expected to take it


# One sign exposes padding and clipping, small values an epsilon, and large ones a threshold.
MIXED = Style("mixed-sign")
NEGATIVE = Style("all-negative", -1)
POSITIVE = Style("all-positive", 1)
SMALL = Style("small", spread=1e-3)
LARGE = Style("large", spread=8.0)
WIDE = Style("wide-ranging", ordinary=False)
WHOLE = Style("whole-number", ordinary=False)  # these tie with each other, and with the usual thresholds
FLAT = Style("zeros and constant rows", ordinary=False)
STYLES = {style.name: style for style in (MIXED, NEGATIVE, POSITIVE, SMALL, LARGE, WIDE, WHOLE, FLAT)}

_WORDS = np.array(["a", "B", "opdef", "1", ""], dtype=object)


def draw(shape: Sequence[int], dtype: DTypeLike, style: Style | str, random: np.random.Generator) -> Array:
    style, kind, shape = STYLES[style] if isinstance(style, str) else style, np.dtype(dtype), tuple(shape)
    data: Any
    if kind.kind == "b":
        # The two signs give both values, so both branches of an `if` run.
        data = np.full(shape, style.sign > 0) if style.sign else random.random(shape) < 0.5
    elif kind.kind in "OSU":
        return np.asarray(random.choice(_WORDS, shape), object)
    elif is_integer(kind):
        data = _integers(shape, kind, style, random)
    elif style is WIDE:
        data = every_magnitude(shape, random, 1, 1000)
    else:
        data = random.normal(0, style.spread, shape)
        data = style.sign * (np.abs(data) + 0.05) if style.sign else data
        data = np.round(data) + 0.0 if style is WHOLE else data
    if kind.kind == "c":
        data = data + 1j * random.normal(0, style.spread, shape)
    return np.array(_flattened(np.asarray(data), random) if style is FLAT else data).astype(kind)


def is_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" or "int" in dtype.name  # NumPy itself has no int4


def _integers(shape: tuple[int, ...], dtype: np.dtype[Any], style: Style, random: np.random.Generator) -> Any:
    unsigned = dtype.name.startswith("u")
    if style is WIDE and dtype.kind in "iu":
        data = every_magnitude(shape, random, 1, min(np.iinfo(dtype).max, 1 << 40))
        return np.abs(data) if unsigned else data
    high = 256 if dtype == np.uint8 else 8
    data = random.integers(1 if style.sign else 0 if unsigned else 1 - high, high, shape)
    return -data if style.sign < 0 and not unsigned else data


def every_magnitude(shape: tuple[int, ...], random: np.random.Generator, least: float, most: float) -> Array:
    """Numbers of both signs. Even two elements reach the largest magnitude."""
    count = int(np.prod(shape))
    data = np.repeat(np.geomspace(most, least, (count + 1) // 2), 2)[:count] * random.uniform(0.7, 1, count)
    data[1::2] *= -1
    return random.permutation(data).reshape(shape)


def _flattened(data: Array, random: np.random.Generator) -> Array:
    """Rows of zeros, constant rows, and rows with some zeros, in turn."""
    if not data.size or not data.ndim:
        return np.zeros_like(data)
    rows = data.reshape(-1, data.shape[-1]).copy()
    rows[::3] *= random.random(rows[::3].shape) < 0.5
    rows[1::3] = rows[1::3, :1]
    rows[2::3] = 0
    return rows.reshape(data.shape)
