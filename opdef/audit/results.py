"""What an audit reports."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opdef.registry import Kind


class Finding(NamedTuple):
    """An extra item that changed a result."""

    op: str
    kind: Kind
    item: str
    path: str
    line: int
    column: int
    values: list[Any]  # before and after; None where the item is left out
    setting: dict[str, Any]  # the call's other inputs and attributes
    output: str | None  # None if Paddle refuses the call without the item
    moved: float | None  # the largest difference; None if it has no size, as when the shape changed
    message: str


class Gap(NamedTuple):
    """An op, or one of its extra items, that could not be exercised."""

    op: str
    kind: Kind | None
    item: str | None
    path: str
    reason: str
    detail: str = ""  # Paddle's words


@dataclass
class Audit:
    engine: str
    ops: int
    findings: list[Finding] = field(default_factory=list)
    disagreements: list[Finding] = field(default_factory=list)  # between two of Paddle's back ends
    gaps: list[Gap] = field(default_factory=list)
    varied: dict[str, list[str]] = field(default_factory=dict)  # by op, the items that ran at two values

    def gaps_by_reason(self) -> dict[str, list[str]]:
        reasons: dict[str, list[str]] = {}
        for gap in self.gaps:
            reasons.setdefault(gap.reason, []).append(f"{gap.op}.{gap.item}" if gap.item else gap.op)
        return reasons

    def as_json(self) -> dict[str, Any]:
        return {
            "findings": [finding._asdict() for finding in self.findings],
            "backend_disagreements": [finding._asdict() for finding in self.disagreements],
            "not_exercised": [gap._asdict() for gap in self.gaps],
            "varied": self.varied,
            "engine": self.engine,
        }
