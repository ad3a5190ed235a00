"""The built-in passes, and finding a pass by name."""

import difflib
import importlib
import runpy
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from opdef.errors import InputError, OpdefError
from opdef.passes import generic
from opdef.rewrite import Pass, Rule

__all__ = ["builtin_passes", "find_passes"]

DIALECTS = ("paddle", "onnx")
ENTRY_POINT_GROUP = "opdef.passes"


def builtin_passes(dialect: str | None = None) -> list[Pass]:
    """The passes that `optimize` runs by default, in order, for "paddle", "onnx" or (None) both."""
    modules = [importlib.import_module(f"{__name__}.{name}") for name in DIALECTS if dialect in (None, name)]
    return [*generic.FIRST, *(one for module in modules for one in module.PASSES), *generic.LAST]


def find_passes(
    names: str | Pass | Rule | Iterable[str | Pass | Rule], dialect: str | None = None
) -> list[Pass]:
    """Passes by name, in the order given. A string may list several, with commas between.

    A name is `default`, a built-in pass or rule, an entry point in the group `opdef.passes`, `module:name`
    or `file.py:name`.
    """
    if isinstance(names, str):
        names = [name.strip() for name in names.split(",") if name.strip()]
    found: list[Pass] = []
    for name in names if isinstance(names, Iterable) else [names]:
        found += _named(name, dialect) if isinstance(name, str) else _as_passes(name, repr(name))
    return list(dict.fromkeys(found))


def _named(name: str, dialect: str | None) -> list[Pass]:
    if ":" in name:
        return _as_passes(_imported(name), name)
    builtin = builtin_passes(dialect)
    if name == "default":
        return builtin
    if found := [one for one in builtin if one.name == name]:
        return found
    rules = [(one, member) for one in builtin for member in one.rules]
    if found := [Pass(one.name, [member], one.summary) for one, member in rules if member.name == name]:
        return found

    from importlib.metadata import entry_points

    plugins = entry_points(group=ENTRY_POINT_GROUP)
    if name in plugins.names:
        return _as_passes(_imported(plugins[name].value), name)
    known = {*plugins.names, *(one.name for one in builtin), *(member.name for _, member in rules)}
    hint = "".join(f"; did you mean {close}?" for close in difflib.get_close_matches(name, known, 1))
    raise InputError(
        f"there is no {dialect + ' ' if dialect else ''}pass {name!r}{hint or '; see `opdef passes`'}"
    )


def _imported(reference: str) -> Any:
    source, _, name = reference.rpartition(":")
    # As with `python -m`, a module in the current folder needs no installing.
    local = Path(source if source.endswith(".py") else source.replace(".", "/") + ".py")
    try:
        namespace = runpy.run_path(str(local)) if local.is_file() else vars(importlib.import_module(source))
    except OpdefError:
        raise
    except Exception as error:
        raise InputError(f"cannot import {source}: {type(error).__name__}: {error}") from error
    if name not in namespace:
        raise InputError(f"{source} defines no {name!r}")
    return namespace[name]


def _as_passes(thing: Any, name: str) -> list[Pass]:
    if isinstance(thing, Pass):
        return [thing]
    if isinstance(thing, Rule):
        return [Pass(thing.name, [thing])]
    if isinstance(thing, list | tuple):
        return [one for part in thing for one in _as_passes(part, name)]
    raise InputError(f"{name} is not a Pass, a function decorated with @rule(guard), or a list of those")
