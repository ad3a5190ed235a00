"""Rules and passes. A rule cannot be made without a complete guard."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from opdef.graph import Value
from opdef.graph.dialect import all_dialects, dialect_of_domain
from opdef.rewrite.builder import Builder
from opdef.rewrite.errors import GuardError
from opdef.rewrite.guard import From, Guard
from opdef.rewrite.matcher import Match, Where
from opdef.rewrite.tensor_constraints import Same

# What stands in for the root's first output, for that of each root, or for any of their outputs.
# None means that there is nothing to do.
Replacement = Value | Sequence[Value] | Mapping[Value, Value] | None
Body = Callable[[Match, Builder], Replacement]
Test = Callable[[Match], object]


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    root: Guard
    body: Body
    where: tuple[Where, ...] = ()
    when: Test | None = None
    rounds: bool | Test = False
    siblings: tuple[Guard, ...] = ()  # the roots after the first

    def __post_init__(self) -> None:
        if not isinstance(self.root, Guard):
            raise GuardError(f"{self.name}: a rule needs a guard, as in @rule(OpCompat(...))")
        for relation in self.where:
            if not isinstance(relation, Where):
                raise GuardError(f"{self.name}: @rule takes guards and Where objects, not {relation!r}")
        if self.siblings:
            self._check_roots()
        self.check()

    @property
    def roots(self) -> tuple[Guard, ...]:
        return (self.root, *self.siblings)

    @property
    def guards(self) -> list[Guard]:
        """Every guard of the pattern, the roots first."""
        parts = (part for root in self.roots for part in pattern_of(root))
        return list(dict.fromkeys([*self.roots, *(part for part in parts if isinstance(part, Guard))]))

    def changes_rounding(self, match: Match) -> bool:
        return bool(self.rounds(match) if callable(self.rounds) else self.rounds)

    def _check_roots(self) -> None:
        if len(set(self.roots)) < len(self.roots):
            raise GuardError(f"{self.name}: each root needs a guard object of its own")
        joined, rest = set(pattern_of(self.root)), list(self.siblings)
        while linked := [root for root in rest if not joined.isdisjoint(pattern_of(root))]:
            joined.update(part for root in linked for part in pattern_of(root))
            rest = [root for root in rest if root not in linked]
        if rest:
            raise GuardError(f"{self.name}: the roots must share a tensor, through one Same or one guard")

    def check(self) -> None:
        """Raise GuardError, naming each def item of the current registry that a guard leaves out."""
        problems = []
        for guard in self.guards:
            try:
                guard.check()
            except GuardError as error:
                problems.append(f"{self.name}: {error}")
        if problems:
            raise GuardError("\n".join(dict.fromkeys(problems)))


def pattern_of(root: Guard) -> list[Guard | Same]:
    """The guard, the guards that feed it, and the tensors that they name."""
    parts: list[Guard | Same] = [root]
    for part in parts:
        for constraint in part.constraints.values() if isinstance(part, Guard) else ():
            for leaf in constraint.leaves():
                found = leaf.guard if isinstance(leaf, From) else leaf
                if isinstance(found, Guard | Same) and found not in parts:
                    parts.append(found)
    return parts


def rule(
    root: Guard, *more: Guard | Where, when: Test | None = None, rounds: bool | Test = False
) -> Callable[[Body], Rule]:
    """Make a function into a rule for the pattern that ends at `root`, and at any further guards given.

    `when` is asked before any guard. Like a `Trigger` it is part of the pattern: failing it is no refusal.
    `rounds` says that the rewrite changes rounding, or tests a match for that. Such a rewrite is refused
    where its result flows into a step or singular op, and `--passes exact` leaves it out.
    """
    if not isinstance(root, Guard):
        raise GuardError("a rule needs a guard, as in @rule(OpCompat(...))")
    siblings = tuple(one for one in more if isinstance(one, Guard))
    where = tuple(one for one in more if not isinstance(one, Guard))
    return lambda body: Rule(body.__name__, root, body, where, when, rounds, siblings)


@dataclass(frozen=True, eq=False)
class Pass:
    """Rules that are switched on together. Where several match a node, the first wins."""

    name: str
    rules: Sequence[Rule]
    summary: str = ""
    # Whether its rewrites are held to the limit on the growth of the weights, as the built-in ones are.
    bounded: bool = False

    def __post_init__(self) -> None:
        if not all(isinstance(member, Rule) for member in self.rules):
            raise GuardError(f"{self.name}: a pass holds only functions decorated with @rule(guard)")

    @property
    def dialects(self) -> set[str]:
        """The names of those in which it can fire."""
        roots = [member.root for member in self.rules]
        if not all(root.ops for root in roots):
            return {dialect.name for dialect in all_dialects()}
        return {dialect_of_domain(op.domain).name for root in roots for op in root.ops}
