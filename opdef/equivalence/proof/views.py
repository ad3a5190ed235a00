"""The one form of transposes, slices and broadcasts: strides into another term's elements."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from opdef.equivalence.proof.terms import Shape, count
from opdef.graph.meta import Array
from opdef.infermeta.polynomial import Size, exact_quotient


class Run(NamedTuple):
    size: Size
    stride: Size


# An axis is several runs where a reshape has joined axes that do not follow each other in the source.
Axis = tuple[Run, ...]


class View(NamedTuple):
    """Nested runs, the outermost first. No run has size 1, and no two could be joined."""

    runs: tuple[Run, ...]
    offset: Size = 0

    @property
    def size(self) -> Size:
        return count(tuple(run.size for run in self.runs))


def view_of(runs: Iterable[Run], offset: Size = 0) -> View:
    return View(_joined(tuple(runs)), offset)


@lru_cache(maxsize=4096)
def _joined(runs: tuple[Run, ...]) -> tuple[Run, ...]:
    joined: list[Run] = []
    for run in runs:
        if run.size == 1:
            continue
        if joined and joined[-1].stride == run.size * run.stride:
            run = Run(joined.pop().size * run.size, run.stride)
        joined.append(run)
    return tuple(joined)


def whole(size: Size) -> View:
    return view_of([Run(size, 1)])


@lru_cache(maxsize=4096)
def dense(shape: Shape) -> tuple[Axis, ...]:
    """The axes of a tensor in row-major order."""
    return tuple((Run(size, count(shape[axis + 1 :])),) * (size != 1) for axis, size in enumerate(shape))


@lru_cache(maxsize=4096)
def axes_of(view: View, shape: Shape) -> tuple[Axis, ...] | None:
    """The view's runs, shared out among the axes of a shape. None if an axis ends in the midst of a run."""
    runs, axes = list(view.runs), []
    for size in reversed(shape):
        axis: list[Run] = []
        while size != 1:
            if not runs:
                return None
            run = runs.pop()
            if (rest := _quotient(size, run.size)) is None:
                if (left := _quotient(run.size, size)) is None:
                    return None
                runs.append(Run(left, run.stride * size))
                run, rest = Run(size, run.stride), 1
            axis.append(run)
            size = rest
        axes.append(tuple(reversed(axis)))
    return None if runs else tuple(reversed(axes))


def _quotient(a: Size, b: Size) -> Size | None:
    if isinstance(a, int) and isinstance(b, int):
        return a // b if a and b and a % b == 0 else None
    return 1 if a == b else exact_quotient(a, b) or None


@lru_cache(maxsize=4096)
def source_order(view: View, size: Size) -> tuple[int, ...] | None:
    """If the view only reorders and repeats a source of this size: its moving runs, in the source's order."""
    left = {run.stride: index for index, run in enumerate(view.runs) if run.stride != 0}
    if view.offset != 0 or len(left) != sum(run.stride != 0 for run in view.runs):
        return None
    order: list[int] = []
    stride: Size = 1
    while left:
        if stride not in left:
            return None
        order.append(left.pop(stride))
        stride = stride * view.runs[order[-1]].size
    return tuple(reversed(order)) if stride == size else None


def compose(inner: View, outer: View) -> View | None:
    """`outer` of `inner` as one view, where `outer` only reorders and repeats."""
    order = source_order(outer, inner.size)
    axes = None if order is None else axes_of(inner, tuple(outer.runs[index].size for index in order))
    if order is None or axes is None:
        return None
    moved = dict(zip(order, axes, strict=True))
    runs = (part for index, run in enumerate(outer.runs) for part in moved.get(index, (run,)))
    return view_of(runs, inner.offset)


def inverse(view: View, size: Size) -> View | None:
    """The view that undoes a pure reordering."""
    order = source_order(view, size)
    if order is None or len(order) != len(view.runs):
        return None
    axes = dense(tuple(run.size for run in view.runs))
    return view_of(axes[index][0] for index in order)


def aligned(a: View, b: View) -> tuple[list[Run], list[Run]] | None:
    """Two views of one size, cut into runs of the same sizes."""
    stacks = list(a.runs), list(b.runs)
    cut: tuple[list[Run], list[Run]] = [], []
    while all(stacks):
        sizes = stacks[0][-1].size, stacks[1][-1].size
        size = sizes[0] if _quotient(sizes[1], sizes[0]) is not None else sizes[1]
        for stack, runs in zip(stacks, cut, strict=True):
            run = stack.pop()
            if (left := _quotient(run.size, size)) is None:
                return None
            runs.insert(0, Run(size, run.stride))
            if left != 1:
                stack.append(Run(left, run.stride * size))
    return None if any(stacks) else cut


def packed(runs: Sequence[Run], moving: Sequence[bool]) -> View:
    """The view that spreads a dense array, with an axis for each moving run, over all of the runs."""
    axes = dense(tuple(run.size if moves else 1 for run, moves in zip(runs, moving, strict=True)))
    return view_of(axis[0] if axis else Run(run.size, 0) for run, axis in zip(runs, axes, strict=True))


def taken(flat: Array, runs: Sequence[Run], offset: int = 0) -> Array:
    """The elements that runs of known sizes pick from the last axis of an array, with an axis for each."""
    sizes, strides = [int(run.size) for run in runs], [int(run.stride) for run in runs]  # type: ignore[arg-type]
    reach = [(size - 1) * stride for size, stride in zip(sizes, strides, strict=True)]
    lowest, highest = offset + sum(min(r, 0) for r in reach), offset + sum(max(r, 0) for r in reach)
    if lowest < 0 or highest >= flat.shape[-1]:
        raise IndexError("a view reaches beyond its source")
    if flat.dtype.kind not in "biuf":
        index = np.asarray(offset)
        for size, stride in zip(sizes, strides, strict=True):
            index = index[..., None] + np.arange(size) * stride
        return flat[..., index.ravel()].reshape((*flat.shape[:-1], *sizes))
    steps = (*flat.strides[:-1], *(stride * flat.strides[-1] for stride in strides))
    shape = (*flat.shape[:-1], *sizes)
    return np.lib.stride_tricks.as_strided(flat[..., offset:], shape, steps, writeable=False)
