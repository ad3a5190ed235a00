"""Seeds for an op of the registry, and for a rule. Both are found by searching among a drawing's choices.

The search is guided by complaints: a draw that gets further, or fails in a new way, is changed next,
and first in the items that its complaint names.
"""

import itertools
import random
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from opdef.difftest.compare import compare
from opdef.errors import OpdefError
from opdef.fuzz.adapter import Adapter
from opdef.fuzz.case import Edit, Mutation, Seed, by_place
from opdef.fuzz.mutant import Mutant, operands, schema_of
from opdef.fuzz.mutations import mutated, mutations
from opdef.fuzz.oracle import Baseline
from opdef.fuzz.seeds import Written
from opdef.fuzz.seeds.drawing import Choice, Drawing, Template
from opdef.fuzz.seeds.scout import Scout, Source, grown
from opdef.fuzz.seeds.sketch import op_types
from opdef.fuzz.targets.base import Target
from opdef.graph import Node
from opdef.graph.conformance import is_random
from opdef.registry import Op, current_registry
from opdef.rewrite import OpCompat

QUICK_DRAWS, OP_DRAWS, RULE_DRAWS = 20, 200, 1500
MAX_RULE_SEEDS, MAX_NEIGHBOURS = 10, 150
VALUES_TRIED = 6  # for an attribute that a seed lacks

_CUES = {"shape": ("rank", "dimension", "dimensions", "shape"), "dtype": ("type", "dtype", "implementation")}

Choices = tuple[tuple[Choice, int], ...]


class _Attempt(NamedTuple):
    choices: dict[Choice, int]
    options: dict[Choice, int]
    absent: set[Choice]
    progress: int
    complaint: str | None  # None if the graph will do
    form: tuple[Hashable, ...] = ()  # equal for graphs that mutations easily turn into each other
    twins: int = 0  # how many of its constants are equal to another


def _attempt(
    scout: Scout, template: Template, fires: Callable[[Mutant], str | None], choices: dict[Choice, int]
) -> _Attempt:
    drawing, checks = Drawing(template, scout.adapter, choices), 0
    try:
        scout.step()
        mutant = drawing.draw()
        checks += 1
        if (complaint := fires(mutant)) is None:
            checks += 1
            complaint = None if scout.baseline(mutant).is_telling() else "its result is not finite"
    except OpdefError as error:
        return _Attempt(choices, drawing.options, drawing.absent, len(drawing.nodes) + checks, str(error))
    form = tuple(
        (node.type, *node.inputs, *((value.meta.dtype, value.is_const) for value in operands(node)))
        for node in mutant.model.graph
    )
    constants = [
        value.weight.digest for node in mutant.model.graph for value in operands(node) if value.weight
    ]
    progress, twins = len(drawing.nodes) + checks, len(constants) - len(set(constants))
    return _Attempt(choices, drawing.options, drawing.absent, progress, complaint, (form, twins), twins)


def _unequal(attempt: Callable[[dict[Choice, int]], _Attempt], found: _Attempt) -> _Attempt:
    """The graph with as few equal constants as the rule allows, since they hide which one it takes."""
    choices = [one for one in found.options if one.aspect == "value" and one not in found.absent]
    for at, choice in itertools.product(range(1, VALUES_TRIED), choices):
        if found.twins and at < found.options.get(choice, 0):
            near = attempt(found.choices | {choice: at})
            is_alike = near.complaint is None and near.form[0] == found.form[0]
            found = near if is_alike and near.twins < found.twins else found
    return found


def _search(
    attempt: Callable[[dict[Choice, int]], _Attempt], goes_on: Callable[[int], bool], first: Sequence[str]
) -> _Attempt | None:
    """`first` names aspects of the whole graph, whose every option is tried by itself to begin with."""
    chance = random.Random(0)
    found = attempt({})
    planned = [{Choice(one): at} for one in first for at in range(1, found.options.get(Choice(one), 0))]
    pool: dict[str, _Attempt] = {}
    tried: set[frozenset[tuple[Choice, int]]] = set()
    count = 0
    while found.complaint is not None and goes_on(count := count + 1):
        pool.setdefault(re.sub(r"\d+", "", found.complaint)[:300], found)
        choices = planned.pop(0) if planned else _changed(list(pool.values()), chance)
        if frozenset(choices.items()) not in tried:
            tried.add(frozenset(choices.items()))
            found = attempt(choices)
    return found if found.complaint is None else None


