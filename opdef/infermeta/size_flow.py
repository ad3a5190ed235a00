"""Symbolic sizes through branches and loops."""

from collections.abc import Callable, Sequence

from opdef.graph.ir import Graph, Node
from opdef.infermeta.arithmetic import select
from opdef.infermeta.polynomial import Atom, Size, symbols
from opdef.infermeta.size_rules import truth
from opdef.infermeta.symbolic import Call, Dims, Symbolic

# After this many tries, or this deep in nested loops, the carried shapes are given up. That bounds the time.
_WIDENINGS, _DEEPEST = 6, 3


def condition(call: Call, flag: Symbolic) -> Size:
    """1 in a run that takes the branch, and 0 in any other."""
    return truth(flag.values[0]) if flag.values and len(flag.values) == 1 else call.fresh(0, 1)


def either(taken: Size, a: Symbolic, b: Symbolic) -> Symbolic:
    """`a` where the branch is taken, and `b` where it is not."""
    if isinstance(taken, int) or a == b:
        return a if taken else b
    dtype = b.dtype if a.dtype is None else a.dtype
    if a.shape is None or b.shape is None or a.rank != b.rank:
        return Symbolic(None, dtype)

    def chosen(left: Dims, right: Dims) -> Dims:
        return tuple(select(taken, x, y) for x, y in zip(left, right, strict=True))

    if a.shape != b.shape or a.values is None or b.values is None:
        return Symbolic(chosen(a.shape, b.shape), dtype)
    return Symbolic(a.shape, dtype, chosen(a.values, b.values))


def loop(
    call: Call,
    body: Graph,
    initial: Sequence[Symbolic],
    inputs: Callable[[list[Symbolic]], list[Symbolic]],
    first_carried: int,
    runs: Size,
) -> list[Symbolic]:
    """The body's outputs, with only what is true of every turn. The carried ones also hold after no turn.

    `inputs` gives the body's inputs from the carried values, which it returns from `first_carried` on.
    """
    carried = list(initial)
    before, outer = len(call.demands), set(call.made)
    changing: set[Atom] = set()
    for tries_left in reversed(range(_WIDENINGS if _loops_around(call.node) < _DEEPEST else 1)):
        if not tries_left:
            carried = [Symbolic(None, each.dtype) for each in carried]
        del call.demands[before:]
        outputs = call.enter(call, body, inputs(carried), runs)
        returned = outputs[first_carried : first_carried + len(carried)]
        widened = [_widened(call, old, new, changing) for old, new in zip(carried, returned, strict=True)]
        if widened == carried:
            break
        carried = widened
    outputs[first_carried : first_carried + len(carried)] = carried
    inner = call.made - outer
    return [_outside(call, each, inner) for each in outputs]


def _loops_around(node: Node) -> int:
    count = 0
    while (parent := node.graph.parent) is not None:
        node, count = parent, count + parent.has("loop")
    return count


def _widened(call: Call, old: Symbolic, new: Symbolic, changing: set[Atom]) -> Symbolic:
    """What holds on entering a turn. Whatever a turn changes gets a symbol of its own, kept in `changing`."""

    def widen(size: Size, following: Size, *ends: int) -> Size:
        if size == following or symbols(size) & changing:
            return size
        made = call.fresh(*ends)
        changing.update(symbols(made))
        return made

    if old == new:
        return old
    if old.shape is None or new.shape is None or old.rank != new.rank:
        return Symbolic(None, old.dtype)
    shape = tuple(map(widen, old.shape, new.shape))
    if shape != new.shape or old.values is None or new.values is None:
        return Symbolic(shape, old.dtype)
    pairs = zip(old.values, new.values, strict=True)
    return Symbolic(shape, old.dtype, tuple(widen(a, b, -1 << 63, (1 << 64) - 1) for a, b in pairs))


def _outside(call: Call, tensor: Symbolic, inner: set[Atom]) -> Symbolic:
    """A symbol from inside a loop stands for its value on one turn, so it must not leave."""
    shape = tensor.shape and tuple(call.fresh() if symbols(dim) & inner else dim for dim in tensor.shape)
    values = None if symbols(*tensor.values or ()) & inner else tensor.values
    return Symbolic(shape, tensor.dtype, values)
