"""What every worker of one run is told, and the tasks and reports that pass between them and the campaign."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from opdef.fuzz.case import GraphCase, Mode, Mutation, Symptom, TrialResult
from opdef.runtime.context import Extensions

if TYPE_CHECKING:
    from opdef.fuzz.seeds.scout import Source


@dataclass(frozen=True)
class RunSettings:
    target: Any  # as the user named it, or an object that only a forked worker can have
    dialect: str | None = None
    seed: int = 0
    timeout: float | None = None  # None for the target's own
    extensions: Extensions = field(default_factory=Extensions)  # the user's ops, kernels and dialects


# The stages of a trial. If the process dies, the last one announced says whose fault that is.
ORIGINAL, TARGET, RESULT = "", "target", "result"


class Discover(NamedTuple):
    """A task: find the seeds in a source."""

    source: Source
    modes: tuple[Mode, ...]  # the search uses the first


class Description(NamedTuple):
    """The target, as a worker found it."""

    name: str
    version: str
    modes: tuple[Mode, ...]
    passes: dict[Mode, list[str]]  # those that can fire
    names_passes: bool
    is_slow: bool
    patterns: list[GraphCase]  # in the order to try them
    sources: list[Discover]
    guards: list[tuple[str, Discover]]  # each rule's own source of seeds, with its name
    draws_first: bool


class Try(NamedTuple):
    """A task: try the target on a case."""

    number: int
    case: GraphCase
    survey: bool = False  # if the target fires, also list the case's mutations
    extra: int = 0  # how many mutations to add at random first
    seed: int = 0


class Trace(NamedTuple):
    """A task: find which of these passes fire on a case."""

    case: GraphCase
    among: tuple[str, ...]


Task = Try | Discover | Trace


class Survey(NamedTuple):
    mutations: list[Mutation]
    items: list[str]  # the def items of the ops that the target changed, as "op.item"


class Reproducer(NamedTuple):
    """The files that show a failure."""

    model: str  # the name of the graph's file
    files: dict[str, bytes]
    listing: str
    confirmed: bool | None  # by a second implementation; None if there is none for this graph


class Likeness(NamedTuple):
    """Wrong results of one form show one fault, unless each has a cause of its own."""

    form: Hashable
    has_cause: bool


class Culprit(NamedTuple):
    """A failure, looked into."""

    symptom: Symptom
    pass_name: str  # empty if it fails with every pass skipped
    keys: list[Hashable]  # failures that share one are one finding
    likeness: Likeness | None
    case: GraphCase  # with only the mutations that the failure needs
    place: tuple[str, str, str]  # the op, node and item at fault
    message: str
    reproducer: Reproducer


class Fault(NamedTuple):
    signature: Hashable  # its cause, as far as that can be told before shrinking
    culprit: Culprit | None = None  # None if this worker has met the signature in an earlier task


class Report(NamedTuple):
    task: Task
    case: GraphCase | None = None  # the one that was tried, with its trial
    trial: TrialResult | None = None
    survey: Survey | None = None
    fault: Fault | None = None
    found: tuple[GraphCase, ...] = ()  # for Discover
    traced: tuple[str, ...] = ()  # for Trace
    error: str = ""  # an exception of opdef's own, with its traceback
