"""Which rules guard which ops, for `show` and `diff`."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opdef.rewrite.guard import Guard


def guards_by_op(passes: str = "default") -> dict[tuple[str, str], list[tuple[str, Guard]]]:
    """Each guard, with its `pass/rule`, under the domain and type of every op that it names."""
    from opdef.passes import find_passes
    from opdef.registry import Registry, use_registry

    # A guard that a user's layer makes incomplete would raise as it is defined, and could not be reported.
    with use_registry(Registry()):
        find_passes("default")
    guards: dict[tuple[str, str], list[tuple[str, Guard]]] = {}
    for one in find_passes(passes):
        for rule in one.rules:
            name = one.name if one.name == rule.name else f"{one.name}/{rule.name}"
            for guard in rule.guards:
                for op in guard.ops:
                    guards.setdefault((op.domain, op.type), []).append((name, guard))
    return guards
