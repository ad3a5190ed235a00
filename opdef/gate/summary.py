"""The table that `opdef show` prints: each item of an op, with its default and why it is def or extra."""

from typing import Any, NamedTuple

from opdef.registry import KINDS, Item, Key, Kind, Op, current_registry
from opdef.registry.schema import History
from opdef.registry.snapshot import jsonable


class Row(NamedTuple):
    kind: Kind
    name: str
    type: str
    default: Any
    notes: list[str]

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"default": jsonable(self.default)}


def summarise(op: Op) -> dict[str, list[Row]]:
    """The rows of def and of extra. Framework-wide attributes are left out, unless they are def."""
    history = History(op.domain, op.type, op.schemas, op.newest)
    facts = current_registry().facts(op.domain)
    items, reasons = history.items(), facts.must_be_def(history)
    hints = {**op.schemas[-1].hints, **op.inert}

    def row(key: Key, reason: str | None) -> Row:
        item = items.get(key) or Item(*key, default=hints.get(key[1]))
        notes = ["a list"] * item.variadic + ["optional"] * (item.optional and item.default is None)
        if key[0] == "attrs" and key[1] in op.legal:
            notes.append(str(op.legal[key[1]]))
        if key[0] == "attrs" and key[1] in op.inert:
            reason = "harmless at this value only"
        return Row(
            *key, item.type, item.default, notes + [note for note in (_versions(op, key), reason) if note]
        )

    common = facts.framework_wide | facts.annotations
    inert: set[Key] = {("attrs", name) for name in op.inert}
    own = [key for key in op.extra_items | inert if key[0] != "attrs" or key[1] not in common]
    extra = sorted(own, key=lambda key: (KINDS.index(key[0]), key[1]))
    return {
        "def": [row(key, reasons.get(key)) for key in op.def_items],
        "extra": [row(key, facts.why_extra(history, key)) for key in extra],
    }


def _versions(op: Op, key: Key) -> str | None:
    """The opsets that have the item, unless all of the op's do."""
    having = [index for index, schema in enumerate(op.schemas) if key in schema.items]
    if len(having) in (0, len(op.schemas)):
        return None
    if having[-1] == len(op.schemas) - 1:
        return f"from opset {op.schemas[having[0]].since}"
    first, last = op.schemas[having[0]].since, op.schemas[having[-1] + 1].since - 1
    return f"opset {first}" if first == last else f"opsets {first} to {last}"
