"""Guesses which values of the two models are meant to be equal. A guess proves nothing."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable

from opdef.equivalence.proof.attempt import Attempt
from opdef.equivalence.proof.elementwise import COMMUTATIVE
from opdef.equivalence.proof.numbering import Numbering
from opdef.equivalence.proof.terms import Tensor, Term, is_float
from opdef.equivalence.walks import blocks_around
from opdef.graph.ir import Value
from opdef.graph.sensitivity import magnifier

_NEAR = 12  # how many terms behind a difference are searched for a likeness


def proposed(attempt: Attempt, avoid: Collection[Value]) -> dict[Value, Value]:
    """For each value of AFTER that leads to an unequal output, the value of BEFORE in the same place."""
    before, after = attempt.before, attempt.after
    unequal, (lost, unmet) = attempt.unequal(), attempt.unmet()
    ends = [value for need in lost for value in need.node.input_values]
    first = _open(attempt, before, after, [*(pair.before for pair in unequal), *ends])
    ends = [value for need in unmet for value in need.node.input_values]
    second = _open(attempt, after, before, [*(pair.after for pair in unequal), *ends])
    named = {value.name: value for value in first}
    same_name = [(named[value.name], value) for value in second if value.name in named]
    terms = [(first[one], second[other]) for one, other in unequal if one in first and other in second]
    terms += [
        (first[one], second[other]) for one, other in same_name if _label(first[one]) == _label(second[other])
    ]
    twins = _aligned(terms + _anchors(first.values(), second.values()))
    holders: dict[Term, list[Value]] = {}
    for value, term in first.items():
        holders.setdefault(term, []).append(value)
    cuts = {}
    for value, term in second.items():
        choices = [*holders.get(twins.get(term, term), ())[:8], named.get(value.name)]
        fitting = (
            one for one in choices if one and _fit(one, before.tensors[one], value, after.tensors[value])
        )
        if value not in avoid and not _is_magnified(attempt, value) and (one := next(fitting, None)):
            cuts[value] = one
    return cuts


def _open(attempt: Attempt, side: Numbering, other: Numbering, ends: list[Value]) -> dict[Value, Term]:
    """The computed values behind `ends` that the other model lacks, in running order, with their terms."""
    shared = {attempt.key(tensor) for tensor in other.tensors.values()}
    found, waiting = set(), [(value, True) for value in ends]
    while waiting:
        value, is_end = waiting.pop()
        tensor, node = side.tensors.get(value), value.producer
        if tensor is None or node is None or value in found:
            continue
        if is_end or attempt.key(tensor) not in shared:
            found.add(value)
            results = (one for block in node.blocks.values() for one in block.outputs)
            waiting += [(one, False) for one in (*node.input_values, *results)]
    return {value: attempt.reals.of(tensor.term) for value, tensor in side.tensors.items() if value in found}


def _bare(term: Term) -> Term:
    while term.op == "affine":
        term = term.args[0]
    return term


def _label(term: Term) -> Hashable:
    """What a term shares with its twin even when their operands, constants and new sizes differ."""
    term = _bare(term)
    return term.op, len(term.args), term.params[0][0][:2] if term.op == "call" else None


def _outline(term: Term, depth: int = 3) -> Hashable:
    parts = [_outline(arg, depth - 1) for arg in _bare(term).args[:4]] if depth else []
    return _label(term), frozenset(parts)


def _anchors(first: Iterable[Term], second: Iterable[Term]) -> list[tuple[Term, Term]]:
    """Pairs of terms that are each the only one in their model to apply some op to some weights."""

    def unique(terms: Iterable[Term]) -> dict[Hashable, Term]:
        marks = {term: (_label(term), weights) for term in map(_bare, terms) if (weights := _weights(term))}
        counts = Counter(marks.values())
        return {mark: term for term, mark in marks.items() if counts[mark] == 1}

    theirs = unique(first)
    return [(theirs[mark], term) for mark, term in unique(second).items() if mark in theirs]


def _weights(term: Term) -> tuple[Term, ...]:
    return tuple(arg for arg in term.args if arg.op == "const" and is_float(arg.dtype) and arg.array.size > 8)


def _aligned(pairs: list[tuple[Term, Term]]) -> dict[Term, Term]:
    """Walk back from these pairs for as long as both terms apply the same op."""
    twins: dict[Term, Term] = {}
    waiting = pairs[::-1]
    while waiting:
        one, other = waiting.pop()
        if one is other or other in twins:
            continue
        twins[other] = one
        one, other = _bare(one), _bare(other)
        if _label(one) == _label(other):
            twins.setdefault(other, one)
            waiting += _operands(one, other)
        else:
            waiting += _resumed(one, other)
    return twins


def _resumed(one: Term, other: Term) -> list[tuple[Term, Term]]:
    """The nearest pair behind two unlike terms that look alike again."""

    def behind(term: Term) -> list[Term]:
        found = [term]
        for each in found:
            new = [arg for arg in map(_bare, each.args) if arg.args and arg not in found]
            found += new[: _NEAR - len(found)]
        return found

    first, second = behind(one), behind(other)
    shared = set(first) & set(second)
    places = {
        _outline(term, 2): (at, term) for at, term in reversed(list(enumerate(first))) if term not in shared
    }
    alike = [
        (at, term, places.get(_outline(term, 2))) for at, term in enumerate(second) if term not in shared
    ]
    pairs = [(at + found[0], at, found[1], term) for at, term, found in alike if found]
    return [min(pairs)[2:]] if pairs else []


def _operands(one: Term, other: Term) -> list[tuple[Term, Term]]:
    if one.op not in COMMUTATIVE:
        return list(zip(one.args, other.args, strict=True))
    left, right, pairs = list(one.args), list(other.args), []
    for likeness in (id, _outline, _label, bool):
        for term in list(left):
            if twin := next((each for each in right if likeness(each) == likeness(term)), None):
                pairs.append((term, twin))
                left.remove(term)
                right.remove(twin)
    return pairs


def _fit(one: Value, theirs: Tensor, other: Value, own: Tensor) -> bool:
    """Whether a cut here makes sense. A constant or a size is left to the node that uses it."""
    if own.is_known or theirs.is_known or str(own.dtype) != str(theirs.dtype):
        return False
    if len(blocks_around(one.producer)) != len(blocks_around(other.producer)):
        return False
    if own.shape is None or theirs.shape is None:
        return True
    sizes = zip(own.shape, theirs.shape, strict=False)
    clash = any(a != b and (isinstance(a, int) and isinstance(b, int)) for a, b in sizes)
    return len(own.shape) == len(theirs.shape) and not clash


def _is_magnified(attempt: Attempt, value: Value) -> bool:
    """A region's test allows for rounding, so no region may end just ahead of a step or singular op."""
    dtype = attempt.after.tensors[value].dtype
    return (dtype is None or is_float(dtype)) and magnifier(value, attempt.workspace.magnifiers) is not None
