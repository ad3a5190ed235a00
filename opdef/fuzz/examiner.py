"""One worker: it tries cases, and shrinks each that fails, replays it, and blames a pass and an item."""

import re
from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from opdef.difftest.sandbox import Announce, Died, Failed, Sandbox
from opdef.errors import InputError
from opdef.fuzz.case import Case, Exhibit, Mode, Trial, Variation
from opdef.fuzz.job import ORIGINAL, TARGET, Description, Job, Survey

Fails = Callable[[Case], bool]

_BLAME_SECONDS = 3.0


class Task(NamedTuple):
    number: int
    case: Case
    survey: bool = False  # also list the case's variations
    extra: int = 0  # how many variations to add at random first
    seed: int = 0


class Cause(NamedTuple):
    """Failures with the same cause are one finding."""

    verdict: str
    pass_name: str  # empty if it fails with every pass skipped
    place: Hashable


class Culprit(NamedTuple):
    """A failure, looked into."""

    cause: Cause
    case: Case  # with only the variations that the failure needs
    guilty: Variation
    message: str
    exhibit: Exhibit


class Fault(NamedTuple):
    symptom: Cause  # the cause, as far as it can be told before shrinking
    culprit: Culprit | None = None  # None if this worker has met the symptom in an earlier task


class Report(NamedTuple):
    task: Task
    case: Case
    trial: Trial
    survey: Survey | None = None
    fault: Fault | None = None


class Examiner:
    def __init__(self, job: Job) -> None:
        self.sandbox = Sandbox(partial(_bench, job), forked=not isinstance(job.target, str))
        self._shown: dict[Cause, int] = {}
        self._remembered = lru_cache(4096)(self.trial)
        self._passes: dict[Mode, list[str]] = {}

    def describe(self) -> Description:
        try:
            description: Description = self.sandbox.call("describe")
        except (Failed, Died) as error:
            raise InputError(str(error)) from None
        return description

    def examine(self, tasks: Sequence[Task]) -> list[Report]:
        return [self._examine(task) for task in tasks]

    def _examine(self, task: Task) -> Report:
        case = task.case
        try:
            if task.extra:
                case = self.sandbox.call("extend", case, task.extra, task.seed)
            trial = self._remembered(case, ())
            valid = trial.status != "rejected"
            survey = self.sandbox.call("survey", case) if task.survey and valid else None
            fault = self._fault(task, case, trial) if trial.failed else None
            return Report(task, case, trial, survey, fault)
        except (Died, Failed) as error:
            return Report(task, case, Trial("rejected", str(error)))

    def trial(self, case: Case, skip: tuple[str, ...], seconds: float | None = None) -> Trial:
        try:
            trial: Trial = self.sandbox.call("trial", case, skip, seconds)
        except Died as death:
            if death.stage == ORIGINAL or not self.sandbox.call("is_defined", case):
                return Trial("rejected", str(death))
            if death.timed_out or death.stage == TARGET:
                return Trial("crash", str(death), hung=death.timed_out)
            return Trial("invalid", f"the result does not run: {death}")
        return trial

    def _fault(self, task: Task, case: Case, first: Trial) -> Fault | None:
        def fails(other: Case, skip: Sequence[str] = ()) -> bool:
            if first.hung and skip:  # or blaming a pass would wait out the hang many times
                return self._remembered(other, tuple(skip), _BLAME_SECONDS).hung
            return self._remembered(other, tuple(skip)).failure == first.failure

        case = _essential(case, fails)
        trial = self._remembered(case, ())
        if case.mode not in self._passes:
            self._passes[case.mode] = self.sandbox.call("passes", case.mode)
        passes = self._passes[case.mode]
        # The guilty pass ends the shortest run of the first passes that fails.
        needed = bisect_left(range(len(passes)), True, key=lambda count: fails(case, passes[count:]))
        blamed = passes[needed - 1] if needed else ""
        guilty = _guilty(case.variations)
        symptom = Cause(first.status, blamed, (guilty.op, guilty.item or trial.effect))
        if self._shown.get(symptom, task.number) < task.number:
            return Fault(symptom)

        def fails_alike(other: Case) -> bool:
            """By the same pass and variation, so that shrinking does not slip into another fault."""
            if not (fails(other) and fails(other, passes[needed:])):
                return False
            innocent = other._replace(variations=tuple(one for one in other.variations if one != guilty))
            return not (needed and fails(other, passes[needed - 1 :])) and not (
                guilty.item and fails(innocent)
            )

        small = case if trial.hung else self._shrunk(case, fails_alike)
        self.sandbox.renew()
        replay = self.trial(small, ())
        if replay.failure != first.failure:
            return None
        self._shown[symptom] = task.number
        # Neither a starting graph that fails as it stands, nor another op put into it, points at an item.
        if guilty.kind in ("", "replaced by", "removed"):
            guilty = self._cure(small, replay) or guilty
        cause = Cause(first.status, blamed, _place(replay, guilty, blamed, has_passes=bool(passes)))
        exhibit = self.sandbox.call("exhibit", small, replay, blamed)
        return Fault(symptom, Culprit(cause, case, guilty, replay.message, exhibit))

    def _shrunk(self, case: Case, fails: Fails) -> Case:
        budget = self.sandbox.call("patience")
        while budget > 0:
            reductions = self.sandbox.call("reductions", case)[:budget]
            step = next((at for at, reduction in enumerate(reductions) if fails(case.plus(reduction))), None)
            if step is None:
                break
            case, budget = case.plus(reductions[step]), budget - step - 1
        return case

    def _cure(self, case: Case, failure: Trial) -> Variation | None:
        """A change to one item, after which the target makes the same rewrite and is right."""
        if failure.hung or failure.evidence.randomness_lost:
            return None
        settings: list[Variation] = self.sandbox.call("settings", case)
        for setting in settings[: self.sandbox.call("patience")]:
            trial = self._remembered(case.plus(setting), ())
            is_alike = failure.status == "crash" or trial.effect == failure.effect
            is_right = trial.status == "passed" and trial.fired
            if is_right and is_alike and not self.sandbox.call("is_constant", case.plus(setting)):
                return setting
        return None


def _bench(job: Job, announce: Announce) -> object:
    from opdef.fuzz.bench import Bench  # only a sandbox needs all that it imports

    return Bench(job, announce)


def _place(trial: Trial, guilty: Variation, blamed: str, *, has_passes: bool) -> Hashable:
    """What tells this fault from others of the same verdict and pass."""
    if blamed and trial.status == "crash":
        return trial.effect  # the line that raised
    if has_passes and not blamed:  # no pass is at fault, so the op that shows it is chance
        return re.sub(r"\d", "", trial.message)[:100] if trial.status == "invalid" else guilty.kind
    return (guilty.op, guilty.item) if guilty.item else blamed or trial.effect


def _essential(case: Case, fails: Fails) -> Case:
    for at in reversed(range(len(case.variations))):
        fewer = case._replace(variations=case.variations[:at] + case.variations[at + 1 :])
        if fails(fewer):
            return _essential(fewer, fails)
    return case


def _guilty(variations: Sequence[Variation]) -> Variation:
    """The most specific variation: that of an attribute, of another item, of a node, or of the graph."""
    return max(
        reversed(variations),
        key=lambda one: (one.side == "attrs", bool(one.item), bool(one.node)),
        default=Variation(""),
    )
