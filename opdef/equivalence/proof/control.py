"""Branches and loops. Their bodies are numbered like the rest, in the same table."""

from collections.abc import Hashable, Sequence

from opdef.equivalence.proof.builder import Opaque, check, kind
from opdef.equivalence.proof.numbering import Numbering
from opdef.equivalence.proof.rounding import feeds_magnifier
from opdef.equivalence.proof.terms import Shape, Tensor, Term, dtype_name
from opdef.graph.ir import Graph

_DEEPEST = 3  # in loops nested deeper, no shape is taken to last, so that no body is numbered twice


def _polarity(condition: Tensor) -> tuple[Term, bool]:
    check(kind(condition) == "b")
    return (condition.term.args[0], False) if condition.term.op == "not" else (condition.term, True)


def decided(condition: Tensor) -> bool | None:
    check(kind(condition) == "b" and condition.term.size != 0)
    return bool(condition.array.item()) if condition.is_const else None


def when(b: Numbering, condition: Tensor, holds: bool, block: Graph) -> list[Tensor]:
    """The outputs of a block that runs only if the condition has this value."""
    term, positive = _polarity(condition)
    outputs, needs = b.block(block)
    b.adopt(needs, *([] if condition.is_const else [(term, positive == holds)]))
    return outputs


def choice(b: Numbering, condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    if (taken := decided(condition)) is not None:
        return yes if taken else no
    term, positive = _polarity(condition)
    if condition.term.size != 1:
        b.need("one element", term)
    ways = [yes, no] if positive else [no, yes]
    for index, way in enumerate(ways):
        if way.term.op == "choice" and way.term.args[0] is term and way.term.params[2] == way.shape:
            ways[index] = Tensor(way.term.args[1 + index], way.term.params[index])
    if ways[0] == ways[1]:
        return ways[0]
    args, shapes = (term, ways[0].term, ways[1].term), (ways[0].shape, ways[1].shape)
    known = [way for way in ways if way.term.op != "unset"]
    check(len({dtype_name(way.dtype) for way in known} - {"None"}) < 2)
    name = *(b.reals.name(arg) for arg in args), shapes
    shape = _joined(b, known[0].shape, known[-1].shape, name)
    dtype = known[0].dtype if known[-1].dtype is None else known[-1].dtype
    return b.terms.tensor("choice", (*shapes, shape), args, dtype, shape, carries=True)


def branch(b: Numbering, condition: Tensor, yes: Graph, no: Graph) -> list[Tensor]:
    check(len(yes.outputs) == len(no.outputs))
    if (taken := decided(condition)) is not None:
        b.only_load(no if taken else yes)
        return when(b, condition, taken, yes if taken else no)
    pairs = zip(when(b, condition, True, yes), when(b, condition, False, no), strict=True)
    return [choice(b, condition, *pair) for pair in pairs]


def unset(b: Numbering) -> Tensor:
    """What a variable holds if the block that sets it has not run."""
    return b.terms.tensor("unset", None)


def _joined(b: Numbering, one: Shape | None, other: Shape | None, name: Hashable) -> Shape | None:
    """A shape that both fit, with a new size wherever they differ."""
    if one is None or other is None or len(one) != len(other):
        return None
    sizes = enumerate(zip(one, other, strict=True))
    return tuple(size if size == second else b.fresh("either", name, axis) for axis, (size, second) in sizes)


def loop(
    b: Numbering,
    body: Graph,
    limits: Sequence[Tensor | None],
    counters: Sequence[Tensor],
    initial: Sequence[Tensor | None],
) -> list[Tensor]:
    """The last value of each variable, and then whatever else the body returns, stacked.

    The body takes `counters` and the variables. It returns whether to go on, the variables, and the rest.
    `limits` are the loop's other operands. A variable whose initial value is None is one that nothing reads.
    """
    starts = {index: x for index, x in enumerate(initial) if x is not None}
    check(len(body.outputs) > len(initial))
    places = {index: place for place, index in enumerate(starts, len(counters))}
    varying: dict[int, frozenset[int] | None] = {
        index: None if x.shape is None or b.loops >= _DEEPEST else frozenset() for index, x in starts.items()
    }

    def shape_of(index: int, name: Hashable) -> Shape | None:
        axes, shape = varying[index], starts[index].shape
        if axes is None or shape is None:
            return None
        return tuple(
            b.fresh(name, places[index], at) if at in axes else size for at, size in enumerate(shape)
        )

    draws = b.draws
    with b.in_loop():
        for attempt in range(4):  # until the shapes that a turn starts with hold at its end
            b.draws = draws.copy()
            turn = [b.variable(place, x.shape, x.dtype) for place, x in enumerate(counters)]
            variables = {
                i: b.variable(places[i], shape_of(i, ("turn", b.loops)), x.dtype) for i, x in starts.items()
            }
            inputs = [variables.get(index) or unset(b) for index in range(len(initial))]
            (going, *results), needs = b.block(body, [*turn, *inputs])
            widened = {i: _varying(varying[i], variables[i], results[i]) for i in starts}
            if widened == varying:
                break
            varying = widened if attempt < 2 else dict.fromkeys(starts)
        else:
            raise Opaque
    given = [x for x in limits if x is not None]
    operands = [*given, *starts.values(), going, *(results[index] for index in starts)]
    shapes = tuple(x.shape for x in (*operands, *variables.values()))
    params = b.loops, tuple(x is None for x in limits), shapes
    guards = tuple(range(len(operands))) if feeds_magnifier(b, b.node) else ()
    args = tuple(x.term for x in operands)
    whole = b.terms.make("loop", params, args, None, None, carries=True, guards=guards)
    b.need("runs", whole)
    b.adopt(needs, whole)
    outputs = []
    for index, result in enumerate(results):
        if index in starts:
            shape, dtype = shape_of(index, ("last", b.reals.name(whole))), starts[index].dtype
            output = b.terms.tensor("last", places[index], (whole,), dtype, shape, carries=True)
        elif index < len(initial):
            output = unset(b)
        else:  # With no turn, an engine takes the shape of the stack from what the body declares.
            key = result.shape, str(getattr(body.outputs[1 + index].origin, "type", ""))
            output = b.terms.tensor("stack", key, (whole, result.term), result.dtype, carries=True)
        outputs.append(output)
    return outputs


def _varying(axes: frozenset[int] | None, start: Tensor, end: Tensor) -> frozenset[int] | None:
    check(start.dtype is None or end.dtype is None or start.dtype == end.dtype)
    if axes is None or start.shape is None or end.shape is None or len(start.shape) != len(end.shape):
        return None
    return axes.union(axis for axis, size in enumerate(start.shape) if size != end.shape[axis])
