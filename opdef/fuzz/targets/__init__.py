"""From what the user names, or hands over, to a target."""

import importlib
import re
import shutil
import sys
from functools import reduce
from pathlib import Path
from typing import Any

from opdef.errors import InputError, OpdefError
from opdef.fuzz.targets.base import Target
from opdef.fuzz.targets.engines import OnnxRuntime, Paddle
from opdef.fuzz.targets.optimisers import OnnxOptimizer, OnnxScript, OnnxSim, OnnxSlim
from opdef.fuzz.targets.own import Command, Function, Passes
from opdef.passes import find_passes
from opdef.rewrite import Pass, Rule

TOOLS = {tool.name: tool for tool in (OnnxOptimizer, OnnxScript, OnnxSlim, OnnxSim, OnnxRuntime, Paddle)}

_REFERENCE = re.compile(r"(?P<source>[\w.]+|[^{}]+\.py):(?P<name>[\w.]+)")
_NAMES = re.compile(r"[\w-]+(\s*,\s*[\w.:-]+)*")


def resolve(spec: Any, dialect: str | None) -> Target:
    if isinstance(spec, Target):
        return spec
    if not isinstance(spec, str):
        return _of_object(spec, getattr(spec, "name", getattr(spec, "__name__", "the target")), None, dialect)
    if spec in TOOLS:
        tool: Target = TOOLS[spec]()
        if dialect not in (None, tool.modes[0].dialect):
            raise InputError(f"{spec} does not take {dialect} models")
        return tool
    if found := _REFERENCE.fullmatch(spec):
        folder, module = _locate(found["source"])
        thing = _imported(folder, module, found["name"])
        return _of_object(thing, spec, (folder, module, found["name"]), dialect)
    if _NAMES.fullmatch(spec):
        names = "default" if spec == "opdef" else spec
        try:
            return Passes(spec, find_passes(names, dialect), names, dialect)
        except InputError as error:
            if not shutil.which(spec):
                others = f"opdef, {', '.join(TOOLS)}, module:function or a command"
                raise InputError(f"{error}\nthe other targets are {others}") from None
    return Command(spec, dialect)


def _locate(source: str) -> tuple[str, str]:
    """The folder to import from, and the module. As with `python -m`, a local module needs no installing."""
    if source.endswith(".py"):
        return str(Path(source).resolve().parent), Path(source).stem
    return str(Path.cwd()), source


def _imported(folder: str, module: str, name: str) -> Any:
    sys.path.insert(0, folder)
    try:
        return reduce(getattr, name.split("."), importlib.import_module(module))
    except OpdefError:
        raise
    except Exception as error:
        raise InputError(f"cannot import {name} from {module}: {type(error).__name__}: {error}") from None


def _of_object(thing: Any, name: str, origin: tuple[str, str, str] | None, dialect: str | None) -> Target:
    if isinstance(thing, Pass | Rule | list | tuple):
        passes = find_passes(thing if isinstance(thing, list | tuple) else [thing])
        file = origin and getattr(sys.modules[origin[1]], "__file__", None)
        is_local = origin and file and Path(file).is_relative_to(origin[0]) and "." not in origin[1]
        return Passes(name, passes, origin and f"{file if is_local else origin[1]}:{origin[2]}", dialect)
    if not callable(thing):
        raise InputError(f"{name} is not a pass, a rule or a function from model to model")
    lookup = origin and (
        f"sys.path.insert(0, {origin[0]!r})\nfunction = importlib.import_module({origin[1]!r}).{origin[2]}"
    )
    return Function(name, thing, lookup and f"import importlib\n\n{lookup}", dialect)
