"""Choosing the next tasks: finding seeds, trying them, mutating those on which the target fires.

The choice depends only on the random seed and on the reports absorbed so far.
"""

import heapq
import itertools
import random
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence

from opdef.fuzz.case import KEEPS_THE_ITEM, Edit, GraphCase, Mutation, Symptom, TrialResult, by_place
from opdef.fuzz.job import Description, Discover, Report, Task, Trace, Try

# Shares of the tasks, among the kinds that have one to give.
SEEDS, SOURCES, FIRING, IDLE, COMBINATIONS = 11, 3, 8, 1, 1.5
# How soon a graph's mutations come, beside 1 for a seed on which the target is right.
ALREADY_FAILING, PROMOTED, GENERIC = 0.2, 0.25, 0.5
USUAL_PLACES = 35  # a graph with more places to mutate gets no more cases for that
# How soon a mutation comes that is on an item which the target changed, or on an op which it left alone.
ON_THE_ITEM, ELSEWHERE = 8, 0.5
FIRST_ON_ITEM = 6  # and the first kind of mutation that is queued for an item of an op
# How many times later a mutation comes once another has failed: at the same place, or in the same seed.
PLACE_FAILED, SEED_FAILED = 8, 3
# How soon each kind of mutation comes, beside 1 for the rest: first what a pass most often forgets.
URGENCY = {
    Edit.DTYPE: 6, Edit.UNSET: 5, Edit.SET: 3, Edit.ADD_INPUT: 3, Edit.ADD_OUTPUT: 3, Edit.DROP_INPUT: 3,
    Edit.SIGNEDNESS: 3, Edit.RANK: 3, Edit.OVERRIDABLE: 3, Edit.RUN_TIME: 2, Edit.SECOND_USER: 2,
    Edit.FETCH: 2, Edit.PER_AXIS: 2, Edit.MULTIPLY: 1.5, Edit.SET_INTEGERS: 1.5, Edit.FILL: 1.5,
    Edit.OPSET: 0.6, Edit.ADD_RUN_TIME_INPUT: 0.5, Edit.DYNAMIC: 0.5,
    Edit.CAPTURE: 0.5, Edit.TWICE: 0.4, Edit.EMPTY: 0.3, Edit.EMPTY_AT_RUN_TIME: 0.3, Edit.SWAP_OP: 0.2,
    Edit.NAN: 0.1,
}  # fmt: skip
MAX_PROMOTIONS = 3  # mutants of one seed that become seeds too, for making the target do something new
MAX_ECHOES = 12  # other graphs on which a change that broke one is tried at once
MAX_PARENTS = 200  # for each seed
OWN_SEEDS_ONLY = 200  # tasks at the start of a run on a user's rule
ENOUGH_SEEDS = 40  # waiting to be tried, past which no more are looked for


