"""One worker: it does tasks in a sandbox, and turns the sandbox's deaths into results."""

import traceback
from collections.abc import Hashable, Sequence
from functools import lru_cache, partial
from typing import Any

from opdef.errors import InputError, OpdefError
from opdef.fuzz.case import GraphCase, Mode, Symptom, TrialResult
from opdef.fuzz.job import ORIGINAL, TARGET, Discover, Report, RunSettings, Task, Trace, Try
from opdef.fuzz.reducer import Reducer
from opdef.runtime.errors import Crash, HarnessError
from opdef.runtime.sandbox import Announce, Sandbox

MAX_DEATHS = 8  # in the search of one source


class Worker:
    def __init__(self, job: RunSettings) -> None:
        self.sandbox = Sandbox(partial(_harness, job), forked=not isinstance(job.target, str))
        self.trial = lru_cache(4096)(self.fresh_trial)
        self.passes = lru_cache(None)(self._passes)
        self.shown: dict[Hashable, int] = {}  # the first task in which it looked into each signature

    def ask(self, method: str, *arguments: Any) -> Any:
        return self.sandbox.call(method, *arguments)

    def work(self, tasks: Sequence[Task]) -> list[Report]:
        return [self._report(task) for task in tasks]

    def discover(self, task: Discover) -> tuple[GraphCase, ...]:
        fatal: list[str] = []
        while len(fatal) < MAX_DEATHS:
            try:
                return tuple(GraphCase(seed, task.modes[0]) for seed in self.ask("discover", task, fatal))
            except Crash as crash:
                fatal.append(crash.stage)
        raise InputError(f"the target or the oracle crashed or hung on {MAX_DEATHS} parts of it")

    def fresh_trial(
        self, case: GraphCase, skip: tuple[str, ...], seconds: float | None = None
    ) -> TrialResult:
        try:
            trial: TrialResult = self.ask("trial", case, skip, seconds)
        except Crash as crash:
            if crash.stage == ORIGINAL or not self.ask("is_defined", case):
                return TrialResult(valid=False, message=str(crash))
            if crash.timed_out or crash.stage == TARGET:
                return TrialResult(
                    symptom=Symptom.HUNG if crash.timed_out else Symptom.DIED, message=str(crash)
                )
            return TrialResult(symptom=Symptom.DOES_NOT_RUN, message=f"the result does not run: {crash}")
        return trial

    def _passes(self, mode: Mode) -> list[str]:
        return list(self.ask("passes", mode))

    def _report(self, task: Task) -> Report:
        try:
            if isinstance(task, Discover):
                return Report(task, found=self.discover(task))
            if isinstance(task, Trace):
                return Report(task, traced=tuple(self.ask("trace", *task)))
            return self._try(task)
        except HarnessError as error:
            return Report(task, error="".join(traceback.format_exception_only(error)))
        except OpdefError as error:
            if not self.sandbox.is_open:
                raise
            if isinstance(task, Try):  # a mutation on the way to it left no valid graph
                return Report(task, task.case, TrialResult(valid=False, message=str(error)))
            return Report(task)

    def _try(self, task: Try) -> Report:
        case = self.ask("extend", task.case, task.extra, task.seed) if task.extra else task.case
        trial = self.trial(case, ())
        survey = self.ask("survey", case, trial.effect) if task.survey and trial.fired else None
        fault = Reducer(self, case, trial).fault(task.number) if trial.symptom else None
        return Report(task, case, trial._replace(evidence=None), survey, fault)


def _harness(job: RunSettings, announce: Announce) -> object:
    from opdef.fuzz.harness import in_sandbox  # only a sandbox needs all that it imports

    return in_sandbox(job, announce)
