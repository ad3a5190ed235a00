"""Running a proved pair, since a proof does not show that an engine takes the files."""

from itertools import chain

from opdef.equivalence import interface
from opdef.equivalence.job import Job
from opdef.equivalence.proof import Proof
from opdef.equivalence.results import Verification
from opdef.equivalence.runners import Runner
from opdef.equivalence.trials import Tester, Trial
from opdef.errors import OpdefError

# What a run on generated inputs may take: memory beside twice the weights, and CPU time that grows with them.
MEMORY, SECONDS, BYTES_PER_SECOND = 3 << 28, 4, 10 << 20


def confirmed(job: Job, proof: Proof) -> Verification:
    """The verdict after a run of both models on the given sets, or else on one generated set."""

    def judge(trial: Trial) -> Verification | None:
        if worst := trial.unexplained:
            name, cause = worst.name, worst.difference.cause
            return job.differ(f"output '{name}' differs on {trial.inputs.title}: {cause}", trial.inputs, name)
        job.excuse(trial)
        return None

    job.seen.assumptions = list(proof.assumptions)
    if not (job.given or job.shapes or job.dims):
        # The second gets more room, so that a model near the limit does not fail in that one alone.
        job.first, job.second = _bounded(job.first, 1), _bounded(job.second, 3)
    tester = Tester(job.first, job.second, skip_random=True)
    if job.first_loads():
        # Sizes that were asked for, or that might break a new declaration, each need a run.
        wants_all = bool(job.dims) or not interface.are_kept(job.promises, job.first.side.model)
        wants_one = bool(job.shapes or not job.given)
        limit = None if wants_all else len(job.given) + wants_one
        for _ in job.fall_back():
            generated = job.generated_sets() if wants_all or wants_one else ()
            trials = tester.trials(chain(job.given_sets(), generated), limit)
            if (found := job.first_fault(trials, judge)) is not None:
                return found
        try:
            if job.like is None:
                job.second.open()
        except OpdefError as error:
            return job.second_failed(error)
    if job.like is None:
        cause = f"no generated inputs ran ({tester.refusal})" if tester.refusal else job.refusal
        job.seen.notes.append(f"the proof stands without a run: {cause}")
    return job.verdict("agree", basis=proof.basis)


def _bounded(runner: Runner, factor: int) -> Runner:
    """The run of a proved pair only confirms the proof, so it is given up if it is costly."""
    weights = runner.side.weight_bytes
    seconds = factor * (SECONDS + weights / BYTES_PER_SECOND)
    return runner.configured(cpu_seconds=seconds, memory=factor * MEMORY + 2 * weights)
