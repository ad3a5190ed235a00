"""One worker: it tries cases, and for each that fails, replays it, blames a pass and an item, and shrinks it."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from opdef.errors import InputError
from opdef.validator.probe.case import Case, Exhibit, Mode, Trial, Variation
from opdef.validator.probe.job import Description, Job, Survey
from opdef.validator.probe.sandbox import ORIGINAL, TARGET, Died, Failed, Sandbox

MAX_SHRINK_TRIALS = 200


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
    op: str
    item: str


class Fault(NamedTuple):
    cause: Cause
    case: Case  # with only the variations that the failure needs
    node: str
    message: str
    exhibit: Exhibit | None = None  # None if this worker has shown the cause for an earlier task


class Report(NamedTuple):
    task: Task
    case: Case
    trial: Trial
    survey: Survey | None = None
    fault: Fault | None = None


class Examiner:
    def __init__(self, job: Job) -> None:
        self.job, self.sandbox = job, Sandbox(job)
        self._shown: dict[Cause, int] = {}
        self._remembered = lru_cache(4096)(self.trial)
        self._passes: dict[Mode, list[str]] = {}

    def describe(self) -> Description:
        try:
            description: Description = self.sandbox.call("describe")
        except Failed as error:
            raise InputError(str(error)) from None
        except Died as death:
            cause = "there was no result in time" if death.timed_out else death
            raise InputError(f"on the first and simplest graphs, {cause}") from None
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
            return Report(task, case, trial, survey, self._fault(task, case, trial) if trial.failed else None)
        except (Died, Failed) as error:
            return Report(task, case, Trial("rejected", str(error)))

    def trial(self, case: Case, skip: tuple[str, ...]) -> Trial:
        try:
            trial: Trial = self.sandbox.call("trial", case, skip)
        except Died as death:
            if death.stage == ORIGINAL or not self.sandbox.call("is_defined", case):
                return Trial("rejected", str(death))
            if death.timed_out:
                return Trial.hang(self.job.timeout)
            return (
                Trial("crash", str(death))
                if death.stage == TARGET
                else Trial("invalid", f"running the result, {death}")
            )
        return trial

    def _fault(self, task: Task, case: Case, trial: Trial) -> Fault | None:
        def fails(other: Case, skip: Sequence[str] = ()) -> bool:
            return self._remembered(other, tuple(skip)).status == trial.status

        case = _essential(case, fails)
        if case.mode not in self._passes:
            self._passes[case.mode] = self.sandbox.call("passes", case.mode)
        passes = self._passes[case.mode]
        # The guilty pass ends the shortest run of the first passes that fails.
        needed = bisect_left(range(len(passes)), True, key=lambda count: fails(case, passes[count:]))
        blamed = passes[needed - 1] if needed else ""
        guilty = _guilty(case.variations)
        cause = Cause(trial.status, blamed, guilty.op, guilty.item)
        if self._shown.get(cause, task.number) < task.number:
            return Fault(cause, case, guilty.node, trial.message)

        def fails_alike(other: Case) -> bool:
            if not (fails(other) and fails(other, passes[needed:])):
                return False
            return not needed or not fails(other, passes[needed - 1 :])

        small = case if trial.hung else self._shrunk(case, fails_alike)
        self.sandbox.renew()
        replay = self.trial(small, ())
        if replay.status != trial.status:
            return None
        self._shown[cause] = task.number
        return Fault(
            cause, case, guilty.node, replay.message, self.sandbox.call("exhibit", small, replay, blamed)
        )

    def _shrunk(self, case: Case, fails: Callable[[Case], bool]) -> Case:
        budget = MAX_SHRINK_TRIALS
        while budget > 0:
            reductions = self.sandbox.call("reductions", case)[:budget]
            step = next((at for at, reduction in enumerate(reductions) if fails(case.plus(reduction))), None)
            if step is None:
                break
            case, budget = case.plus(reductions[step]), budget - step - 1
        return case


def _essential(case: Case, fails: Callable[[Case], bool]) -> Case:
    for at in reversed(range(len(case.variations))):
        fewer = case._replace(variations=case.variations[:at] + case.variations[at + 1 :])
        if fails(fewer):
            return _essential(fewer, fails)
    return case


def _guilty(variations: Sequence[Variation]) -> Variation:
    """The most specific of the variations that a failure needs: an attribute, another item, a node, the graph."""
    return max(
        reversed(variations),
        key=lambda one: (one.side == "attrs", bool(one.item), bool(one.node)),
        default=Variation(""),
    )
