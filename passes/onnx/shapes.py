"""Folding shape arithmetic, also where some dimensions are symbolic."""

from collections.abc import Hashable
from itertools import groupby

import numpy as np

from opdef.passes.common.constraints import RANKED, SINGLE
from opdef.passes.onnx.guards import reshape
from opdef.passes.onnx.symbolic import Term, Tracer, arithmetic, is_traceable
from opdef.rewrite import ANY, Builder, Match, OneOf, OpCompat, Pass, Tensor, Trigger, Value, kept, rule


def _tracer(m: Match) -> Tracer:
    if Tracer not in m.memo:
        m.memo[Tracer] = Tracer()
    tracer: Tracer = m.memo[Tracer]
    return tracer


def _key(like: Value, shape: Hashable, terms: list[Term]) -> Hashable:
    return (str(like.meta.dtype), shape, *terms)


def _holder(m: Match, key: Hashable) -> Value | None:
    """The first tensor of this graph that holds these terms, unless it has been removed since."""
    value: Value | None = m.memo.get(key)
    return value if value and value.producer else None


def _pieces(m: Match) -> list[Value | list[Term]] | None:
    """The root's result as earlier tensors and runs of numbers, if that is simpler than the root."""
    result = m.root.output()
    if not is_traceable(result):
        return None
    terms: list[Term] = _tracer(m).terms(result).reshape(-1).tolist()
    if all(isinstance(term, int) for term in terms):
        return [terms]
    key = _key(result, result.meta.shape, terms)
    if (twin := _holder(m, key)) and twin is not result:
        return [twin]
    m.memo[key] = result
    # A Concat in place of the last of several moves, as exporters write to reorder pads.
    if m.root.type != "Reshape" or result.meta.rank != 1 or len(terms) < 2:
        return None
    pieces: list[Value | list[Term] | None] = []
    for is_number, group in groupby(terms, lambda term: isinstance(term, int)):
        run = list(group)
        pieces += [run] if is_number else [_holder(m, _key(result, (1,), [term])) for term in run]
    return None if None in pieces else [piece for piece in pieces if piece]


@rule(arithmetic, when=_pieces)
def fold_shape_arithmetic(m: Match, new: Builder) -> Value:
    meta, pieces = m.root.output().meta, _pieces(m) or []
    if len(pieces) == 1 and isinstance(pieces[0], list):
        return new.const(np.array(pieces[0], meta.dtype).reshape(_tracer(m).terms(m.root.output()).shape))
    values = [
        piece if isinstance(piece, Value) else new.const(np.array(piece, meta.dtype)) for piece in pieces
    ]
    return values[0] if len(values) == 1 else new.op("Concat", {"inputs": values}, {"axis": 0})


size = OpCompat("Size", inputs={"data": Tensor()}, outputs={"size": ANY})


@rule(size, when=lambda m: m.root.input("data").meta.size is not None)
def fold_static_size(m: Match, new: Builder) -> Value:
    return new.const(m.root.input("data").meta.size or 0, "int64")


any_reshape = reshape().add_attr("allowzero", OneOf(0, 1))


def _copying_target(m: Match) -> list[Term]:
    """The target, with 0 for each size that the input has in the same place."""
    data, tracer = m.root.input("data"), _tracer(m)
    target: list[Term] = tracer.terms(m.root.input("shape")).reshape(-1).tolist()
    if m.root.attr("allowzero") and 0 in target:
        return []
    sizes = [] if data.meta.rank is None else tracer.sizes(data)
    for axis, (term, dim) in enumerate(zip(target, sizes, strict=False)):
        if term == dim and not isinstance(term, int):
            target[axis] = 0
    return target


def _copies_every_size(m: Match) -> bool:
    data, target = m.root.input("data"), _copying_target(m)
    if not target or len(target) != data.meta.rank:
        return False
    return all(term in (0, dim) for term, dim in zip(target, _tracer(m).sizes(data), strict=True))


@rule(any_reshape, when=_copies_every_size)
def drop_reshape_to_own_shape(m: Match, new: Builder) -> Value:
    return m.root.input("data")


def _constant_target(m: Match) -> list[int] | None:
    if m.root.input("shape").is_const:
        return None
    target = _copying_target(m)
    numbers = [term for term in target if isinstance(term, int)]
    if len(numbers) == len(target):
        return numbers or None
    # A -1 beside a copied size would be ambiguous in a run where that size is 0.
    if len(numbers) == len(target) - 1 and min(numbers, default=1) > 0:
        return [term if isinstance(term, int) else -1 for term in target]
    return None


@rule(any_reshape, when=_constant_target)
def fold_reshape_target(m: Match, new: Builder) -> Value:
    return new.clone(m.root, shape=_constant_target(m), allowzero=None)


expand = OpCompat("Expand", inputs={"input": RANKED, "shape": Tensor()}, outputs={"output": ANY})


def _expands_nothing(m: Match) -> bool:
    sizes = _tracer(m).sizes(m.root.input("input"))
    target = _tracer(m).terms(m.root.input("shape")).reshape(-1).tolist()
    pairs = zip(reversed(target), reversed(sizes), strict=False)
    return len(target) <= len(sizes) and all(term in (1, dim) for term, dim in pairs)


@rule(expand, when=_expands_nothing)
def drop_expand_to_own_shape(m: Match, new: Builder) -> Value:
    return m.root.input("input")


BOUNDS = ("start", "limit", "delta")
constant_range = OpCompat(
    "Range", inputs=dict.fromkeys(BOUNDS, Trigger(SINGLE)), attrs=kept("stash_type"), outputs={"output": ANY}
)


@rule(constant_range, when=lambda m: any(m.root.const(name).ndim for name in BOUNDS))
def make_range_bounds_scalar(m: Match, new: Builder) -> Value:
    """onnx's checker overlooks a bound that is a vector of one element, until folding makes it constant."""
    return new.clone(m.root, **{name: m.root.const(name).reshape(()) for name in BOUNDS})


PASSES = (
    Pass(
        "shape_arithmetic",
        [
            fold_shape_arithmetic,
            fold_static_size,
            drop_reshape_to_own_shape,
            fold_reshape_target,
            drop_expand_to_own_shape,
            make_range_bounds_scalar,
        ],
        "Fold what is computed from shapes, taking dimensions of one name to be equal.",
    ),
)
