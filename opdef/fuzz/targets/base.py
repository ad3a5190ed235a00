"""What the prober needs of a target."""

import traceback
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cached_property
from importlib.metadata import version
from typing import Any, NamedTuple

from opdef.errors import OpdefError, require
from opdef.fuzz.adapter import adapter_of
from opdef.fuzz.case import Effect, Mode, Symptom
from opdef.fuzz.effects import effect_of
from opdef.fuzz.mutant import Mutant
from opdef.fuzz.oracle import LoadedModel
from opdef.fuzz.seeds.drawing import Template
from opdef.fuzz.stored import Stored
from opdef.graph import Model
from opdef.graph.dialect import find_dialect

USUAL_DIALECT = "onnx"  # of the outside optimisers, and of a function or command unless told


def modes_of(dialect: str | None) -> tuple[Mode, ...]:
    return adapter_of(find_dialect(dialect or USUAL_DIALECT)).modes


class Applied(NamedTuple):
    result: Stored | LoadedModel | None  # a new model, an engine that has loaded the old one, or no change
    effect: Effect | None = None
    model: Model | None = None  # what the new files hold


class TargetError(Exception):
    """The target itself failed."""

    def __init__(self, message: str, symptom: Symptom = Symptom.RAISED, origin: Hashable = None) -> None:
        super().__init__(message)
        self.symptom, self.origin = symptom, origin


class Target:
    name: str
    version = ""
    modes: tuple[Mode, ...]
    timeout = 20.0
    is_slow = False  # each trial starts a process
    is_engine = False  # it optimises as it loads, and writes no model
    names_passes = False  # `apply` names every pass that fires
    # The op types on which it can fire, if that is known.
    roots: set[str] | None = None
    # Whether the built-in patterns were written without its rules in mind.
    draws_first = False
    prelude = ""  # a script's lines that import it, and with it any dialect that it registers

    @cached_property
    def templates(self) -> Sequence[Template]:
        """The patterns of its rules, under the names of those passes."""
        return ()

    @property
    def deadline(self) -> float:
        """The seconds after which the process that runs `apply` is killed."""
        return self.timeout

    def passes(self, stored: Stored, mode: Mode) -> list[str]:
        """Those that can be skipped, in the order that they run."""
        return []

    def can_fire(self, name: str) -> bool:
        """False for a pass that is listed but does nothing here, such as one for another device."""
        return True

    def apply(
        self, stored: Stored, mode: Mode, skip: Collection[str]
    ) -> tuple[Stored | LoadedModel, tuple[str, ...]]:
        """The result, and the passes that fired where it can tell. Whatever this raises is blamed on it."""
        raise NotImplementedError

    def script(self) -> str | None:
        """A script's lines that optimise the file `path` into `result`; None if no script can."""
        return None

    def switch(self, name: str) -> str | None:
        """How a user turns that pass off."""
        return None

    def applied(
        self, stored: Stored, mode: Mode, skip: Collection[str] = (), before: Model | None = None
    ) -> Applied:
        """Raises TargetError. `before` is the stored graph, if it is at hand."""
        result, fired = self._guarded(stored, mode, skip)
        if not isinstance(result, Stored):
            return Applied(result, Effect(fired) if fired else None)
        if result == stored:
            return Applied(None)
        try:
            after = result.load()
        except OpdefError:  # the oracle will say what is wrong with it
            return Applied(result, Effect(fired))
        effect = effect_of(before or stored.load(), after)
        return Applied(
            result, (effect or Effect())._replace(passes=fired) if effect or fired else None, after
        )

    def complaint(self, template: int, mode: Mode, mutant: Mutant) -> str | None:
        """Why that rule does not fire on the graph; None if it does."""
        stored, name = mutant.adapter.store(mutant.finished(), mode.format), self.templates[template].name
        try:
            fired = self._guarded(stored, mode, [one for one in self.passes(stored, mode) if one != name])[1]
        except TargetError:
            return None
        return None if name in fired else "the rule does not fire"

    def trace(self, stored: Stored, mode: Mode, among: Sequence[str]) -> list[str]:
        """Which of these passes change the result, found by skipping the later ones."""

        def outcome(count: int) -> object:
            try:
                result, fired = self._guarded(stored, mode, among[count:])
            except TargetError as error:
                return error.symptom
            return result if isinstance(result, Stored) else fired

        def between(low: int, high: int, first: object, last: object) -> Iterator[str]:
            if first != last and high - low == 1:
                yield among[low]
            elif first != last:
                middle = outcome(half := (low + high) // 2)
                yield from (*between(low, half, first, middle), *between(half, high, middle, last))

        return list(between(0, len(among), outcome(0), outcome(len(among)))) if among else []

    def _guarded(
        self, stored: Stored, mode: Mode, skip: Collection[str]
    ) -> tuple[Stored | LoadedModel, tuple[str, ...]]:
        try:
            return self.apply(stored, mode, skip)
        except TargetError:
            raise
        except (Exception, SystemExit) as error:
            if self.is_engine:  # an engine's own failures arrive as TargetError, so this one is ours
                raise
            cause: BaseException = error
            while cause.__cause__ and not isinstance(cause, OpdefError):
                cause = cause.__cause__
            lines = [(frame.f_code.co_name, line) for frame, line in traceback.walk_tb(cause.__traceback__)]
            kind = type(cause).__name__
            raise TargetError(f"{kind}: {cause}", origin=(kind, *lines[-1:])) from None


class Package(Target):
    """A target that is installed as the Python package of its name."""

    def __init__(self) -> None:
        self.module: Any = require(self.name, self.name)
        self.version, self.modes = version(self.name), modes_of(None)
