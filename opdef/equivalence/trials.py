"""Running two models on sets of inputs, and weighing how far their outputs differ."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np

from opdef.difftest.compare import TOLERANCE, Difference, compare, holds_floats, scale, widened
from opdef.difftest.noise import NOISE_FACTOR, NUDGE, NUDGED_RUNS, Outcome, Weighed, nudged, precision, weigh
from opdef.equivalence import randomness
from opdef.equivalence.float64 import in_float64, lengthened
from opdef.equivalence.proof import Pair
from opdef.equivalence.runners import Runner
from opdef.equivalence.walks import named_outputs, upstream, with_inner
from opdef.errors import OpdefError, UnsupportedError
from opdef.graph import Model
from opdef.runtime.errors import Aborted, prefixed

GENERATED_SECONDS = 120  # for one run on generated inputs
MAX_ABORTS = 3
# Large models take turns in memory, so the first runs on this many sets before the second is loaded.
BATCH, MAX_BATCH_BYTES = 16, 128 << 20


class TrialInputs(NamedTuple):
    title: str
    arrays: Mapping[str, Any]
    # An "edge" set has ties or extreme values, which magnify rounding errors.
    kind: Literal["given", "ordinary", "edge"] = "edge"


class Worst(NamedTuple):
    """The output of a trial that is furthest out of tolerance."""

    name: str
    outcome: Outcome
    difference: Difference


class Trial(NamedTuple):
    inputs: TrialInputs
    expected: Mapping[str, Any]
    actual: Mapping[str, Any]
    weighed: dict[str, Weighed]  # for each output that could be compared
    failure: OpdefError | None = None  # why the second model did not run

    @property
    def worst(self) -> Worst | None:
        outputs = (Worst(name, one.outcome, one.difference) for name, one in self.weighed.items())
        failing = [one for one in outputs if one.outcome is not Outcome.SAME]
        return max(failing, key=lambda one: one.outcome, default=None)

    @property
    def unexplained(self) -> Worst | None:
        """The worst output, if rounding does not explain it."""
        worst = self.worst
        return worst if worst and worst.outcome is Outcome.DIFFERENT else None


class Tester:
    """`drawn` are results of random ops, which the second model is handed from the first.

    With `finite_only`, an element counts only where the first model's is finite. `skip_random` leaves out
    the outputs that still depend on a draw. With `in_float64`, a tiny difference that vanishes in that
    format counts as rounding.
    """

    __test__ = False  # for pytest

    def __init__(
        self,
        first: Runner,
        second: Runner,
        drawn: Sequence[Pair] = (),
        *,
        finite_only: bool = False,
        skip_random: bool = False,
        in_float64: bool = True,
    ) -> None:
        self.first, self.second, self.finite_only = first, second, finite_only
        self.refusal: OpdefError | None = None  # why the first model did not run on some generated set
        self.random: set[str] = set()  # outputs that vary from run to run, so that only their spread counts
        self._aborts, self._has_run = 0, False
        self._in_float64 = in_float64 and not first.side.is_heavy
        self._tolerances: dict[str, float] = {}
        self._drawing, self._drawn = first, [pair.before.name for pair in drawn]
        if drawn:
            self._drawing = first.returning(self._drawn)
            olds, news = zip(*drawn, strict=True)
            self.first = first.on(randomness.with_stand_ins(first.side.model, olds))
            self.second = second.on(randomness.with_stand_ins(second.side.model, news))
        self._unloaded = second if drawn else None  # its own file must load too, although a copy is run
        self.skipped = randomness.random_outputs(self.first.side.model) if skip_random else set()
        self.outputs = [name for name in first.side.declared.output_names if name not in self.skipped]

    def trials(self, sets: Iterable[TrialInputs], limit: int | None = None) -> Iterator[Trial]:
        """A trial for each set, up to `limit`, on which the first model runs."""
        for inputs, expected, actual in self.results(sets, limit):
            if isinstance(actual, OpdefError):
                yield Trial(inputs, expected, {}, {}, actual)
            else:
                yield Trial(inputs, expected, actual, self._weighed(inputs, expected, actual))

    def results(
        self, sets: Iterable[TrialInputs], limit: int | None = None
    ) -> Iterator[tuple[TrialInputs, dict[str, Any], dict[str, Any] | OpdefError]]:
        """Each set with the outputs of both models, or with the second one's error."""
        runs = islice(self._first_runs(sets), limit)
        is_heavy = self.first.side.is_heavy or self.second.side.is_heavy
        while batch := _batch(runs, BATCH if is_heavy else 1):
            results = [self._second_run(inputs) for inputs, _ in batch]
            for (inputs, expected), result in zip(batch, results, strict=True):
                yield inputs, expected, result

    def _first_runs(self, sets: Iterable[TrialInputs]) -> Iterator[tuple[TrialInputs, dict[str, Any]]]:
        for inputs in sets:
            if self._aborts >= MAX_ABORTS and inputs.kind != "given":
                return
            try:
                expected = self._drawing.run(inputs.arrays, _seconds(inputs))
            except OpdefError as error:
                if inputs.kind == "given":
                    raise prefixed(f"{inputs.title}: ", error) from None
                self.refusal = self.refusal or error
                if isinstance(error, Aborted):
                    is_costly = error.cause == "timeout" or (error.cause != "crash" and not self._has_run)
                    self._aborts += MAX_ABORTS if is_costly else 1
                self._aborts += isinstance(error, UnsupportedError)
                continue
            self._has_run = True
            handed = {randomness.stand_in(number): expected[name] for number, name in enumerate(self._drawn)}
            yield inputs._replace(arrays={**inputs.arrays, **handed}), expected

    def _second_run(self, inputs: TrialInputs) -> dict[str, Any] | OpdefError:
        try:
            if self._unloaded:
                self._unloaded.open()
                self._unloaded = None
            return self.second.run(converted(inputs.arrays, self.second.side.declared), _seconds(inputs))
        except OpdefError as error:
            return error

    def _weighed(
        self, inputs: TrialInputs, expected: Mapping[str, Any], actual: Mapping[str, Any]
    ) -> dict[str, Weighed]:
        def plain(name: str, tolerance: float = 0.0) -> Weighed:
            found = compare(expected[name], actual.get(name), 0, tolerance, finite_only=self.finite_only)
            return Weighed(Outcome.SAME, found)

        weighed = {name: plain(name) for name in self.outputs if name not in self.random}
        tolerances = {name: self._tolerance(name) for name, one in weighed.items() if not one.difference.ok}
        weighed |= {name: plain(name, tolerance) for name, tolerance in tolerances.items()}
        failing = [name for name, one in weighed.items() if not one.difference.ok]
        for name, differs in self._by_chance(failing, inputs, expected).items():
            failing.remove(name)
            if differs:
                weighed[name] = Weighed(Outcome.DIFFERENT, weighed[name].difference)
            else:
                del weighed[name]
        others = list(self._nudged_runs(inputs)) if failing else []
        for name in failing:
            noisy = [other[name] for other in others]
            weighed[name] = weigh(
                expected[name], actual.get(name), noisy, tolerances[name], finite_only=self.finite_only
            )
        unexplained = [name for name in failing if weighed[name].outcome >= Outcome.NOISY]
        for name in self._equal_in_float64(unexplained, inputs, expected, actual):
            weighed[name] = weighed[name]._replace(outcome=Outcome.ROUNDING)
        return weighed

    def _equal_in_float64(
        self, names: list[str], inputs: TrialInputs, expected: Mapping[str, Any], actual: Mapping[str, Any]
    ) -> list[str]:
        """An approximate kernel, or a difference of two near numbers, leaves an error that no nudge shows.

        It shrinks with the format's rounding, as a real difference does not.
        """
        floats = [one for one in inputs.arrays.values() if getattr(one, "dtype", None) == np.float32]
        tiny = NOISE_FACTOR * NUDGE["float32"] * max([1.0, *map(scale, floats)])
        gaps = {
            name: found.absolute
            for name in (names if self._in_float64 else ())
            if getattr(expected[name], "dtype", None) == np.float32
            and (found := compare(expected[name], actual.get(name), tiny, finite_only=self.finite_only)).ok
        }
        if not gaps:
            return []
        arrays = {name: lengthened(one) for name, one in inputs.arrays.items()}
        try:
            firsts, seconds = (one.run(arrays, _seconds(inputs)) for one in self._float64_runners)
        except OpdefError:
            self._in_float64 = False  # some op has no such kernel, or casts back
            return []
        compared = partial(compare, tolerance=TOLERANCE["float32"], finite_only=self.finite_only)
        return [n for n, gap in gaps.items() if compared(firsts[n], seconds[n], 1e-6 * min(gap, tiny)).ok]

    @cached_property
    def _float64_runners(self) -> list[Runner]:
        return [one.on(in_float64(one.side.inferred)) for one in (self.first, self.second)]

    def _tolerance(self, output: str) -> float:
        """What both models work out in a short format is no more exact for being cast to a long one."""

        def of(model: Model) -> float:
            nodes = upstream([named_outputs(model)[output]])
            return TOLERANCE[precision(model, with_inner(nodes))]

        if output not in self._tolerances:
            self._tolerances[output] = min(of(one.side.inferred) for one in (self.first, self.second))
        return self._tolerances[output]

    def _by_chance(
        self, names: list[str], inputs: TrialInputs, expected: Mapping[str, Any]
    ) -> dict[str, bool]:
        """For each of these outputs that varies from run to run, whether its distribution has changed."""
        random = randomness.random_outputs(self.first.side.model) if names else set()
        names = [name for name in names if name in random]
        if not names:
            return {}
        try:
            firsts, seconds = (
                [one.run(inputs.arrays, _seconds(inputs)) for _ in range(randomness.SAMPLES)]
                for one in (self.first, self.second)
            )
        except OpdefError:
            self.random.update(names)
            return dict.fromkeys(names, False)
        names = [name for name in names if not all(compare(expected[name], one[name]).ok for one in firsts)]
        self.random.update(names)
        return {
            name: randomness.distributions_differ(
                [one[name] for one in firsts], [one[name] for one in seconds]
            )
            for name in names
        }

    def _nudged_runs(self, inputs: TrialInputs) -> Iterator[dict[str, Any]]:
        side = self.first.side
        for model, arrays in nudged(side.inferred, inputs.arrays, 2 if side.is_heavy else NUDGED_RUNS):
            try:
                yield self.first.on(model).run_once(arrays, _seconds(inputs))
            except OpdefError:
                continue  # with fewer runs, less is excused


