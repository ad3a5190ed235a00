"""Cases and their outcomes, as the plain data that passes between processes."""

from collections.abc import Hashable, Iterable
from typing import Any, Literal, NamedTuple

from opdef.registry import Kind

Verdict = Literal["wrong", "invalid", "crash"]

INPUTS, SCRIPT = "inputs.npz", "reproduce.py"


class Variation(NamedTuple):
    """One change to a graph. Where it concerns no node or no item, those fields are empty."""

    kind: str  # a key of `vary.KINDS`, worded to stand before `value`
    value: Any = None
    node: str = ""  # the name of its first output
    op: str = ""
    side: Kind | None = None
    item: str = ""
    at: int = 0  # the position in a variadic slot
    together: bool = False  # made to every item of that name that has the same value

    def __str__(self) -> str:
        subject = ".".join(filter(None, (self.op, self.item))) or "the graph"
        value = list(self.value) if isinstance(self.value, tuple) else self.value
        change = self.kind if value is None else f"{self.kind} {value!r}"
        return f"{subject}{' and its like' if self.together else ''} {change}"


def by_place(variations: Iterable[Variation]) -> list[list[Variation]]:
    """Groups of those that differ in their value alone."""
    groups: dict[Variation, list[Variation]] = {}
    for variation in variations:
        groups.setdefault(variation._replace(value=None), []).append(variation)
    return list(groups.values())


class Mode(NamedTuple):
    """A file format, with any switch of the target that changes which passes run."""

    format: Literal["onnx", "pdmodel", "pir"]
    onednn: bool = False

    @property
    def dialect(self) -> str:
        return "onnx" if self.format == "onnx" else "paddle"


class Case(NamedTuple):
    graph: str  # the name of a starting graph
    mode: Mode
    variations: tuple[Variation, ...] = ()

    def plus(self, *more: Variation) -> "Case":
        return self._replace(variations=self.variations + more)


class Evidence(NamedTuple):
    """What a script must check to see the fault."""

    inputs: int = 0  # which of the case's input sets
    output: str = ""
    tolerance: float = 0.0
    randomness_lost: bool = False


class Trial(NamedTuple):
    """The target's work on one case. A case is rejected if the original is not valid or does not run."""

    status: Verdict | Literal["rejected", "passed"]
    message: str = ""
    fired: tuple[str, ...] = ()  # the passes, where the target names them; otherwise the target
    effect: Hashable = None  # equal for cases that the target treats alike
    evidence: Evidence = Evidence()
    hung: bool = False

    @property
    def failure(self) -> str:
        """Equal for trials that fail in the same way. A result can be invalid in several."""
        return self.message.partition(":")[0] if self.status == "invalid" else self.status

    @property
    def failed(self) -> bool:
        return self.status not in ("rejected", "passed")


class Exhibit(NamedTuple):
    """The files that show a failure."""

    model: str  # the name of the graph's file
    files: dict[str, bytes]
    listing: str
