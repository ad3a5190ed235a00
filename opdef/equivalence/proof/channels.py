"""Some output channels of a layer are a layer with fewer weights. Optimisers merge sibling layers so."""

import itertools
from collections.abc import Mapping, Sequence

from opdef.equivalence.proof import layout
from opdef.equivalence.proof.builder import Builder, check, dims
from opdef.equivalence.proof.elementwise import pointwise
from opdef.equivalence.proof.terms import Shape, Tensor, Term, count
from opdef.infermeta.polynomial import Size, total

_DEEPEST = 6  # ops between the layer and the slice


def cut(b: Builder, x: Tensor, spans: Mapping[int, tuple[Size, Size, int]]) -> Tensor:
    """As `layout.cut`, except that a run of a layer's channels becomes a layer of its own."""
    part, shape = layout.cut(b, x, spans), dims(x)
    proper = [(axis, span) for axis, span in spans.items() if span != (0, shape[axis], 1)]
    if len(proper) != 1 or part.term.op != "view":
        return part
    axis, (first, length, step) = proper[0]
    places = count(shape[:axis]), shape[axis], count(shape[axis + 1 :])
    narrow = _narrowed(b, x.term, places, first, length, _DEEPEST) if step == 1 else None
    return part if narrow is None else b.fused("channels", layout.reshaped(narrow, dims(part)))


def split(b: Builder, x: Tensor, axis: int, lengths: Sequence[Size]) -> list[Tensor]:
    check(total(lengths) == dims(x)[axis])
    return parts(b, x, axis, lengths)


def parts(b: Builder, x: Tensor, axis: int, lengths: Sequence[Size]) -> list[Tensor]:
    """The lengths must add up to the axis in every run that gets here."""
    check(all(b.case.at_most(0, length) for length in lengths))
    starts = itertools.accumulate([0, *lengths])
    return [cut(b, x, {axis: (start, length, 1)}) for start, length in zip(starts, lengths, strict=False)]


def _narrowed(b: Builder, term: Term, places: Shape, first: Size, length: Size, depth: int) -> Tensor | None:
    """`places` is the sizes before, of and after the axis that is cut."""
    outer, channels, inner = places
    shape = outer, length, inner

    def of_constant(whole: Term, sizes: Shape) -> Tensor:
        return layout.cut(b, Tensor(whole, sizes), {1: (first, length, 1)})

    if not (depth and isinstance(first, int) and isinstance(length, int)):
        return None
    if term.op == "fused":
        return _narrowed(b, term.args[0], places, first, length, depth - 1)
    if term.op in ("add", "sub", "mul", "div") and sum(constant := list(map(_is_constant, term.args))) == 1:
        layer = _narrowed(b, term.args[constant.index(False)], places, first, length, depth - 1)
        if layer is None:
            return None
        operands = [of_constant(arg, places) if _is_constant(arg) else layer for arg in term.args]
        return pointwise(b, term.op, *operands, dtype=term.dtype)
    if term.op not in ("matmul", "conv") or term.args[1].op != "const":
        return None
    source = Tensor(term.args[0], None)
    if term.op == "matmul" and term.params[:2] == (1, outer) and term.params[3] == channels * inner:
        weights = of_constant(term.args[1], (term.params[2], channels, inner))
        return b.make("matmul", (*term.params[:3], length * inner), [source, weights], shape)
    conv = term.params
    if term.op != "conv" or conv.groups != 1 or conv.transposed or conv.window.channels_last:
        return None
    if conv.output[:2] != (outer, channels):
        return None
    weights = of_constant(term.args[1], (1, channels, count(conv.filter[1:])))
    fewer = conv._replace(filter=(length, *conv.filter[1:]), output=(outer, length, *conv.output[2:]))
    return b.make("conv", fewer, [source, weights], shape)


def _is_constant(term: Term) -> bool:
    return (term.args[0] if term.op == "view" else term).op == "const"
