"""Ops that move elements and compute nothing."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opdef.equivalence.proof import views
from opdef.equivalence.proof.builder import (
    MAX_SIZES,
    Builder,
    Fails,
    axes_in,
    axis_in,
    check,
    dims,
    fixed,
    kind,
    same_dtype,
)
from opdef.equivalence.proof.terms import Shape, Tensor, Term, bits, compact, count, is_static
from opdef.equivalence.proof.views import Axis, Run, View
from opdef.infermeta import arithmetic
from opdef.infermeta.polynomial import Size, atoms, exact_quotient, total
from opdef.infermeta.symbolic import padded

_MAX_PARTS = 64  # nested concatenations are flattened up to this many parts, which keeps the time linear


def reshaped(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """The same elements in a shape that is known to hold as many."""
    return Tensor(x.term, tuple(shape))


def reshape(b: Builder, x: Tensor, target: Sequence[Size]) -> Tensor:
    """`target` has no 0 that means "copy", and at most one -1."""
    size, shape = count(dims(x)), list(target)
    check(shape.count(-1) <= 1 and all(one == -1 or b.case.at_most(0, one) for one in shape))
    if -1 in shape:
        others = [one for one in shape if one != -1]
        for one in others:
            b.need_at_most(1, one)
        shape[shape.index(-1)] = arithmetic.floor_div(size, count(tuple(others)))
    b.need_equal(count(tuple(shape)), size)
    # A size that the model computes in a roundabout way has, in any run that succeeds, the plain value.
    for axis, one in enumerate(shape if count(tuple(shape)) != size else ()):
        rest = count((*shape[:axis], *shape[axis + 1 :]))
        is_roundabout = any(atom.function or isinstance(rest, int) for atom in atoms(one))
        plain = exact_quotient(size, rest) if is_roundabout else None
        if plain is not None and b.case.at_most(1, rest):
            return reshaped(x, (*shape[:axis], plain, *shape[axis + 1 :]))
    return reshaped(x, shape)


def squeeze(b: Builder, x: Tensor, axes: Sequence[Size]) -> Tensor:
    dropped = axes_in(axes, len(dims(x)))
    for axis in dropped:
        b.need_equal(dims(x)[axis], 1)
    return reshaped(x, [size for axis, size in enumerate(dims(x)) if axis not in dropped])


def unsqueeze(x: Tensor, axes: Sequence[Size]) -> Tensor:
    rank, sizes = len(dims(x)) + len(axes), iter(dims(x))
    added = axes_in(axes, rank)
    return reshaped(x, [1 if axis in added else next(sizes) for axis in range(rank)])


def _strided(x: Tensor) -> tuple[Term, tuple[Axis, ...], Size]:
    """A source, the strides of each axis of x into it, and an offset."""
    if x.term.op == "view" and (axes := views.axes_of(x.term.params, dims(x))) is not None:
        return x.term.args[0], axes, x.term.params.offset
    return x.term, views.dense(dims(x)), 0


def _viewed(b: Builder, source: Term, axes: Sequence[Axis], offset: Size, shape: Sequence[Size]) -> Tensor:
    shape = tuple(shape)
    view = views.view_of(itertools.chain(*axes), offset)
    if source.array is not None and 0 not in shape:
        source, view = _of_known(b, source, view)
    if source.size is not None and view == views.whole(source.size):
        return Tensor(source, shape)
    return b.make("view", view, [Tensor(source, None)], shape, carries=True)


def _of_known(b: Builder, source: Term, view: View) -> tuple[Term, View]:
    """Apply as much of a view to known elements as does not depend on dynamic sizes."""
    moving = [run.stride != 0 for run in view.runs]
    runs = list(itertools.compress(view.runs, moving))
    if source.size == 0 or not is_static((view.offset, *itertools.chain(*runs))):
        return source, view
    assert source.dtype is not None
    assert isinstance(view.offset, int)
    core = views.taken(source.array.reshape(-1), runs, view.offset)
    lengths = iter(core.shape)
    core = core.reshape([next(lengths) if moves else 1 for moves in moving])
    size, is_const = view.size, source.op == "const"
    if isinstance(size, int) and (b.terms.affords(size) if is_const else size <= MAX_SIZES):
        core, view = np.broadcast_to(core, fixed([run.size for run in view.runs])), views.whole(size)
    else:
        core = compact(core)
        view = views.packed(view.runs, [length > 1 for length in core.shape])
    return (b.terms.rearranged(source, core) if is_const else b.terms.sizes(core, source.dtype)).term, view


def transpose(b: Builder, x: Tensor, order: Sequence[Size]) -> Tensor:
    check(len(order) == len(dims(x)))
    moved = axes_in(order, len(order))
    if x.is_const:
        return b.terms.rearranged(x.term, x.array.transpose(moved))
    source, axes, offset = _strided(x)
    return _viewed(b, source, [axes[axis] for axis in moved], offset, [dims(x)[axis] for axis in moved])


def swap_last(b: Builder, x: Tensor) -> Tensor:
    rank = len(dims(x))
    check(rank >= 2)
    return transpose(b, x, [*range(rank - 2), rank - 1, rank - 2])


def broadcast_shapes(b: Builder, *shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*(padded(shape, rank) for shape in shapes), strict=True):
        distinct = frozenset(sizes) - {1}
        if sum(isinstance(size, int) for size in distinct) > 1:
            raise Fails
        size = arithmetic.broadcast(*distinct)
        for pair in itertools.combinations(distinct, 2):
            b.need("broadcast", frozenset(pair))
        result.append(size)
    return tuple(result)


def broadcast_to(b: Builder, x: Tensor, shape: Shape) -> Tensor:
    """Each size of x must be known to be 1 or the one that it becomes."""
    own = padded(dims(x), len(shape))
    if own == shape:
        return reshaped(x, shape)
    if x.is_const and is_static(shape) and b.terms.affords(count(shape)):
        return b.terms.rearranged(x.term, np.broadcast_to(x.array, fixed(shape)))
    source, axes, offset = _strided(reshaped(x, own))
    if any(
        size not in (1, wanted) and len(axis) > 1 for size, wanted, axis in zip(own, shape, axes, strict=True)
    ):
        source, axes, offset = x.term, views.dense(own), 0

    def grown(axis: Axis, size: Size, wanted: Size) -> Axis:
        if size == wanted:
            return axis
        return (Run(wanted, 0 if size == 1 else axis[0].stride * (1 - arithmetic.is_equal(size, 1))),)

    return _viewed(b, source, list(map(grown, axes, own, shape)), offset, shape)


def unbroadcast(b: Builder, x: Tensor) -> Tensor:
    """x with size 1 on each axis along which it only repeats."""
    if x.is_const:
        core = compact(x.array)
        return x if core.shape == x.shape else b.terms.rearranged(x.term, core)
    if x.term.op != "view":
        return x
    source, axes, offset = _strided(x)
    repeats = [bool(axis) and all(run.stride == 0 for run in axis) for axis in axes]
    if not any(repeats):
        return x
    kept = [() if repeated else axis for axis, repeated in zip(axes, repeats, strict=True)]
    shape = [1 if repeated else size for size, repeated in zip(dims(x), repeats, strict=True)]
    return _viewed(b, source, kept, offset, shape)


def tile(b: Builder, x: Tensor, repeats: Sequence[Size]) -> Tensor:
    check(len(repeats) == len(dims(x)) and all(b.case.at_most(0, times) for times in repeats))
    source, axes, offset = _strided(x)
    shape = [times * size for times, size in zip(repeats, dims(x), strict=True)]
    tiled = [(Run(times, 0), *axis) for times, axis in zip(repeats, axes, strict=True)]
    return _viewed(b, source, tiled, offset, shape)


def cut(b: Builder, x: Tensor, spans: Mapping[int, tuple[Size, Size, int]]) -> Tensor:
    """Along each given axis, a first index, a length and a step that are known to lie within it."""
    spans = {axis: one for axis, one in spans.items() if one != (0, dims(x)[axis], 1)}
    if len(spans) == 1 and x.term.op == "concat" and (part := _part_of(x, *next(iter(spans.items())))):
        return part
    source, strided, offset = _strided(x)
    if any(len(strided[axis]) > 1 for axis in spans):
        source, strided, offset = x.term, views.dense(dims(x)), 0
    axes, shape = list(strided), list(dims(x))
    for axis, (first, length, step) in spans.items():
        stride = axes[axis][0].stride if axes[axis] else 0
        offset = offset + first * stride
        axes[axis], shape[axis] = (Run(length, stride * step),), length
    return _viewed(b, source, axes, offset, shape)


def _part_of(x: Tensor, axis: int, wanted: tuple[Size, Size, int]) -> Tensor | None:
    """The operand of a concatenation that a slice takes back out."""
    (outer, widths), shape = x.term.params, dims(x)
    inner = count(shape[axis + 1 :])
    start: Size = 0
    for part, width in zip(x.term.args, widths, strict=True) if outer == count(shape[:axis]) else ():
        if (start, width, 1) == (wanted[0] * inner, wanted[1] * inner, wanted[2]):
            return Tensor(part, (*shape[:axis], wanted[1], *shape[axis + 1 :]))
        start = start + width
    return None


def concat(b: Builder, parts: Sequence[Tensor], axis: Size) -> Tensor:
    same_dtype(*parts)
    first = dims(parts[0])
    at = axis_in(axis, len(first))
    front, back = first[:at], first[at + 1 :]
    check(
        all(len(dims(x)) == len(first) and (dims(x)[:at], dims(x)[at + 1 :]) == (front, back) for x in parts)
    )
    shape = (*front, total(dims(x)[at] for x in parts), *back)
    parts = [x for x in parts if dims(x)[at] != 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    if all(x.is_known for x in parts):
        size = fixed([count(shape)])[0]
        if all(x.is_const for x in parts) and b.terms.affords(size):
            return b.terms.computed(np.concatenate([x.array for x in parts], at))
        if size <= MAX_SIZES and parts[0].dtype is not None:
            joined = np.concatenate([x.array.astype(object) for x in parts], at)
            return b.terms.sizes(joined, parts[0].dtype)
    outer, args, widths = count(front), [], []
    for x in parts:
        if x.term.op == "concat" and x.term.params[0] == outer and len(x.term.args) < _MAX_PARTS:
            args += [Tensor(arg, None) for arg in x.term.args]
            widths += x.term.params[1]
        else:
            args.append(x)
            widths.append(dims(x)[at] * count(back))
    return b.make("concat", (outer, tuple(widths)), args, shape, carries=True)


def gather(b: Builder, x: Tensor, indices: Tensor, axis: Size) -> Tensor:
    """A negative index counts from the back."""
    at = axis_in(axis, len(dims(x)))
    front, size, back = dims(x)[:at], dims(x)[at], dims(x)[at + 1 :]
    shape = (*front, *dims(indices), *back)
    check(kind(indices) == "i")
    if indices.is_const and indices.term.size:
        picks = indices.array.ravel()
        low, high = int(picks.min()), int(picks.max())
        reach = max(-low, high + 1)
        if isinstance(size, int):
            if reach > size and all(b.case.at_most(1, one) for one in shape):
                raise Fails
            check(reach <= size)
            picks, low = picks.astype(np.int64) % size, 0
        if not b.case.at_most(reach, size):  # an engine may overlook this if the result is empty
            b.need("indices", size, reach, count(shape))
        step = int(picks[1]) - int(picks[0]) if len(picks) > 1 else 1
        if (low >= 0 or high < 0) and (np.diff(picks) == step).all():
            first = int(picks[0]) + (size if low < 0 else 0)
            return reshaped(cut(b, x, {at: (first, len(picks), step)}), shape)
        is_small = (x.is_const or len(picks) <= MAX_SIZES) and b.terms.affords(count(shape))
        if x.is_known and x.dtype is not None and is_small:
            taken = x.array.take(picks, at)
            return reshaped(b.terms.computed(taken) if x.is_const else b.terms.sizes(taken, x.dtype), shape)
        indices = b.terms.constant(picks.astype(np.int64))
    else:
        b.need("indices", size, indices.term)
    if x.is_const and count(front) != 1:  # a table is always looked up by rows, however it is stored
        rows = transpose(b, x, [at, *range(at), *range(at + 1, len(dims(x)))])
        picked = (count(dims(indices)), count(front), count(back))
        found = b.make("gather", (1, size, count(front) * count(back)), [rows, indices], picked, carries=True)
        return reshaped(transpose(b, found, (1, 0, 2)), shape)
    return b.make("gather", (count(front), size, count(back)), [x, indices], shape, carries=True)


def pad(b: Builder, x: Tensor, widths: Sequence[tuple[Size, Size]], fill: Tensor) -> Tensor:
    """Add copies of a scalar before and after each axis."""
    same_dtype(x, fill)
    check(len(widths) == len(dims(x)) and fill.term.size == 1)
    check(all(b.case.at_most(0, width) for pair in widths for width in pair))
    shape = tuple(size + before + after for size, (before, after) in zip(dims(x), widths, strict=True))
    if shape == x.shape:
        return x
    if x.is_const and fill.is_const and is_static(shape) and x.array.size > 0 and kind(x) != "?":
        check(b.terms.affords(count(shape)))
        amounts: Any = widths
        return b.terms.computed(np.pad(x.array, amounts, constant_values=fill.array.reshape(())))
    if x.term.op == "pad" and x.term.args[1] is fill.term and x.term.params[0] == x.shape:
        widths = [(p + r, q + s) for (p, q), (r, s) in zip(widths, x.term.params[1], strict=True)]
        x = unpadded(x)
    return b.make("pad", (shape, tuple(widths)), [x, fill], shape, carries=True)


def unpadded(x: Tensor) -> Tensor:
    shape, widths = x.term.params
    return Tensor(x.term.args[0], tuple(size - p - q for size, (p, q) in zip(shape, widths, strict=True)))


def padding_of(x: Tensor, fill: float) -> tuple[tuple[Size, Size], ...] | None:
    """The widths of the padding with this number that made x, if one did."""
    if x.term.op != "pad" or x.term.params[0] != x.shape or x.term.args[1].op != "const":
        return None
    same = bits(x.term.args[1].array.reshape(())) == bits(np.array(fill, x.dtype))
    return x.term.params[1] if same else None


def space_to_depth(b: Builder, x: Tensor, block: int, *, blocks_first: bool) -> Tensor:
    """With `blocks_first`, the place in the block varies more slowly along the new channels than the old."""
    check(len(dims(x)) == 4)
    batch, channels, height, width = dims(x)
    rows, columns = share(b, height, block), share(b, width, block)
    parts = reshaped(x, (batch, channels, rows, block, columns, block))
    order = (0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4)
    return reshaped(transpose(b, parts, order), (batch, channels * block**2, rows, columns))


def depth_to_space(b: Builder, x: Tensor, block: int, *, blocks_first: bool) -> Tensor:
    """The inverse of `space_to_depth`."""
    check(len(dims(x)) == 4)
    batch, channels, height, width = dims(x)
    depth = share(b, channels, block**2)
    middle = (block, block, depth) if blocks_first else (depth, block, block)
    order = (0, 3, 4, 1, 5, 2) if blocks_first else (0, 1, 4, 2, 5, 3)
    moved = transpose(b, reshaped(x, (batch, *middle, height, width)), order)
    return reshaped(moved, (batch, depth, height * block, width * block))


def share(b: Builder, size: Size, parts: int) -> Size:
    """One of some equal parts, into which the size must split."""
    check(parts > 0)
    part = arithmetic.floor_div(size, parts)
    b.need_equal(part * parts, size)
    return part
