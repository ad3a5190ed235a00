"""What one OpDef file claims, and what else is known of its op."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from opdef.audit.results import Gap
from opdef.gate.syntax import outline
from opdef.registry import PADDLE, Item, Key, Legal, current_registry
from opdef.registry.facts import Facts
from opdef.registry.folders import facts_beside, files_in
from opdef.registry.opdef_file import MAX_BYTES, Listing, read_opdef
from opdef.registry.schema import History
from opdef.registry.text import Lines, read_text

_HINT_TYPES = {bool: "BOOLEAN", int: "INT", float: "FLOAT", str: "STRING"}


class OpFile:
    def __init__(self, path: Path, listing: Listing, op: History, facts: Facts) -> None:
        self.path, self.op, self._listing = path, op.type, listing
        self.schema = schema = op.schemas[-1]
        self.legal = facts.legal(op.type)
        self.framework_wide = facts.framework_wide
        self.side_effects = facts.has_side_effects(op.type)
        self._inference = facts.random_unless(op.type) or {}

        named = (Item(entry.kind, entry.name, entry.type, optional=True) for entry in listing.entries)
        hints = (Item("attrs", name, _type_of(v), True, default=v) for name, v in schema.hints.items())
        self.items = {item.key: item for item in (*named, *hints)} | dict(schema.items)
        self.types = {item.name: item.type for item in self.items.values() if item.kind == "attrs"}

        in_def = set(listing.keys("def"))
        self.listed = [key for key in dict.fromkeys(listing.keys("extra")) if key not in in_def]
        # A file need not list these for them to be extra. Guards hold an inert one at its harmless value.
        unspoken = (facts.framework_wide | schema.hints.keys()) - facts.inert(op.type).keys()
        implied = [key for key in self.items if key[0] == "attrs" and key[1] in unspoken]
        self.extra = [key for key in dict.fromkeys(self.listed + implied) if key not in in_def]
        self.results = [name for name in schema.names("outputs") if ("outputs", name) not in self.extra]

    def is_own(self, key: Key) -> bool:
        """False for an attribute that any op may carry, and for one that this op no longer has."""
        item = self.schema.items.get(key)
        if key[1] in self.framework_wide:
            return item is not None and not item.extra
        return item is not None or key[1] in self.schema.hints

    def inference_settings(self) -> dict[Key, Any]:
        """The attributes that keep a random op in inference mode."""
        return {("attrs", name): v for name, v in self._inference.items() if not isinstance(v, Legal)}

    def place(self, key: Key) -> tuple[int, int]:
        """The line and column of an item in extra, or else the file's start."""
        for entry in self._listing.entries:
            if (entry.section, entry.kind, entry.name) == ("extra", *key):
                text = read_text(self.path, MAX_BYTES)
                block = outline(text).block("extra", entry.kind, entry.position)
                return Lines(text).position(block.children["name"][0].span[0])
        return 1, 1


def _type_of(default: Any) -> str:
    if isinstance(default, list):
        return _type_of(default[0] if default else "") + "S"
    return _HINT_TYPES.get(type(default), "STRING")


def op_files(paths: Sequence[Path]) -> Iterator[OpFile | Gap]:
    """Each file, or a gap if it is not for a Paddle op."""
    registry = current_registry()
    if paths:
        files = [file for path in paths for file in files_in(path)]
    else:
        known = (registry.file(*name) for name in registry.names() if name[0] == PADDLE)
        files = list(filter(None, known))
    facts = registry.facts(PADDLE).extended(facts_beside(paths))
    for file in dict.fromkeys(files):
        listing = read_opdef(file)
        op = registry.history(PADDLE, listing.type)
        yield (
            OpFile(file, listing, op, facts)
            if op
            else Gap(listing.type, None, None, str(file), "not a Paddle op")
        )