def _changed(pool: list[_Attempt], chance: random.Random) -> dict[Choice, int]:
    best = max(one.progress for one in pool)
    [parent] = chance.choices(pool, [(at + 1) * 0.2 ** (best - one.progress) for at, one in enumerate(pool)])
    words = set(re.findall(r"\w+", (parent.complaint or "").lower()))
    free = [choice for choice, count in parent.options.items() if count > 1]

    def weight(choice: Choice) -> float:
        is_named = choice.item.lower() in words or not words.isdisjoint(_CUES.get(choice.aspect, ()))
        is_seldom_wrong = choice.aspect in ("dtype", "version", "equal constants") or choice in parent.absent
        return (6 if is_named else 1) * (0.15 if is_seldom_wrong else 1)

    weights = list(map(weight, free))
    choices = dict(parent.choices)
    for choice in chance.choices(free, weights, k=chance.choice((1, 1, 1, 2, 3))) if free else ():
        # The likelier options stand first.
        choices[choice] = int(parent.options[choice] * chance.random() ** 1.7)
    return choices


@dataclass(frozen=True)
class FromGuards(Source):
    """The source of seeds for one of the target's templates, and with `choices` the recipe of one."""

    index: int
    choices: Choices = ()

    def build(self, adapter: Adapter, target: Target) -> Mutant:
        return Drawing(target.templates[self.index], adapter, dict(self.choices)).draw()

    def seeds(self, scout: Scout) -> Iterator[Seed]:
        """The first graph on which the rule fires, and its neighbours with other ops or dtypes."""
        template = scout.target.templates[self.index]
        attempt = partial(_attempt, scout, template, partial(scout.target.complaint, self.index, scout.mode))
        if (
            first := _search(
                attempt, lambda count: count < RULE_DRAWS, ["equal constants", "version", "shape"]
            )
        ) is None:
            return
        forms = {one.form: one for one in (_unequal(attempt, first), first)}
        first = next(iter(forms.values()))
        changes = [
            (at, one) for one, count in first.options.items() for at in range(1, count) if one.guard >= 0
        ]
        changes.sort(key=lambda change: (change[1].aspect == "value", change[0]))
        for at, choice in changes[:MAX_NEIGHBOURS]:
            if (
                len(forms) < MAX_RULE_SEEDS
                and (near := attempt(first.choices | {choice: at})).complaint is None
            ):
                forms.setdefault(near.form, near)
        for number, found in enumerate(forms.values(), 1):
            yield Seed(
                f"pattern {number} of {template.name}", replace(self, choices=tuple(found.choices.items()))
            )


class _Shown(NamedTuple):
    """The attributes of an op in its seeds so far."""

    written: set[str]  # set to something that a pass could lose
    telling: set[str]  # and without it, some seed gives another result or none


