"""The size rules that mean the same in every dialect. A dialect's own rules read its attributes for them."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from opdef.graph.meta import Array
from opdef.infermeta.arithmetic import (
    at_most,
    ceil_div,
    differ,
    floor_div,
    is_at_most,
    is_equal,
    maximum,
    minimum,
    nonzero_or,
    select,
)
from opdef.infermeta.polynomial import Size, exact_quotient, product, total
from opdef.infermeta.symbolic import (
    MAX_ELEMENTS,
    Call,
    Dims,
    Symbolic,
    Unknown,
    axis_in,
    numbers_in,
    replaced,
)

# What the elementwise ops do to integers and truth values.
Arithmetic = Callable[..., Size]
LOGIC: dict[str, Arithmetic] = {
    "equal": is_equal,
    "not equal": lambda a, b: 1 - is_equal(a, b),
    "less": lambda a, b: 1 - is_at_most(b, a),
    "at most": is_at_most,
    "greater": lambda a, b: 1 - is_at_most(a, b),
    "at least": lambda a, b: is_at_most(b, a),
    "not": lambda a: is_equal(a, 0),
    "and": lambda a, b: minimum(truth(a), truth(b)),
    "or": lambda a, b: maximum(truth(a), truth(b)),
    "xor": lambda a, b: 1 - is_equal(truth(a), truth(b)),
}


def truth(number: Size) -> Size:
    return number if at_most(0, number) and at_most(number, 1) else 1 - is_equal(number, 0)


def grid(x: Symbolic) -> Array:
    """The values of a small tensor, as an array of sizes."""
    array = np.empty(len(x.elements), object)
    array[:] = x.elements
    return array.reshape(numbers_in(x.dims))


def moved(dims: Iterable[Size], move: Callable[..., Any], *sources: Symbolic) -> Symbolic:
    """A tensor of this shape. If it is small, `move` makes its contents from those of the sources."""
    result = sources[0].resized(dims)
    count = result.meta.size
    if count is None or count > MAX_ELEMENTS or any(x.values is None for x in sources):
        return result
    try:
        values = np.asarray(move(*map(grid, sources)), object)
    except (Unknown, IndexError):
        return result
    return Symbolic(result.shape, result.dtype, tuple(values.ravel().tolist()))


def elementwise(call: Call, operands: Sequence[Symbolic], compute: Arithmetic | None = None) -> Symbolic:
    dims = call.broadcast(*(x.dims for x in operands))
    if compute is None:
        return Symbolic(dims)

    def each(*arrays: Array) -> list[Size]:
        return list(map(compute, *(array.flat for array in np.broadcast_arrays(*arrays))))

    return Symbolic(dims, None, moved(dims, each, *operands).values)


def shifted(call: Call, a: Symbolic, b: Symbolic, sign: int) -> Symbolic:
    """a + b or a - b. Adding one number to a tensor moves its span."""
    result = elementwise(call, (a, b), lambda x, y: x + y * sign)
    if result.values is None and (left := a.extremes) and (right := b.extremes):
        low, high = (end * sign for end in right[::sign])
        crossed = all(1 in pair for pair in zip(a.dims[::-1], b.dims[::-1], strict=False))
        if crossed or left[0] == left[1] or low == high:  # then the ends meet
            return Symbolic(result.shape, span=(left[0] + low, left[1] + high))
    return result


def multiplied(call: Call, a: Symbolic, b: Symbolic) -> Symbolic:
    result = elementwise(call, (a, b), operator.mul)
    if result.values is None and (left := a.extremes) and (right := b.extremes):
        for ends, (factor, same) in (left, right), (right, left):
            if factor == same and at_most(0, factor):
                return Symbolic(result.shape, span=(ends[0] * factor, ends[1] * factor))
    return result


def cast(x: Symbolic, dtype: np.dtype[Any] | None) -> Symbolic:
    if dtype is None or x.dtype is None:
        return Symbolic(x.shape)
    if dtype.kind == "b":
        return Symbolic(x.shape, dtype, x.values and tuple(map(truth, x.values)))
    if dtype.kind in "iu" and x.floats is not None and all(abs(number) < 1 << 7 for number in x.floats):
        exact = all(number >= 0 or dtype.kind == "i" for number in x.floats)
        return Symbolic(x.shape, dtype, tuple(map(int, x.floats)) if exact else None)
    if dtype == np.float32 and (array := x.array) is not None and x.dtype.kind in "biu":
        return Symbolic.of(array.astype(dtype))
    return x if dtype == x.dtype else Symbolic(x.shape, dtype, x.values, span=x.span)


def filled(dims: Dims, number: Size | None) -> Symbolic:
    """A tensor that holds one integer everywhere."""
    count = Symbolic(dims).meta.size
    if number is None:
        return Symbolic(dims)
    if count is None or count > MAX_ELEMENTS:
        return Symbolic(dims, span=(number, number))
    return Symbolic(dims, None, (number,) * count)


def listed(sizes: Dims) -> Symbolic:
    return Symbolic((len(sizes),), None, sizes)


def reshape(call: Call, x: Symbolic, dims: Sequence[Size]) -> Symbolic:
    """`dims` holds sizes, and at most one -1, which takes what is left. The others must not then be 0."""
    if x.shape is None:
        return x.reshaped(call.fresh() if dim == -1 else dim for dim in dims)
    if -1 not in dims:
        have, wanted = uncommon(x.shape, dims)
        call.demand("equal", have, wanted, exact_quotient(x.size, have) or product(dims))
        return x.reshaped(dims)
    others = [dim for dim in dims if dim != -1]
    have, wanted = uncommon(x.shape, others)
    rest = call.share(have, wanted)
    return x.reshaped(rest if dim == -1 else dim for dim in dims)


def uncommon(left: Sequence[Size], right: Sequence[Size]) -> tuple[Size, Size]:
    """The products of two shapes, without the sizes that both have."""
    only_left, only_right = list(left), []
    for size in right:
        if size in only_left:
            only_left.remove(size)
        else:
            only_right.append(size)
    return product(only_left), product(only_right)


def rest_of_nonzero(x: Symbolic, others: Sequence[Size]) -> Size:
    """What -1 stands for beside sizes that may be 0. If one is, engines skip the zeros on both sides."""
    usual = floor_div(*uncommon(x.dims, others))
    if all(differ(size, 0) for size in others):
        return usual
    empty = floor_div(*uncommon([nonzero_or(s, 1) for s in x.dims], [nonzero_or(s, 1) for s in others]))
    return select(product(others), usual, empty)


def transpose(x: Symbolic, order: Sequence[int]) -> Symbolic:
    axes = [axis_in(axis, len(x.dims)) for axis in order]
    if sorted(axes) != list(range(len(x.dims))):
        raise Unknown
    result = moved([x.dims[axis] for axis in axes], lambda array: array.transpose(axes), x)
    return result if result.values is not None else Symbolic(result.shape, span=x.span)


def concat(call: Call, parts: Sequence[Symbolic], axis: Size, *, skips_empty: bool = False) -> Symbolic:
    """With `skips_empty`, the other sizes of an empty part need not fit, as in onnxruntime."""
    ranked = [part.dims for part in parts if part.shape is not None]
    if not ranked:
        raise Unknown
    at = axis_in(axis, len(ranked[0]))
    counts, dims = [product(shape) for shape in ranked], []
    for index, sizes in enumerate(zip(*ranked, strict=True)):
        if index == at:
            dims.append(total(sizes) + sum(call.fresh() for part in parts if part.shape is None))
            continue
        size = call.same(*sizes)
        if skips_empty and not any(differ(count, 0) for count in counts):
            # The first part that is not empty decides.
            size = sizes[0] if len(ranked) == len(parts) else call.fresh()
            for count, own in reversed(list(zip(counts, sizes, strict=True))):
                size = select(count, own, size)
        elif skips_empty:
            size = call.same(*(own for count, own in zip(counts, sizes, strict=True) if differ(count, 0)))
        dims.append(size)
    result = moved(dims, lambda *arrays: np.concatenate(arrays, at), *parts)
    if result.values is None and at == len(dims) - 1 and dims[at] == len(parts) and parts[0].extremes:
        columns = tuple(part.extremes if part.shape and part.shape[at] == 1 else None for part in parts)
        return Symbolic(result.shape, columns=columns if None not in columns else None)
    return result


def split(call: Call, x: Symbolic, axis: int, lengths: Sequence[Size]) -> list[Symbolic]:
    call.demand("equal", total(lengths), x.dims[axis])
    parts, start = [], 0
    for length in lengths:
        parts.append(cut(x, axis, start, call.length(length), 1))
        start += length  # type: ignore[assignment]
    return parts


def cut(x: Symbolic, axis: int, start: Size, count: Size, step: Size) -> Symbolic:
    """`count` elements along an axis, from `start` on."""

    def take(array: Array) -> Any:
        first, number, stride = numbers_in((start, count, step))
        return array.take([first + stride * index for index in range(number)], axis)

    if (start, count, step) == (0, x.dims[axis], 1):
        return x
    return moved(replaced(x.dims, axis, count), take, x)


def position(index: Size, size: Size, low: Size, high: Size) -> Size:
    """An index that may count from the end, clamped to [low, high]."""
    ahead, behind = minimum(maximum(index, low), high), minimum(maximum(index + size, low), high)
    if at_most(0, index):
        return ahead
    return behind if at_most(index, -1) else select(is_at_most(0, index), ahead, behind)


def steps_between(start: Size, stop: Size, step: int) -> Size:
    """`len(range(start, stop, step))`."""
    gap = maximum(stop - start if step > 0 else start - stop, 0)
    return ceil_div(gap, abs(step))


def arange(call: Call, start: Size, stop: Size, step: Size) -> Symbolic:
    if not isinstance(step, int) or step == 0:
        call.demand("at most", 1, step * step)
        return Symbolic(call.unknown(1))
    count = steps_between(start, stop, step)
    if isinstance(count, int) and count <= MAX_ELEMENTS:
        return listed(tuple(start + step * index for index in range(count)))
    ends = start, start + (count - 1) * step
    return Symbolic((count,), span=ends if step > 0 else ends[::-1])


def gather(call: Call, x: Symbolic, indices: Symbolic, axis: int) -> Symbolic:
    within(call, indices, x.dims[axis])
    dims = replaced(x.dims, axis, *indices.dims)
    return moved(dims, lambda array: array.take(numbers_in(indices.elements), axis), x)


def gather_nd(call: Call, x: Symbolic, indices: Symbolic, batch_axes: int = 0) -> Symbolic:
    end = batch_axes + numbers_in(indices.dims[-1:])[0]
    for size, span in zip(x.dims[batch_axes:end], indices.columns or [None] * end, strict=False):
        within(call, Symbolic(indices.shape, span=span), size)
    return Symbolic((*indices.dims[:-1], *x.dims[end:]))


def within(call: Call, indices: Symbolic, size: Size, *, negative: bool = True) -> None:
    """Demand that the indices point into an axis of this size."""
    some = 1 if indices.shape is None or differ(indices.size, 0) else indices.size
    call.demand("indexes", 1, size, some)
    if ends := indices.extremes:
        call.demand("at most", -size if negative else 0, ends[0], some)
        call.demand("at most", ends[1], size - 1, some)


def expand(call: Call, x: Symbolic, sizes: Sequence[Size]) -> Symbolic:
    return repeated(x, call.broadcast(x.dims, tuple(map(call.length, sizes))))


def repeated(x: Symbolic, dims: Dims) -> Symbolic:
    """The tensor broadcast to a shape."""
    result = moved(dims, lambda array: np.broadcast_to(array, numbers_in(dims)), x)
    return result if result.values is not None else Symbolic(dims, span=x.extremes)


def tile(call: Call, x: Symbolic, repeats: Sequence[Size]) -> Symbolic:
    dims = [size * call.length(count) for size, count in zip(x.dims, repeats, strict=True)]
    result = moved(dims, lambda array: np.tile(array, numbers_in(repeats)), x)
    return result if result.values is not None else Symbolic(result.shape, span=x.extremes)


def reduce(
    x: Symbolic, axes: Iterable[Size], keep: bool, combine: Callable[[Sequence[Size]], Size] | None = None
) -> Symbolic:
    chosen = {axis_in(axis, len(x.dims)) for axis in axes}
    dims = [1 if at in chosen else size for at, size in enumerate(x.dims) if keep or at not in chosen]
    whole = combine is not None and x.values and product(dims) == 1
    return Symbolic(tuple(dims), None, (combine(x.elements),) if combine and whole else None)


def matmul(call: Call, a: Dims, b: Dims, flip_a: bool = False, flip_b: bool = False) -> Dims:
    """As in NumPy. A vector is never transposed."""
    *rows, inner_a = a[-2:][:: -1 if flip_a else 1]
    inner_b, *columns = b[-2:][:: -1 if flip_b else 1]
    call.same(inner_a, inner_b)
    return (*call.broadcast(a[:-2], b[:-2]), *rows, *columns)


def ranked(call: Call, x: Symbolic, rank: int) -> Dims:
    """The shape of a tensor that must have this rank."""
    if x.shape is not None and len(x.shape) != rank:
        raise Unknown
    return call.unknown(rank) if x.shape is None else x.shape


def einsum(call: Call, equation: str, operands: Sequence[Symbolic]) -> Symbolic:
    left, arrow, right = equation.replace(" ", "").replace("...", ".").partition("->")
    sizes: dict[str, Dims] = {}
    for labels, x in zip(left.split(","), operands, strict=True):
        extra, at = len(x.dims) - len(labels) + 1, 0
        for label in labels:
            dims = x.dims[at : at + (extra if label == "." else 1)]
            sizes[label] = call.broadcast(sizes.get(label, dims), dims)
            at += len(dims)
    if not arrow:
        right = "".join(sorted(label for label in sizes if label == "." or left.count(label) == 1))
    return Symbolic(tuple(size for label in right for size in sizes.get(label, ())))
