"""Building a case and trying the target on it. This runs in a sandbox, since any step can crash."""

import random
import traceback
from contextlib import suppress
from functools import lru_cache

import numpy as np

from opdef.difftest.inputs import sample_inputs
from opdef.difftest.sandbox import OWN_SECONDS, Announce
from opdef.errors import InputError, OpdefError
from opdef.fuzz.case import Case, Exhibit, Mode, Trial, Variation, by_place
from opdef.fuzz.exhibit import exhibit
from opdef.fuzz.job import ORIGINAL, RESULT, TARGET, Description, Job, Survey
from opdef.fuzz.judge import judge
from opdef.fuzz.mutations import variations, vary
from opdef.fuzz.mutations.fit import fit
from opdef.fuzz.oracles import Oracle, Runner, oracle_for, preload
from opdef.fuzz.seeds import sketches, widest_first
from opdef.fuzz.seeds.patterns import draw
from opdef.fuzz.seeds.sketch import Sketch, arbitrary, build, x
from opdef.fuzz.specimen import Specimen, sites
from opdef.fuzz.stored import Stored
from opdef.fuzz.subject import Subject, store
from opdef.fuzz.targets import resolve
from opdef.fuzz.targets.base import Hung, Target
from opdef.fuzz.targets.own import Function
from opdef.graph import Model
from opdef.rewrite import Pass, PassError, Rule, apply_passes

MESSAGE_LENGTH = 300
_DYNAMIC_SIZE = 2
_VARIED_SECONDS, _RESULT_SECONDS = 10, 20
_DRAWS, _FEW_DRAWS = 400, 30  # for each rule: until it fires, and if it has
_SETTINGS = ("left to its default", "set to", "left out", "changed to")
_SIMPLEST = ""  # the name of a graph of one addition


