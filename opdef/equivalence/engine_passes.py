"""Whether the engine's own optimisation changes what the second model computes, and which pass does it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from opdef.difftest.noise import Outcome
from opdef.equivalence.chance import random_outputs
from opdef.equivalence.job import Job
from opdef.equivalence.results import Verification
from opdef.equivalence.side import Runner, Side
from opdef.equivalence.trials import Tester, Trial
from opdef.errors import OpdefError
from opdef.runtime.engine import Engine, guilty_pass
from opdef.runtime.errors import Aborted
from opdef.runtime.extract import extract


def with_engine_passes(job: Job, engine: Engine) -> Verification:
    """The second model is run with and without the passes, so that what differs is the engine's doing."""
    side, sessions = job.second.side, job.second.sessions
    for variant in engine.variants():  # the plainest first, since more passes blur the blame
        plain = Runner(side, variant.configured(optimize=False), sessions)
        try:
            plain.open()
        except OpdefError as error:
            return job.verdict("inconclusive", f"{engine.name} cannot run the second model: {error}")
        tester = Tester(plain, Runner(side, variant, sessions), ignored=random_outputs(side.model))
        ran = False
        for trial in tester.trials(chain(job.given_sets(), job.generated_sets())):
            ran = True
            if _is_fault(trial):
                return _blamed(job, plain, variant, trial)
            job.record(trial)
            job.excuse(trial)
        if not ran:
            cause = tester.refusal or job.refusal
            return job.verdict(
                "inconclusive", f"no generated inputs suit the model, so give --inputs ({cause})"
            )
    if random := sorted(random_outputs(side.model)):
        return job.verdict(
            "inconclusive", f"output '{random[0]}' is random, so two runs of it cannot be compared"
        )
    job.seen.notes.append(f"the second was also run with the passes of {engine.name} on")
    return job.verdict("agree", basis="tested")


def _is_fault(trial: Trial) -> bool:
    return trial.failure is not None or bool(trial.worst and trial.worst[1].outcome is Outcome.DIFFERENT)


def _blamed(job: Job, plain: Runner, engine: Engine, trial: Trial) -> Verification:
    if isinstance(trial.failure, Aborted) and trial.failure.cause != "crash":
        return job.verdict("inconclusive", f"with the passes of {engine.name} on: {trial.failure}")

    def fails(skip: Sequence[str]) -> bool:
        runner = Runner(plain.side, engine.configured(skip=tuple(skip)), plain.sessions)
        tester = Tester(plain, runner, ignored=random_outputs(plain.side.model))
        try:
            return any(map(_is_fault, tester.trials([trial.inputs._replace(kind="ordinary")])))
        finally:
            plain.sessions.close(runner)

    blamed = guilty_pass(_passes(plain, engine), fails)
    provider = f" with {engine.provider}" if engine.provider else ""
    culprit = (
        f"pass {blamed} of {engine.name}{provider}"
        if blamed
        else f"the optimisation of {engine.name}{provider}"
    )
    name = trial.worst[0] if trial.worst else None
    if trial.worst:
        job.record(trial)
        effect = f"changes output '{name}' on {trial.inputs.title}: {trial.worst[1].difference.cause}"
    else:
        effect = f"makes the second model fail: {trial.failure}"
    return replace(job.differ(f"{culprit} {effect}", trial.inputs, name), engine_pass=blamed)


def _passes(plain: Runner, engine: Engine) -> Sequence[str]:
    try:
        return Runner(plain.side, engine, plain.sessions).open().passes
    except OpdefError:
        pass
    # A pass stops this model from loading. The engine runs the same ones on a model that does nothing.
    model = plain.side.model
    trivial = Side(extract(model, [], model.graph.inputs[:1]))
    try:
        return Runner(trivial, engine, plain.sessions).open().passes
    except OpdefError:
        return ()
