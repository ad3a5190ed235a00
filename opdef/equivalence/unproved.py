"""Testing what the prover leaves open: each region alone, then the whole models on inputs aimed at them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from opdef.difftest.compare import compare
from opdef.difftest.noise import MAX_NOISE, Outcome, precision
from opdef.equivalence.dependent_inputs import untied
from opdef.equivalence.job import Job
from opdef.equivalence.proof import Proof, prove
from opdef.equivalence.randomness import shared_draws
from opdef.equivalence.regions import MAX_FLIPS, RegionTest
from opdef.equivalence.results import Compared, Verification
from opdef.equivalence.search import aimed_sets
from opdef.equivalence.trials import Tester, Trial, TrialInputs, says_something
from opdef.equivalence.walks import named_outputs
from opdef.errors import OpdefError
from opdef.graph import Value

# How many aimed sets are run, by whether some region is in doubt and whether the weights are large.
AIMED_SETS = {(False, False): 32, (False, True): 8, (True, False): 300, (True, True): 64}
REGION_SETS, MANY_REGIONS = 120, 16  # each of more regions than this gets fewer sets
MAX_WIDENINGS = 3
_MAX_REPLAYS = 64  # regions that are searched for the first tensor that differs


class RegionSearch:
    def __init__(self, job: Job, proof: Proof) -> None:
        self.job = job
        self.doubt = ""  # why an agreement would mean nothing
        self._spoken: set[str] = set()  # the outputs that have held something to compare
        self._earliest: dict[str, Any] = {}
        self._changing: set[str] = set()
        self._widened = False
        self._ran: Mapping[str, Any] | None = None  # the first set that ran, with the draws of random ops
        job.first.side.inferred, job.second.side.inferred  # noqa: B018 (regions need their dtypes)
        self._adopt(proof)
        self.tester = Tester(job.first, job.second, shared_draws(proof))

    def _adopt(self, proof: Proof) -> None:
        self.tests = [RegionTest(region, self.job.first, self.job.second) for region in proof.regions]
        self.job.seen.assumptions, self._matched = list(proof.assumptions), proof.matched

    def run(self) -> Verification:
        found = self._verdict()
        found.regions = [test.described() for test in self.tests]
        return found

    def _verdict(self) -> Verification:
        job = self.job
        if job.first_loads():
            try:
                job.second.open()
            except OpdefError as error:
                return job.second_failed(error)
            if (found := self._whole(job.given_sets())) is not None:
                return found
            for _ in job.fall_back():
                if (found := self._whole(job.generated_sets())) is not None:
                    return found
        if job.like is not None and not job.first.side.model.graph.inputs and not self.tester.random:
            return job.verdict("agree", basis="tested")  # with no inputs, one run shows all there is
        if not job.only_inputs:
            self._test_regions()
            if job.like is not None and (found := self._search(job.like)) is not None:
                return found
            self._untie()
        if doubt := self._region_doubt() or self.doubt or self._output_doubt():
            return job.inconclusive(doubt)
        if job.like is None:
            job.seen.notes.append(f"the whole models were not run: {job.refusal or self.tester.refusal}")
        return job.verdict("agree", basis="tested")

    def _whole(self, sets: Iterable[TrialInputs], limit: int | None = None) -> Verification | None:
        return self.job.first_fault(self.tester.trials(sets, limit), self._judge)

    def _search(self, like: Mapping[str, Any]) -> Verification | None:
        job = self.job
        in_doubt = any(test.status != "passed" or test.changed_constant for test in self.tests)
        limit = AIMED_SETS[in_doubt, job.first.side.is_heavy]

        def sets() -> Iterator[TrialInputs]:
            return islice(aimed_sets(self.tests, job.first, job.generator, like, job.random(1)), 2 * limit)

        found = self._whole(sets(), limit)
        if found is None and precision(job.second.side.inferred) == "float16":
            found = self._in_true_float16(
                chain(job.given_sets(), job.generated_sets(), islice(sets(), limit))
            )
        return found

    def _in_true_float16(self, sets: Iterable[TrialInputs]) -> Verification | None:
        """An engine may compute float16 in float32, which hides an overflow that other devices have."""
        job = self.job
        first, second = (one.configured(strict_float16=True) for one in (job.first, job.second))
        for trial in Tester(first, second, finite_only=True).trials(sets):
            if worst := trial.unexplained:
                place = f"on {trial.inputs.title}, when every float16 result is rounded as on a GPU"
                reason = f"output '{worst.name}' differs {place}: {worst.difference.cause}"
                return job.differ(reason, trial.inputs, worst.name)
        return None

    def _judge(self, trial: Trial) -> Verification | None:
        """Outputs decide. Where rounding might explain them, the regions are run on their real operands."""
        self._note_outputs(trial)
        self._ran = trial.inputs.arrays if self._ran is None else self._ran
        if not (worst := trial.worst):
            return None
        name, outcome, difference = worst
        job, inputs = self.job, trial.inputs
        origin = self._first_fault(inputs, _MAX_REPLAYS if outcome is Outcome.DIFFERENT else None)
        is_wide = outcome is Outcome.NOISY and difference.share > MAX_FLIPS
        if outcome is not Outcome.DIFFERENT and not origin and not (is_wide and inputs.kind == "given"):
            if is_wide and inputs.kind == "ordinary" and not all(test.can_replay for test in self.tests):
                self.doubt = self.doubt or (
                    f"output '{name}' differs on {inputs.title} ({difference.cause}), "
                    "but rounding moves it as far in the first model"
                )
            job.excuse(trial)
            return None
        job.note_output(name, False, difference.error, difference.absolute)
        output = f"output '{name}'" + (f" ({job.op_of(name)})" if job.op_of(name) else "")
        if not origin:
            suspects = [test for test in self.tests if test.status == "differs"] or self.tests
            cause = _joined(difference.cause, suspects[0].blamed_constant if len(suspects) == 1 else "")
            return job.differ(f"{output} differs on {inputs.title}: {cause}", inputs, name)
        test, value = origin
        cause = _joined(difference.cause, test.blamed_constant)
        if value is named_outputs(job.first.side.model)[name]:
            return job.differ(f"{output} is the first to differ, on {inputs.title}: {cause}", inputs, name)
        tensor = f"tensor '{value.name}'" + (f" ({value.producer.type})" if value.producer else "")
        reason = f"{tensor} is the first to differ, on {inputs.title}; in output '{name}', {cause}"
        return job.differ(reason, inputs, value.name)

    def _first_fault(self, inputs: TrialInputs, limit: int | None) -> tuple[RegionTest, Value] | None:
        """The first region that goes wrong on the very values that the first model gives it."""
        tests = [test for test in self.tests if test.can_replay][:limit]
        for test, real in zip(tests, self._captured(tests, inputs.arrays), strict=True):
            trial = test.replay(real, inputs) if real is not None else None
            if trial and test.is_fault(trial):
                value = test.faulty_value(trial)
                if trial.worst and not value.is_output:
                    errors = trial.worst.difference.error, trial.worst.difference.absolute
                    op = value.producer.type if value.producer else ""
                    self.job.note_tensor(Compared(value.name, op, False, False, *errors))
                test.status = "differs"
                return test, value
        return None

    def _captured(
        self, tests: list[RegionTest], inputs: Mapping[str, Any] | None
    ) -> Iterator[dict[Value, Any] | None]:
        """What each region reads in a run of the first model, or None where no run gives that."""
        done = 0
        if inputs is not None:
            sources = [list(test.inputs.sources.values()) for test in tests]
            with suppress(OpdefError):
                for test, real in zip(tests, self.tester.first.captured(sources, inputs), strict=True):
                    done += 1
                    yield None if test.region.path else real
        yield from [None] * (len(tests) - done)

    def _test_regions(self) -> None:
        job = self.job
        avoid: set[Value] = set()
        passed: set[Any] = set()
        for round in range(MAX_WIDENINGS + 1):
            alone = [test for test in self.tests if test.stands_alone]
            limit = REGION_SETS if len(alone) <= MANY_REGIONS else REGION_SETS // 4
            for number, (test, real) in enumerate(zip(alone, self._captured(alone, self._ran), strict=True)):
                key = test.region.before, test.region.after, test.region.outputs
                if key in passed:
                    test.status = "passed"
                else:
                    test.run(real, job.random(2, number), limit)
                    passed.update([key] * (test.status == "passed"))
            ends = {pair.after for test in self._miscut() for pair in test.region.outputs} - avoid
            if not ends or len(avoid := avoid | ends) > MANY_REGIONS * MAX_WIDENINGS:
                return
            wider = prove(job.first.side.model, job.second.side.model, avoid=avoid)
            if not wider.regions or round == MAX_WIDENINGS:
                return
            self._adopt(wider)
            self._widened = True

    def _untie(self) -> None:
        """Test a region again where it may have differed only on inputs that contradict each other."""
        job = self.job
        for number, test in enumerate(self.tests[:MANY_REGIONS]):
            region, models = test.region, (job.first.side.inferred, job.second.side.inferred)
            if test.status != "differs" or region.path or region.constants or job.like is None:
                continue
            if grown := untied(region, self._matched, *models):
                again = RegionTest(grown, job.first, job.second, suspect=True)
                again.aims = test.aims + again.aims
                [real] = self._captured([again], self._ran)
                again.run(real, job.random(3, number), REGION_SETS)
                if again.status == "passed":
                    self.tests[number] = again

    def _miscut(self) -> list[RegionTest]:
        """Regions that end too early, as where another tool has given an old name to a new tensor.

        Such a region differs widely on the model's own values, although the outputs agree.
        """

        def is_unlike(test: RegionTest) -> bool:
            worst = test.witness.worst if test.witness and test.witness.inputs.kind == "ordinary" else None
            return bool(worst and worst.difference.error > MAX_NOISE)

        if self.job.like is None:
            return []
        unlike = [test for test in self.tests if is_unlike(test) and not test.region.path]
        # One changed constant is a fault. It takes a second to make up for it.
        if len(unlike) == 1 and unlike[0].region.cause == "constant":
            unlike = []
        return unlike + [test for test in self.tests if test.status == "untestable" and test.region.path]

    def _region_doubt(self) -> str:
        job = self.job
        for test in self.tests:
            if not test.stands_alone:  # the runs of the whole models are its test
                test.status = "untestable" if job.like is None else "passed"
                test.finding = "" if job.like is not None else self._not_run()
        if job.only_inputs:
            return self._not_run() if job.like is None else ""
        for test in self.tests:
            if test.status == "passed" and test.changed_constant and not self._widened:
                test.status, test.finding = "differs", "no test of it showed the effect"
        reach = self._not_run() if job.like is None else "no input of the model was found to reach that"
        for test in self.tests:
            if test.status == "differs":
                cause = _joined(test.blamed_constant, test.finding)
                return f"{test.described()} differs on its own ({cause}), but {reach}"
        for test in self.tests:
            if test.status == "untestable":
                unproved = f"{test.described()} is unproved ({test.region.reason})"
                also = reach if job.like is None and reach != test.finding else ""
                return f"{unproved} and could not be tested: {_joined(test.finding, also)}"
        return ""

    def _not_run(self) -> str:
        if self.tester.refusal is None:
            return f"the first model cannot be run ({self.job.refusal})"
        return f"no generated inputs suit the model, so give --inputs or --shape ({self.tester.refusal})"

    def _note_outputs(self, trial: Trial) -> None:
        for name, result in trial.expected.items():
            if name not in self._changing and says_something(result):
                self._spoken.add(name)
                if not compare(self._earliest.setdefault(name, result), result).ok:
                    self._changing.add(name)

    def _output_doubt(self) -> str:
        """Where only runs of the whole models speak for a region, their outputs must have said something."""
        tested_alone = all(test.stands_alone or test.region.cause == "empty" for test in self.tests)
        if tested_alone and not self.job.only_inputs:
            return ""
        for name in self.tester.outputs:
            if name in self.tester.random:
                return f"output '{name}' is random, so only the spread of its values was compared"
            if name not in self._spoken:
                return f"output '{name}' was always empty or not finite, so give --inputs on which it is not"
            if name not in self._changing and self.job.like and self.job.seen.input_sets > 1:
                return f"output '{name}' never changed, so give --inputs on which it does"
        return ""


def _joined(*causes: str) -> str:
    return "; ".join(filter(None, causes))
