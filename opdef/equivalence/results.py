"""What `verify` found. These hold names and numbers only, so a result keeps no model alive."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from opdef.equivalence.proof import ConstantDifference
from opdef.registry.text import counted
from opdef.rewrite.transaction import Step

Status = Literal["agree", "differ", "inconclusive"]
Basis = Literal["identical", "real arithmetic", "tested"]
# What came of testing a region alone. It is "skipped" if the verdict came first.
RegionStatus = Literal["passed", "differs", "untestable", "skipped"]

_NAMED_NODES, _NAMED_REGIONS = 3, 2


class Compared(NamedTuple):
    """One tensor, at its worst over all sets of inputs."""

    name: str
    op: str
    is_output: bool
    ok: bool
    error: float  # relative to the element and the tensor's scale
    absolute: float


class OpenRegion(NamedTuple):
    """A part of the two models that was not proved equal."""

    before: tuple[Step, ...]
    after: tuple[Step, ...]
    outputs: tuple[str, ...]  # by their names in the first model
    reason: str  # why it is unproved
    constants: tuple[ConstantDifference, ...]
    status: RegionStatus
    finding: str = ""  # how it differs, or why it could not be tested

    def __str__(self) -> str:
        return f"{_listed(self.before)} against {_listed(self.after)}"


class OutputAccuracy(NamedTuple):
    """How close one output is, at its worst over all sets of inputs."""

    name: str
    ok: bool
    absolute: float
    relative: float  # among the elements that are not 0 in the first model
    cosine: float | None
    top1: float | None  # the share of rows whose largest element stays in place


class Layer(NamedTuple):
    """A node of the first model, with the relative L2 error of what it reads and of what it gives."""

    node: str
    op: str
    tensor: str
    error_in: float
    error_out: float


class Accuracy(NamedTuple):
    outputs: tuple[OutputAccuracy, ...]
    layers: tuple[Layer, ...] = ()  # where the error grows most, the worst first
    overflows: tuple[str, ...] = ()  # the second model's float16 tensors that overflow


@dataclass
class Verification:
    status: Status
    reason: str = ""  # why they differ, or could not be compared
    tensor: str | None = None  # the first that differs
    input_sets: int = 0
    tensors: list[Compared] = field(default_factory=list)  # in running order, outputs last
    # Those on which they differ, or else the first set.
    inputs: Mapping[str, Any] | None = field(default=None, repr=False)
    basis: Basis | None = None  # None unless they agree
    assumptions: list[str] = field(default_factory=list)
    regions: list[OpenRegion] = field(default_factory=list)
    sizes: dict[str, list[int]] = field(default_factory=dict)  # those that each dynamic size was run at
    narrowed: list[str] = field(default_factory=list)  # how the interface narrowed, where that was allowed
    notes: list[str] = field(default_factory=list)  # what was excused or not run, and what to try next
    passed: list[str] = field(default_factory=list)  # the given sets of inputs on which they agree
    accuracy: Accuracy | None = None
    bounds: str = ""  # in accuracy mode, the tolerances that were asked for
    engine_pass: str | None = None  # the engine's own pass that changes the result

    @property
    def ok(self) -> bool:
        """True only if the models were compared and agree."""
        return self.status == "agree"

    @property
    def proved(self) -> bool:
        """True if they agree for all inputs and sizes, under `assumptions`."""
        return self.ok and self.basis in ("identical", "real arithmetic")

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if not self.ok:
            return f"{'the models differ' if self.status == 'differ' else 'inconclusive'}: {self.reason}"
        assuming = f", assuming that {' and that '.join(self.assumptions)}" if self.assumptions else ""
        narrowed = f" where {' and '.join(self.narrowed)}" if self.narrowed else ""
        if self.proved:
            how = "identical" if self.basis == "identical" else "equal in real arithmetic"
            runs = f"both ran {self._runs()}" if self.input_sets else "neither was run"
            return f"the models agree{narrowed}: proved {how} for all inputs and sizes{assuming}; {runs}"
        within = f" within {self.bounds}" if self.bounds else ""
        tested = f"tested {self._runs()}" if self.input_sets else "tested in parts"
        return f"the models agree{within}{narrowed}: {tested}{assuming}{self._open()}"

    def _runs(self) -> str:
        spans = (f"{name} {min(n)}" + f" to {max(n)}" * (len(n) > 1) for name, n in self.sizes.items())
        sizes = f" ({', '.join(spans)})" if self.sizes else ""
        moved = max((tensor.absolute for tensor in self.tensors if tensor.is_output), default=0.0)
        outputs = f", where the outputs moved by at most {moved:.2g}" if moved else ""
        return f"on {counted(self.input_sets, 'set')} of inputs{sizes}{outputs}"

    def _open(self) -> str:
        if not self.regions:
            return ""
        more = len(self.regions) - _NAMED_REGIONS
        named = "; ".join(map(str, self.regions[:_NAMED_REGIONS])) + f"; and {more} more" * (more > 0)
        return f"; no proof for {counted(len(self.regions), 'region')}: {named}"


def _listed(steps: tuple[Step, ...]) -> str:
    names = [f"{step.op} '{step.outputs[0]}'" if step.outputs else step.op for step in steps]
    if len(names) > _NAMED_NODES:
        return f"{len(names)} nodes from {names[0]} to {names[-1]}"
    return ", ".join(names) or "no node"
