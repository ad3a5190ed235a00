"""The files that show a finding: the model, its inputs, and a script that needs only the target."""

import io
from collections.abc import Iterator
from importlib.resources import files

import jinja2
import numpy as np

from opdef.fuzz.case import INPUTS, SCRIPT, Exhibit, Mode, Trial
from opdef.fuzz.judge import least_tolerance
from opdef.fuzz.oracles import in_paddle
from opdef.fuzz.specimen import operands, result
from opdef.fuzz.subject import Subject
from opdef.fuzz.targets.base import Target
from opdef.graph import Graph
from opdef.rewrite.constraints import show
from opdef.runtime.paddle_engine import ALWAYS_ON

_ENVIRONMENT = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
_ENVIRONMENT.filters["literal"] = repr
_TEMPLATE = _ENVIRONMENT.from_string(files(__package__).joinpath(f"{SCRIPT}.jinja").read_text("utf-8"))


def exhibit(subject: Subject, mode: Mode, trial: Trial, target: Target, blamed: str) -> Exhibit:
    run = subject.runs[trial.evidence.inputs]
    inputs = io.BytesIO()
    np.savez(inputs, allow_pickle=False, **run.feeds)
    contents = {**subject.stored.files, INPUTS: inputs.getvalue()}
    if (optimise := target.script()) is not None:
        output = trial.evidence.output or next(iter(run.outputs))
        contents[SCRIPT] = _TEMPLATE.render(
            title=_comment(f"{target.name} {target.version} {blamed}: {trial.status}"),
            message=_comment(trial.message),
            file=subject.stored.name,
            format=mode.format,
            onednn=mode.onednn,
            in_paddle=subject.oracle is in_paddle,
            always_on=ALWAYS_ON,
            is_engine=target.is_engine,
            optimise=optimise,
            outputs=list(run.outputs),
            position=list(run.outputs).index(output),
            evidence=trial.evidence,
            tolerance=max(trial.evidence.tolerance, least_tolerance(run.outputs[output])),
            seconds=target.timeout + (0 if trial.hung else 120),  # the script must also import the target
        ).encode()
    return Exhibit(subject.stored.name, contents, "\n".join(_lines(subject.specimen.model.graph, subject)))


def _comment(text: str) -> str:
    """Escaped, so that no name or message can end the comment or declare an encoding."""
    return ascii(text)[1:-1].replace("coding", "cod-ing")


def _lines(graph: Graph, subject: Subject, indent: str = "") -> Iterator[str]:
    declared = {value.name: value.meta for value in subject.model.graph.inputs}
    for value in graph.inputs:
        yield f"{indent}input {value.name}: {declared.get(value.name, value.meta)}"
    for value in graph.weights:
        data = value.weight.array if value.weight else None
        small = f" = {show(data)}" if data is not None and data.size <= 8 else ""
        yield f"{indent}{'default' if value.overridable else 'const'} {value.name}: {value.meta}{small}"
    for node in graph:
        arguments = [value.name for value in operands(node)]
        arguments += [f"{name}={show(value)}" for name, value in node.attrs.items()]
        used = [value.name for value in node.output_values if value.users or value is result(node)]
        yield f"{indent}{', '.join(used)} = {node.type}({', '.join(arguments)})"
        for name, block in node.blocks.items():
            yield f"{indent}  {name}:"
            yield from _lines(block, subject, indent + "    ")
    yield f"{indent}return {', '.join(value.name for value in graph.outputs)}"
