"""Describes the public surface of the opdef that is installed. Run as a script, it prints that as JSON."""

import contextlib
import dataclasses
import importlib
import inspect
import json
import re
import shutil
import tempfile
from pathlib import Path

from click.testing import CliRunner

import opdef
from opdef.cli.main import main

MODULES = """opdef opdef.gate opdef.graph opdef.graph.onnx opdef.graph.paddle opdef.infermeta
opdef.infermeta.binary opdef.infermeta.enforce opdef.infermeta.unary opdef.kernels.pixel opdef.kernels.pooling
opdef.kernels.windows opdef.nn opdef.nn.functional opdef.passes opdef.registry opdef.report opdef.rewrite
opdef.runtime opdef.testing opdef.validator opdef.validator.audit opdef.validator.probe""".split()  # noqa: SIM905

MODEL = "examples/two_branches.onnxtxt"
JSON_COMMANDS = {
    "validate": "validate examples/opdefs --against onnx",
    "show": "show conv2d",
    "diff": "diff onnx@13 onnx@18",
    "check": "check wrong.onnxtxt",
    "run": "run plain.onnxtxt --inputs x.npz -o y.npz",
    "optimize": f"optimize {MODEL} -o small.onnx",
    "verify": f"verify {MODEL} {MODEL}",
    "passes": "passes fold_conv_bn",
    "probe": "probe my_pass.py:leaky_to_relu --cases 100 --workers 1 --out findings",
    "audit": "audit batch_norm.pbtxt",
}
_HEADER = '<ir_version: 9, opset_import: ["" : 17]> g (float[2] x) => (float[2] y)'
_FILES = {
    "plain.onnxtxt": _HEADER + "{ y = Neg(x) }",
    "wrong.onnxtxt": _HEADER + "{ y = Neg<axis = 1>(x) }",
    "my_pass.py": """from opdef.rewrite import ANY, OpCompat, Tensor, rule
@rule(OpCompat("LeakyRelu", inputs={"X": Tensor()}, attrs={"alpha": ANY}, outputs={"Y": ANY}))
def leaky_to_relu(m, new):
    return new.op("Relu", {"X": m.root.input("X")})
""",
}


def parameters(function):
    """Each as `name`, `name=` if it has a default, and with `*` in front if it is keyword-only."""
    forms = {"KEYWORD_ONLY": "*{}", "VAR_POSITIONAL": "*...args", "VAR_KEYWORD": "*...keywords"}
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        forms.get(p.kind.name, "{}").format(p.name) + ("" if p.default is p.empty else "=") for p in found
    ]


def members(name, thing):
    yield name, parameters(thing) if inspect.isfunction(thing) or inspect.isclass(thing) else None
    if inspect.isclass(thing):
        own = [base for base in thing.__mro__ if base.__module__.startswith("opdef")]
        fields = [one.name for one in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
        for member in sorted({*fields, *(key for base in own for key in vars(base) if key[0] != "_")}):
            value = getattr(thing, member, None)
            yield f"{name}.{member}", parameters(value) if inspect.isroutine(value) else None


def names():
    things = {
        f"{module}.{name}": getattr(importlib.import_module(module), name)
        for module in MODULES
        for name in importlib.import_module(module).__all__
    }
    things["the result of optimize"] = importlib.import_module("opdef.optimizer").Result
    return dict(pair for name, thing in things.items() for pair in members(name, thing))


def flags():
    """Each command's arguments and options, with their choices."""
    found = {}
    for name in main.list_commands(None):
        for parameter in main.get_command(None, name).params:
            for flag in (*parameter.opts, *parameter.secondary_opts):
                found[f"{name} {flag}"] = list(getattr(parameter.type, "choices", ()))
    return found


def key_paths(value, path=""):
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    if isinstance(value, dict):
        return {path, *(found for key, item in value.items() for found in key_paths(item, f"{path}.{key}"))}
    return {path}


def json_keys(command):
    import numpy as np

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(Path(opdef.__file__).parents[1] / "examples", "examples")
        shutil.copy(Path(opdef.__file__).parents[1] / "compat/paddle/batch_norm.pbtxt", ".")
        np.savez("x.npz", x=np.ones(2, np.float32))
        for name, text in _FILES.items():
            Path(name).write_text(text)
        run = CliRunner().invoke(main, [*JSON_COMMANDS[command].split(), "--format", "json"])
    assert run.stdout, run.output
    # The keys of the prober's `varied` are data: the items that a run happened to reach.
    return sorted(
        path for path in key_paths(json.loads(run.stdout)) if path and not re.match(r"\.varied\.[A-Z]", path)
    )


def pass_names(dialect):
    from opdef.passes import builtin_passes

    passes = builtin_passes(dialect)
    return sorted({*(one.name for one in passes), *(rule.name for one in passes for rule in one.rules)})


if __name__ == "__main__":
    sections = {
        "names": names(),
        "flags": flags(),
        "json": {command: json_keys(command) for command in JSON_COMMANDS},
        "passes": {"onnx": pass_names("onnx"), "paddle": [*pass_names("paddle"), "onednn"]},
    }
    lines = {
        title: ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in section.items())
        for title, section in sections.items()
    }
    print("{" + ",\n".join(f'"{title}": {{\n{text}\n}}' for title, text in lines.items()) + "}")
