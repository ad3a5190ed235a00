"""Reading one `<op>.pbtxt`."""

import re
from pathlib import Path
from typing import NamedTuple

from google.protobuf import text_format

from opdef.proto.op_def_pb2 import DESCRIPTOR, OpDef
from opdef.registry.schema import KINDS, Key, Kind
from opdef.registry.text import FileError, Lines, did_you_mean, read_text

SUFFIX = ".pbtxt"
MAX_BYTES = 1 << 20  # the largest bundled file has 3 KiB
MAX_DEPTH = 8  # an OpDef needs three brackets at most

COMMENT = r"#[^\r\n]*"
TOKEN = COMMENT + r"""|"(?:[^"\\\r\n]|\\.)*+"?|'(?:[^'\\\r\n]|\\.)*+'?|[\w.+-]+|\S"""

_TYPE_NAMES = {number: name for name, number in OpDef.AttrType.items()}


class Entry(NamedTuple):
    """One `inputs`, `outputs` or `attrs` block of a file."""

    section: str  # "def" or "extra"
    kind: Kind
    position: int  # among the blocks of its section and kind
    name: str  # empty if the block lacks it
    type: str  # empty but for an attribute that has it


class Listing(NamedTuple):
    """What a file says. Required fields may be missing."""

    type: str
    has_def: bool
    entries: list[Entry]  # def before extra

    def keys(self, section: str) -> list[Key]:
        return [(entry.kind, entry.name) for entry in self.entries if entry.section == section]


def read_opdef(path: Path) -> Listing:
    """A complete listing, or a FileError. The gate says more about a bad file."""
    listing = parse_opdef(read_text(path, MAX_BYTES), path)
    complete = all(entry.name and (entry.type or entry.kind != "attrs") for entry in listing.entries)
    if not (complete and listing.type and listing.has_def):
        raise FileError(path, "a required field is missing; `opdef validate` gives the place")
    return listing


def parse_opdef(text: str, path: Path) -> Listing:
    try:
        message = text_format.Parse(re.sub(r"\r\n?", "\n", text), OpDef())
    except (text_format.ParseError, ValueError) as error:
        raise _too_deep(text, path) or _explain(error, text, path) from None
    if not message.ListFields():
        raise FileError(
            path, "the file is empty, or only comments; `opdef scaffold` writes a base file", 1, 1
        )
    entries = []
    for section in ("def", "extra"):
        for kind in KINDS:
            for position, block in enumerate(getattr(getattr(message, section), kind)):
                typed = kind == "attrs" and block.HasField("type")
                entries.append(
                    Entry(section, kind, position, block.name, _TYPE_NAMES[block.type] if typed else "")
                )
    return Listing(message.type, message.HasField("def"), entries)


def _too_deep(text: str, path: Path) -> FileError | None:
    depth = 0
    for token in re.finditer(TOKEN, text):
        depth += (token[0] in "{<[") - (token[0] in "}>]")
        if depth > MAX_DEPTH:
            cause = f"brackets nest past the nesting limit of {MAX_DEPTH}; close those that are left open"
            return FileError(path, cause, *Lines(text).position(token.start()))
    return None


def _explain(error: Exception, text: str, path: Path) -> FileError:
    """Protobuf's message in the file's own terms, with a remedy."""
    line, column = 1, 1
    if isinstance(error, text_format.ParseError):
        line, column = error.GetLine() or 1, error.GetColumn() or 1
    # Drop the place, and the copy of the whole line, that come before the cause.
    cause = re.sub(r"(?s)^\d+(:\d+)? : ('.*': )?", "", str(error))[:300]
    if found := re.fullmatch(r'Message type "(.*)" has no field named "(.*)"\.', cause):
        fields = list(DESCRIPTOR.pool.FindMessageTypeByName(found[1]).fields_by_name)
        remedy = did_you_mean(found[2], fields) or f"; the fields here are {', '.join(fields)}"
        unclosed = found[2] in ("def", "extra", *KINDS) and ", so a closing bracket may be missing above"
        cause = f"unknown field {found[2]!r}{remedy}{unclosed or ''}"
    elif found := re.fullmatch(r'Enum type ".*" has no value (?:named|with number) (.*)\.', cause):
        types, name = OpDef.AttrType.keys(), found[1].strip("\"'")
        remedy = did_you_mean(name, types) or f"; the types are {', '.join(types)}"
        cause = f"{found[1]} is not an attribute type{remedy}"
    elif found := re.fullmatch(r'Message type ".*" should not have multiple "(.*)" fields\.', cause):
        cause = f"the field {found[1]} appears twice; keep one"
    elif found := re.search(r"[\u3000-\u303f\uff01-\uff5e\u2018-\u201d]", cause + _at(text, line, column)):
        cause = f"{found[0]!r} is not ASCII punctuation; retype it"
    elif re.fullmatch(r'Expected "[}>]"\.', cause):
        cause = f"a bracket is left open; add {cause[-3]}"
    elif "Expected string" in cause:
        cause = f"{cause}; put the name in quotes"
    else:
        cause = f"{cause.rstrip('.')}; correct the syntax"
    return FileError(path, cause, line, column)


def _at(text: str, line: int, column: int) -> str:
    lines = re.split(r"\r\n?|\n", text)
    return lines[line - 1][column - 1 : column] if line <= len(lines) else ""
