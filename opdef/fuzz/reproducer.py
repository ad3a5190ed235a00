"""The files that show a finding: the model, its inputs, a script that needs only the target, and a report."""

import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import jinja2
import numpy as np

from opdef.difftest.compare import compare
from opdef.fuzz.case import Arrays, Evidence, GraphCase, Symptom, TrialResult
from opdef.fuzz.job import Reproducer
from opdef.fuzz.judge import LEAST_TOLERANCE
from opdef.fuzz.mutant import operands, result
from opdef.fuzz.oracle import Baseline
from opdef.fuzz.results import INPUTS, ISSUE, RESULT, SCRIPT
from opdef.fuzz.stored import Stored
from opdef.fuzz.targets.base import Target
from opdef.graph import Graph
from opdef.graph.meta import Array
from opdef.registry import current_registry
from opdef.rewrite.constraints import show
from opdef.runtime.arrays import write_arrays
from opdef.runtime.paddle.native import ALWAYS_ON

_SHOWN_ELEMENTS = 256
_HEADLINES = {"wrong": "changes the result of", "invalid": "breaks", "crash": "fails on"}


def _fenced(text: str, least: int) -> str:
    """Enough backticks that nothing in the text can end the code."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    padding = " " * ("`" in text)
    return f"{_fenced(text, 1)}{padding}{' '.join(text.split())}{padding}{_fenced(text, 1)}"


def _block(text: str, language: str = "text") -> str:
    return f"{_fenced(text, 3)}{language}\n{text.rstrip()}\n{_fenced(text, 3)}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"literal": repr, "code": _code, "block": _block}


def second_opinion(baseline: Baseline, trial: TrialResult) -> tuple[str, bool] | None:
    """The name of another implementation, and whether it sides with the oracle."""
    evidence = trial.evidence or Evidence(baseline.first.feeds)
    run = baseline.run(evidence.feeds) or baseline.first
    if trial.symptom is Symptom.RANDOMNESS_LOST or not (
        other := baseline.adapter.reference(baseline.stored, run.feeds)
    ):
        return None
    name, outputs = other

    def agrees(output: str) -> bool:
        ours, theirs = run.outputs[output], np.asarray(outputs.get(output))
        if ours.dtype.kind in "fiub" and theirs.dtype.kind in "fiub":
            theirs = theirs.astype(ours.dtype)  # NumPy widens some results
        return compare(ours, theirs, evidence.tolerance, LEAST_TOLERANCE, finite_only=True).ok

    return name, all(map(agrees, [evidence.output] if evidence.output else run.outputs))


def files(
    baseline: Baseline,
    case: GraphCase,
    trial: TrialResult,
    target: Target,
    blamed: str,
    opinion: tuple[str, bool] | None,
    written: Stored | None,
) -> Reproducer:
    """`written` is the target's result, if it wrote one."""
    assert trial.symptom is not None
    stored, oracle = baseline.stored, baseline.adapter.oracle.name
    evidence, outputs = trial.evidence or Evidence(baseline.first.feeds), list(baseline.first.outputs)
    contents = {**stored.files, INPUTS: _npz(evidence.feeds)}
    listing = "\n".join(_lines(baseline.mutant.model.graph, baseline))
    script = None
    if (optimise := target.script()) is not None:
        script = _TEMPLATES.get_template(f"{SCRIPT}.jinja").render(
            title=_comment(f"{target.name} {target.version} {blamed}: {trial.symptom.verdict}"),
            message=_comment(trial.message),
            file=stored.name,
            format=case.mode.format,
            provider=case.mode.provider,
            oracle=oracle,
            always_on=ALWAYS_ON,
            layers=current_registry().layers,
            prelude=target.prelude,
            optimise=optimise,
            outputs=outputs,
            has_ml_outputs=any(
                one.dtype.type.__module__ == "ml_dtypes" for one in baseline.first.outputs.values()
            ),
            position=outputs.index(evidence.output or outputs[0]),
            randomness_lost=trial.symptom is Symptom.RANDOMNESS_LOST,
            at=evidence.at,
            is_text=evidence.expected is not None and evidence.expected.dtype.kind in "OSU",
            tolerance=evidence.tolerance,
            seconds=target.timeout
            + (0 if trial.symptom is Symptom.HUNG else 120),  # it must import the target too
        )
    issue = _TEMPLATES.get_template(f"{ISSUE}.jinja").render(
        blamed=blamed or target.name,
        headline=f"{_HEADLINES[trial.symptom.verdict]} a valid {baseline.adapter.dialect.title} graph",
        trial=trial,
        versions="\n".join(_versions(baseline, case, target)),
        graph=baseline.adapter.as_text(stored) or listing,
        inputs="\n".join(f"{name}: {_shown(array)}" for name, array in evidence.feeds.items()) or "none",
        output=evidence.output,
        oracle=oracle,
        expected=evidence.expected is not None and _shown(evidence.expected),
        actual=evidence.actual is not None and _shown(evidence.actual),
        opinion=opinion,
        switch=blamed and target.switch(blamed),
        files=list(contents),
        script=script,
    )
    texts = {ISSUE: issue} | ({SCRIPT: script} if script else {})
    contents |= {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    contents |= {
        RESULT + Path(name).suffix: data for name, data in (written.files if written else {}).items()
    }
    return Reproducer(stored.name, contents, listing, opinion[1] if opinion else None)


def _npz(arrays: Arrays) -> bytes:
    with TemporaryDirectory() as folder:
        write_arrays(arrays, Path(folder, INPUTS))
        return Path(folder, INPUTS).read_bytes()


def _versions(baseline: Baseline, case: GraphCase, target: Target) -> Iterator[str]:
    yield f"{target.name} {target.version}".strip() + f", with {case.mode.provider}" * bool(
        case.mode.provider
    )
    for module in dict.fromkeys(
        [baseline.adapter.dialect.name, baseline.adapter.oracle.name, "numpy", "opdef"]
    ):
        if module != target.name and (found := getattr(sys.modules.get(module), "__version__", None)):
            yield f"{module} {found}"
    yield f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"


def _shown(array: Array) -> str:
    values = np.array2string(array, 110, separator=", ", threshold=_SHOWN_ELEMENTS, floatmode="unique")
    return f"{array.dtype}{list(array.shape)} =\n{values}"


def _comment(text: str) -> str:
    """Escaped, so that no name or message can end the comment or declare an encoding."""
    return ascii(text)[1:-1].replace("coding", "cod-ing")


def _lines(graph: Graph, baseline: Baseline, indent: str = "") -> Iterator[str]:
    declared = {value.name: value.meta for value in baseline.model.graph.inputs}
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
            yield from _lines(block, baseline, indent + "    ")
    yield f"{indent}return {', '.join(value.name for value in graph.outputs)}"