class Plan:
    def __init__(self, description: Description, first: Sequence[GraphCase], seed: int) -> None:
        """`first` are the seeds that the user gave, or that are sure to matter."""
        self._description, self._chance = description, random.Random(seed)
        self._numbers = itertools.count()
        self._first, self._patterns, self._found = (
            deque(first),
            deque(description.patterns),
            deque[GraphCase](),
        )
        self._sources = deque(description.sources)
        self._reserve = [] if description.draws_first else list(description.guards)
        self._awaited, self._reports = set(first), 0
        self._generic: set[GraphCase] = set()  # seeds that were not written or drawn for any pass
        self._traces: deque[Trace] = deque()
        # A heap of single mutations: the rank, a tiebreaker, the delay that the rank includes, and the case.
        self._firing: list[tuple[float, int, int, GraphCase]] = []
        self._failed: set[Hashable] = set()  # seeds, and places in them
        self._taken: set[GraphCase] = set()  # from the heap
        # For each change to an item, one case of it for each thing that the target does.
        self._alike: dict[Hashable, dict[Hashable, GraphCase]] = defaultdict(dict)
        self._breaking: set[Hashable] = set()  # the changes that have broken a graph
        self._broken: set[GraphCase] = set()  # the graphs that fail before they are mutated
        self._shown: Counter[Hashable] = Counter()  # the seeds so far for each thing that the target does
        self._idle: list[GraphCase] = []
        self._parents: dict[GraphCase, list[GraphCase]] = {}
        self._other_modes: dict[GraphCase, list[GraphCase]] = {}
        self._queued: Counter[Hashable] = Counter()
        self._promotions: Counter[GraphCase] = Counter()
        self._effects: set[Hashable] = set()
        self._seen_passes: set[str] = set()

    @property
    def untried(self) -> int:
        """The seeds, and sources of seeds, that are still waiting."""
        return len(self._first) + len(self._patterns) + len(self._found) + len(self._sources)

    def tasks(self, cases: int) -> list[Task]:
        """Fewer than that many cases when the rest must wait for reports."""
        tasks: list[Task] = []
        while len(tasks) < cases and (task := self._next()):
            tasks.append(task)
        return tasks

    def _next(self) -> Task | None:
        if self._traces:
            return self._traces.popleft()
        if self._reserve and not self._patterns:  # rules that no pattern woke get seeds from their guards
            self._sources.extendleft(task for name, task in self._reserve if name not in self._seen_passes)
            self._reserve = []
        haste = self._haste()
        kinds: list[tuple[Callable[[], Task], float, object]] = [
            (self._seed, SEEDS * haste, self._first or self._patterns or self._found),
            (
                self._sources.popleft,
                SOURCES * haste,
                self._sources and len(self._found) < ENOUGH_SEEDS and not self._first,
            ),
            (self._single, FIRING, self._firing),
            (lambda: self._try(self._chance.choice(self._idle), extra=1), IDLE, self._idle),
            (self._combination, COMBINATIONS, self._parents),
        ]
        shares = [share * bool(is_ready) for _, share, is_ready in kinds]
        return self._chance.choices(kinds, shares)[0][0]() if any(shares) else None

    def _haste(self) -> float:
        """How eagerly to try more seeds. Those from a user's rule are sure to matter, so they come first."""
        if self._first or not self._description.draws_first:
            return 1
        if self._awaited or (self._firing and self._reports < OWN_SEEDS_ONLY):
            return 0
        return 0.2 if self._firing else 1

    def _try(self, case: GraphCase, *, survey: bool = False, extra: int = 0) -> Try:
        return Try(next(self._numbers), case, survey, extra, self._chance.getrandbits(32) if extra else 0)

    def _seed(self) -> Try:
        waiting = [queue for queue in (self._patterns, self._patterns, self._found) if queue]
        return self._try((self._first or self._chance.choice(waiting)).popleft(), survey=True)

    def _single(self) -> Try:
        """Where a fault is known, more cases would mostly show it again, so they make way for the others."""
        while True:
            rank, number, included, case = heapq.heappop(self._firing)
            start, place = case.start, case.mutations[-1].place
            delay = (
                PLACE_FAILED
                if (start, place) in self._failed
                else SEED_FAILED
                if start in self._failed
                else 1
            )
            if case in self._taken and self._firing:
                continue
            if delay == included:
                self._taken.add(case)
                return self._try(case)
            heapq.heappush(self._firing, (rank * delay / included, number, delay, case))

    def _combination(self) -> Try:
        parents = self._chance.choice(list(self._parents.values()))
        parent = self._chance.choice(parents) if self._chance.random() < 0.7 else parents[0]
        return self._try(parent, extra=self._chance.choice((1, 1, 2) if parent.mutations else (2, 2, 3)))

    def absorb(self, report: Report) -> None:
        task, case, trial = report.task, report.case, report.trial
        self._seen_passes.update(report.traced)
        self._reports += 1
        self._awaited -= {task.case} if isinstance(task, Try) else set()
        if isinstance(task, Discover):
            self._add_seeds(report.found, task)
            if not report.found and (again := task.source.again()):
                self._sources.append(task._replace(source=again))
        if not isinstance(task, Try) or case is None or trial is None:
            return
        if trial.fired or not trial.valid:
            self._found.extend(self._other_modes.pop(case, ()))
        if task.survey and trial.valid and not trial.fired:
            self._idle += [case, *self._other_modes.pop(case, ())]
        if trial.symptom and case.mutations:
            self._failed |= {case.start, (case.start, case.mutations[-1].place)}
            if not task.extra and case._replace(mutations=case.mutations[:-1]) not in self._broken:
                self._echo(case.mutations[-1])
        if report.survey:
            self._queue(case, trial, report.survey.mutations)
        if trial.effect is None:
            return
        self._seen_passes.update(trial.effect.passes)
        is_new = (case.mode, trial.effect) not in self._effects
        self._effects.add((case.mode, trial.effect))
        unseen = tuple(name for name in self._description.passes[case.mode] if name not in self._seen_passes)
        if unseen and not self._description.names_passes and (is_new or task.survey):
            self._traces.append(Trace(case, unseen))
        if trial.passed:
            # An item that the target changed, and got away with, may matter only beside another change.
            on_the_item = any((one.op, one.item) in trial.effect.items for one in case.mutations)
            self._adopt(case, is_new or on_the_item)

    def _echo(self, mutation: Mutation) -> None:
        """What one pass forgets, its siblings often forget too. So they get the same change next."""
        if (change := _change(mutation)) not in self._breaking:
            self._breaking.add(change)
            for case in self._alike.get(change, {}).values():
                heapq.heappush(self._firing, (0.0, next(self._numbers), 1, case))

    def _add_seeds(self, cases: Iterable[GraphCase], task: Discover) -> None:
        """Each is tried in one mode, and in the others if the target fires."""
        for case in cases:
            first, *others = (
                case._replace(mode=mode) for mode in self._chance.sample(task.modes, len(task.modes))
            )
            self._found.append(first)
            self._generic.update((first, *others))
            self._other_modes[first] = others

    def _adopt(self, case: GraphCase, is_new: bool) -> None:
        """Keep a case on which the target was right, to mutate it further."""
        start = case.start
        is_promising = is_new or start not in self._parents
        if is_promising and len(case.mutations) == 1 and self._promotions[start] < MAX_PROMOTIONS:
            self._promotions[start] += 1
            self._found.append(case)
        parents = self._parents.setdefault(start, [])
        if len(parents) < MAX_PARENTS and len(case.mutations) <= 2:
            parents.append(case)

    def _queue(self, case: GraphCase, trial: TrialResult, mutations: Sequence[Mutation]) -> None:
        """Rank them so that each place and kind has an early turn, however many values it has."""
        if trial.symptom is Symptom.HUNG:
            return  # its mutants would mostly hang too, and each would cost the whole timeout
        if trial.symptom:
            self._broken.add(case)
        changed, items = (trial.effect.changed, trial.effect.items) if trial.effect else ((), ())
        weight = ALREADY_FAILING if trial.symptom else PROMOTED if case.mutations and not items else 1.0
        groups = by_place(mutations)
        weight *= min(1, USUAL_PLACES / max(len(groups), 1)) * self._share(case, trial)
        for group in groups:
            edit, op, item = group[0].edit, group[0].op, group[0].item
            # The same change to the same op can wait, in a graph that the target treats like an earlier one.
            place = (case.mode, trial.effect, edit, op or case.seed, item)
            self._queued[place] += 1
            aim = (
                ON_THE_ITEM
                if (op, item) in items
                else ELSEWHERE
                if op and changed and op not in changed
                else 1
            )
            if item and edit not in KEEPS_THE_ITEM:  # coverage counts items, so each gets an early turn
                self._queued[op, item] += 1
                aim *= FIRST_ON_ITEM if self._queued[op, item] == 1 else 1
            pace = weight * aim * URGENCY.get(edit, 1) * (min(len(group), 12) / self._queued[place]) ** 0.5
            for turn, mutation in enumerate(self._chance.sample(group, len(group))):
                rank, mutant = (turn + self._chance.random()) / pace, case.plus(mutation)
                if item and trial.passed and self._is_new_alike(mutant, trial):
                    rank *= _change(mutation) not in self._breaking
                heapq.heappush(self._firing, (rank, next(self._numbers), 1, mutant))

    def _is_new_alike(self, mutant: GraphCase, trial: TrialResult) -> bool:
        """Note it for `_echo`, unless a graph that the target treats in the same way stands for it."""
        alike = self._alike[_change(mutant.mutations[-1])]
        return len(alike) < MAX_ECHOES and alike.setdefault((mutant.mode, trial.effect), mutant) is mutant

    def _share(self, case: GraphCase, trial: TrialResult) -> float:
        """Less for each further seed of a pass, so that one that fires everywhere starves no other."""
        deeds = [(case.mode, one) for one in (trial.effect and trial.effect.passes) or [trial.effect]]
        is_generic = case.start in self._generic
        is_written = not (is_generic or case.mutations)
        self._shown.update((deed, is_written) for deed in deeds)
        if is_written:
            return float(min(self._shown[deed, True] for deed in deeds) ** -0.5)
        count = min(self._shown[deed, True] + self._shown[deed, False] for deed in deeds)
        return (GENERIC if is_generic else 1) / count


def _change(mutation: Mutation) -> Hashable:
    return mutation.edit, mutation.op, mutation.item, mutation.value
