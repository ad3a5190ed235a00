"""Weaken the built-in guards one constraint at a time, and count the weakenings that the prober catches.

    python benchmarks/weaken.py [--seconds 330] [--dialect onnx]

A weakening is tried only with the rules that hold it, on the starting graphs where those fire, and only on
the cases that it lets them rewrite anew. Cases, oracles and verdicts are the prober's own. It is caught at
the first case that fails with it and passes without it. A rule's `when` and its edges are not weakened.

The prober cannot be the judge of what it misses. So a weakening that it does not catch counts as missed,
unless weaken.toml gives a reason why that one cannot change a result, or changes only rounding and overflow,
which the prober forgives on purpose. Those too are tried, and count as caught if they fail.
"""

import argparse
import dataclasses
import itertools
import random
import re
import time
import tomllib
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

from opdef.fuzz.adapter import adapter_for
from opdef.fuzz.case import Edit, GraphCase, Mode
from opdef.fuzz.harness import Harness
from opdef.fuzz.job import RunSettings
from opdef.fuzz.onnx.encoding import encode
from opdef.fuzz.seeds import pattern_seeds
from opdef.fuzz.targets.base import Target, modes_of
from opdef.fuzz.targets.users import Passes
from opdef.fuzz.worker import Worker
from opdef.graph import Model, load
from opdef.infermeta import infer_model
from opdef.passes import builtin_passes
from opdef.rewrite import (
    ANY,
    AnyOp,
    Const,
    Constraint,
    Match,
    Pass,
    PassError,
    Refuse,
    Rule,
    Same,
    Tensor,
    Trigger,
    apply_passes,
)
from opdef.rewrite.constraints import KEPT, AllOf, AnyOf
from opdef.rewrite.guard import From
from opdef.rewrite.matcher import objection

TARGET = 0.9
TRIES_PER_PLACE = 4  # of one weakening, with mutations of one kind and item
TRIES_IF_HARMLESS = 4  # in all
COMBINATIONS_PER_TURN = 30
HIDING_EDITS = (Edit.NO_VALUE_INFO, Edit.IN_A_BRANCH, Edit.UNKNOWN_RANKS, Edit.DYNAMIC)
DIALECTS = ["onnx", "paddle"]

NOTES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


@dataclasses.dataclass(eq=False)
class Weakening:
    label: str
    edits: list[tuple[object, str, Any]] = dataclasses.field(default_factory=list)  # object, attribute, value
    rules: list[Rule] = dataclasses.field(default_factory=list)
    tries: Counter[Any] = dataclasses.field(default_factory=Counter)  # valid cases that it alone rewrote
    near: list[GraphCase] = dataclasses.field(default_factory=list)  # cases that it alone matched
    verdict: str = ""

    @property
    def row(self) -> "Row":
        return Row(self.label, self.verdict, self.tries.total())

    @contextmanager
    def applied(self) -> Iterator[None]:
        """In place, since a rule's body finds its nodes by the identity of their guards."""
        saved = [(owner, name, getattr(owner, name)) for owner, name, _ in self.edits]
        try:
            for edit in self.edits:
                object.__setattr__(*edit)
            yield
        finally:
            for edit in saved:
                object.__setattr__(*edit)


class Row(NamedTuple):
    label: str
    verdict: str
    rewritten: int

    @property
    def is_missed(self) -> bool:
        return not (self.verdict or self.reason("harmless") or self.reason("rounding"))

    def reason(self, table: str) -> str | None:
        """From that table of weaken.toml. One that says that nothing more is rewritten is held to that."""
        notes = (note for note in NOTES[table] if note.get("rewrites", True) or not self.rewritten)
        return next((n["reason"] for n in notes if any(re.search(p, self.label) for p in n["labels"])), None)


def weaker(constraint: Constraint) -> Iterator[tuple[str, Constraint]]:
    """Each demand in a constraint, with the constraint that lacks it. The pattern's edges stay."""
    if isinstance(constraint, AllOf) or (isinstance(constraint, AnyOf) and constraint.links):
        for at, part in enumerate(constraint.parts):
            for dropped, weak in weaker(part):
                yield dropped, type(constraint)((*constraint.parts[:at], weak, *constraint.parts[at + 1 :]))
    elif isinstance(constraint, Trigger):
        yield from ((dropped, Trigger(weak)) for dropped, weak in weaker(constraint.inner))
    elif isinstance(constraint, Tensor):
        if isinstance(constraint, Const):
            yield "a constant", Tensor(constraint.rank, constraint.dtype)
        for name in ("rank", "dtype"):
            if (wanted := getattr(constraint, name)) is not None:
                yield f"{name} {wanted}", dataclasses.replace(constraint, **{name: None})
    elif constraint not in (ANY, KEPT) and not isinstance(constraint, From | Same):
        yield str(constraint), ANY


