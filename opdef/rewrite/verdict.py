"""The result of judging a node against a guard, with the reasons for a refusal."""

from typing import NamedTuple

from opdef.graph import Node


class Reason(NamedTuple):
    op: str
    node: str
    item: str  # empty when the cause lies in no single item
    value: str
    rule: str  # what the guard accepts; the whole cause when there is no value

    @classmethod
    def at(cls, node: Node, rule: str, item: str = "", value: str = "") -> "Reason":
        return cls(node.type, node.label, item, value, rule)

    @property
    def cause(self) -> str:
        return f"{self.item} is {self.value}; the guard accepts {self.rule}" if self.value else self.rule

    def __str__(self) -> str:
        return f"{self.op} '{self.node}': {self.cause}"


class Verdict(NamedTuple):
    """True when there is no reason to refuse."""

    reasons: tuple[Reason, ...]

    @property
    def ok(self) -> bool:
        return not self.reasons

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "; ".join(map(str, self.reasons)) or "accepted"
