"""Finds sizes that meet a model's demands, as near as can be to the sizes that were wished for.

It takes the first demand that is not met, and makes the move that meets it and breaks the fewest others. A
move sets one of that demand's symbols, or all of them alike. Demands are only evaluated, never the model.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

from opdef.infermeta.polynomial import Atom, evaluate, symbols
from opdef.infermeta.sizes import Demand

Assignment = dict[Atom, int]

_FURTHEST = 1 << 22  # the largest size that is tried
_NEARBY = 64  # how far around a size to look for one that meets a periodic demand, such as a multiple of 32
_TRIES = 40  # the most sizes of one symbol that are weighed in one move
_ALONE = 6  # the most symbols of one demand that are tried singly
_MOVES = 4  # of one symbol
_EFFORT = 50_000  # evaluations of a demand, after which it gives up


class Solver:
    """All of `needed` must hold. Then as many of `wanted` as can, the first ones first."""

    def __init__(self, needed: Sequence[Demand], wanted: Sequence[Demand] = ()) -> None:
        self._needed, self._demands = len(needed), [*needed, *wanted]
        self._symbols = [symbols(demand.left, demand.right) for demand in self._demands]
        self._effort = 0

    def solve(self, wishes: Assignment, fixed: Collection[Atom] = ()) -> Assignment | None:
        """A value for each symbol of `wishes`. Those in `fixed` keep theirs. None if none was found."""
        current, moves = dict(wishes), Counter[Atom]()
        self._effort = _EFFORT + 20 * len(self._demands)
        given_up: set[int] = set()
        unmet = self._unmet(current)
        while remaining := [index for index in unmet if index not in given_up]:
            index = remaining[0]
            free = [s for s in wishes if s in self._symbols[index] and s not in fixed and moves[s] < _MOVES]
            best = self._best_move(index, free, current, unmet)
            if best is None and index < self._needed:
                return None
            if best is None:
                given_up.add(index)
                continue
            move, unmet = best
            current |= move
            moves.update(move.keys())
        return current

    @property
    def is_exhausted(self) -> bool:
        """Whether the last search ran out of effort."""
        return self._effort < 0

    def first_unmet(self, assignment: Assignment) -> Demand | None:
        return next((self._demands[i] for i in self._unmet(assignment) if i < self._needed), None)

    def _unmet(self, assignment: Assignment) -> list[int]:
        known = dict(assignment)
        self._effort -= len(self._demands)
        return [index for index, demand in enumerate(self._demands) if not demand.holds(known)]

    def _best_move(
        self, index: int, free: list[Atom], current: Assignment, unmet: list[int]
    ) -> tuple[Assignment, list[int]] | None:
        best: tuple[tuple[int, int, float], Assignment, list[int]] | None = None
        for group in [[each] for each in free[-_ALONE:]] + [free] * (len(free) > 1):
            for size in self._candidates(self._demands[index], group, current):
                move = dict.fromkeys(group, size)
                left = self._unmet(current | move)
                broken = sum(each < self._needed for each in left)
                distance = sum(_distance(current[each], size) for each in group)
                # Sizes of 0 and 1 meet many demands, and test little.
                rank = (broken, len(left) - broken + (size < 2) * len(self._demands), distance)
                harmless = not broken and all(each > index or each in unmet for each in left)
                if (index < self._needed or (harmless and size > 1)) and (best is None or rank < best[0]):
                    best = rank, move, left
                if not left:
                    break
        return best and best[1:]

    def _candidates(self, demand: Demand, group: list[Atom], current: Assignment) -> Iterator[int]:
        """Sizes for the group that meet the demand: near its present size, and near where the sides cross."""

        def at(size: int) -> Assignment:
            self._effort -= 1
            return current | dict.fromkeys(group, size)

        def gap(size: int) -> int:
            known = at(size)
            return evaluate(demand.left, known) - evaluate(demand.right, known)

        start, seen = current[group[0]], set()
        centres = [start] if demand.relation == "divides" else [*_crossings(gap, start), start]
        for centre in centres:
            found = 0
            for step in range(2 * _NEARBY):
                size = centre + (step + 1) // 2 * (1 if step % 2 else -1)
                if self._effort < 0 or found == _TRIES:
                    break
                if size >= 0 and size not in seen and demand.holds(at(size)):
                    found += 1
                    yield size
                seen.add(size)
        if demand.relation == "divides" and (divisor := evaluate(demand.left, at(start))) > _NEARBY:
            yield from (size for size in [-(-start // divisor) * divisor] if demand.holds(at(size)))


def _crossings(gap: Callable[[int], int], start: int) -> Iterator[int]:
    """The nearest size above `start`, and the nearest below it, at which the gap changes sign."""
    sign = 1 if gap(start) > 0 else -1
    for direction in (1, -1):
        near, reach = start, 1
        while 0 <= (far := max(start + direction * reach, 0)) <= _FURTHEST and far != near:
            if gap(far) * sign <= 0:
                while abs(far - near) > 1:
                    middle = (near + far) // 2
                    near, far = (near, middle) if gap(middle) * sign <= 0 else (middle, far)
                yield far
                break
            near, reach = far, reach * 2


def _distance(old: int, new: int) -> float:
    """Growing a size is better than shrinking one."""
    ratio = math.log((new + 1) / (abs(old) + 1))
    return ratio if ratio > 0 else -3 * ratio
