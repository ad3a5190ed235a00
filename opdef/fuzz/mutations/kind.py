"""The table of the kinds of variation."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

# What a kind is offered: a Site with an item of that side, a Site that is a whole node, or the Specimen.
Scope = Literal["inputs", "outputs", "attrs", "node", "graph"]
Offer = Callable[[Any], Iterable[Any]]
Change = Callable[[Any, Any], None]


class Kind(NamedTuple):
    scope: Scope
    offer: Offer  # the values worth trying at a place
    change: Change
    together: bool  # whether to offer it for all like items at once too
    only_shrinks: bool


KINDS: dict[str, Kind] = {}


def kind(
    name: str, scope: Scope, offer: Offer, *, together: bool = False, only_shrinks: bool = False
) -> Callable[[Change], Change]:
    """Register the decorated function as the change that `name` words."""

    def register(change: Change) -> Change:
        KINDS[name] = Kind(scope, offer, change, together, only_shrinks)
        return change

    return register


def when(test: Callable[[Any], object], *values: Any) -> Offer:
    """Offer these values, or the one change that needs none, at each place that passes the test."""
    return lambda place: (values or (None,)) if test(place) else ()
