"""Comparing two models on one set of inputs, and telling a fault from rounding or a reused name."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from opdef.difftest.compare import TOLERANCE, Difference, compare, scale
from opdef.equivalence.pairing import computed_in, pair, spread, upstream
from opdef.equivalence.runner import Gauge, Runner
from opdef.errors import OpdefError
from opdef.graph import Model, Value

# Of a step op's elements, the share that rounding may flip.
MAX_FLIPS = 0.01
# A tensor may differ by this many times what rounding alone moves it in the first model...
NOISE_FACTOR = 8
# ...but past this share of its scale, agreeing would mean nothing.
MAX_NOISE = 0.05
# With more tensors of unknown size than this, a run measures them before another keeps them.
MAX_UNMEASURED = 64


class Site(NamedTuple):
    """A place where the two models are compared."""

    name: str  # in the first model's results
    partner: str  # in the second's
    op: str
    is_output: bool

    def __str__(self) -> str:
        return f"{'output' if self.is_output else 'tensor'} '{self.name}'" + (
            f" ({self.op})" if self.op else ""
        )


class Trial(NamedTuple):
    title: str
    inputs: Mapping[str, Any]
    informative: bool  # some output holds a finite value
    differences: dict[Site, Difference]  # in running order
    unsure: set[Site]  # out of tolerance, but rounding alone moves them as far

    @property
    def faults(self) -> list[Site]:
        return [site for site in _failing(self.differences) if site not in self.unsure]


class Comparison:
    """`same_names` promises that a name means one tensor in both models, as after opdef's rewriter."""

    def __init__(self, before: Model, after: Model, same_names: bool) -> None:
        self.before, self.after, self.same_names = before, after, same_names
        self.pairing = pair(before, after, same_names or "pir" not in (before.format, after.format))
        outputs = dict(zip(before.output_names, before.graph.outputs, strict=True))
        self.unrepeatable = [name for name, value in outputs.items() if value in self.pairing.unrepeatable]
        sites = [_site(old, old.name, new.name, False) for old, new in self.pairing.values.items()]
        self.sites = [site for site in sites if site.name not in outputs] + [
            _site(value, name, name, True) for name, value in outputs.items() if name not in self.unrepeatable
        ]
        self._draws = {old.name for old in self.pairing.draws}
        self._steps = _names(before, self.pairing.steps)
        # What both models work out in a short format is no more exact for being cast to a long one.
        self._tolerances: dict[Site, float] = {}
        for dtype in ("float16", "bfloat16"):
            olds, news = (_names(model, computed_in(model, dtype)) for model in (before, after))
            coarse = (site for site in self.sites if site.name in olds and site.partner in news)
            self._tolerances |= dict.fromkeys(coarse, TOLERANCE[dtype])
        # Sites whose name has turned out to mean another tensor in the second model.
        self.reused: set[Site] = set()
        dynamic = [old for old in self.pairing.values if old.meta.size is None]
        self._gauge = Gauge(before, dynamic) if len(dynamic) > MAX_UNMEASURED else None
        self._watch(self.pairing.values)

    def run_first(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        if self._gauge:
            measured = self._gauge.sizes(inputs)
            kept = {*spread({old: measured.get(old, old.meta.size or 0) for old in self._watched})}
            watched = {
                old: new for old, new in self._watched.items() if old in kept or old.name in self._steps
            }
            if len(watched) < len(self._watched):
                self._watch(watched)
        return self._first.run(inputs)

    def trial(self, title: str, inputs: Mapping[str, Any], expected: dict[str, Any]) -> Trial:
        """Run the second model against `expected`, which `run_first` gave for these inputs."""
        informative = any(_says_something(expected[site.name]) for site in self.sites if site.is_output)
        handed = self.pairing.draws
        actual = self._second.run(inputs, _handed(handed, expected))
        differences = self._compare(expected, actual)
        if _failing(differences) and self.pairing.steps:
            # One flipped element changes all that follows, so go on from the first model's steps.
            handed = handed | self.pairing.steps
            try:
                actual = self._second_stepped.run(inputs, _handed(handed, expected))
            except OpdefError:
                return Trial(title, inputs, informative, differences, set())
            differences = self._compare(expected, actual)
            for site in _failing(differences):
                if site.name in self._steps and differences[site].share <= MAX_FLIPS:
                    differences[site] = Difference()
        if _failing(differences) and not self.same_names:
            self.reused.update(self._renamed(differences, inputs, expected, handed))
            differences = {site: one for site, one in differences.items() if site not in self.reused}
        unsure = (
            self._allow_for_noise(differences, inputs, expected, actual) if _failing(differences) else set()
        )
        return Trial(title, inputs, informative, differences, unsure)

    def _compare(self, expected: dict[str, Any], actual: dict[str, Any]) -> dict[Site, Difference]:
        differences = {}
        for site in self.sites:
            first, second = expected.get(site.name), actual.get(site.partner)
            if site.is_output or (first is not None and second is not None):
                differences[site] = compare(first, second, tolerance=self._tolerances.get(site, 0.0))
        return differences

    def _watch(self, watched: dict[Value, Value]) -> None:
        """Compare these intermediates from now on. A runner costs nothing until it is used."""
        self._watched = watched
        stepped = self.pairing.draws | self.pairing.steps
        self._first = Runner(self.before, [*watched, *self.pairing.draws])
        self._first_jittered = Runner(self.before, watched, stepped, self.pairing.draws, jitter=True)
        self._second = self._second_with(self.pairing.draws)
        self._second_stepped = self._second_with(stepped)

    def _second_with(self, handed: Mapping[Value, Value]) -> Runner:
        return Runner(self.after, self._watched.values(), handed.values(), self.pairing.draws.values())

    def _allow_for_noise(
        self,
        differences: dict[Site, Difference],
        inputs: Mapping[str, Any],
        expected: dict[str, Any],
        actual: dict[str, Any],
    ) -> set[Site]:
        """Excuse, in place, each difference that the first model shows too when only its rounding changes."""
        try:
            noisy = self._first_jittered.run(inputs, expected)
        except OpdefError:
            return set()
        unsure = set()
        for site in _failing(differences):
            first = expected.get(site.name)
            if not isinstance(first, np.ndarray) or site.name in self._steps:
                continue
            noise = compare(first, noisy.get(site.name)).absolute
            allowed = compare(
                first, actual.get(site.partner), NOISE_FACTOR * noise, self._tolerances.get(site, 0.0)
            )
            if noise > MAX_NOISE * scale(first) and (allowed.ok or noise >= differences[site].absolute):
                unsure.add(site)
            else:
                differences[site] = allowed
        return unsure

    def _renamed(
        self,
        differences: dict[Site, Difference],
        inputs: Mapping[str, Any],
        expected: dict[str, Any],
        handed: Mapping[Value, Value],
    ) -> list[Site]:
        """The intermediates that differ only because another tool gave their names to other tensors.

        Handing the second model the first one's value mends a fault, but breaks what follows a reused name.
        """
        named = [
            site for site in _failing(differences) if not site.is_output and site.name not in self._draws
        ]
        unlike = [site for site in named if differences[site].cause.startswith("its ")]
        failing = {site.name: site for site in named if not differences[site].cause.startswith("its ")}
        suspects = {old: new for old, new in self.pairing.values.items() if old.name in failing}
        if not suspects:
            return unlike
        handed = {**handed, **suspects}
        try:
            after = self._compare(expected, self._second_with(handed).run(inputs, _handed(handed, expected)))
        except OpdefError:
            return named
        agreed = {site.partner for site, difference in differences.items() if difference.ok}
        broken = {site.partner for site in _failing(after)} & agreed
        reached = upstream((value for name, value in _results(self.after) if name in broken), stop=agreed)
        return unlike + [failing[old.name] for old, new in suspects.items() if new in reached]


def _site(value: Value, name: str, partner: str, is_output: bool) -> Site:
    return Site(name, partner, value.producer.type if value.producer else "", is_output)


def _says_something(result: Any) -> bool:
    if isinstance(result, np.ndarray):
        return bool(np.isfinite(result).any() if result.dtype.kind in "fc" else result.size)
    return result is not None


def _failing(differences: Mapping[Site, Difference]) -> list[Site]:
    return [site for site, difference in differences.items() if not difference.ok]


def _handed(pairs: Mapping[Value, Value], expected: Mapping[str, Any]) -> dict[str, Any]:
    return {new.name: expected[old.name] for old, new in pairs.items()}


def _results(model: Model) -> Iterator[tuple[str, Value]]:
    """Each name under which a run can give a value."""
    yield from ((value.name, value) for node in model.graph for value in node.output_values)
    yield from zip(model.output_names, model.graph.outputs, strict=True)


def _names(model: Model, values: Collection[Value]) -> set[str]:
    return {name for name, value in _results(model) if value in values} if values else set()
