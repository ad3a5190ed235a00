"""Building a case and trying the target on it. This runs in a sandbox, since any step can crash."""

import random
from collections.abc import Collection, Hashable, Sequence
from contextlib import ExitStack
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np

from opdef.equivalence.search import aimed_inputs
from opdef.errors import OpdefError
from opdef.fuzz import reproducer
from opdef.fuzz.adapter import adapter_for
from opdef.fuzz.case import (
    Edit,
    Effect,
    GraphCase,
    Mode,
    Mutation,
    Rejected,
    Seed,
    Symptom,
    TrialResult,
    by_place,
)
from opdef.fuzz.job import ORIGINAL, RESULT, TARGET, Description, Discover, Reproducer, RunSettings, Survey
from opdef.fuzz.judge import failure, judge
from opdef.fuzz.mutant import Mutant, operands, sites
from opdef.fuzz.mutations import GROWING, mutated, mutations
from opdef.fuzz.oracle import Baseline, LoadedModel, OracleRun
from opdef.fuzz.plan import URGENCY
from opdef.fuzz.reducer import SHRINKING
from opdef.fuzz.seeds import SIMPLEST, Written, pattern_seeds
from opdef.fuzz.seeds.harvest import FromModel
from opdef.fuzz.seeds.scout import Scout, Source, grown
from opdef.fuzz.seeds.search import FromGuards, FromRegistry
from opdef.fuzz.seeds.sketch import op_types
from opdef.fuzz.stored import Stored
from opdef.fuzz.targets import resolve
from opdef.fuzz.targets.base import Target, TargetError
from opdef.fuzz.targets.users import Function
from opdef.graph import Model, Value
from opdef.graph.dialect import dialect_of_domain
from opdef.registry import use_registry
from opdef.runtime.sandbox import Announce

MESSAGE_LENGTH = 300
AIMED_SETS = 12
# A proof costs as much as the rest of a trial, so only seeds, and cases with new constants, get aimed inputs.
_AIMED_AFTER = (
    Edit.SET,
    Edit.UNSET,
    Edit.SET_INTEGERS,
    Edit.ADD_INPUT,
    Edit.FILL,
    Edit.MULTIPLY,
    Edit.CHANGE_ONE,
)
_ORIGINAL_SECONDS, _RESULT_SECONDS = 20, 40
_OPS_BETWEEN_MODELS = 12


