"""Testing one unproved region alone, with its inputs free."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np

from opdef.difftest.compare import MIN_SLICE, TOLERANCE, compare
from opdef.difftest.noise import Outcome
from opdef.equivalence.aims import ENDLESS, aims_of
from opdef.equivalence.coverage import Coverage, has_threshold
from opdef.equivalence.proof import ConstantDifference, Region
from opdef.equivalence.randomness import draws
from opdef.equivalence.region_inputs import RegionInputs
from opdef.equivalence.results import OpenRegion, RegionStatus
from opdef.equivalence.runners import Runner
from opdef.equivalence.steering import against_constants, steered
from opdef.equivalence.trials import Tester, Trial, TrialInputs, says_something
from opdef.errors import OpdefError, UnsupportedError
from opdef.graph import Node, Value
from opdef.graph.sensitivity import jumps, magnifier
from opdef.rewrite.transaction import Step
from opdef.runtime.errors import Aborted

# Past this share of a tensor's elements, flips are no longer put down to rounding.
MAX_FLIPS = 0.01
# A region gets sets until their elements number about this many, but never fewer sets than that.
MAX_ELEMENTS, MIN_SETS = 1 << 24, 12
MAX_STEERED, _MAX_TARGETS = 1 << 18, 4  # elements in the inputs, and tensors of each side
_ROUNDINGS = 32  # steps from one float to the next, which a long sum may be off by


class RegionTest:
    """A `suspect` region holds one that differed alone, and so must show more to pass."""

    def __init__(self, region: Region, first: Runner, second: Runner, *, suspect: bool = False) -> None:
        self._suspect = suspect
        self.region, self._runners, self.aims = region, (first, second), aims_of(region)
        self.status: RegionStatus = "skipped"
        self.finding = ""
        self.witness: Trial | None = None  # on which it differs
        self.inputs = RegionInputs(region)
        self._open: list[Runner] = []
        self._coverage: list[Coverage] = []

    @property
    def stands_alone(self) -> bool:
        """Whether it can be cut out. The others are tested by running the whole models."""
        return self.region.cause not in ("empty", "limit") and bool(self.region.outputs)

    @property
    def can_replay(self) -> bool:
        """Whether a run of the whole first model can give what it reads."""
        return self.stands_alone and not self.region.path

    @property
    def blamed_constant(self) -> str:
        """The constant that differs, if nothing else does."""
        return str(self.region.constants[0]) if self.region.cause == "constant" else ""

    def described(self) -> OpenRegion:
        region = self.region
        before, after = (tuple(map(_step, nodes)) for nodes in (region.before, region.after))
        outputs = tuple(pair.before.name for pair in region.outputs)
        return OpenRegion(before, after, outputs, region.reason, region.constants, self.status, self.finding)

    def run(self, real: Mapping[Value, Any] | None, random: np.random.Generator, limit: int) -> None:
        """Set `status`. `real` holds what the region reads in a run of the whole model, if there was one."""
        base = self._feeds(real) if real is not None else self.inputs.made(random)
        if base is None:
            return self._conclude("untestable", "the shape or dtype of one of its inputs is not known")
        elements = sum(getattr(array, "size", 1) for array in base.values())
        limit = min(limit, max(MIN_SETS, MAX_ELEMENTS // max(elements, 1)))
        results: list[list[Any]] = []
        hidden = ""
        try:
            tester = self._tester(base, with_clamps=elements <= MAX_STEERED)
            title = "random inputs" if real is None else "the values that the model gives it"
            sets = islice(self.inputs.sets(TrialInputs(title, base, "ordinary"), self.aims, random), limit)
            for trial in tester.trials(chain(sets, self._steered(base) if elements <= MAX_STEERED else ())):
                if isinstance(trial.failure, Aborted | UnsupportedError):
                    raise trial.failure
                if self.is_fault(trial):
                    self.witness = trial
                    return self._conclude("differs", f"on {trial.inputs.title}, {self._cause(trial)}")
                for coverage, arrays in zip(self._coverage, (trial.expected, trial.actual), strict=True):
                    coverage.note({**trial.inputs.arrays, **arrays})
                if trial.inputs.kind == "ordinary":
                    hidden = hidden or self._behind_an_offset(trial)
                results = _distinct(results, [trial.expected[name] for name in tester.outputs])
        except OpdefError as error:
            return self._conclude("untestable", str(error))
        finally:
            self._close()
        if not results:
            return self._conclude("untestable", str(tester.refusal))
        old, new = self._coverage
        if gap := hidden or old.gap(new) or new.gap(old):
            return self._conclude("untestable", gap)
        return self._conclude(*self._after_passing(results, tester, base))

    def replay(self, real: Mapping[Value, Any], like: TrialInputs) -> Trial | None:
        """Both sides on exactly the values that the first model computes. None if they cannot be run."""
        inputs = TrialInputs(like.title, self._feeds(real), "edge" if like.kind == "edge" else "ordinary")
        try:
            return next(self._tester(inputs.arrays, finite_only=False).trials([inputs]), None)
        except OpdefError:
            return None
        finally:
            self._close()

    def is_fault(self, trial: Trial) -> bool:
        if trial.failure or not (worst := trial.worst):
            return trial.failure is not None and not isinstance(trial.failure, Aborted | UnsupportedError)
        # Rounding that changes much of a result is a fault too, but on edge inputs only if it flips steps.
        counts = trial.inputs.kind != "edge" or self._jumps
        is_wide = worst.outcome is Outcome.NOISY and counts and worst.difference.share > MAX_FLIPS
        return worst.outcome is Outcome.DIFFERENT or is_wide

    def faulty_value(self, trial: Trial) -> Value:
        """The first model's output of the region that differs in a faulty trial."""
        return self.region.outputs[list(trial.expected).index(trial.worst.name) if trial.worst else 0].before

    @property
    def changed_constant(self) -> ConstantDifference | None:
        """A constant that differs by more than rounding, and so may matter on inputs that no test has."""
        dtypes = {value.meta.dtype for node in self.region.before for value in node.input_values}
        formats = {dtype.name for dtype in dtypes if dtype is not None} | {"float32"}
        tolerance = max(TOLERANCE.get(name, 0) for name in formats)
        for one in self.region.constants if self.region.cause == "constant" else ():
            left, right = np.asarray(one.before), np.asarray(one.after)
            if left.dtype.kind in "iu" and right.dtype.kind in "iu":
                if min(abs(int(left)), abs(int(right))) < ENDLESS:
                    return one
            elif left.dtype.kind in "OSUb" or not np.isclose(left, right, tolerance, 0):
                return one
        return None

    def _after_passing(
        self, results: list[list[Any]], tester: Tester, base: Mapping[str, Any]
    ) -> tuple[RegionStatus, str]:
        if tester.random or any(map(draws, self.region.nodes)):
            return "untestable", "it holds a random op, so only the spread of its results was compared"
        can_vary = any(base[name].size for name in self.inputs.free(base)) or bool(self.inputs.sizes)
        for pair, *values in zip(self.region.outputs, *results, strict=True):
            if can_vary and not any(map(says_something, values)):
                return "untestable", f"'{pair.before.name}' was always empty or not finite"
        has_step = any(node.has("step") for node in self.region.before)
        if len(results) == 1 and has_step and can_vary:
            return "untestable", f"'{self.region.outputs[0].before.name}' never changed"
        if self.inputs.unmade:
            return "untestable", f"a size of {self.inputs.unmade[0]:,} is too large to try"
        return "passed", ""

    def _behind_an_offset(self, trial: Trial) -> str:
        """Beside a large offset, a result can be within tolerance and yet off by as much as it varies."""
        for pair, (name, weighed) in zip(self.region.outputs, trial.weighed.items(), strict=False):
            result, gap = trial.expected[name], weighed.difference.absolute
            if weighed.outcome is Outcome.SAME and gap and getattr(result, "size", 0) >= MIN_SLICE:
                finite = result[np.isfinite(result)].real
                is_float = finite.size and finite.dtype.kind == "f"
                if is_float and gap > max(np.ptp(finite) / 4, _ROUNDINGS * np.spacing(np.abs(finite).max())):
                    return f"'{pair.before.name}' is off by {gap:.2g}, which is as much as it varies"
        return ""

    def _conclude(self, status: RegionStatus, finding: str = "") -> None:
        self.status, self.finding = status, finding

    def _cause(self, trial: Trial) -> str:
        if not trial.worst:
            return f"only the first runs: {trial.failure}"
        return f"in '{self.faulty_value(trial).name}' {trial.worst.difference.cause}"

    @cached_property
    def _jumps(self) -> bool:
        return any(map(jumps, self.region.before))

    def _tester(self, like: Mapping[str, Any], finite_only: bool = True, with_clamps: bool = False) -> Tester:
        """Its runs also return what the coverage of each side watches."""
        self._open, self._coverage = [], []
        for index, runner in enumerate(self._runners):
            cut = self.inputs.cut(runner.side.inferred, index == 1, like)
            options = {"sized": bool(self.inputs.sizes), "clamps": with_clamps, "strict": self._suspect}
            self._coverage.append(Coverage(cut, self.inputs.free(like), runner.side.settled, **options))
            self._open.append(runner.on(cut, self._coverage[-1].wanted))
            self._open[-1].open()
        is_magnified = any(magnifier(pair.before) for pair in self.region.outputs)
        return Tester(self._open[0], self._open[1], finite_only=finite_only, in_float64=not is_magnified)

    def _steered(self, base: Mapping[str, Any]) -> Iterator[TrialInputs]:
        """A threshold behind some arithmetic is met by no value that stands in the region."""
        for runner in self._open:
            nodes = filter(has_threshold, runner.side.inferred.graph)
            yield from steered(runner, base, islice(dict.fromkeys(against_constants(nodes)), _MAX_TARGETS))

    def _close(self) -> None:
        for runner in self._open:
            runner.sessions.close(runner)

    def _feeds(self, real: Mapping[Value, Any]) -> dict[str, Any]:
        return {name: real[value] for name, value in self.inputs.sources.items()}


def _distinct(results: list[list[Any]], new: Sequence[Any]) -> list[list[Any]]:
    """Enough results to tell whether the outputs ever change, and whether each ever says something."""
    if not results or (len(results) == 1 and not compare(results[0], list(new)).ok):
        return [*results, list(new)]
    silent = [not any(map(says_something, values)) for values in zip(*results, strict=True)]
    tells_more = any(was and says_something(now) for was, now in zip(silent, new, strict=True))
    return [*results, list(new)] if tells_more else results


def _step(node: Node) -> Step:
    inputs, outputs = node.input_values, [value for value in node.output_values if value.users]
    return Step(node.type, tuple(value.label for value in inputs), tuple(value.label for value in outputs))
