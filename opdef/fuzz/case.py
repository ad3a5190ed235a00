"""Cases and their outcomes, as the plain data that passes between processes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, unique
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from opdef.errors import InputError
from opdef.graph.meta import Array
from opdef.registry import Kind

if TYPE_CHECKING:
    from opdef.fuzz.adapter import Adapter
    from opdef.fuzz.mutant import Mutant
    from opdef.fuzz.targets.base import Target

Arrays = Mapping[str, Array]


class Rejected(InputError):
    """The case is not a valid graph, so it says nothing of the target."""


@unique
class Edit(Enum):
    """The kinds of mutation. Each is worded to stand between an item and a value."""

    __hash__ = object.__hash__  # Enum's own is slow, and mutations are hashed by the million

    SET = "set to"
    UNSET = "left to its default"
    AS_TENSOR = "given as a tensor"
    SET_INTEGERS = "changed to"
    ADD_INPUT = "added as"
    ADD_RUN_TIME_INPUT = "added at run time as"
    DROP_INPUT = "left out"
    ADD_OUTPUT = "added and fetched"
    OPSET = "at opset"
    FILL = "filled with"
    MULTIPLY = "multiplied by"
    CHANGE_ONE = "with its last element changed"
    MAKE_TINY = "made tiny, like the inputs"
    RANK = "given another rank, as"
    SHAPE = "given the shape"
    SPREAD = "made to vary, after its first element, over the shape"
    PER_AXIS = "given a scale for each index of axis"
    DYNAMIC = "made dynamic on the axes"
    EMPTY = "made empty on axis"
    EMPTY_AT_RUN_TIME = "made dynamic, and fed empty, on axis"
    NAN = "fed some NaN"
    RUN_TIME = "given at run time"
    OVERRIDABLE = "made overridable"
    CONSTANT = "made constant"
    INPUT_DTYPE = "cast from"
    DTYPE = "in"
    SIGNEDNESS = "with all 8-bit integers as"
    FETCH = "fetched"
    SECOND_USER = "given a second user"
    SHARE = "shared with another op"
    CAPTURE = "used in a subgraph"
    SURROUND = "between other ops"
    REPEAT = "repeated with all that follows, sharing"
    TWICE = "applied twice"
    SEPARATE = "replaced by another tensor"
    LENGTHEN = "given one more tensor"
    REORDER = "given the operands"
    SWAP_OP = "replaced by"
    REMOVE = "removed"
    CUT = "made an input"
    KEEP_ALONE = "kept alone"
    UNFETCH = "not fetched"
    EMPTY_NAME = "written with an empty name for an absent input"
    CONSTANT_NODES = "written with Constant nodes"
    NO_VALUE_INFO = "written without value_info"
    IN_A_BRANCH = "written inside an If"
    UNKNOWN_RANKS = "written with inputs of unknown rank"


# These change who else uses an item, or when it is known, so they do not count as varying it.
KEEPS_THE_ITEM = (Edit.SHARE, Edit.RUN_TIME, Edit.OVERRIDABLE, Edit.AS_TENSOR, Edit.CONSTANT)


class Mutation(NamedTuple):
    """One change to a graph. Where it concerns no node or no item, those fields are empty."""

    edit: Edit
    value: Any = None
    node: str = ""  # the name of its first output
    op: str = ""
    side: Kind | None = None
    item: str = ""
    at: int = 0  # the position in a variadic slot
    together: bool = False  # made to every item of that name that has the same value

    @property
    def place(self) -> Hashable:
        """All but the value."""
        return self.edit, self[2:]

    def __str__(self) -> str:
        place = ".".join(filter(None, (self.op, self.item))) or "the graph"
        value = list(self.value) if isinstance(self.value, tuple) else self.value
        change = self.edit.value if value is None else f"{self.edit.value} {value!r}"
        return f"{place}{' and its like' if self.together else ''} {change}"


def by_place(mutations: Iterable[Mutation]) -> list[list[Mutation]]:
    """Groups of those that differ in their value alone."""
    groups: dict[Hashable, list[Mutation]] = {}
    for mutation in mutations:
        groups.setdefault(mutation.place, []).append(mutation)
    return list(groups.values())


class Mode(NamedTuple):
    """A file format, with the engine's provider where that changes which passes run."""

    format: str
    provider: str | None = None


class Recipe(Protocol):
    def build(self, adapter: Adapter, target: Target) -> Mutant: ...


@dataclass(frozen=True)
class Seed:
    """A starting graph, as what any worker needs to build it. Its name is unique in a run."""

    name: str
    recipe: Recipe = field(compare=False)
    mutations: tuple[Mutation, ...] = ()  # these are part of the seed, so the reducer leaves them


class GraphCase(NamedTuple):
    seed: Seed
    mode: Mode
    mutations: tuple[Mutation, ...] = ()

    def plus(self, *more: Mutation) -> GraphCase:
        return self._replace(mutations=self.mutations + more)

    @property
    def start(self) -> GraphCase:
        return self._replace(mutations=())


class Symptom(Enum):
    """How a target failed, with the verdict that a finding then has."""

    RAISED = "raised", "crash"
    DIED = "died", "crash"
    HUNG = "hung", "crash"
    DOES_NOT_LOAD = "does not load", "invalid"
    DOES_NOT_RUN = "does not run", "invalid"
    OUTPUT_LOST = "output lost", "invalid"
    DIFFERS = "differs", "wrong"
    RANDOMNESS_LOST = "randomness lost", "wrong"

    @property
    def verdict(self) -> Literal["wrong", "invalid", "crash"]:
        return self.value[1]


class Evidence(NamedTuple):
    """What a script must check to see the fault."""

    feeds: Arrays
    output: str = ""
    expected: Array | None = None
    actual: Array | None = None
    at: tuple[int, ...] | None = None  # the worst element, where values differ
    tolerance: float = 0.0


class Effect(NamedTuple):
    """What the target did to a graph, as far as can be told. It is equal for cases that it treats alike."""

    passes: tuple[str, ...] = ()  # where the target names them
    changed: tuple[str, ...] = ()  # the types of the nodes that it removed or changed
    added: tuple[str, ...] = ()
    items: tuple[tuple[str, str], ...] = ()  # the op and item, where it changed only those of a node


class TrialResult(NamedTuple):
    """The target's work on one case."""

    valid: bool = True  # False if the original is ill-formed or does not run
    effect: Effect | None = None  # None if the target changed nothing
    symptom: Symptom | None = None
    message: str = ""
    evidence: Evidence | None = None
    origin: Hashable = None  # for an error: the line that raised it, or its text without names and numbers

    @property
    def fired(self) -> bool:
        return self.effect is not None or self.symptom is not None

    @property
    def passed(self) -> bool:
        return self.valid and self.symptom is None
