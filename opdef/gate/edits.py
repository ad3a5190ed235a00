"""Applying the rules' edits to a file's text, leaving its comments, order and spelling alone."""

import re
from collections.abc import Iterable, Iterator

from opdef.gate.render import item_lines, section_lines
from opdef.gate.rules import Add, Edit, Remove, Retype
from opdef.gate.syntax import Field, Span, outline, tokens
from opdef.registry import KINDS, Item
from opdef.registry.opdef_file import COMMENT, Entry

# Stands for a removed token until the blank that it leaves is tidied. No file that parsed holds one.
_GONE = "\0"
_EMPTIED_LINE = re.compile(r"(?<![^\r\n])[ \t]*+\0[ \t\0]*+(\r\n|\r|\n|\Z)")
_HOLE = re.compile(r"(?<![ \t])[ \t]*+\0[ \t\0]*+(?=[\r\n])|\0[ \t\0]*+")
_REST_OF_LINE = re.compile(rf"[ \t]*+({COMMENT})?(?=[\r\n])")

Splice = tuple[Span, str]


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    edits = list(edits)
    if not text.endswith(("\n", "\r")):
        text += _newline(text)
    root = outline(text)
    removed = {edit.entry for edit in edits if isinstance(edit, Remove)}
    splices = [(span, _GONE) for span in _removals(text, root, removed)]
    for edit in edits:
        if isinstance(edit, Retype) and edit.entry not in removed:
            block = root.block(edit.entry.section, edit.entry.kind, edit.entry.position)
            splices.append(_retype(text, block, edit.type))
    for section in ("def", "extra"):
        if wanted := [edit.item for edit in edits if isinstance(edit, Add) and edit.section == section]:
            splices += _additions(text, root, section, [item for item in wanted if item])

    pieces, done = [], 0
    for (start, end), new in sorted(splices, key=lambda splice: splice[0]):
        pieces += [text[done:start], new]
        done = end
    return _HOLE.sub("", _EMPTIED_LINE.sub("", "".join(pieces) + text[done:]))


def _removals(text: str, root: Field, removed: set[Entry]) -> Iterator[Span]:
    for name, (section,) in root.children.items():
        for kind in KINDS:
            gone = {entry.position for entry in removed if (entry.section, entry.kind) == (name, kind)}
            blocks = section.all(kind)
            # A list takes no comma after its last element.
            last_kept = {block.end: block for position, block in enumerate(blocks) if position not in gone}
            for position, block in enumerate(blocks):
                if position in gone:
                    yield from (token.span() for token in tokens(text, *block.span))
                if block.comma and (position in gone or last_kept[block.end] is block):
                    yield block.comma


def _retype(text: str, block: Field, attr_type: str) -> Splice:
    if field := block.find("type"):
        return field.value, attr_type
    name = block.children["name"][0]
    return _insert(text, name.end, [f"type: {attr_type}"], _indent(text, name.span[0]))


def _additions(text: str, root: Field, name: str, items: list[Item]) -> Iterator[Splice]:
    section = root.find(name)
    if section is None:
        yield (len(text), len(text)), "".join(line + _newline(text) for line in section_lines(name, items))
        return
    outer = _indent(text, section.span[0])
    inner = next((_indent(text, block.span[0]) for kind in KINDS for block in section.all(kind)), outer)
    step = inner[len(outer) :] or "  "
    for rank, kind in enumerate(KINDS):
        if lines := [line for item in items if item.kind == kind for line in item_lines(item, step)]:
            earlier = [block.end for before in KINDS[: rank + 1] for block in section.all(before)]
            yield _insert(text, max(earlier, default=section.value[0] + 1), lines, outer + step)


def _insert(text: str, offset: int, lines: list[str], indent: str) -> Splice:
    """On lines of their own if the line ends at `offset`, or else within the line."""
    if rest := _REST_OF_LINE.match(text, offset):
        return (rest.end(), rest.end()), "".join(_newline(text) + indent + line for line in lines)
    gap = "" if text[offset].isspace() else " "
    return (offset, offset), "".join(" " + line.strip() for line in lines) + gap


def _indent(text: str, offset: int) -> str:
    line = text[max(text.rfind("\n", 0, offset), text.rfind("\r", 0, offset)) + 1 : offset]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _newline(text: str) -> str:
    found = re.search(r"\r\n|\r|\n", text)
    return found[0] if found else "\n"
