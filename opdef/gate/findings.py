"""What the gate reports."""

from typing import Literal, NamedTuple

from opdef.registry import Kind

Severity = Literal["error", "warning"]


class Rule(NamedTuple):
    severity: Severity
    summary: str


RULES = {
    "parse-error": Rule("error", "The file does not load as an OpDef."),
    "file-name": Rule("error", "The file is not named after its op."),
    "unknown-op": Rule("error", "The schemas have no op of this type."),
    "missing-item": Rule("error", "An item of the schema is in neither def nor extra."),
    "duplicate-item": Rule("error", "An item is listed twice, or in both def and extra."),
    "type-mismatch": Rule("error", "An attribute's type differs from the schema's."),
    "unknown-def-item": Rule("error", "A def item is not in the schema."),
    "missing-file": Rule("error", "An op has no OpDef file."),
    "stale-extra": Rule("warning", "An extra item is not in the schema."),
    "unsafe-extra": Rule("warning", "An item that is known to change results is not in def."),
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

    def __str__(self) -> str:
        return f"{self.path}:{self.line}:{self.column}: {self.severity}[{self.rule}] {self.message}"
