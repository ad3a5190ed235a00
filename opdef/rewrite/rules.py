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

# What stands in for the root's first output, or for each of several. None means that there is nothing to do.
Replacement = Value | Mapping[Value, Value] | None
Body = Callable[[Match, Builder], Replacement]


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    root: Guard
    body: Body
    where: tuple[Where, ...] = ()
    when: Callable[[Match], object] | None = None
    rounds: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.root, Guard):
            raise GuardError(f"{self.name}: a rule needs a guard, as in @rule(OpCompat(...))")
        self.check()

    @property
    def guards(self) -> list[Guard]:
        """Every guard of the pattern, the root first."""
        guards = [self.root]
        for guard in guards:
            for constraint in guard.constraints.values():
                for leaf in constraint.leaves():
                    if isinstance(leaf, From) and leaf.guard not in guards:
                        guards.append(leaf.guard)
        return guards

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


def rule(
    root: Guard, *where: Where, when: Callable[[Match], object] | None = None, rounds: bool = False
) -> Callable[[Body], Rule]:
    """Make a function into a rule for the pattern that ends at `root`.

    `when` is asked before any guard. Like a `Trigger` it is part of the pattern: failing it is no refusal.
    `rounds` says that the rewrite changes rounding. It is then refused where its result flows into a step or
    singular op, and `--passes exact` leaves it out.
    """
    if not isinstance(root, Guard):
        raise GuardError("a rule needs a guard, as in @rule(OpCompat(...))")
    return lambda body: Rule(body.__name__, root, body, where, when, rounds)


@dataclass(frozen=True, eq=False)
class Pass:
    """Rules that are switched on together. Where several match a node, the first wins."""

    name: str
    rules: Sequence[Rule]
    summary: str = ""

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
