"""Arithmetic on shapes and permutations, for the rules that merge reshapes and transpositions."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from opdef.infermeta.sizes import Size
from opdef.rewrite import Match, Value

# A symbolic size, or a dimension of a MetaTensor, where None is unknown.
Dim = Size | str | None
Shape = Sequence[Dim]


def compose(first: Sequence[int], second: Sequence[int]) -> list[int]:
    """The one transposition that does `first` and then `second`. Axes may be negative."""
    return [first[axis] % len(first) for axis in second]


def is_identity(perm: Sequence[int]) -> bool:
    return all(axis % len(perm) == at for at, axis in enumerate(perm))


def swaps_last_two(perm: Sequence[int]) -> bool:
    return len(perm) >= 2 and is_identity([*perm[:-2], perm[-1], perm[-2]])


class PixelMove(NamedTuple):
    """`order` is "CRD" for pixel_shuffle's own order, and "DCR" where the block's position varies slowest."""

    kind: Literal["shuffle", "unshuffle"]
    factor: int
    order: Literal["CRD", "DCR"]


# For each move, the 6-d view of an NCHW input, and then the order in which the output has those axes.
_MOVES: dict[tuple[Literal["shuffle", "unshuffle"], Literal["CRD", "DCR"]], tuple[str, str]] = {
    ("unshuffle", "DCR"): ("nchiwj", "nijchw"),
    ("unshuffle", "CRD"): ("nchiwj", "ncijhw"),
    ("shuffle", "DCR"): ("nijchw", "nchiwj"),
    ("shuffle", "CRD"): ("ncijhw", "nchiwj"),
}


def pixel_move(source: Shape, split: Shape, perm: Sequence[int], result: Shape) -> PixelMove | None:
    """What reshaping NCHW `source` to `split`, transposing by `perm` and reshaping to `result` amounts to.

    Sizes must be known or named. One may be unknown in each shape, as the count of elements then fixes it.
    """
    if (len(source), len(split), len(perm), len(result)) != (4, 6, 6, 4):
        return None
    for (kind, order), (before, after) in _MOVES.items():
        size = dict(zip(before, split, strict=True))
        factor = size["i"]
        if not isinstance(factor, int) or factor < 1 or factor != size["j"]:
            continue
        if [before[axis] for axis in perm] != list(after):
            continue
        deep = (size["n"], _times(size["c"], factor * factor), size["h"], size["w"])
        wide = (size["n"], size["c"], _times(size["h"], factor), _times(size["w"], factor))
        start, end = (deep, wide) if kind == "shuffle" else (wide, deep)
        if same_shape_given_size(source, start) and same_shape_given_size(result, end):
            return PixelMove(kind, factor, order)
    return None


def _times(dim: Dim, factor: int) -> Dim:
    return None if dim is None or isinstance(dim, str) else dim * factor


def same_dim(a: Dim, b: Dim) -> bool:
    """Whether two dimensions are equal in every run. An unknown one equals nothing."""
    return a is not None and a == b


def broadcasts_into(shape: Shape | None, target: Shape | None) -> bool:
    """Whether broadcasting with a tensor of `shape` leaves one of `target` as it is, in every run."""
    if shape is None or target is None:
        return shape is not None and not shape
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(dim == 1 or same_dim(dim, other) for dim, other in pairs)


def same_shape_given_size(a: Shape | None, b: Shape | None) -> bool:
    """Whether two shapes that hold equally many elements are equal in every run."""
    if a is None or b is None or len(a) != len(b):
        return False
    doubtful = [(x, y) for x, y in zip(a, b, strict=True) if not same_dim(x, y)]
    if len(doubtful) != 1:
        return not doubtful
    # The count fixes the last one, unless another dimension is 0.
    others = [x for x, y in zip(a, b, strict=True) if same_dim(x, y)]
    is_never_empty = all(isinstance(x, int) and x > 0 for x in others)
    return is_never_empty and not all(isinstance(x, int) for x in doubtful[0])


def has_root_shape(m: Match, value: Value) -> bool:
    """Whether a value with as many elements as the root's result also has its shape, in every run."""
    return same_shape_given_size(m.sizes[value].shape, m.sizes[m.root.output()].shape)


def reshape_target(
    source: Shape | None, result: Shape | None, *, empty_runs: bool = True
) -> list[int] | None:
    """A constant target that takes `source` to `result` in every run, where 0 copies and -1 is inferred.

    A -1 beside a copied dimension is ambiguous in a run where that dimension is 0, so it is offered only if
    `empty_runs` is off, for a caller who knows that the original cannot run on an empty tensor either.
    """
    if result is None:
        return None
    target = []
    for axis, dim in enumerate(result):
        if isinstance(dim, int) and dim > 0:
            target.append(dim)
        elif source is not None and axis < len(source) and same_dim(source[axis], dim):
            target.append(0)
        else:
            target.append(-1)
    counts = Counter(target)
    if counts[-1] > 1 or (counts[-1] and counts[0] and (empty_runs or 0 in result)):
        return None
    return target
