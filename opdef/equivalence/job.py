"""One verification in progress: the two models on their engines, the inputs, and what has been seen."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from opdef.difftest.inputs import InputGenerator
from opdef.difftest.noise import Outcome
from opdef.equivalence.given import Given, checked
from opdef.equivalence.interface import broken_promise
from opdef.equivalence.results import Compared, Status, Verification
from opdef.equivalence.runners import Runner
from opdef.equivalence.trials import Tester, Trial, TrialInputs
from opdef.equivalence.walks import named_outputs
from opdef.errors import MissingDependencyError, OpdefError, UnsupportedError
from opdef.graph import MetaTensor, Value
from opdef.registry.text import first_few
from opdef.runtime.errors import Aborted

Progress = Callable[[float, float | None], None]

_NAMED_SETS, _MAX_EXCUSES = 5, 3


@dataclass
class Job:
    first: Runner
    second: Runner
    given: Sequence[Given] = ()
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    dims: Mapping[str, Sequence[int]] = field(default_factory=dict)
    seed: int = 0
    only_inputs: bool = False
    progress: Progress | None = None
    # The output shapes that only the second model declares, which every run must bear out.
    promises: Mapping[str, MetaTensor] = field(default_factory=dict)
    # What the verdict will say beside its status and reason.
    seen: Verification = field(default_factory=lambda: Verification("inconclusive"))
    refusal: OpdefError | None = None  # why the first model could not be loaded, or given no inputs
    like: Mapping[str, Any] | None = None  # the first set that ran, which aimed sets are modelled on
    _tensors: dict[tuple[str, bool], Compared] = field(default_factory=dict)
    _excuses: int = 0

    @cached_property
    def generator(self) -> InputGenerator:
        return InputGenerator(self.first.side.model, seed=self.seed, shapes=self.shapes, dims=self.dims)

    @cached_property
    def _outputs(self) -> dict[str, Value]:
        return named_outputs(self.first.side.model)

    def given_sets(self) -> Iterator[TrialInputs]:
        for given in self.given:
            yield TrialInputs(given.title, checked(given, self.first.side.model), "given")

    def generated_sets(self, *, edges: bool = True) -> Iterator[TrialInputs]:
        if self.only_inputs:
            return
        like = next(self.given_sets()).arrays if self.given and not self.shapes else None
        try:
            for one in self.generator.sets(like):
                if one.ordinary or edges:
                    yield TrialInputs(one.title, one.arrays, "ordinary" if one.ordinary else "edge")
        except UnsupportedError as error:
            self.refusal = self.refusal or error

    def fall_back(self) -> Iterator[None]:
        """Yields once, and then with ever more cautious generators of inputs while no set has run."""
        yield
        if self.only_inputs or self.like is not None or isinstance(self.refusal, UnsupportedError):
            return
        for generator in self.generator.fallbacks():
            self.generator = generator
            yield
            if self.like is not None:
                return

    def first_loads(self) -> bool:
        try:
            self.first.open()
        except OpdefError as error:
            if isinstance(error, MissingDependencyError) and self.first.engine.provider:
                raise  # whoever names a provider wants a run on it
            self.refusal = error
            return False
        return True

    def count(self, inputs: TrialInputs) -> None:
        """Note that both models have run on a set."""
        seen = self.seen
        seen.input_sets += 1
        if self.like is None:
            self.like = seen.inputs = self.own(inputs.arrays)
        for value in self.first.side.model.graph.inputs:
            shape = getattr(inputs.arrays.get(value.name), "shape", ())
            for axis, (dim, size) in enumerate(zip(value.meta.shape or (), shape, strict=False)):
                if not isinstance(dim, int):
                    name = dim or f"{value.name}.{axis}"
                    seen.sizes[name] = sorted({*seen.sizes.get(name, ()), size})
        if self.progress:
            self.progress(seen.input_sets, len(self.given) if seen.input_sets <= len(self.given) else None)

    def own(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """The arrays that are the model's own inputs."""
        names = {value.name for value in self.first.side.declared.graph.inputs}
        return {name: array for name, array in arrays.items() if name in names}

    def record(self, trial: Trial) -> Verification | None:
        """Take note of a trial. The verdict, if the second model failed or broke a declaration."""
        if trial.failure:
            return self.second_failed(trial.failure, trial.inputs)
        self.count(trial.inputs)
        for name, (outcome, difference, _) in trial.weighed.items():
            ok = outcome is not Outcome.DIFFERENT
            if not ok or trial.inputs.kind != "edge":  # on huge inputs, a huge error may be only rounding
                self.note_output(name, ok, difference.error, difference.absolute)
        if broken := broken_promise(self.promises, trial.actual):
            return self.differ(f"{broken[1]} on {trial.inputs.title}", trial.inputs, broken[0])
        return None

    def note_output(self, name: str, ok: bool, error: float, absolute: float) -> None:
        self.note_tensor(Compared(name, self.op_of(name), True, ok, error, absolute))

    def note_tensor(self, now: Compared) -> None:
        was = self._tensors.get((now.name, now.is_output), now)
        self._tensors[now.name, now.is_output] = now._replace(
            ok=now.ok and was.ok, error=max(now.error, was.error), absolute=max(now.absolute, was.absolute)
        )

    def op_of(self, output: str) -> str:
        node = self._outputs[output].producer
        return node.type if node else ""

    def excuse(self, trial: Trial) -> None:
        """Say that rounding has moved an output out of tolerance, unless that was on edge inputs."""
        if (worst := trial.worst) and trial.inputs.kind != "edge" and self._excuses < _MAX_EXCUSES:
            self._excuses += 1
            self.seen.notes.append(
                f"on {trial.inputs.title}, output '{worst.name}' is out of tolerance "
                f"({worst.difference.cause}), but rounding alone explains that"
            )

    def second_failed(self, error: OpdefError, inputs: TrialInputs | None = None) -> Verification:
        # A kernel that a real engine lacks is a loss. One that our own executor lacks says nothing.
        is_ours = isinstance(error, UnsupportedError) and self.second.engine.name == "opdef"
        place = f" on {inputs.title}" if inputs else ""
        if isinstance(error, Aborted) or is_ours:
            return self.inconclusive(f"the second could not be run{place}: {error}")
        try:
            self.second.open()
        except OpdefError:
            return self.differ(f"only the first loads: {error}", inputs)
        return self.differ(f"only the first runs{place}: {error}", inputs)

    def first_fault(
        self, trials: Iterable[Trial], judge: Callable[[Trial], Verification | None]
    ) -> Verification | None:
        """The first verdict that a trial leads to. Given sets all run, so that it can say which ones pass."""
        found: Verification | None = None  # a verdict is true only if it is "agree"
        for trial in trials:
            is_given = trial.inputs.kind == "given"
            if found is not None and not is_given:
                break
            verdict = self.record(trial)
            verdict = judge(trial) if verdict is None else verdict
            if verdict is None and is_given:
                self.seen.passed.append(trial.inputs.title)
            elif verdict is not None and found is None:
                found = verdict
                if not is_given:
                    break
        if found is None:
            return None
        return self.verdict(found.status, found.reason, tensor=found.tensor, inputs=found.inputs)

    def inconclusive(self, reason: str) -> Verification:
        return self.verdict("inconclusive", reason)

    def nothing_ran(self, tester: Tester) -> Verification:
        cause = tester.refusal or self.refusal
        return self.inconclusive(f"no generated inputs suit the model, so give --inputs ({cause})")

    def differ(
        self, reason: str, inputs: TrialInputs | None = None, tensor: str | None = None
    ) -> Verification:
        return self.verdict("differ", reason, tensor=tensor, inputs=inputs and self.own(inputs.arrays))

    def verdict(self, status: Status, reason: str = "", **fields: Any) -> Verification:
        seen = self.seen
        notes = list(seen.notes)
        if status != "agree" and seen.passed:
            named = first_few(seen.passed, _NAMED_SETS)
            notes.append(f"they agree on {len(seen.passed)} of {len(self.given)} given sets: {named}")
        tensors = sorted(self._tensors.values(), key=lambda tensor: tensor.is_output)
        return replace(seen, status=status, reason=reason, tensors=tensors, notes=notes, **fields)

    def random(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *keys])
