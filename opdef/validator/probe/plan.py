"""Choosing the next cases: every starting graph, then single variations, and all along some combinations.

The choice depends only on the seed and on the reports absorbed so far.
"""

import heapq
import itertools
import math
import random
from collections import Counter, deque
from collections.abc import Collection, Hashable, Sequence

from opdef.validator.probe.case import Case, Variation, by_place
from opdef.validator.probe.examiner import Report, Task

# A graph's share of the effort, beside 1 for one on which the target fires and is right.
ALREADY_FAILING, NEVER_FIRED, PROMOTED = 0.4, 0.06, 0.5
# How many variants of a starting graph may become starting points, for making the target do something new.
MAX_PROMOTIONS = 3
COMBINATION_SHARE = 0.2  # while single variations remain
# The kinds that change a def item or a dtype.
FAVOURED_KINDS, FAVOUR = {"set to", "left to its default", "changed to", "added as", "left out", "in"}, 3
OLDER_OPSETS = (11, 13)
MAX_PARENTS = 200  # for each starting graph


class Plan:
    def __init__(self, starts: Sequence[Case], seed: int, first: Collection[str] = ()) -> None:
        self._chance = random.Random(seed)
        self._numbers = itertools.count()
        # Graph by graph, so that a short run sees every format.
        order = {name: self._chance.random() for name in dict.fromkeys(case.graph for case in starts)}
        self._surveys = deque(sorted(starts, key=lambda case: (case.graph not in first, order[case.graph])))
        self._singles: list[tuple[float, float, Case]] = []
        self._effects: Counter[Hashable] = Counter()
        self._fires: dict[Case, bool] = {}
        self._promotions: Counter[Case] = Counter()
        self._parents: dict[Case, list[Case]] = {}

    def tasks(self, count: int) -> list[Task]:
        """Fewer than `count` when the rest must wait for reports."""
        return list(itertools.islice(iter(self._next, None), count))

    def _next(self) -> Task | None:
        draw = self._chance.random()
        promising = bool(self._singles and self._parents)
        if self._surveys and (draw < 0.7 or not promising):
            return Task(next(self._numbers), self._surveys.popleft(), survey=True)
        if self._parents and (draw < COMBINATION_SHARE or not self._singles):
            parents = self._chance.choice(list(self._parents.values()))
            parent = self._chance.choice(parents) if self._chance.random() < 0.7 else parents[0]
            extra = self._chance.choice((1, 1, 2) if parent.variations else (2, 2, 3))
            return Task(next(self._numbers), parent, extra=extra, seed=self._chance.getrandbits(32))
        if self._singles:
            return Task(next(self._numbers), heapq.heappop(self._singles)[2])
        return None

    def absorb(self, report: Report) -> None:
        case, trial = report.case, report.trial
        start = case._replace(variations=())
        fires = bool(trial.fired) or trial.failed
        if report.survey:
            self._fires.setdefault(start, fires)
            weight = NEVER_FIRED if not fires else ALREADY_FAILING if trial.failed else 1.0
            if fires:
                # Many graphs on which the target does the same thing are worth little more than one.
                self._effects[case.mode, trial.effect] += 1
                weight *= (PROMOTED if case.variations else 1.0) / self._effects[
                    case.mode, trial.effect
                ] ** 0.5
            for turn, variation in enumerate(self._in_turn(report.survey.variations), 1):
                # An optimiser that does nothing at one opset may well fire at an older one.
                is_older = variation.kind == "at opset" and variation.value in OLDER_OPSETS
                rank = min(turn / weight, 10 if is_older and not case.variations else math.inf)
                heapq.heappush(self._singles, (rank, self._chance.random(), case.plus(variation)))
        if trial.status != "passed" or not fires:
            return
        parents = self._parents.setdefault(start, [])
        if len(parents) < MAX_PARENTS and len(case.variations) <= 2:
            parents.append(case)
        is_new = not self._effects[case.mode, trial.effect] or not (
            self._fires[start] or self._promotions[start]
        )
        if is_new and len(case.variations) == 1 and self._promotions[start] < MAX_PROMOTIONS:
            self._promotions[start] += 1
            self._effects[case.mode, trial.effect] += 1
            self._surveys.append(case)

    def _in_turn(self, variations: Sequence[Variation]) -> list[Variation]:
        """Shuffled so that every place and kind has an early turn, and the likelier faults have more."""
        turns = {}
        for group in by_place(variations):
            share = len(group) ** 0.5 * (FAVOUR if group[0].kind in FAVOURED_KINDS else 1)
            for index, variation in enumerate(self._chance.sample(group, len(group))):
                turns[variation] = (index + self._chance.random()) / share
        return sorted(turns, key=turns.__getitem__)