class Harness:
    def __init__(self, job: RunSettings, announce: Announce = lambda stage, seconds: None) -> None:
        self.job, self.announce = job, announce
        self.target: Target = resolve(job.target, job.dialect)
        self.target.timeout = job.timeout or self.target.timeout
        self.mutant = lru_cache(512)(self._mutant)
        self.baseline = lru_cache(16)(self._baseline)
        self._places = lru_cache(64)(lambda case: by_place(mutations(self.mutant(case))))
        for mode in self.target.modes:  # so that each process forked from this one starts with these loaded
            adapter = adapter_for(mode)
            adapter.oracle.preload()
            adapter.ops()
            simplest = adapter.store(self.mutant(GraphCase(SIMPLEST, mode)).finished(), mode.format)
        if isinstance(self.target, Function):
            self.target.settle(simplest)

    def _mutant(self, case: GraphCase) -> Mutant:
        if not case.mutations:
            return grown(case.seed, case.mode, self.target)
        return mutated(self.mutant(case._replace(mutations=case.mutations[:-1])), case.mutations[-1])

    def _baseline(self, case: GraphCase) -> Baseline:
        return Baseline(self.mutant(case), case.mode.format, self.job.seed)

    # Seeds

    def describe(self, builtin_graphs: bool) -> Description:
        """Check that the oracle works at all, and list where seeds will come from."""
        target = self.target
        patterns: list[GraphCase] = []
        sources: list[Discover] = []
        guards: list[tuple[str, Discover]] = []
        try:
            passes = {mode: list(filter(target.can_fire, self.passes(mode))) for mode in target.modes}
        except Rejected as error:
            raise OpdefError(f"the oracle cannot run one copy op: {brief(str(error))}") from None
        for adapter in dict.fromkeys(map(adapter_for, target.modes)) if builtin_graphs else ():
            modes = tuple(mode for mode in target.modes if adapter_for(mode) is adapter)
            # Graph by graph, so that a short run sees every format.
            patterns += [
                GraphCase(seed, mode) for seed in pattern_seeds(adapter, target.roots) for mode in modes
            ]
            ops = [op for op in adapter.ops() if target.roots is None or op.type in target.roots]
            found: list[Source] = [FromRegistry(op.domain, op.type) for op in ops]
            for at, (name, sketch) in enumerate(adapter.models().items(), 1):
                if target.roots is None or any((root,) in op_types(sketch, adapter) for root in target.roots):
                    found.insert(at * _OPS_BETWEEN_MODELS, FromModel(name, Written(name)))
            sources += [Discover(source, modes) for source in found]
            guards += [
                (template.name, Discover(FromGuards(index), modes))
                for index, template in enumerate(target.templates)
                if dialect_of_domain(template.roots[0].ops[0].domain) is adapter.dialect
            ]
        facts = (target.names_passes, target.is_slow, patterns, sources, guards, target.draws_first)
        return Description(target.name, target.version, target.modes, passes, *facts)

    def discover(self, task: Discover, fatal: Collection[str]) -> list[Seed]:
        return list(task.source.seeds(Scout(self.target, task.modes[0], self.announce, fatal)))

    def check(self, case: GraphCase) -> None:
        """Raise an OpdefError unless the case is valid."""
        self.baseline(case)

    # Mutations

    def survey(self, case: GraphCase, effect: Effect | None) -> Survey:
        mutant, changed = self.mutant(case), effect.changed if effect else ()
        items = {
            f"{site.node.type}.{site.name}"
            for site in sites(mutant)
            if site.item and (site.node.type in changed or not changed)
            # The pattern's own edges, and results that are always there, have nothing to vary.
            if not (site.value and site.value.producer and not site.item.optional)
            if site.item.kind != "outputs" or mutant.adapter.side_outputs
        }
        return Survey(list(mutations(mutant)), sorted(items))

    def mutations(self, case: GraphCase, edits: Sequence[Edit] = GROWING) -> list[Mutation]:
        """In the order of their kinds."""
        return sorted(mutations(self.mutant(case), edits), key=lambda one: edits.index(one.edit))

    def extend(self, case: GraphCase, count: int, seed: int) -> GraphCase:
        """Add mutations at random. A place is no likelier for having many values."""
        chance = random.Random(seed)
        for _ in range(count):
            if places := self._places(case):
                [place] = chance.choices(places, [URGENCY.get(group[0].edit, 1) for group in places])
                case = case.plus(chance.choice(place))
        return case

    # Trials

    def passes(self, mode: Mode) -> list[str]:
        return self.target.passes(self.baseline(GraphCase(SIMPLEST, mode)).stored, mode)

    def trace(self, case: GraphCase, among: Sequence[str]) -> list[str]:
        return self.target.trace(self.baseline(case).stored, case.mode, among)

    def trial(self, case: GraphCase, skip: tuple[str, ...] = (), seconds: float | None = None) -> TrialResult:
        """`seconds` is a shorter limit for the target, for a case on which it is known to hang.

        An exception that is no OpdefError is a fault of ours, and is let through.
        """
        self.announce(ORIGINAL, _ORIGINAL_SECONDS)
        try:
            baseline = self.baseline(case)
            trial = self._attempt(baseline, case, skip, seconds)
            if trial.symptom and not trial.evidence and not baseline.is_defined():
                raise Rejected("it is ill-formed")
        except OpdefError as error:
            trial = TrialResult(valid=False, message=str(error))
        return trial._replace(message=brief(trial.message))

    def _attempt(
        self, baseline: Baseline, case: GraphCase, skip: tuple[str, ...], seconds: float | None
    ) -> TrialResult:
        mode, aims = case.mode, any(one.edit in _AIMED_AFTER for one in case.mutations) or _is_seed(case)
        target, before = self.target, None if self.target.is_engine else baseline.written
        self.announce(TARGET, seconds or target.deadline)
        try:
            result, effect, after = target.applied(baseline.stored, mode, skip, before)
        except TargetError as error:
            return TrialResult(symptom=error.symptom, message=str(error), origin=error.origin)
        if result is None:
            return TrialResult()
        self.announce(ORIGINAL, _ORIGINAL_SECONDS)
        runs = baseline.runs if effect else [baseline.first]
        self.announce(RESULT, seconds or max(target.timeout, _RESULT_SECONDS))
        if isinstance(result, Stored):
            try:
                baseline.adapter.check(result)
                result = LoadedModel(baseline.adapter.oracle, result, after)
            except Rejected as error:
                return failure(Symptom.DOES_NOT_LOAD, f"the result is not a valid model: {error}")._replace(
                    effect=effect
                )
        trial = judge(baseline, result, runs)
        if trial.passed and effect and after and aims:
            trial = judge(baseline, result, self._aimed(baseline, after))
        if trial.evidence and target.is_engine:
            # An engine may keep data from one run to the next, but a finding must show on its own inputs.
            fresh = target.applied(baseline.stored, mode, skip).result
            assert isinstance(fresh, LoadedModel)
            trial = judge(baseline, fresh, [run for run in runs if run.feeds is trial.evidence.feeds])
        return trial._replace(effect=effect)

    def _aimed(self, baseline: Baseline, after: Model) -> list[OracleRun]:
        """Runs on values from the regions that the prover leaves open, such as a far bound."""
        self.announce(ORIGINAL, _ORIGINAL_SECONDS)
        feeds, held = baseline.first.feeds, baseline.mutant.held
        # Such an input may be a size or a count, and an extreme one would keep the oracle busy for minutes.
        sizes = {name: one for name, one in feeds.items() if name in held and one.dtype in ("int32", "int64")}
        sets = islice(aimed_inputs(baseline.written, after, feeds, self.job.seed), AIMED_SETS)
        runs = list(filter(None, (baseline.run(one | sizes) for one in sets)))
        self.announce(RESULT, _RESULT_SECONDS)
        return runs

    def is_defined(self, case: GraphCase) -> bool:
        return self.baseline(case).is_defined()

    def is_constant(self, case: GraphCase) -> bool:
        """Whether the outputs are the same on all inputs, so that any rewrite would seem right."""
        first, *others = self.baseline(case).runs
        return all(
            np.array_equal(one, run.outputs[name]) for run in others for name, one in first.outputs.items()
        )

    # Findings

    def patience(self) -> int:
        """The trials to spend on shrinking a graph, and again on finding its item."""
        return 12 if self.target.is_slow else 120

    def form(self, case: GraphCase) -> Hashable:
        """Equal for graphs that differ only in names, sizes, data and the ranges of their dtypes."""

        def kind(value: Value) -> Hashable:
            dtype = value.meta.dtype
            return dtype is not None and dtype.kind.replace("u", "i"), value.is_const, value.overridable

        graph = self.mutant(case).model.graph
        nodes = [(node.type, repr(node.attrs), *map(kind, operands(node))) for node in graph.walk()]
        return *nodes, len(graph.outputs)

    def confirm(self, case: GraphCase, trial: TrialResult) -> tuple[str, bool] | None:
        return reproducer.second_opinion(self.baseline(case), trial)

    def reproducer(
        self, case: GraphCase, trial: TrialResult, blamed: str, opinion: tuple[str, bool] | None
    ) -> Reproducer:
        baseline, result = self.baseline(case), None
        if trial.effect and not self.target.is_engine:
            result = self.target.applied(baseline.stored, case.mode).result
        written = result if isinstance(result, Stored) else None
        return reproducer.files(baseline, case, trial, self.target, blamed, opinion, written)


def _is_seed(case: GraphCase) -> bool:
    return all(one.edit in SHRINKING for one in case.mutations)


def in_sandbox(job: RunSettings, announce: Announce) -> Any:
    """A harness that has its process to itself."""
    np.seterr(all="ignore")
    job.extensions.install()
    _FOR_GOOD.enter_context(use_registry(job.extensions.registry))
    return Harness(job, announce)


_FOR_GOOD = ExitStack()


def brief(message: str) -> str:
    return " ".join(message.split())[:MESSAGE_LENGTH]
