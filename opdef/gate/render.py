"""OpDef text in the spec's layout."""

from collections.abc import Iterable

from google.protobuf import text_encoding

from opdef.registry import KINDS, Item


def quote(name: str) -> str:
    return f'"{text_encoding.CEscape(name, as_utf8=True)}"'


def item_lines(item: Item, indent: str = "  ") -> list[str]:
    fields = [f"name: {quote(item.name)}", *([f"type: {item.type}"] if item.kind == "attrs" else [])]
    return [f"{item.kind} {{", *(indent + field for field in fields), "}"]


def section_lines(name: str, items: Iterable[Item], indent: str = "  ") -> list[str]:
    ordered = sorted(items, key=lambda item: KINDS.index(item.kind))
    return [f"{name} {{", *(indent + line for item in ordered for line in item_lines(item, indent)), "}"]