@dataclass(frozen=True)
class FromRegistry(Source):
    """The source of seeds for one op, and with `choices` or an `example` the recipe of one."""

    domain: str
    type: str
    choices: Choices = ()
    example: str = ""
    is_patient: bool = False  # whether to search for long

    def again(self) -> "FromRegistry | None":
        return None if self.is_patient else replace(self, is_patient=True)

    @property
    def _op(self) -> Op:
        return current_registry().find(f"{self.domain}::{self.type}")

    @property
    def _template(self) -> Template:
        return Template(self.type, (OpCompat(f"{self.domain}::{self.type}"),))

    def build(self, adapter: Adapter, target: Target) -> Mutant:
        if self.example:
            return adapter.examples(self._op)[self.example]()
        return Drawing(self._template, adapter, dict(self.choices)).draw()

    def seeds(self, scout: Scout) -> Iterator[Seed]:
        """The op alone, twice in a row, and with each attribute written out for a pass to lose."""
        name = self.type if self.domain == scout.adapter.domain else f"{self.domain}::{self.type}"
        seeds = [
            Seed(f"{name} example {one}", replace(self, example=one))
            for one in scout.adapter.examples(self._op)
        ]
        valid = {seed: run for seed in seeds if (run := _run(scout, seed))}
        if not valid and (found := self._drawn(scout, name) or self._written(scout)):
            valid = {found: run} if (run := _run(scout, found)) else {}
        if not valid:
            return
        yield from valid
        seed, first = next(iter(valid.items()))
        for twice in [one for one in mutations(first.mutant, [Edit.TWICE]) if one.op == self.type][:1]:
            if scout.valid(partial(mutated, first.mutant, twice)):
                yield Seed(f"{name} twice", seed.recipe, (*seed.mutations, twice))
        shown = _Shown(set(), set())
        for graph in valid.values():
            self._note(scout, graph, shown)
        for start in ((), *((one,) for one in reversed(list(mutations(first.mutant, [Edit.OPSET]))))):
            if steps := self._completed(scout, first, start, shown):
                yield Seed(
                    f"{name} with all attributes{''.join(f' at opset {one.value}' for one in start)}",
                    seed.recipe,
                    seed.mutations + steps,
                )
        # An example may be too small for a stride or a group, where a drawn graph has room.
        schema = schema_of(self._node(first.mutant))
        lacking = set(schema.names("attrs") if schema else ()) - shown.telling
        if lacking and seed in seeds and (drawn := self._drawn(scout, name)):
            run = _run(scout, drawn)
            if run and (steps := self._completed(scout, run, (), shown)):
                yield Seed(f"{name} with other attributes", drawn.recipe, steps)

    def _drawn(self, scout: Scout, name: str) -> Seed | None:
        draws = OP_DRAWS if self.is_patient else QUICK_DRAWS
        runs = scout.oracle_runs + scout.adapter.oracle_tries * (5 if self.is_patient else 1)
        attempt = partial(_attempt, scout, self._template, lambda _: None)
        found = _search(attempt, lambda count: count < draws and scout.oracle_runs < runs, ["shape"])
        return found and Seed(f"{name} alone", replace(self, choices=tuple(found.choices.items())))

    def _written(self, scout: Scout) -> Seed | None:
        """The op as a pattern or a model has it, without what follows it."""
        adapter = scout.adapter
        for name, sketch in {**adapter.patterns(), **adapter.models()}.items():
            if (self.type,) in op_types(sketch, adapter):
                whole = grown(Seed(name, Written(name)), scout.mode, scout.target)
                ends = [one for one in mutations(whole, [Edit.KEEP_ALONE]) if one.op == self.type][:1]
                if scout.valid(partial(mutated, whole, ends[0]) if ends else whole.copy):
                    return Seed(f"{self.type} of {name}", Written(name), tuple(ends))
        return None

    def _completed(
        self, scout: Scout, run: Baseline, steps: tuple[Mutation, ...], shown: _Shown
    ) -> tuple[Mutation, ...]:
        """The steps, and more that set each attribute not yet telling; none if no attribute is gained."""
        for step in steps:
            schema = self._op.schema(step.value)
            is_news = schema is not None and not shown.telling.issuperset(schema.names("attrs"))
            if not is_news or (changed := scout.valid(partial(mutated, run.mutant, step))) is None:
                return ()
            run = changed
        for group in by_place(mutations(run.mutant, [Edit.SET])):
            is_wanted = group[0].op == self.type and group[0].item not in shown.telling
            if is_wanted and (best := self._best_value(scout, run, group[:VALUES_TRIED])):
                run, steps = best[0], (*steps, best[1])
        gained = self._note(scout, run, shown)
        # At another opset, only an attribute that matters is worth a seed.
        return steps if gained or all(one.edit is Edit.SET for one in steps) else ()

    def _best_value(
        self, scout: Scout, run: Baseline, values: list[Mutation]
    ) -> tuple[Baseline, Mutation] | None:
        """One that changes the result. Failing that, any valid one, which at least makes the target fire."""
        node, idle = self._node(run.mutant), None
        for mutation in sorted(values, key=lambda one: _is_neutral(node, one.item, one.value)):
            if idle and _is_neutral(node, mutation.item, mutation.value):
                break
            if changed := scout.valid(partial(mutated, run.mutant, mutation)):
                if _differ(run, changed):
                    return changed, mutation
                idle = idle or (changed, mutation)
        return idle

    def _note(self, scout: Scout, run: Baseline, shown: _Shown) -> bool:
        """Add the graph's attributes to `shown`, and say whether that gained anything."""

        def without(name: str) -> Mutant:
            mutant = run.mutant.copy()
            del self._node(mutant).attrs[name]
            return mutant

        node, before = self._node(run.mutant), sum(map(len, shown))
        for name, value in node.attrs.items():
            if name not in shown.telling and not _is_neutral(node, name, value):
                shown.written.add(name)
                if (other := scout.valid(partial(without, name))) is None or _differ(run, other):
                    shown.telling.add(name)
        return sum(map(len, shown)) > before

    def _node(self, mutant: Mutant) -> Node:
        return next(node for node in mutant.model.graph if node.type == self.type)


def _run(scout: Scout, seed: Seed) -> Baseline | None:
    return scout.valid(partial(grown, seed, scout.mode, scout.target))


def _differ(one: Baseline, other: Baseline) -> bool:
    # Random results could agree by chance, and the seeds must be the same in every run.
    is_chance = any(map(is_random, other.model.graph))
    return is_chance or not compare(dict(one.first.outputs), dict(other.first.outputs)).ok


def _is_neutral(node: Node, name: str, value: object) -> bool:
    """Whether it is the default, or a list of zeros or of ones, which is what an absent list mostly means."""
    schema = schema_of(node)
    item = schema.items.get(("attrs", name)) if schema else None
    if isinstance(value, list | tuple):
        return len(value) > 1 and all(type(one) is int for one in value) and {*value} in ({0}, {1})
    return isinstance(value, int | float | str) and item is not None and value == item.default
