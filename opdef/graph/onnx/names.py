"""Names that are not yet in use."""

from collections import Counter


class Names:
    def __init__(self, taken: set[str]) -> None:
        self.taken = taken
        self._counts: Counter[str] = Counter()

    def fresh(self, stem: str) -> str:
        """Take `stem` if it is free, or else `stem` with a number."""
        name = stem
        while not name or name in self.taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self.taken.add(name)
        return name
