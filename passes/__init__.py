"""The built-in passes, and finding a pass by name."""

import difflib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from typing import Any

from opdef.errors import InputError
from opdef.graph.dialect import all_dialects, find_dialect
from opdef.passes import folding, generic
from opdef.rewrite import Match, Pass, Rule, Where
from opdef.usercode import load_object

__all__ = ["builtin_passes", "find_passes"]

ENTRY_POINT_GROUP = "opdef.passes"

Names = str | Pass | Rule | Iterable[str | Pass | Rule]


def builtin_passes(dialect: str | None = None) -> list[Pass]:
    """The passes that `optimize` runs by default, in order, for one dialect or (None) for all."""
    # Dead code and constants come first, so that a dialect's own passes see constants and no dead users.
    passes = [
        generic.DEAD_CODE,
        folding.PASS,
        *_listed("PASSES", dialect),
        generic.SHARE_WEIGHTS,
        generic.CSE,
    ]
    return list(map(_bounded, passes))


def optional_passes(dialect: str | None = None) -> list[Pass]:
    """The built-in passes that run only when they are named."""
    return list(map(_bounded, _listed("OPTIONAL", dialect)))


def find_passes(names: Names, dialect: str | None = None) -> list[Pass]:
    """Passes by name, in the order given. A string may list several, with commas between.

    A name is `default`, `exact`, `fusable`, a built-in pass or rule, an entry point in the group
    `opdef.passes`, `module:name` or `file.py:name`.
    """
    found: list[Pass] = []
    for name in _split(names):
        found += _named(name, dialect) if isinstance(name, str) else _as_passes(name, repr(name))
    return list(dict.fromkeys(found))


def without(passes: list[Pass], names: str | Iterable[str], dialect: str) -> list[Pass]:
    """The passes, less those passes and rules that are named."""
    skipped = {name for text in _split(names) for name in _split(text)}
    everything = [*passes, *builtin_passes(dialect), *optional_passes(dialect)]
    if unknown := skipped - _names(everything):
        name, choices = min(unknown), ", ".join(sorted({one.name for one in passes}))
        hint = _hint(name, _names(everything))
        raise InputError(f"there is no pass or rule {name!r} to skip; the passes are {choices}{hint}")
    return _filtered(passes, lambda one, rule: None if {one.name, rule.name} & skipped else rule)


def _split(names: Any) -> list[Any]:
    if isinstance(names, str):
        return [name.strip() for name in names.split(",") if name.strip()]
    return list(names) if isinstance(names, Iterable) else [names]


def _listed(name: str, dialect: str | None) -> list[Any]:
    dialects = all_dialects() if dialect is None else [find_dialect(dialect)]
    return [entry for one in dialects for entry in getattr(one.part("passes"), name, ())]


@cache
def _bounded(one: Pass) -> Pass:
    return replace(one, bounded=True)


def _filtered(passes: list[Pass], choose: Callable[[Pass, Rule], Rule | None]) -> list[Pass]:
    kept = ((one, [new for rule in one.rules if (new := choose(one, rule))]) for one in passes)
    return [one if rules == list(one.rules) else replace(one, rules=rules) for one, rules in kept if rules]


def _exact(owner: Pass, rule: Rule) -> Rule | None:
    if rule.rounds is True:
        return None
    # These leave each computed tensor between the nodes that it was between.
    moves_nothing = owner.name in (generic.DEAD_CODE.name, generic.SHARE_WEIGHTS.name, folding.PASS.name)

    def keeps_bits(m: Match) -> bool:
        return not rule.changes_rounding(m) and (moves_nothing or not _handles_short_floats(m))

    return replace(rule, where=(*rule.where, Where("the result stays the same bit for bit", keeps_bits)))


def _handles_short_floats(m: Match) -> bool:
    """An engine that keeps them in 32 bits from op to op rounds elsewhere once any op is gone."""
    nodes = [view.node for _, view in m.views if not view.node.has("reads_shape") or view.node.has("cast")]
    values = (value for node in nodes for value in (*node.input_values, *node.output_values))
    return any(str(value.meta.dtype) in folding.SHORT_FLOATS and not value.is_const for value in values)


def _named(name: str, dialect: str | None) -> list[Pass]:
    if ":" in name:
        return _as_passes(load_object(name), name)
    default = builtin_passes(dialect)
    if name == "default":
        return default
    if name == "exact":
        return _filtered(default, _exact)
    if name == "fusable":
        breaking = set(_listed("BREAKS_FUSIONS", dialect))
        return _filtered(default, lambda one, rule: None if {one.name, rule.name} & breaking else rule)
    groups = (default, optional_passes(dialect))
    if found := [one for group in groups for one in group if one.name == name]:
        return found
    for group in groups:
        if found := _filtered(group, lambda _, rule: rule if rule.name == name else None):
            return found

    from importlib.metadata import entry_points

    plugins = entry_points(group=ENTRY_POINT_GROUP)
    if name in plugins.names:
        return _as_passes(load_object(plugins[name].value), name)
    hint = _hint(name, {*plugins.names, "default", "exact", "fusable", *_names([*groups[0], *groups[1]])})
    raise InputError(
        f"there is no {dialect + ' ' if dialect else ''}pass {name!r}{hint or '; see `opdef passes`'}"
    )


def _names(passes: list[Pass]) -> set[str]:
    return {name for one in passes for name in (one.name, *(rule.name for rule in one.rules))}


def _hint(name: str, known: Iterable[str]) -> str:
    return "".join(f"; did you mean {close}?" for close in difflib.get_close_matches(name, known, 1))


def _as_passes(thing: Any, name: str) -> list[Pass]:
    if isinstance(thing, Pass):
        return [thing]
    if isinstance(thing, Rule):
        return [Pass(thing.name, [thing])]
    if isinstance(thing, list | tuple):
        return [one for part in thing for one in _as_passes(part, name)]
    raise InputError(f"{name} is not a Pass, a function decorated with @rule(guard), or a list of those")
