"""A mutator makes one kind of edit. It offers the values worth trying at a place, and applies one."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from opdef.fuzz.case import Edit

# What a mutator is offered: a Site with an item of that side, a Site that is a whole node, or the Mutant.
Scope = Literal["inputs", "outputs", "attrs", "node", "graph"]
Offer = Callable[[Any], Iterable[Any]]
Apply = Callable[[Any, Any], None]


class Mutator(NamedTuple):
    scope: Scope
    offer: Offer
    apply: Apply
    together: bool  # whether to offer it for all like items at once too
    nested: bool  # whether to offer it inside branches and loops too


class Mutators(dict[Edit, Mutator]):
    def add(
        self, edit: Edit, scope: Scope, offer: Offer, *, together: bool = False, nested: bool = True
    ) -> Callable[[Apply], Apply]:
        """Register the decorated function as the one that makes this edit."""

        def register(apply: Apply) -> Apply:
            self[edit] = Mutator(scope, offer, apply, together, nested)
            return apply

        return register


COMMON = Mutators()  # those of every dialect
mutator = COMMON.add


def when(test: Callable[[Any], object], *values: Any) -> Offer:
    """Offer these values, or the one change that needs none, at each place that passes the test."""
    return lambda place: (values or (None,)) if test(place) else ()
