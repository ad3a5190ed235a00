"""What every worker of one run is told."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opdef.fuzz.case import Case, Variation
from opdef.fuzz.stored import Stored


@dataclass(frozen=True)
class Job:
    target: Any  # as the user named it, or an object that only a forked worker can have
    dialect: str | None = None
    graphs: dict[str, Stored] = field(default_factory=dict)  # the user's starting graphs
    builtin_graphs: bool = True
    seed: int = 0
    timeout: float | None = None  # None for the target's own
    use_paddle: bool = True  # as the oracle, where it is installed


# The stages of a trial. If the process dies, the last one announced says whose fault that is.
ORIGINAL, TARGET, RESULT = "", "target", "result"


class Description(NamedTuple):
    """The target, as a worker found it."""

    name: str
    version: str
    starts: list[Case]  # in the order to try them
    batch: int


class Survey(NamedTuple):
    variations: list[Variation]
    items: list[str]  # the def items of the graph's ops, as "op.item"
