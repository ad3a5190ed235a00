"""Each op as the project under test defines it: its own schemas and OpDef files, over the bundled ones."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from opdef.registry import Key, current_registry
from opdef.registry.facts import Facts
from opdef.registry.opdef_file import SUFFIX, Listing, read_opdef
from opdef.registry.registry import def_items
from opdef.registry.schema import History
from opdef.registry.snapshot import Snapshot
from opdef.registry.text import FileError


class Definition(NamedTuple):
    op: History
    facts: Facts
    def_items: tuple[Key, ...]  # only those in the schema
    filed_extra: frozenset[Key]  # what the project's own file lists in extra

    def reasons(self) -> dict[Key, str]:
        """The items that are known to change results, wherever they are filed."""
        return self.facts.must_be_def(self.op)

    def matters(self, key: Key) -> bool:
        """Whether a pass must account for the item."""
        return key in self.def_items or key in self.reasons()


class Definitions:
    def __init__(
        self, snapshots: Sequence[Snapshot], folders: Iterable[Path], facts: Callable[[str], Facts]
    ) -> None:
        self.snapshots, self.facts = snapshots, facts
        self._folders = list(dict.fromkeys(folders))
        self._found: dict[tuple[str, str], Definition | None] = {}

    def get(self, domain: str, type: str) -> Definition | None:
        if (domain, type) not in self._found:
            op = next(filter(None, (snapshot.get(domain, type) for snapshot in self.snapshots)), None)
            self._found[domain, type] = op and self._define(op)
        return self._found[domain, type]

    def types(self, domain: str) -> set[str]:
        return {type for snapshot in self.snapshots for home, type in snapshot.names() if home == domain}

    def _define(self, op: History) -> Definition:
        own = next(filter(None, (_read(folder / f"{op.type}{SUFFIX}") for folder in self._folders)), None)
        facts = self.facts(op.domain)
        in_def = def_items(op, own or _read(current_registry().file(op.domain, op.type)), facts)
        in_schema = tuple(key for key in in_def if key in op.items())
        return Definition(op, facts, in_schema, frozenset(own.keys("extra") if own else ()))


def _read(path: Path | None) -> Listing | None:
    """A file that does not load counts as absent, as it does in Paddle. The other rules report it."""
    try:
        return read_opdef(path) if path else None
    except FileError:
        return None
