"""Whether the engine's own optimisation changes what the second model computes, and which pass does it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from opdef.equivalence.job import Job
from opdef.equivalence.randomness import alike_draws
from opdef.equivalence.results import Verification
from opdef.equivalence.runners import Runner
from opdef.equivalence.side import Side
from opdef.equivalence.trials import Tester, Trial
from opdef.errors import OpdefError
from opdef.runtime.engine import Engine, guilty_pass
from opdef.runtime.errors import Aborted
from opdef.runtime.extract import extract


def with_engine_passes(job: Job, engine: Engine) -> Verification:
    """The second model is run with and without the passes, so that what differs is the engine's doing."""
    side, sessions = job.second.side, job.second.sessions
    drawn, random = alike_draws(side.inferred, side.inferred), set[str]()
    for variant in engine.variants():  # the plainest first, since more passes blur the blame
        plain = Runner(side, variant.configured(optimize=False), sessions)
        try:
            plain.open()
        except OpdefError as error:
            return job.inconclusive(f"{engine.name} cannot run the second model: {error}")
        tester = Tester(plain, Runner(side, variant, sessions), drawn, skip_random=True)
        random |= tester.skipped
        ran = False
        for trial in tester.trials(chain(job.given_sets(), job.generated_sets())):
            ran = True
            if _is_fault(trial):
                return _blamed(job, tester.first, variant, trial)
            job.record(trial)
            job.excuse(trial)
        if not ran:
            return job.nothing_ran(tester)
    if random:
        return job.inconclusive(f"output '{min(random)}' is random, so two runs of it cannot be compared")
    job.seen.notes.append(f"the second was also run with the passes of {engine.name} on")
    return job.verdict("agree", basis="tested")


def _is_fault(trial: Trial) -> bool:
    return trial.failure is not None or trial.unexplained is not None


def _blamed(job: Job, plain: Runner, engine: Engine, trial: Trial) -> Verification:
    if isinstance(trial.failure, Aborted) and trial.failure.cause != "crash":
        return job.inconclusive(f"with the passes of {engine.name} on: {trial.failure}")

    def fails(skip: Sequence[str]) -> bool:
        runner = Runner(plain.side, engine.configured(skip=tuple(skip)), plain.sessions)
        tester = Tester(plain, runner, skip_random=True)
        try:
            return any(map(_is_fault, tester.trials([trial.inputs._replace(kind="ordinary")])))
        finally:
            plain.sessions.close(runner)

    blamed = guilty_pass(_passes(plain, engine), fails)
    provider = f" with {engine.provider}" if engine.provider else ""
    culprit = (f"pass {blamed}" if blamed else "the optimisation") + f" of {engine.name}{provider}"
    name = trial.worst.name if trial.worst else None
    if trial.worst:
        job.record(trial)
        effect = f"changes output '{name}' on {trial.inputs.title}: {trial.worst.difference.cause}"
    else:
        effect = f"makes the second model fail: {trial.failure}"
    return replace(job.differ(f"{culprit} {effect}", trial.inputs, name), engine_pass=blamed)


def _passes(plain: Runner, engine: Engine) -> Sequence[str]:
    with suppress(OpdefError):
        return Runner(plain.side, engine, plain.sessions).open().passes
    # A pass stops this model from loading. The engine runs the same ones on a model that does nothing.
    model = plain.side.model
    trivial = Side(extract(model, [], model.graph.inputs[:1]))
    with suppress(OpdefError):
        return Runner(trivial, engine, plain.sessions).open().passes
    return ()
