"""What the search for seeds may ask about a graph. Any answer can crash the process that works it out."""

from collections.abc import Callable, Collection, Iterator

from opdef.errors import OpdefError
from opdef.fuzz.adapter import adapter_for
from opdef.fuzz.case import Mode, Rejected, Seed
from opdef.fuzz.mutant import Mutant
from opdef.fuzz.mutations import mutated
from opdef.fuzz.mutations.repair import repair_graph
from opdef.fuzz.oracle import Baseline
from opdef.fuzz.targets.base import Target, TargetError
from opdef.runtime.sandbox import Announce

STEP_SECONDS = 20.0
AN_ERROR = "an error"  # among the features of a graph on which the target fails


def grown(seed: Seed, mode: Mode, target: Target) -> Mutant:
    """The seed's graph."""
    mutant = seed.recipe.build(adapter_for(mode), target)
    repair_graph(mutant)
    for mutation in seed.mutations:
        mutant = mutated(mutant, mutation)
    return mutant


class Scout:
    """It numbers its steps, so that a search that crashed can be run again without the `fatal` ones."""

    def __init__(self, target: Target, mode: Mode, announce: Announce, fatal: Collection[str] = ()) -> None:
        self.target, self.mode, self.adapter = target, mode, adapter_for(mode)
        self.seconds = STEP_SECONDS
        self.oracle_runs = 0
        self._announce, self._fatal, self._steps = announce, fatal, 0

    def step(self) -> None:
        self._steps += 1
        if str(self._steps) in self._fatal:
            raise Rejected("it crashes or hangs")
        self._announce(str(self._steps), self.seconds)

    def baseline(self, mutant: Mutant) -> Baseline:
        self.step()
        self.oracle_runs += 1
        return Baseline(mutant, self.mode.format)

    def valid(self, make: Callable[[], Mutant]) -> Baseline | None:
        """The graph with its outputs, if it can be made and runs on the oracle."""
        try:
            return self.baseline(make())
        except OpdefError:
            return None

    def features(self, mutant: Mutant) -> set[str]:
        """The passes that fire on a graph, and the op types that they change. The oracle is not asked."""
        stored = self.adapter.store(mutant.finished(), self.mode.format)
        try:
            self.step()
            effect = self.target.applied(stored, self.mode).effect
        except (TargetError, Rejected):
            return {AN_ERROR}
        return {*effect.passes, *effect.changed} or {"the graph"} if effect else set()


class Source:
    """Something that seeds can be found in."""

    def seeds(self, scout: Scout) -> Iterator[Seed]:
        raise NotImplementedError

    def again(self) -> "Source | None":
        """A costlier search, for when this one has found nothing and the other sources are done."""
        return None
