"""The gate's rules by name, and the record of one finding."""

from typing import Literal, NamedTuple

from opdef.registry import Key, Kind

Severity = Literal["error", "warning"]


class Rule(NamedTuple):
    severity: Severity
    summary: str
    remedy: str


RULES = {
    "parse-error": Rule(
        "error", "The file does not load as an OpDef.", "Correct the text at the given place."
    ),
    "file-name": Rule("error", "The file is not named after its op.", "Rename it to <type>.pbtxt."),
    "unknown-op": Rule(
        "error",
        "The schemas have no op of this type.",
        "Correct the name, or give the op's schema with --schemas.",
    ),
    "missing-item": Rule(
        "error",
        "An item of the schema is in neither def nor extra.",
        "Add it to def, or to extra if it cannot change an inference result. --fix adds it.",
    ),
    "duplicate-item": Rule(
        "error", "An item is listed twice, or in both def and extra.", "Keep one of the two."
    ),
    "type-mismatch": Rule(
        "error", "An attribute's type differs from the schema's.", "Use the schema's type. --fix sets it."
    ),
    "unknown-def-item": Rule(
        "error", "A def item is not in the schema.", "Correct its name, or remove it. --fix removes it."
    ),
    "missing-file": Rule(
        "error", "An op has no OpDef file.", "Write one with --fix or `opdef scaffold`, or exempt the op."
    ),
    "stale-extra": Rule("warning", "An extra item is not in the schema.", "Correct its name, or remove it."),
    "unsafe-extra": Rule(
        "warning", "An item that is known to change results is not in def.", "Move it to def."
    ),
    "unportable-text": Rule(
        "warning",
        "The file holds text that Paddle's C++ reader rejects or misreads.",
        "Use plain spaces and LF or CRLF line ends, with no byte order mark. --fix does so.",
    ),
    "guard-ignores-item": Rule(
        "error",
        "A guard does not check an attribute that changes results, and Paddle does not check it either.",
        "Add an AddAttr call that accepts only the values that the pass handles.",
    ),
    "guard-missing-item": Rule(
        "error",
        "A guard leaves out a def item, so Paddle skips the pass wherever that item is used.",
        "Name the item in the guard, with the values that the pass handles.",
    ),
    "guard-unknown-item": Rule(
        "error", "A guard names an item that the op does not have.", "Correct the name, or remove the call."
    ),
    "guard-unreadable": Rule(
        "error",
        "A guard cannot be read without a compiler, so it was not checked.",
        "Write it as one chain of calls with literal names.",
    ),
    "pattern-ignores-item": Rule(
        "warning",
        "A DRR pattern replaces an op without binding one of its def attributes.",
        "Bind the attribute with Attr, then check it in a constraint or pass it to the new op.",
    ),
    "pattern-unreadable": Rule(
        "warning",
        "Part of a PIR pattern cannot be read without a compiler, so that part was not checked.",
        "Give the op's name and attributes in the file that holds the pattern.",
    ),
    "def-to-extra": Rule(
        "warning",
        "An item has moved from def to extra since the base revision, so guards no longer check it.",
        "Move it back, unless it cannot change an inference result.",
    ),
    "changed-default": Rule(
        "warning",
        "The default of a def attribute has changed since the base revision.",
        "Check the passes that assume the old default, and the saved models that leave the attribute out.",
    ),
}


class Finding(NamedTuple):
    """One fault. The message gives the cause, then the remedy. Lines and columns count from 1."""

    rule: str
    severity: Severity
    op: str | None
    kind: Kind | None
    item: str | None
    path: str
    line: int
    column: int
    message: str

    @classmethod
    def of(
        cls, rule: str, op: str | None, key: Key | None, place: tuple[str, int, int], message: str
    ) -> "Finding":
        kind, item = key or (None, None)
        return cls(rule, RULES[rule].severity, op, kind, item, *place, message)

    def __str__(self) -> str:
        return f"{self.path}:{self.line}:{self.column}: {self.severity}[{self.rule}] {self.message}"