class Bench:
    def __init__(self, job: Job, announce: Announce = lambda stage, seconds: None) -> None:
        np.seterr(all="ignore")
        self.job, self.announce = job, announce
        self.target: Target = resolve(job.target, job.dialect)
        self.target.timeout = job.timeout or self.target.timeout
        self._draws = {
            f"pattern {seed} of {rule.name}": (rule, seed)
            for rule in self.target.rules
            for seed in range(_DRAWS)
        }
        self.specimen = lru_cache(512)(self._specimen)
        self.subject = lru_cache(16)(self._subject)
        for mode in self.target.modes:
            # So that each child of the sandbox starts with these loaded.
            simplest = store(self.specimen(Case(_SIMPLEST, mode)).finished(), mode.format)
            preload(self._oracle(mode))
        if isinstance(self.target, Function):
            self.target.settle(simplest)

    def describe(self) -> Description:
        """Check that the oracle and the user's graphs work at all, and list the starting cases."""
        target, job = self.target, self.job
        for mode in target.modes:
            try:
                self.subject(Case(_SIMPLEST, mode))
            except Exception as error:
                raise OpdefError(f"the oracle cannot run one addition: {_brief(str(error))}") from None
        starts = []
        for name, stored in job.graphs.items():
            cases = [Case(name, mode) for mode in target.modes if mode.format == stored.format]
            if not cases:
                raise InputError(f"{name}: {target.name} does not take {stored.format} files")
            try:
                self.subject(cases[0])
            except Exception as error:
                raise InputError(f"{name}: cannot be a starting graph: {_brief(str(error))}") from None
            starts += cases
        for rule in target.rules if job.builtin_graphs else ():
            starts += self._patterns(rule)
        for dialect in dict.fromkeys(mode.dialect for mode in target.modes if job.builtin_graphs):
            # Graph by graph, so that a short run sees every format.
            modes = [mode for mode in target.modes if mode.dialect == dialect]
            starts += [Case(name, mode) for name in widest_first(dialect) for mode in modes]
        return Description(target.name, target.version, starts, target.batch)

    def _patterns(self, rule: Rule) -> list[Case]:
        """Valid graphs drawn from the rule's guards, on which it fires and which differ in their ops."""
        self.announce(ORIGINAL, OWN_SECONDS)
        modes = [mode for mode in self.target.modes if mode.dialect in Pass("", [rule]).dialects]
        found: dict[tuple[str, ...], str] = {}
        for name, (drawn, seed) in self._draws.items():
            if drawn is rule and modes and not (found and seed > _FEW_DRAWS):
                with suppress(Exception):  # most draws are not valid graphs
                    model = self.specimen(Case(name, modes[0])).finished()
                    ops = tuple(node.type for node in model.graph)
                    if ops not in found and _fires(rule, model) and self.subject(Case(name, modes[0])):
                        found[ops] = name
        return [Case(name, mode) for name in found.values() for mode in modes]

    def patience(self) -> int:
        return self.target.patience

    def _specimen(self, case: Case) -> Specimen:
        if case.variations:
            specimen = self.specimen(case._replace(variations=case.variations[:-1])).copy()
            vary(specimen, case.variations[-1])
            return specimen
        if stored := self.job.graphs.get(case.graph):
            specimen = _users_specimen(stored)
        elif case.graph in self._draws:
            specimen = _sketched(draw(*self._draws[case.graph]), case.mode.dialect)
        else:
            sketch = sketches(case.mode.dialect)[case.graph] if case.graph else x(2, 3) + x(2, 3)
            specimen = _sketched(sketch, case.mode.dialect)
        fit(specimen)
        return specimen

    def _subject(self, case: Case) -> Subject:
        return Subject(self.specimen(case), case.mode.format, self._oracle(case.mode), self.job.seed)

    def _oracle(self, mode: Mode) -> Oracle:
        return oracle_for(mode.dialect, use_paddle=self.job.use_paddle)

    def survey(self, case: Case) -> Survey:
        specimen = self.specimen(case)
        items = {f"{site.node.type}.{site.name}" for site in sites(specimen) if site.item}
        return Survey(list(variations(specimen)), sorted(items))

    def reductions(self, case: Case) -> list[Variation]:
        return list(variations(self.specimen(case), shrinking=True))

    def settings(self, case: Case) -> list[Variation]:
        """The variations that give one item another value and keep the pattern, attributes first."""
        found = [one for one in variations(self.specimen(case)) if one.kind in _SETTINGS]
        return sorted(found, key=lambda one: _SETTINGS.index(one.kind))

    def extend(self, case: Case, count: int, seed: int) -> Case:
        """Add variations at random. Each place and kind is equally likely, however many values it has."""
        chance = random.Random(seed)
        for _ in range(count):
            case = case.plus(chance.choice(chance.choice(by_place(variations(self.specimen(case))))))
        return case

    def passes(self, mode: Mode) -> list[str]:
        return self.target.passes(self.subject(Case(_SIMPLEST, mode)).stored, mode)

    def trial(self, case: Case, skip: tuple[str, ...] = (), seconds: float | None = None) -> Trial:
        """`seconds` is a shorter limit for the target, for a case on which it is known to hang."""
        if case.variations:  # which can make a loop endless
            self.announce(ORIGINAL, _VARIED_SECONDS)
        try:
            subject = self.subject(case)
        except Exception as error:  # ours, onnx's and the oracle's alike
            return Trial("rejected", _brief(f"{type(error).__name__}: {error}"))
        trial = self._attempt(subject, case.mode, skip, seconds)
        return trial._replace(message=_brief(trial.message))

    def _attempt(self, subject: Subject, mode: Mode, skip: tuple[str, ...], seconds: float | None) -> Trial:
        def failure(trial: Trial) -> Trial:
            return trial if subject.is_defined(subject.runs[0]) else Trial("rejected", "it is ill-formed")

        self.announce(TARGET, seconds or self.target.deadline)
        try:
            result, fired, effect = self.target.apply(subject.stored, mode, skip)
        except Hung as error:
            return Trial("crash", str(error), hung=True)
        except (Exception, SystemExit) as error:
            return failure(_crash(error))
        if result is None:
            return Trial("passed")
        self.announce(RESULT, seconds or max(self.target.timeout, _RESULT_SECONDS))
        if isinstance(result, Stored):
            try:
                if result.format == "onnx":
                    import onnx

                    onnx.checker.check_model(result.files[result.name], full_check=True)
                result = subject.oracle(result)
            except Exception as error:
                return failure(Trial("invalid", f"the result is not a valid model: {error}", fired, effect))
        fault = judge(subject, result)
        if fault and fault.evidence.inputs and self.target.is_engine:
            # An engine may keep data from one run to the next, but a finding must show on its own inputs.
            fresh = self.target.apply(subject.stored, mode, skip).result
            assert isinstance(fresh, Runner)
            fault = judge(subject, fresh, only=fault.evidence.inputs)
        return (fault or Trial("passed"))._replace(fired=fired, effect=effect)

    def is_defined(self, case: Case) -> bool:
        subject = self.subject(case)
        return subject.is_defined(subject.runs[0])

    def is_constant(self, case: Case) -> bool:
        """Whether the outputs are the same on all inputs, so that any rewrite would seem right."""
        runs = self.subject(case).runs
        return len({b"".join(array.tobytes() for array in run.outputs.values()) for run in runs}) == 1

    def exhibit(self, case: Case, trial: Trial, blamed: str) -> Exhibit:
        return exhibit(self.subject(case), case.mode, trial, self.target, blamed)


def _crash(error: BaseException) -> Trial:
    while error.__cause__ and not isinstance(error, OpdefError):
        error = error.__cause__
    lines = [(frame.f_code.co_name, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return Trial("crash", f"{type(error).__name__}: {error}", effect=(type(error).__name__, *lines[-1:]))


def _brief(message: str) -> str:
    return " ".join(message.split())[:MESSAGE_LENGTH]


def _fires(rule: Rule, model: Model) -> bool:
    try:
        return bool(apply_passes(model, [rule], limit=1).rewrites)
    except PassError:
        return True


def _sketched(sketch: Sketch, dialect: str) -> Specimen:
    model, examples = build(sketch, dialect), {}
    for value in model.graph.inputs:
        shape = tuple(dim if isinstance(dim, int) else _DYNAMIC_SIZE for dim in value.meta.shape or ())
        examples[value.name] = arbitrary(value.name, shape, value.meta.dtype)
    return Specimen.of(model, examples)


def _users_specimen(stored: Stored) -> Specimen:
    model = stored.load()
    if model.dialect == "onnx":
        # The file's declarations would not be true of a varied graph.
        model.graph.origin = None
        for value in model.graph.values():
            value.origin = None if value.meta.dtype is not None or value.producer else value.origin
    defaults = {value.name: value.weight.array for value in model.graph.inputs if value.weight}
    specimen = Specimen.of(model, sample_inputs(model)[0] | defaults)
    # Integers may be indices, whose range the sample respects.
    specimen.held = {name for name, data in specimen.examples.items() if data.dtype.kind not in "fb"} | {
        *defaults
    }
    return specimen
