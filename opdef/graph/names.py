"""Handing out names that are not yet in use."""

from collections import Counter
from collections.abc import Iterable


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._counts: Counter[str] = Counter()

    def fresh(self, stem: str, separator: str = "_") -> str:
        """Take `stem` if it is free, or else `stem` with a number."""
        name = stem
        while not name or name in self.taken:
            self._counts[stem] += 1
            name = f"{stem}{separator}{self._counts[stem]}"
        self.taken.add(name)
        return name
