"""Weaken the built-in guards one constraint at a time, and count the weakenings that the prober catches.

    python benchmarks/weaken.py [--seconds 280] [--dialect onnx]

A weakening is tried only with the rules that hold it, on the starting graphs where those fire, and only on
the cases that it lets them match anew. Cases, oracles and verdicts are the prober's own. It is caught at the
first case that fails with it and passes without it.

The prober cannot be the judge of what it misses. So a weakening that it does not catch counts as missed,
unless weaken.toml gives a reason why that one cannot change a result.
"""

import argparse
import dataclasses
import random
import re
import time
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from opdef.graph import Model
from opdef.infermeta import infer_model
from opdef.passes import builtin_passes
from opdef.rewrite import ANY, AnyOp, Const, Constraint, Match, Pass, Rule, Same, Tensor, Trigger
from opdef.rewrite.constraints import KEPT, AllOf, AnyOf
from opdef.rewrite.guard import From
from opdef.rewrite.matcher import objection
from opdef.validator.probe.bench import Bench
from opdef.validator.probe.case import Case, Mode
from opdef.validator.probe.examiner import Examiner
from opdef.validator.probe.graphs import sketches
from opdef.validator.probe.job import Job
from opdef.validator.probe.targets.base import MODES, Applied, Target
from opdef.validator.probe.targets.own import Passes

TRIES_PER_PLACE = 4  # of one weakening, with variations of one kind and item
COMBINATIONS_PER_TURN = 40


@dataclasses.dataclass(eq=False)
class Weakening:
    place: str
    dropped: str
    edits: list[tuple[object, str, Any]]  # (object, attribute, weaker value)
    rules: list[Rule] = dataclasses.field(default_factory=list)
    tries: Counter[Any] = dataclasses.field(default_factory=Counter)
    matched: int = 0  # valid cases that only the weakened rule matches
    rewritten: int = 0  # those of them that it went on to rewrite, rightly
    verdict: str = ""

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
    matched: int
    rewritten: int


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


def weakenings(rules: list[Rule]) -> list[Weakening]:
    """A constraint that several rules share is one weakening."""
    found: dict[object, Weakening] = {}

    def note(rule: Rule, key: object, place: str, dropped: str, *edits: tuple[object, str, Any]) -> None:
        weakening = found.setdefault((key, dropped), Weakening(place, dropped, []))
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
                place = f"{guard.ops[0].type}.{key[1]}"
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
        self.modes, self.rules, self.weakenings = MODES[dialect], rules, weakenings

    def apply(self, stored: Any, mode: Mode, skip: Any) -> Applied:
        rule, number = self.rules[skip[0]], skip[1]
        with suppress() if number is None else self.weakenings[number].applied():
            return Passes(rule.name, [Pass(rule.name, [rule])], None, mode.dialect).apply(stored, mode, ())


def matches(rule: Rule, model: Model) -> set[object]:
    """Where the rule's guards accept the graph. Far quicker than running it."""
    found: set[object] = set()
    for node in model.graph.walk():
        for way, bindings in enumerate(rule.root.bind(node, {})):
            match = Match(bindings, model, {})
            try:
                if (rule.when is None or rule.when(match)) and not objection(match, rule.where):
                    found.add((node, way))
            except Exception:
                found.add((node, "raises"))
    return found


class Hunt:
    def __init__(self, dialect: str) -> None:
        self.rules = [rule for one in builtin_passes(dialect) for rule in one.rules]
        self.weakenings = weakenings(self.rules)
        self.modes = MODES[dialect]
        job = Job(Weakened(dialect, self.rules, self.weakenings))
        self.bench = Bench(job)  # only to build cases; the examiner's own process runs them
        self.examiner = Examiner(job)
        self.rules_of: dict[Case, list[Rule]] = {}
        for name in sketches(dialect):
            model = self.model(start := Case(name, self.modes[0]))
            self.rules_of[start] = [rule for rule in self.rules if matches(rule, model)]

    def model(self, case: Case) -> Model:
        model = self.bench.specimen(case).finished()
        infer_model(model)
        return model

    def open_at(self, start: Case) -> list[tuple[Rule, Weakening]]:
        open_ = [weakening for weakening in self.weakenings if not weakening.verdict]
        return [(rule, one) for rule in self.rules_of[start] for one in open_ if rule in one.rules]

    def attack(self, case: Case, pairs: list[tuple[Rule, Weakening]]) -> None:
        try:
            model = self.model(case)
        except Exception:  # not a valid graph
            return
        intact = {rule: matches(rule, model) for rule in {rule for rule, _ in pairs}}
        place = frozenset((one.kind, one.op, one.item) for one in case.variations)
        for rule, weakening in pairs:
            if weakening.verdict or weakening.tries[case.graph, place] == TRIES_PER_PLACE:
                continue
            with weakening.applied():
                is_new = matches(rule, model) != intact[rule]
            if is_new and self.run(case, rule, weakening):
                weakening.tries[case.graph, place] += 1

    def run(self, case: Case, rule: Rule, weakening: Weakening) -> bool:
        """In the first format that can hold the case. False if none can."""
        number = self.rules.index(rule)
        for varied in (case._replace(mode=mode) for mode in self.modes):
            trial = self.examiner.trial(varied, (number, self.weakenings.index(weakening)))
            if trial.status != "rejected":
                weakening.matched += 1
                weakening.rewritten += bool(trial.fired)
                if trial.failed and not self.examiner.trial(varied, (number, None)).failed:
                    weakening.verdict = trial.status
                return True
        return False


