"""Looking into a failure: the mutations that it needs, the pass and the item at fault, and a small graph."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from opdef.fuzz.case import Edit, GraphCase, Mutation, Symptom, TrialResult
from opdef.fuzz.job import Culprit, Fault, Likeness
from opdef.runtime.engine import guilty_pass
from opdef.runtime.errors import Crash

if TYPE_CHECKING:
    from opdef.fuzz.worker import Worker

SHRINKING = (Edit.KEEP_ALONE, Edit.UNFETCH, Edit.CUT, Edit.REMOVE, Edit.DROP_INPUT)

_BLAME_SECONDS = 3.0
_BLAME_REPLAYS = 8
# These give one item another value and keep the pattern.
_ATTRIBUTES = (Edit.UNSET, Edit.SET)
_SETTINGS = (*_ATTRIBUTES, Edit.DROP_INPUT, Edit.SET_INTEGERS)
_DATA = (Edit.FILL, Edit.MULTIPLY, Edit.CHANGE_ONE, Edit.SPREAD)
_OPERANDS = {"A", "B", "X", "Y"}  # a fault on one side of a binary op is most often that on the other


class Reducer:
    def __init__(self, worker: Worker, case: GraphCase, first: TrialResult) -> None:
        self._worker, self._first = worker, first
        self._case = self._essential(case)
        self._passes = worker.passes(case.mode)
        self._blamed = self._blame()
        self._guilty = _most_specific(self._case.mutations)

    def fault(self, number: int) -> Fault | None:
        """None if a new process does not show the failure again."""
        worker, symptom = self._worker, self._first.symptom
        assert symptom is not None
        trial = worker.trial(self._case, ())
        signature = (symptom, self._blamed, *self._keys(trial, self._place(trial, self._guilty))[:1])
        if not self._guilty and symptom.verdict == "wrong":
            signature += (trial.effect,)
        if worker.shown.get(signature, number) < number:
            return Fault(signature)
        small = self._case if symptom is Symptom.HUNG else self._shrunk()
        worker.sandbox.restart()
        if (replay := worker.fresh_trial(small, ())).symptom is not symptom:
            return None
        # A fault that comes and goes, such as a read past an array, leads the quick search to a later pass.
        if self._blamed and self._ever_fails(small, self._passes[self._passes.index(self._blamed) :]):
            self._blamed = guilty_pass(self._passes, lambda skip: self._ever_fails(small, skip)) or ""
            signature = (symptom, self._blamed, *signature[2:])
        worker.shown[signature] = number
        guilty = self._guilty
        # Neither a seed that fails as it stands, nor another op put into it, points at an item.
        if not self._place(replay, guilty)[2] and (not guilty or guilty.edit in (Edit.SWAP_OP, Edit.REMOVE)):
            guilty = self._cure(small, replay) or guilty
        elif guilty and guilty.edit in _DATA:  # other numbers may only bring out a forgotten attribute
            guilty = self._cure(small, replay, _ATTRIBUTES) or guilty
        place, opinion = self._place(replay, guilty), None
        with suppress(Crash):
            opinion = worker.ask("confirm", small, replay)
        files = worker.ask("reproducer", small, replay, self._blamed, opinion)
        keys, likeness = self._keys(replay, place), self._likeness(small, replay, place)
        culprit = Culprit(symptom, self._blamed, keys, likeness, self._case, place, replay.message, files)
        return Fault(signature, culprit)

    def _likeness(self, small: GraphCase, trial: TrialResult, place: tuple[str, str, str]) -> Likeness | None:
        if trial.symptom is not Symptom.DIFFERS:
            return None
        if self._passes:
            return Likeness(self._worker.ask("form", small), bool(place[2]))
        # A function names no pass, so what it did to the graph stands for one.
        return Likeness(trial.effect, bool(place[2] or self._case.mutations))

    def _blame(self) -> str:
        """A pass that is known to have fired is tried first, which most often spares the search."""
        passes, effect = self._passes, self._worker.trial(self._case, ()).effect
        for at in [passes.index(name) for name in (effect.passes if effect else ()) if name in passes][:2]:
            if self._fails(self._case, passes[at + 1 :]) and not self._fails(self._case, passes[at:]):
                return passes[at]
        return guilty_pass(passes, lambda skip: self._fails(self._case, skip)) or ""

    def _fails(self, case: GraphCase, skip: Sequence[str] = ()) -> bool:
        return self._worker.trial(case, tuple(skip), *self._limit(skip)).symptom is self._first.symptom

    def _ever_fails(self, case: GraphCase, skip: Sequence[str]) -> bool:
        limit = self._limit(skip)
        trials = (self._worker.fresh_trial(case, tuple(skip), *limit) for _ in range(_BLAME_REPLAYS))
        return any(trial.symptom is self._first.symptom for trial in trials)

    def _limit(self, skip: Sequence[str]) -> list[float]:
        """Blaming a pass would otherwise wait out a hang many times."""
        return [_BLAME_SECONDS] if skip and self._first.symptom is Symptom.HUNG else []

    def _essential(self, case: GraphCase) -> GraphCase:
        for at in reversed(range(len(case.mutations))):
            fewer = case._replace(mutations=case.mutations[:at] + case.mutations[at + 1 :])
            if self._fails(fewer):
                return self._essential(fewer)
        return case

    def _fails_alike(self, case: GraphCase) -> bool:
        """By the same pass and mutation, so that shrinking does not slip into another fault."""
        after = self._passes.index(self._blamed) + 1 if self._blamed else 0
        if not (self._fails(case) and self._fails(case, self._passes[after:])):
            return False
        if after and self._fails(case, self._passes[after - 1 :]):
            return False
        innocent = case._replace(mutations=tuple(one for one in case.mutations if one != self._guilty))
        return not (self._guilty and self._guilty.item and self._fails(innocent))

    def _shrunk(self) -> GraphCase:
        case, budget = self._case, self._worker.ask("patience")
        useless: set[Mutation] = set()
        while budget > 0:
            steps = [one for one in self._worker.ask("mutations", case, SHRINKING) if one not in useless]
            for step in steps[:budget]:
                budget -= 1
                if self._fails_alike(case.plus(step)):
                    case = case.plus(step)
                    break
                useless.add(step)
            else:
                break
        return case

    def _cure(
        self, case: GraphCase, failure: TrialResult, edits: Sequence[Edit] = _SETTINGS
    ) -> Mutation | None:
        """A change to one item, after which the target makes the same rewrite and is right."""
        if failure.symptom in (Symptom.HUNG, Symptom.RANDOMNESS_LOST):
            return None
        settings: list[Mutation] = self._worker.ask("mutations", case, edits)
        is_constant = edits is _ATTRIBUTES and self._worker.ask("is_constant", case)  # whatever is set
        for setting in settings[: self._worker.ask("patience")]:
            trial = self._worker.trial(case.plus(setting), ())
            if trial.passed and trial.effect:
                is_alike = failure.effect is None or trial.effect[:3] == failure.effect[:3]
                if is_alike and (is_constant or not self._worker.ask("is_constant", case.plus(setting))):
                    return setting
        return None

    def _place(self, trial: TrialResult, guilty: Mutation | None) -> tuple[str, str, str]:
        """The op, node and item at fault. A target that changed one item and nothing else has named it."""
        if not self._passes and trial.effect and len(trial.effect.items) == 1:
            [(op, item)] = trial.effect.items
            return op, guilty.node if guilty and guilty.op == op else "", item
        return (guilty.op, guilty.node, guilty.item) if guilty else ("", "", "")

    def _keys(self, trial: TrialResult, place: tuple[str, str, str]) -> list[Hashable]:
        """What tells this fault from the other faults of its pass, the most telling first."""
        op, _, item = place
        edit = self._guilty.edit if self._guilty else None
        if trial.symptom is Symptom.RAISED:
            return [trial.origin]
        # One pass treats its ops alike, and one fault may be `invalid` here and `wrong` there.
        if self._blamed:
            cause = "an operand" if item in _OPERANDS else item or edit
            return [trial.origin, cause] if trial.origin else [cause]
        if self._passes:  # no pass is at fault, so the op that shows it is chance
            return [trial.origin or edit]
        return [(op, item) if item else trial.effect]


def _most_specific(mutations: Sequence[Mutation]) -> Mutation | None:
    """That of an attribute, or else of another item, of a node, or of the graph."""
    ranked = sorted(mutations, key=lambda one: (one.side == "attrs", bool(one.item), bool(one.node)))
    return ranked[-1] if ranked else None
