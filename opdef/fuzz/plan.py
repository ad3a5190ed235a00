"""Choosing the next cases: starting graphs, single variations of them, and all along some combinations.

The choice depends only on the seed and on the reports absorbed so far.
"""

import heapq
import itertools
import random
from collections import Counter, deque
from collections.abc import Hashable, Sequence

from opdef.fuzz.case import Case, Variation, by_place
from opdef.fuzz.examiner import Report, Task

# Shares of the effort, among the sources that have a case to give.
SURVEYS, FIRING, IDLE, COMBINATIONS = 10, 8, 1, 1
# How soon a graph's variations come, beside 1 for a starting graph on which the target is right.
ALREADY_FAILING, PROMOTED = 0.3, 0.4
# How soon each kind of variation comes, beside 1 for the rest: first what a pass most often forgets.
URGENCY = {
    "in": 6, "left to its default": 5, "set to": 3, "added as": 3, "added and fetched": 3, "left out": 3,
    "given another rank, as": 2, "multiplied by": 1.5, "changed to": 1.5, "given at run time": 1.5,
    "at opset": 0.6, "added at run time as": 0.5, "made dynamic on the axes": 0.5, "used in a subgraph": 0.5,
    "replaced by": 0.3,
}  # fmt: skip
# An optimiser that does nothing at one opset may well fire at an older one.
OLDER_OPSET = Variation("at opset", 11)
# How many variants of a starting graph may become starting points, for making the target do something new.
MAX_PROMOTIONS = 3
MAX_PARENTS = 200  # for each starting graph

Queue = list[tuple[float, float, Case]]  # a heap, by rank


class Plan:
    def __init__(self, starts: Sequence[Case], seed: int) -> None:
        self._chance = random.Random(seed)
        self._numbers = itertools.count()
        self._surveys = deque(starts)
        # Single variations of the graphs on which the target fires, and of the others.
        self._firing: Queue = []
        self._idle: Queue = []
        self._queued: Counter[Hashable] = Counter()
        self._effects: set[Hashable] = set()
        self._promotions: Counter[Case] = Counter()
        self._parents: dict[Case, list[Case]] = {}

    def tasks(self, count: int) -> list[Task]:
        """Fewer than `count` when the rest must wait for reports."""
        return list(itertools.islice(iter(self._next, None), count))

    def _next(self) -> Task | None:
        sources = (self._surveys, self._firing, self._idle, self._parents)
        shares = (SURVEYS, FIRING, IDLE, COMBINATIONS)
        if not any(sources):
            return None
        [source] = self._chance.choices(
            sources, [s * bool(left) for s, left in zip(shares, sources, strict=True)]
        )
        number = next(self._numbers)
        if isinstance(source, deque):
            return Task(number, source.popleft(), survey=True)
        if isinstance(source, list):
            return Task(number, heapq.heappop(source)[2])
        parents = self._chance.choice(list(self._parents.values()))
        parent = self._chance.choice(parents) if self._chance.random() < 0.7 else parents[0]
        extra = self._chance.choice((1, 1, 2) if parent.variations else (2, 2, 3))
        return Task(number, parent, extra=extra, seed=self._chance.getrandbits(32))

    def absorb(self, report: Report) -> None:
        case, trial = report.case, report.trial
        if report.survey and not trial.hung:
            self._queue(report, report.survey.variations)
        if trial.status != "passed" or not trial.fired:
            return
        start = case._replace(variations=())
        is_new = (case.mode, trial.effect) not in self._effects or start not in self._parents
        if is_new and len(case.variations) == 1 and self._promotions[start] < MAX_PROMOTIONS:
            self._promotions[start] += 1
            self._surveys.append(case)
        self._effects.add((case.mode, trial.effect))
        parents = self._parents.setdefault(start, [])
        if len(parents) < MAX_PARENTS and len(case.variations) <= 2:
            parents.append(case)

    def _queue(self, report: Report, variations: Sequence[Variation]) -> None:
        """Rank them so that each place and kind has an early turn, however many values it has."""
        case, trial = report.case, report.trial
        queue = self._firing if trial.fired or trial.failed else self._idle
        weight = ALREADY_FAILING if trial.failed else PROMOTED if case.variations else 1.0
        for group in by_place(variations):
            kind, op, item = group[0].kind, group[0].op, group[0].item
            # The same change to the same op can wait, in a graph that the target treats like an earlier one.
            place = (case.mode, trial.effect, kind, op or case.graph, item)
            self._queued[place] += 1
            pace = weight * URGENCY.get(kind, 1) * (len(group) / self._queued[place]) ** 0.5
            for turn, variation in enumerate(self._chance.sample(group, len(group))):
                rank = (turn + self._chance.random()) / pace
                if queue is self._idle and variation == OLDER_OPSET:
                    rank = self._chance.random() / URGENCY["in"]
                elif queue is self._idle and not op:
                    rank += 1  # other changes to a whole graph seldom wake a pass
                heapq.heappush(queue, (rank, self._chance.random(), case.plus(variation)))
