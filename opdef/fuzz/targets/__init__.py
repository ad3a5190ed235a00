"""From what the user names, or hands over, to a target."""

import re
import shutil
import sys
from pathlib import Path
from typing import Any

from opdef.errors import InputError
from opdef.fuzz.targets.base import Target, modes_of
from opdef.fuzz.targets.engines import OnnxRuntimePasses, PaddlePasses
from opdef.fuzz.targets.onnxscript import OnnxScript, OnnxScriptRules, is_onnxscript_rules
from opdef.fuzz.targets.optimisers import OnnxOptimizer, OnnxSim, OnnxSlim
from opdef.fuzz.targets.users import Command, Function, Passes
from opdef.graph.dialect import find_dialect
from opdef.passes import find_passes
from opdef.rewrite import Pass, Rule
from opdef.usercode import load_object

TOOLS = {
    tool.name: tool
    for tool in (OnnxOptimizer, OnnxScript, OnnxSlim, OnnxSim, OnnxRuntimePasses, PaddlePasses)
}

_REFERENCE = re.compile(r"(?P<source>[\w.]+|[^{}]+\.py):(?P<name>[\w.]+)")
_NAMES = re.compile(r"[\w-]+(\s*,\s*[\w.:-]+)*")


def resolve(spec: Any, dialect: str | None) -> Target:
    if isinstance(spec, Target):
        return spec
    if not isinstance(spec, str):
        return _of_object(
            spec, getattr(spec, "name", None) or getattr(spec, "__name__", "the target"), dialect
        )
    if spec in TOOLS:
        tool: Target = TOOLS[spec]()
        if dialect and modes_of(dialect)[0] not in tool.modes:
            raise InputError(f"{spec} does not take {dialect} models")
        return tool
    if found := _REFERENCE.fullmatch(spec):
        return _referenced(found["source"], found["name"], dialect)
    if _NAMES.fullmatch(spec):
        if dialect:
            find_dialect(dialect)  # an unknown one gets its own message
        names = "default" if spec == "opdef" else spec
        try:
            return Passes(spec, find_passes(names, dialect), names, dialect)
        except InputError as error:
            if not shutil.which(spec):
                others = f"opdef, {', '.join(TOOLS)}, module:function or a command"
                raise InputError(f"{error}\nthe other targets are {others}") from None
    return Command(spec, dialect)


def _referenced(source: str, name: str, dialect: str | None) -> Target:
    """A script must find it from any folder, and an outside tool's script must do so without opdef."""
    file = Path(source if source.endswith(".py") else f"{source}.py").resolve()
    folder, module = (file.parent, file.stem) if source.endswith(".py") else (Path.cwd(), source)
    sys.path.insert(0, str(folder))  # for the modules beside it
    lookup = f"import importlib\n\nsys.path.insert(0, {str(folder)!r})\n"
    lookup += f"thing = importlib.import_module({module!r}).{name}"
    thing, absolute = load_object(f"{source}:{name}"), f"{file if file.is_file() else source}:{name}"
    target = _of_object(thing, f"{source}:{name}", dialect, lookup, absolute)
    target.prelude = lookup
    return target


def _of_object(
    thing: Any, name: str, dialect: str | None, lookup: str | None = None, reference: str | None = None
) -> Target:
    if is_onnxscript_rules(thing):
        return OnnxScriptRules(name, thing, lookup)
    if isinstance(thing, Pass | Rule | list | tuple):
        return Passes(
            name, find_passes(thing if isinstance(thing, list | tuple) else [thing]), reference, dialect
        )
    if not callable(thing):
        raise InputError(f"{name} is not a pass, a rule or a function from model to model")
    return Function(name, thing, lookup, dialect)
