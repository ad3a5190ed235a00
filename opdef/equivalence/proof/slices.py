"""Which indices a slice takes from an axis whose size may be dynamic."""

from opdef.equivalence.proof.builder import SMALL_SIZES, Builder, check, fixed
from opdef.infermeta import arithmetic
from opdef.infermeta.polynomial import Function, Size, as_atom


def span(b: Builder, size: Size, start: Size, end: Size, step: int) -> tuple[Size, Size, int]:
    """The first index, the length and the step of a slice. Its ends count from the back if negative."""
    check(step != 0)
    if step < 0:  # Engines disagree on a start before the front, and on the largest ends.
        length, first, last = fixed([size, start, end])
        check(first >= -length and last < (1 << 31) - 1 and length > 0)
        picked = range(length)[first:last:step]
        return picked.start, len(picked), step

    def clamped(index: Size) -> Size:
        ahead = size if b.case.at_most(size, index) else arithmetic.minimum(index, size)
        if b.case.at_most(0, index):
            return index if b.case.at_most(index, size) else ahead
        behind = index + size if b.case.at_most(0, index + size) else arithmetic.maximum(index + size, 0)
        return (
            behind
            if b.case.at_most(index, -1)
            else arithmetic.select(arithmetic.is_at_most(0, index), ahead, behind)
        )

    if isinstance(end, int) and (1 << 31) - 1 <= end < 1 << 56 and not isinstance(size, int):
        b.assume(SMALL_SIZES)
        end = size
    lengths = _arguments(size, arithmetic.MAX)
    is_cut = len(lengths) == 2 and lengths[0] == 0
    is_plain = isinstance(start, int) and start >= 0 and (end == size or isinstance(end, int))
    if is_plain and not isinstance(size, int) and (is_cut or not b.case.at_most(start, size)):
        # One form for a slice and for a slice of a slice. The start of an empty one does not matter.
        ends = list(_arguments(lengths[1] if is_cut else size, arithmetic.MIN))
        if isinstance(end, int):
            ends = [one + end for one in ends] if end < 0 else [*ends, end]
        reach = arithmetic.maximum(arithmetic.minimum(*(one - start for one in ends)), 0)
        return start, arithmetic.ceil_div(reach, step), step
    low, high = clamped(start), clamped(end)
    reach = high - low if b.case.at_most(low, high) else arithmetic.maximum(high - low, 0)
    return low, arithmetic.ceil_div(reach, step), step


def _arguments(size: Size, function: Function) -> tuple[Size, ...]:
    atom = as_atom(size)
    return atom.arguments if atom and atom.function is function else (size,)
