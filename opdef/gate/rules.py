"""The rules that compare one parsed file with its op's schema. They propose edits; `edits` applies them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from opdef.registry import KINDS, Item, Key
from opdef.registry.facts import Facts
from opdef.registry.opdef_file import Entry, Listing
from opdef.registry.schema import NOUNS, History, describe
from opdef.registry.text import did_you_mean


class Remove(NamedTuple):
    entry: Entry


class Retype(NamedTuple):
    entry: Entry
    type: str


class Add(NamedTuple):
    section: str
    item: Item | None  # None asks only for the section


class MakePortable:
    """Replace the text that C++ protobuf cannot read."""


Edit = Remove | Retype | Add | MakePortable


class Problem(NamedTuple):
    """A finding before it has a line."""

    rule: str
    message: str
    key: Key | None = None
    at: Entry | str | int = "type"  # a block, a top-level field, or an offset in the text
    edit: Edit | None = None


def check_form(listing: Listing, op: History | None) -> Iterator[Problem]:
    """The required fields, which protobuf's text parser does not ask for but Paddle's loader does."""
    if not listing.type:
        yield Problem("parse-error", 'the required field type is missing; add type: "<op>"')
    if not listing.has_def:
        yield Problem("parse-error", "the required field def is missing; add def { }", edit=Add("def", None))
    for entry in listing.entries:
        if not entry.name:
            text = f"this {entry.kind} block lacks the required field name; name it or remove it"
            yield Problem("parse-error", text, None, entry, None if entry.type else Remove(entry))
        elif entry.kind == "attrs" and not entry.type:
            key: Key = (entry.kind, entry.name)
            item = op.items().get(key) if op else None
            text = (
                f"{describe(key)} lacks the required field type; add type: {item.type if item else '<TYPE>'}"
            )
            yield Problem("parse-error", text, key, entry, item and Retype(entry, item.type))


def check_items(listed: list[Entry], op: History, facts: Facts) -> Iterator[Problem]:
    items = op.items()
    first: dict[Key, Entry] = {}
    for entry in listed:
        if not entry.name:
            continue
        key = entry.kind, entry.name
        if first.setdefault(key, entry) is not entry:
            yield _duplicate(key, entry, first[key])
        elif key not in items:
            if not (entry.kind == "attrs" and entry.name in facts.framework_wide):
                yield from _not_in_schema(key, entry, op, facts)
        elif entry.type and entry.type != items[key].type and not _had_type(op, key, entry.type):
            right = items[key].type
            text = f"{describe(key)} is {entry.type} here, but {right} in the schema; change it to {right}"
            yield Problem("type-mismatch", text, key, entry, Retype(entry, right))
    for key, item in items.items():
        if key not in first and not (key[0] == "attrs" and key[1] in facts.framework_wide):
            evidence = facts.why_extra(op, key)
            section = "extra" if evidence else "def"
            text = f"{describe(key)}{f' ({item.type})' if item.type else ''} is in neither def nor extra"
            text += f"; add it to {section}{f' ({evidence})' if evidence else ''}"
            yield Problem("missing-item", text, key, "def", Add(section, item))
    yield from _unsafe(first, op, facts)


def _had_type(op: History, key: Key, attr_type: str) -> bool:
    return any(key in schema.items and schema.items[key].type == attr_type for schema in op.schemas)


def _duplicate(key: Key, entry: Entry, first: Entry) -> Problem:
    if entry.section == first.section:
        text = f"{describe(key)} is listed twice in {entry.section}; remove this one"
    else:
        text = f"{describe(key)} is in both def and extra; remove it from extra"
    return Problem("duplicate-item", text, key, entry, Remove(entry))


def _not_in_schema(key: Key, entry: Entry, op: History, facts: Facts) -> Iterator[Problem]:
    kind, name = key
    is_hint = kind == "attrs" and (name in op.schemas[-1].hints or name in facts.annotations)
    if is_hint and entry.section == "extra":
        return
    items = op.items()
    if is_hint:
        remedy = "; it is a run-time hint now, so remove it or move it to extra"
    elif other := next((other for other in KINDS if (other, name) in items), None):
        remedy = f"; the schema has an {NOUNS[other]} of that name, so list it under {other}"
    else:
        known = [known for known_kind, known in items if known_kind == kind]
        remedy = did_you_mean(name, known) or "; remove it"
    text = f"{entry.section} {describe(key)} is not in the schema of {op.type}{remedy}"
    if entry.section == "def":
        yield Problem("unknown-def-item", text, key, entry, Remove(entry))
    else:
        yield Problem("stale-extra", text, key, entry)


def _unsafe(listed: Mapping[Key, Entry], op: History, facts: Facts) -> Iterator[Problem]:
    for key, reason in facts.must_be_def(op).items():
        entry = listed.get(key)
        if entry and entry.section == "extra":
            yield Problem("unsafe-extra", f"{describe(key)} {reason}; move it to def", key, entry)
        elif entry is None and key[1] in facts.framework_wide:
            yield Problem("unsafe-extra", f"{describe(key)} {reason}; add it to def", key, "def")