def weakenings(dialect: str, rules: list[Rule]) -> list[Weakening]:
    """A constraint that several rules share is one weakening."""
    found: dict[object, Weakening] = {}

    def note(rule: Rule, key: object, place: str, dropped: str, *edits: tuple[object, str, Any]) -> None:
        weakening = found.setdefault((key, dropped), Weakening(f"{dialect} {rule.name}, {place}: {dropped}"))
        if rule not in weakening.rules:
            weakening.rules.append(rule)
            weakening.edits += edits

    for rule in rules:
        for where in rule.where:
            others = tuple(other for other in rule.where if other is not where)
            note(rule, where, "the match", str(where), (rule, "where", others))
        for guard in rule.guards:
            for name in ("random", "subgraphs") if isinstance(guard, AnyOp) else ():
                if not getattr(guard, name):
                    note(rule, guard, "any op", f"no {name}", (guard, name, True))
            for key, constraint in guard.constraints.items():
                place = f"{guard.ops[0].type}.{key[0]}.{key[1]}"
                for dropped, weak in weaker(constraint):
                    edits = (guard, "constraints", {**guard.constraints, key: weak}), (guard, "_plans", {})
                    note(rule, (guard, key), place, dropped, *edits)
                for same in (leaf for leaf in constraint.leaves() if isinstance(leaf, Same)):
                    for dropped, weak in weaker(same.inner):
                        note(rule, same, same.name, dropped, (same, "inner", weak))
    return list(found.values())


class Weakened(Target):
    """In place of the passes to skip, it takes the number of a rule, and that of a weakening or None."""

    name = "weakened"

    def __init__(self, dialect: str, rules: list[Rule], weakenings: list[Weakening]) -> None:
        self.modes, self.rules, self.weakenings = modes_of(dialect), rules, weakenings

    def apply(self, stored: Any, mode: Mode, skip: Any) -> Any:
        rule, number = self.rules[skip[0]], skip[1]
        with nullcontext() if number is None else self.weakenings[number].applied():
            return Passes(rule.name, [Pass(rule.name, [rule])], None, adapter_for(mode).dialect.name).apply(
                stored, mode, ()
            )


def matches(rule: Rule, model: Model) -> int | None:
    """How many nodes the rule's guards accept; None if they raise. Far quicker than running it."""

    def accepts(match: Match) -> bool:
        try:
            return (rule.when is None or bool(rule.when(match))) and not objection(match, rule.where)
        except Refuse:
            return False

    try:
        ways = (rule.root.bind(node, {}) for node in model.graph.walk())
        return sum(any(accepts(Match(way, model, {})) for way in some) for some in ways)
    except Exception:
        return None


def rewrites(rule: Rule, model: Model) -> int | None:
    try:
        return len(apply_passes(model, [rule]).rewrites)
    except PassError:
        return None


