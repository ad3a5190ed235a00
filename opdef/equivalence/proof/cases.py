"""What is taken for granted about dynamic sizes in one pass over the models.

A reshape reads a size of 0 in its own way, so many rewrites are plainly right only where sizes are positive.
A case may assume that. It notes each size for which it did, and the prover then makes that size 0 in turn.
"""

from collections.abc import Hashable, Iterator
from enum import IntEnum

from opdef.infermeta import arithmetic
from opdef.infermeta.polynomial import LARGEST, Atom, Size, substitute, symbol, symbols


class Reach(IntEnum):
    """The sizes that a case may assume to be positive."""

    NONE = 0
    INPUTS = 1
    ALL = 2


class StartAgain(Exception):
    """A size of an input is now taken to be positive, which simplifies what was worked out before."""


class Case:
    def __init__(
        self, reach: Reach, zero: tuple[Hashable, ...] = (), positive: frozenset[Hashable] = frozenset()
    ) -> None:
        self.reach, self.zero, self.positive = reach, zero, positive
        self.assumed: dict[Hashable, None] = {}
        self.wanted = Reach.NONE  # the reach that would have decided more
        self._reach_of: dict[Hashable, Reach] = {}
        self._answers: dict[Size, bool] = {}

    def size(self, key: Hashable, reach: Reach | None) -> Size:
        """The size with this name. One that changes from turn to turn of a loop has no reach."""
        if reach is None:
            return symbol(key)
        self._reach_of[key] = reach
        is_positive = key in self.positive or (reach == Reach.INPUTS and key in self.assumed)
        return 0 if key in self.zero else symbol(key, int(is_positive))

    def has(self, atom: Atom) -> bool:
        """Whether the symbol is one of this case's sizes."""
        return atom.key in self._reach_of

    def at_most(self, a: Size, b: Size) -> bool:
        """Whether a <= b is certain in this case, if need be by assuming that some sizes are positive."""
        if isinstance(a, int) and isinstance(b, int):
            return a <= b
        gap = b - a
        if gap not in self._answers:
            self._answers[gap] = arithmetic.at_most(0, gap) or self._holds_if_positive(gap)
        return self._answers[gap]

    def _holds_if_positive(self, gap: Size) -> bool:
        def holds(atoms: list[Atom]) -> bool:
            return arithmetic.at_most(0, substitute(gap, {atom: symbol(atom.key, 1) for atom in atoms}))

        atoms = [a for a in symbols(gap) if a.key in self._reach_of and (a.low, a.high) == (0, LARGEST)]
        if not atoms or not holds(atoms):
            return False
        # Do without as many as possible, first those that would make a new case.
        for atom in sorted(atoms, key=lambda a: (a.key in self.assumed, -self._reach_of[a.key], -a.serial)):
            if len(atoms) > 1 and holds(fewer := [other for other in atoms if other is not atom]):
                atoms = fewer
        reach = max(self._reach_of[atom.key] for atom in atoms)
        if reach > self.reach:
            self.wanted = min(self.wanted or reach, reach)
            return False
        starts_again = any(self._reach_of[atom.key] == Reach.INPUTS for atom in atoms)
        self.assumed |= dict.fromkeys(atom.key for atom in sorted(atoms, key=lambda atom: atom.serial))
        if starts_again:
            self._answers.clear()
            self.wanted = Reach.NONE
            self.assumed = {key: None for key in self.assumed if self._reach_of[key] == Reach.INPUTS}
            raise StartAgain
        return True

    def again(self) -> "Case":
        """The same case, for another pass."""
        case = Case(self.reach, self.zero, self.positive)
        case._reach_of = dict(self._reach_of)
        case.assumed = {key: None for key in self.assumed if self._reach_of[key] == Reach.INPUTS}
        return case

    def others(self) -> Iterator["Case"]:
        """The cases that, with this one as it turned out, cover all that it stood for at its start."""
        keys = list(self.assumed)
        for index, key in enumerate(keys):
            yield Case(self.reach, (*self.zero, key), self.positive.union(keys[:index]))
