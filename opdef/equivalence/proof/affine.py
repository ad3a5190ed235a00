"""Maps `x * gain + bias` with constant coefficients, worked out in float64.

Each coefficient has a slack: how far another may lie from it and still count as the same number. It is 0
for a constant as the file gives it, and grows to `tolerance` once the constant has been folded with another.
"""

from __future__ import annotations

import hashlib
from typing import Any, NamedTuple

import numpy as np

from opdef.equivalence.proof import views
from opdef.equivalence.proof.terms import CHUNK, DType, compact
from opdef.equivalence.proof.views import Run, View
from opdef.graph.meta import Array

MAX_ELEMENTS = 1 << 21
_ANYTHING = 1e30  # the slack of a gain on a channel whose weights are all 0
_CANCELS = 256  # an offset this much larger than what is left of it has rounded x away
_LOOSEST = 2.0**-6  # offsets that cancel step by step may not leave more slack than this share of the result


def tolerance(dtype: DType) -> float:
    return {"e": 2.0**-10, "f": 2.0**-21, "d": 2.0**-48}[dtype.char]


def safe_gain(dtype: DType) -> float:
    """Beyond this, or its reciprocal, the place at which a gain is applied may decide what overflows."""
    return 16.0 if dtype.char == "e" else 2.0**40


class Affine(NamedTuple):
    table: Array  # four rows: gain, bias, and the slack of each
    view: View | None = None  # which column each element uses; None if there is one column

    @classmethod
    def scaling(cls, gain: Any, slack: Any = 0.0, view: View | None = None) -> Affine:
        return cls._of(view, gain, 0.0, slack, 0.0)

    @classmethod
    def shifting(cls, bias: Any, slack: Any = 0.0, view: View | None = None) -> Affine:
        return cls._of(view, 1.0, bias, 0.0, slack)

    @classmethod
    def _of(cls, view: View | None, *rows: Any) -> Affine:
        table = np.empty((4, max(map(np.size, rows))))
        for index, row in enumerate(rows):
            table[index] = np.ravel(row)
        return cls(table, view if table.shape[1] > 1 else None)

    @property
    def is_identity(self) -> bool:
        gain, bias, gain_slack, bias_slack = self.table
        return bool((abs(gain - 1) <= gain_slack).all() and (abs(bias) <= bias_slack).all())

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(self.table[:2].tobytes()).digest()

    @property
    def has_bias(self) -> bool:
        return bool(self.table[1].any())

    def uniform(self) -> Affine | None:
        """The map with one gain and one bias that this is, within its slack."""
        if self.view is None:
            return self
        values, slacks = self.table[:2], self.table[2:]
        low, high = (values - slacks).max(1), (values + slacks).min(1)
        if (low > high).any():
            return None
        return Affine(np.concatenate([(low + high) / 2, slacks.min(1)])[:, None])

    def seen_through(self, view: View) -> Affine | None:
        if self.view is None:
            return self
        composed = views.compose(self.view, view)
        return self.uniform() if composed is None else Affine(self.table, composed)

    def then(self, other: Affine, dtype: DType) -> Affine | None:
        """This map followed by the other. None where floating point would make that far from one map."""
        if (both := _aligned(self, other)) is None:
            return None
        (g1, b1, gs1, bs1), (g2, b2, gs2, bs2), view = both
        gain, moved = g1 * g2, b1 * g2
        bias, peak = moved + b2, np.maximum(abs(moved), abs(b2))
        share, limit = tolerance(dtype), safe_gain(dtype)
        scales = (g2 != 1) | (gs2 > 0)
        gain_slack = np.maximum(gs1 * abs(g2), gs2 * abs(g1))
        gain_slack = np.maximum(gain_slack, share * abs(gain) * (scales & (g1 != 1)))
        folded = (b1 != 0) & (scales | (b2 != 0))
        bias_slack = np.maximum(np.maximum(bs1 * abs(g2), gs2 * abs(b1)), bs2)
        bias_slack = np.maximum(bias_slack, share * np.maximum(peak, abs(bias)) * folded)
        if ((abs(g1) > limit) & (abs(g2) < 1) & (gs1 < abs(g1))).any():
            return None
        if ((abs(g1) < 1 / limit) & (abs(g2) > limit)).any():
            return None
        if ((abs(g1) < limit**-2.5) & (abs(g2) > 1) & (gs1 < abs(g1))).any():  # it may have underflowed
            return None
        if (meet := (moved != 0) & (b2 != 0)).any():
            cancelled = meet & (peak > _CANCELS * np.maximum(abs(bias), abs(gain)))
            cancelled |= meet & (bias_slack > _LOOSEST * np.maximum(abs(bias), abs(gain) + gain_slack))
            lost = np.minimum(np.minimum(abs(moved), abs(b2)), abs(bias)) <= share * peak
            if cancelled.any() or (lost | ~meet).all():
                return None
        result = Affine._of(view, gain, bias, gain_slack, bias_slack)
        return result if np.isfinite(result.table).all() else None

    def matches(self, other: Affine) -> bool:
        both = _aligned(self, other)
        return both is not None and _close(both[0], both[1])

    def ratio_to(self, other: Affine, dtype: DType) -> Affine | None:
        """The one gain by which this map is a multiple of the other."""
        if (both := _aligned(self, other)) is None:
            return None
        mine, theirs = np.broadcast_arrays(both[0], both[1])
        share = tolerance(dtype)
        sharp = (mine[2] < 4 * share * abs(mine[0])) & (theirs[2] < 4 * share * abs(theirs[0]))
        if not sharp.any():
            return None
        ratios = mine[0][sharp] / theirs[0][sharp]
        ratio = (ratios.min() + ratios.max()) / 2
        if abs(ratio - 1) <= 2 * share:  # the same map, or a changed constant
            return IDENTITY if _close(mine, theirs) else None
        scaled = theirs * ratio
        scaled[2:] = np.maximum(abs(scaled[2:]), share * abs(scaled[:2]))
        return Affine.scaling(ratio, share * abs(ratio)) if _close(mine, scaled) else None


