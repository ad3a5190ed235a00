"""Writing the text of an OpDef file."""

import json
from collections.abc import Iterable

from opdef.registry import KINDS, Item
from opdef.registry.facts import Facts
from opdef.registry.schema import History


def quote(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)  # for printable text, the two formats escape alike


def item_lines(item: Item, indent: str = "  ") -> list[str]:
    fields = [f"name: {quote(item.name)}", *([f"type: {item.type}"] if item.kind == "attrs" else [])]
    return [f"{item.kind} {{", *(indent + field for field in fields), "}"]


def section_lines(name: str, items: Iterable[Item]) -> list[str]:
    ordered = sorted(items, key=lambda item: KINDS.index(item.kind))
    return [f"{name} {{", *(f"  {line}" for item in ordered for line in item_lines(item)), "}"]


def base_file(op: History) -> str:
    """The unclassified form: every item in def, and empty blocks in extra to move items into."""
    lines = [
        f"type: {quote(op.type)}",
        "",
        "# Step 1: cut from def each item that cannot change an inference result.",
        *section_lines("def", op.items().values()),
        "",
        "# Step 2: paste those items into extra, and delete the empty blocks.",
        "extra {",
        *(line for kind in KINDS for line in (f"  {kind} {{", "  }")),
        "}",
    ]
    return "\n".join(lines) + "\n"


def classified_file(op: History, facts: Facts) -> str:
    """Each item where the evidence puts it. Framework-wide attributes are left out, unless they are def."""
    in_def = [item for key, item in op.items().items() if not facts.why_extra(op, key)]
    rest = [item for item in op.items().values() if item not in in_def]
    extra = [item for item in rest if item.kind != "attrs" or item.name not in facts.framework_wide]
    lines = [f"type: {quote(op.type)}", *section_lines("def", in_def)]
    return "\n".join(lines + (section_lines("extra", extra) if extra else [])) + "\n"