def says_something(result: Any) -> bool:
    """Whether comparing this output can show anything: it is not empty, and not all NaN or infinite."""
    if isinstance(result, list):
        return any(map(says_something, result))
    if not isinstance(result, np.ndarray):
        return result is not None
    return bool(result.size and (result.dtype.kind in "OSU" or np.isfinite(widened(result)).any()))


def _batch(runs: Iterator[tuple[TrialInputs, dict[str, Any]]], count: int) -> list[Any]:
    batch, size = [], 0
    for inputs, expected in islice(runs, count):
        batch.append((inputs, expected))
        size += sum(getattr(one, "nbytes", 0) for one in (*inputs.arrays.values(), *expected.values()))
        if size > MAX_BATCH_BYTES:
            break
    return batch


def converted(arrays: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """A model that was converted to another float format may take its inputs in that format."""
    cast = dict(arrays)
    for value in model.graph.inputs:
        array, dtype = arrays.get(value.name), value.meta.dtype
        if holds_floats(array) and dtype is not None and dtype.name in TOLERANCE:
            with np.errstate(over="ignore"):
                cast[value.name] = array.astype(dtype, copy=False)
    return cast


def _seconds(inputs: TrialInputs) -> float | None:
    return None if inputs.kind == "given" else GENERATED_SECONDS