class Hunt:
    def __init__(self, dialect: str) -> None:
        self.rules = [rule for one in builtin_passes(dialect) for rule in one.rules]
        self.weakenings = weakenings(dialect, self.rules)
        self.harmless = {one for one in self.weakenings if not one.row.is_missed}
        self.modes = modes_of(dialect)
        self.chance = random.Random(0)
        job = RunSettings(Weakened(dialect, self.rules, self.weakenings))
        self.worker = Worker(job)
        self.harness = Harness(job)  # only to build cases; the worker's own process runs them
        self.pairs: dict[GraphCase, list[tuple[Rule, Weakening]]] = {}
        every = [(rule, one) for one in self.weakenings for rule in one.rules]
        for seed in pattern_seeds(adapter_for(self.modes[0])):
            model = self.model(start := GraphCase(seed, self.modes[0]))
            firing = {rule for rule in self.rules if matches(rule, model)}
            self.pairs[start] = [pair for pair in every if pair[0] in firing]
            self.attack(start, [pair for pair in every if not pair[0].root.ops])

    def model(self, case: GraphCase) -> Model:
        mutant = self.harness.mutant(case)
        model = mutant.finished()
        if mutant.encodings:
            proto = mutant.adapter.store(model, case.mode.format).proto()
            encode(proto, mutant.encodings)
            model = load(proto)
        infer_model(model)
        return model

    def is_open(self, weakening: Weakening) -> bool:
        is_excused = weakening in self.harmless and weakening.tries.total() >= TRIES_IF_HARMLESS
        return not weakening.verdict and not is_excused

    def attack(self, case: GraphCase, pairs: list[tuple[Rule, Weakening]]) -> None:
        try:
            model = self.model(case)
        except Exception:  # not a valid graph
            return
        intact = {rule: matches(rule, model) for rule in {rule for rule, _ in pairs}}
        place = (case.seed, *((one.edit, one.op, one.item) for one in case.mutations))
        for rule, weakening in pairs:
            if intact[rule] and rule.root.ops:
                continue  # its guards have nothing against this case
            if not self.is_open(weakening) or weakening.tries[place] == TRIES_PER_PLACE:
                continue
            with weakening.applied():
                if matches(rule, model) == intact[rule]:
                    continue
                count = rewrites(rule, model)
            if len(case.mutations) <= (len(weakening.near[0].mutations) if weakening.near else 2):
                weakening.near.append(case)
            if count != rewrites(rule, model) and self.run(case, rule, weakening):
                weakening.tries[place] += 1

    def run(self, case: GraphCase, rule: Rule, weakening: Weakening) -> bool:
        """In the first format that can hold the case. False if none can."""
        number = self.rules.index(rule)
        for varied in (case._replace(mode=mode) for mode in self.modes):
            trial = self.worker.trial(varied, (number, self.weakenings.index(weakening)))
            if trial.valid:
                if trial.symptom and not self.worker.trial(varied, (number, None)).symptom:
                    weakening.verdict = trial.symptom.verdict
                return True
        return False

    def singles(self) -> Iterator[None]:
        """Every single mutation. Each weakening's first graph comes before any one's second."""
        seen: Counter[Weakening] = Counter()
        turns = []
        for start, pairs in self.pairs.items():
            # What is thought harmless is given two graphs.
            pairs = [(rule, one) for rule, one in pairs if seen[one] < 2 or one not in self.harmless]
            turns.append((min((seen[one] for _, one in pairs), default=0), start, pairs))
            seen.update(one for _, one in pairs)
        for _, start, pairs in sorted(turns, key=lambda turn: turn[0]):
            if any(self.is_open(one) for _, one in pairs):
                for mutation in self.harness.mutations(start):
                    self.attack(start.plus(mutation), pairs)
                yield

    def further(self, case: GraphCase) -> GraphCase:
        """The rewriter undoes what changes a shape that it can see, so hiding shapes is tried often."""
        if self.chance.random() < 0.3:
            hiding = self.harness.mutations(case, HIDING_EDITS)
            return case.plus(self.chance.choice(hiding))
        return self.harness.extend(case, 1, self.chance.getrandbits(32))

    def combinations(self) -> Iterator[None]:
        """For each weakening that is still missed, mostly from the cases that came near."""
        while missed := [one for one in self.weakenings if one.row.is_missed]:
            for one in missed:
                starts = [start for start, pairs in self.pairs.items() if any(w is one for _, w in pairs)]
                for _ in range(COMBINATIONS_PER_TURN if starts else 0):
                    is_near = one.near and self.chance.random() < 0.8
                    case = self.chance.choice(one.near if is_near else starts)
                    with suppress(Exception):  # an earlier mutation left no valid graph
                        case = self.further(case if is_near else self.further(case))
                    self.attack(case, [(rule, one) for rule in one.rules])
                yield


def hunt(dialect: str, seconds: float) -> list[Row]:
    deadline, state = time.monotonic() + seconds, Hunt(dialect)
    with closing(state.worker.sandbox):
        for _ in itertools.chain(state.singles(), state.combinations()):
            if time.monotonic() > deadline:
                break
    return [one.row for one in state.weakenings]


def report(rows: list[Row]) -> None:
    caught = Counter(row.verdict for row in rows if row.verdict)
    rest = [row for row in rows if not row.verdict]
    missed = [row for row in rest if row.is_missed]
    harmless = Counter(filter(None, (row.reason("harmless") for row in rest)))
    rounding = Counter(filter(None, (row.reason("rounding") for row in rest if not row.reason("harmless"))))
    print(f"| The {len(rows)} weakenings (reasons are model-labelled) | Count |\n| --- | --- |")
    for verdict, count in caught.most_common():
        print(f"| Caught, as `{verdict}` | {count} |")
    print(f"| Missed | {len(missed)} |")
    for title, reasons in (("Equal in exact arithmetic", rounding), ("Cannot change a result", harmless)):
        for reason, count in reasons.most_common():
            print(f"| {title}. {reason} | {count} |")
    for scope, extra in (("beyond rounding and overflow", 0), ("in any way", rounding.total())):
        total = caught.total() + len(missed) + extra
        share = caught.total() / total
        print(f"\nCaught {caught.total()} of the {total} that may change a result {scope}: {share:.1%}.")
        print(f"The target of {TARGET:.0%} is {'met' if share >= TARGET else 'NOT MET'}.")
    print("\n| Missed | Cases rewritten anew, all rightly | Why |\n| --- | --- | --- |")
    for row in missed:
        why = row.reason("missed") or "No case that was tried shows it"
        print(f"| {row.label[:110]} | {row.rewritten} | {why} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=330)
    parser.add_argument("--dialect", choices=DIALECTS)
    arguments = parser.parse_args()
    dialects = [arguments.dialect] if arguments.dialect else DIALECTS
    with ProcessPoolExecutor(len(dialects)) as pool:
        report(
            [row for rows in pool.map(hunt, dialects, [arguments.seconds] * len(dialects)) for row in rows]
        )


if __name__ == "__main__":
    main()
