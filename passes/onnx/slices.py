"""Merging Slice nodes, and removing one that takes everything."""

from typing import NamedTuple

from opdef.graph.meta import Dim
from opdef.passes.onnx.guards import positive_axes
from opdef.passes.onnx.shapes import keeps_shape
from opdef.rewrite import (
    ABSENT,
    ANY,
    PRIVATE,
    Builder,
    Const,
    Constraint,
    Each,
    Match,
    NodeView,
    Number,
    OpCompat,
    Pass,
    Refuse,
    Tensor,
    Trigger,
    Value,
    Where,
    rule,
)

INT32_MAX, INT64_MAX = 2**31 - 1, 2**63 - 1


class Cut(NamedTuple):
    """What a Slice takes along one axis."""

    start: int
    end: int
    step: int

    def indices(self, size: int) -> range:
        """Unlike Python, ONNX clamps a backward start to the first element."""
        start, end = (bound + size if bound < 0 else bound for bound in (self.start, self.end))
        if self.step > 0:
            return range(min(max(start, 0), size), min(max(end, 0), size), self.step)
        return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), self.step)

    def then(self, later: "Cut", dim: Dim) -> "Cut | None":
        """One cut for both, if there is one that holds whatever size the axis has."""
        if isinstance(dim, int):
            outer = self.indices(dim)
            inner = later.indices(len(outer))
            if len(inner) <= 1:
                return Cut(outer[inner[0]], outer[inner[0]] + 1, 1) if inner else Cut(0, 0, 1)
            first, last, step = outer[inner[0]], outer[inner[-1]], outer.step * inner.step
            return Cut(first, last + 1 if step > 0 else last - 1 if last else -dim - 1, step)
        if min(*self, *later) < 0:
            return None
        start, end = (self.start + bound * self.step for bound in (later.start, later.end))
        merged = Cut(start, min(end, self.end), self.step * later.step)
        return merged if max(merged.start, merged.step) < INT32_MAX else None


def _cuts(view: NodeView) -> dict[int, Cut]:
    """By axis, counted from the front."""
    starts, ends = view.attr("starts"), view.attr("ends")
    axes = view.attr("axes") if view.has("axes") else list(range(len(starts)))
    steps = view.attr("steps") if view.has("steps") else [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
        raise Refuse("its starts, ends, axes and steps do not fit together")
    if any(step < 0 and end in (INT32_MAX, INT64_MAX) for end, step in zip(ends, steps, strict=True)):
        raise Refuse(
            "onnxruntime and the standard disagree on a backward slice that ends at the largest integer"
        )
    axes = positive_axes(axes, view.input("data").meta.rank)
    return dict(zip(axes, map(Cut, starts, ends, steps), strict=True))


def _slice(data: Constraint, result: Constraint) -> OpCompat:
    bounds, optional = Trigger(Const(rank=1)), ABSENT | Const(rank=1)
    return OpCompat(
        "Slice",
        inputs={"data": data, "starts": bounds, "ends": bounds, "axes": optional, "steps": optional},
        outputs={"output": result},
    )


def _dim(value: Value, axis: int) -> Dim:
    return value.meta.shape[axis] if value.meta.shape else None


forward = OpCompat(
    "Slice",
    inputs=dict.fromkeys(("data", "starts", "ends", "axes"), ANY)
    | {"steps": Trigger(ABSENT | Each(Number(above=0)))},
    outputs={"output": ANY},
)


@rule(forward, when=lambda m: keeps_shape(m, m.root.input("data")))
def drop_whole_slice(m: Match, new: Builder) -> Value:
    return m.root.input("data")


first = _slice(Tensor(), PRIVATE)


def _merged(m: Match) -> dict[int, Cut]:
    """Empty if the two cannot be merged."""
    merged = _cuts(m[first])
    for axis, cut in _cuts(m.root).items():
        both = merged[axis].then(cut, _dim(m[first].input("data"), axis)) if axis in merged else cut
        if both is None:
            return {}
        merged[axis] = both
    return merged


@rule(
    _slice(first["output"], ANY),
    Where("an axis that both cut has a known size, or is cut from the front", _merged),
)
def merge_slices(m: Match, new: Builder) -> Value:
    axes, merged = zip(*sorted(_merged(m).items()), strict=True)
    starts, ends, steps = map(list, zip(*merged, strict=True))
    inputs = {"data": m[first].input("data"), "starts": starts, "ends": ends, "axes": list(axes)}
    return new.op("Slice", inputs | {"steps": None if set(steps) == {1} else steps})


PASSES = (
    Pass(
        "slice_slice",
        [drop_whole_slice, merge_slices],
        "Merge a run of Slice nodes, and remove one that takes all.",
    ),
)