IDENTITY = Affine.scaling(1.0)


def _close(a: Array, b: Array) -> bool:
    return bool((abs(a[:2] - b[:2]) <= np.maximum(a[2:], b[2:])).all())


def _aligned(a: Affine, b: Affine) -> tuple[Array, Array, View | None] | None:
    """Both tables, with columns that belong to the same elements."""
    if a.view is None or b.view is None or a.view == b.view:
        return a.table, b.table, a.view or b.view
    if (cut := views.aligned(a.view, b.view)) is None:
        return None
    moving = [one.stride != 0 or other.stride != 0 for one, other in zip(*cut, strict=True)]
    kept = [[run for run, moves in zip(runs, moving, strict=True) if moves] for runs in cut]
    size = View(tuple(kept[0])).size
    if not isinstance(size, int) or size > MAX_ELEMENTS:
        return None
    first, second = (
        views.taken(one.table, runs).reshape(4, -1) for one, runs in zip((a, b), kept, strict=True)
    )
    return first, second, views.packed(cut[0], moving)


def spread(array: Array) -> tuple[Array, View]:
    """A constant as its distinct elements, and the view that repeats them."""
    core = compact(array)
    return core, views.packed([Run(size, 0) for size in array.shape], [size > 1 for size in core.shape])


def channel_gains(old: Array, new: Array) -> tuple[Array, Array] | None:
    """The gain of each channel by which `new` is `old` rounded, and its slack. None if there is none.

    The axes are groups, inputs, channels and the rest. Each weight allows an interval of gains.
    """
    share, tiny = tolerance(old.dtype), float(np.finfo(old.dtype).smallest_subnormal)
    low = np.full((old.shape[0], old.shape[2]), -_ANYTHING)
    high = -low
    axis = 1 if old.shape[1] > old.shape[2] else 2
    step = max(CHUNK // 8 * old.shape[axis] // old.size, 1)
    for start in range(0, old.shape[axis], step):
        part = slice(start, start + step)
        index = np.s_[:, part] if axis == 1 else np.s_[:, :, part]
        channels = np.s_[:, :] if axis == 1 else np.s_[:, part]
        a, b = old[index].astype(np.float64), new[index].astype(np.float64)
        if not (np.isfinite(a).all() and np.isfinite(b).all()) or b[a == 0].any():
            return None
        ratio, radius = b / a, (share * abs(b) + tiny) / abs(a)
        low[channels] = np.fmax(low[channels], np.fmax.reduce(ratio - radius, (1, 3)))
        high[channels] = np.fmin(high[channels], np.fmin.reduce(ratio + radius, (1, 3)))
        if (low > high).any():
            return None
    if ((low <= 1) & (high >= 1)).all():  # nothing was folded in: a weight has changed
        return None
    return (low + high).ravel() / 2, (high - low).ravel() / 2