def hunt(dialect: str, seconds: float) -> list[Row]:
    deadline, chance, state = time.monotonic() + seconds, random.Random(0), Hunt(dialect)
    with closing(state.examiner.sandbox):
        for start, cases in turns(state, chance):
            pairs = state.open_at(start)
            for case in cases if pairs else ():
                state.attack(case, pairs)
            if time.monotonic() > deadline:
                break
    labels = (f"{dialect} {one.rules[0].name}, {one.place}: {one.dropped}" for one in state.weakenings)
    return [
        Row(label, w.verdict, w.matched, w.rewritten)
        for label, w in zip(labels, state.weakenings, strict=True)
    ]


def turns(state: Hunt, chance: random.Random) -> Iterator[tuple[Case, Iterator[Case]]]:
    """Every single variation of each graph, then random pairs and triples for ever."""

    def singles(start: Case) -> Iterator[Case]:
        variations = state.bench.survey(start).variations
        yield from map(start.plus, chance.sample(variations, len(variations)))

    def combinations(start: Case) -> Iterator[Case]:
        for _ in range(COMBINATIONS_PER_TURN):
            with suppress(Exception):  # an earlier variation left no valid graph
                yield state.bench.extend(start, chance.choice((2, 2, 3)), chance.getrandbits(32))

    # Each rule's first graph comes before any rule's second.
    seen: Counter[Rule] = Counter()
    order = {}
    for start, rules in state.rules_of.items():
        order[start] = min((seen[rule] for rule in rules), default=0)
        seen.update(rules)
    starts = sorted(order, key=order.__getitem__)
    yield from ((start, singles(start)) for start in starts)
    while True:
        yield from ((start, combinations(start)) for start in starts)


def report(rows: list[Row]) -> None:
    reasons = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))["harmless"]
    harmless: dict[str, list[Row]] = defaultdict(list)
    missed = []
    for row in rows:
        if not row.verdict:
            fitting = (
                one["reason"] for one in reasons if any(re.search(p, row.label) for p in one["labels"])
            )
            (harmless[reason] if (reason := next(fitting, None)) else missed).append(row)
    caught = Counter(row.verdict for row in rows if row.verdict)
    print("| Weakenings | Count |\n| --- | --- |")
    for verdict, count in caught.most_common():
        print(f"| Caught, as `{verdict}` | {count} |")
    print(f"| Missed | {len(missed)} |")
    for reason, group in harmless.items():
        print(f"| Cannot change a result: {reason} | {len(group)} |")
    total = caught.total() + len(missed)
    print(
        f"\nCaught {caught.total()} of the {total} that may change a result: {caught.total() / total:.0%}.\n"
    )
    print("| Missed | Why |\n| --- | --- |")
    for row in missed:
        why = (
            f"right on all {row.rewritten} cases that it let through"
            if row.rewritten
            else "no valid case breaks it alone"
        )
        refused = f"another check refused all {row.matched} cases that it let through"
        print(f"| {row.label} | {refused if row.matched and not row.rewritten else why} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=280)
    parser.add_argument("--dialect", choices=list(MODES))
    arguments = parser.parse_args()
    dialects = [arguments.dialect] if arguments.dialect else list(MODES)
    with ProcessPoolExecutor(len(dialects)) as pool:
        report(
            [row for rows in pool.map(hunt, dialects, [arguments.seconds] * len(dialects)) for row in rows]
        )


if __name__ == "__main__":
    main()
