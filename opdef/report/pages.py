"""What each page shows. A page has no script, and its size does not grow with the model's."""

from __future__ import annotations

from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from opdef.files import write_files
from opdef.graph import Model, load
from opdef.report.diagram import Diagram, diagram
from opdef.rewrite import Rewrite
from opdef.rewrite.manager import group_refusals
from opdef.rewrite.transaction import Step

if TYPE_CHECKING:
    from opdef.equivalence.results import OpenRegion, Verification
    from opdef.fuzz import Finding, ProbeResult
    from opdef.optimizer import Result

MAX_ROWS = 200
WORST_TENSORS = 8
MAX_REGIONS = 24
MIN_PLOTTED = 8
_URGENCY = ("differs", "untestable", "skipped", "passed")


def write_optimize_report(path: Path, before: Model, result: Result) -> None:
    by_rule: dict[tuple[str, str], list[Rewrite]] = defaultdict(list)
    for rewrite in result.rewrites:
        by_rule[rewrite.pass_name, rewrite.rule].append(rewrite)
    kinds = []
    for group in sorted(by_rule.values(), key=len, reverse=True):
        example = result.culprit if result.culprit in group else group[0]
        pictures = {"before": diagram(example.removed), "after": diagram(example.added)}
        kinds.append({"example": example, "count": len(group), **pictures})
    _write(
        path,
        "optimize",
        subject=_name(before),
        kinds=kinds,
        culprit=result.culprit,
        refusals=group_refusals(result.refusals),
        **_comparison(before, result.model, result.verification),
    )


def write_verify_report(path: Path, before: Model, after: Model, verification: Verification) -> None:
    subject = f"{_name(before)} against {_name(after)}"
    _write(path, "verify", subject=subject, **_comparison(before, after, verification))


def write_probe_report(path: Path, result: ProbeResult) -> None:
    ordered = sorted(result.findings, key=lambda finding: finding.pass_name)
    _write(
        path,
        "probe",
        subject=f"{result.target} {result.target_version}".strip(),
        result=result,
        findings=ordered,
        pictures=[_shrunk_graph(finding) for finding in ordered[:MAX_ROWS]],
        passes=Counter(finding.pass_name for finding in ordered),
    )


def _shrunk_graph(finding: Finding) -> Diagram:
    nodes = list(load(finding.model).graph.walk())
    steps = [
        Step(node.type, Step.of(node).inputs, tuple(v.name for v in node.output_values if v.users))
        for node in nodes
    ]
    named = [i for i, node in enumerate(nodes) if any(v.name == finding.node for v in node.output_values)]
    # A PIR file keeps no names, so there the op's type has to do.
    guilty = named or [i for i, node in enumerate(nodes) if node.type == finding.op]
    return diagram(
        steps, dict.fromkeys(guilty[:1] if finding.op else (), finding.item and f"item: {finding.item}")
    )


def _comparison(before: Model, after: Model, verification: Verification | None) -> dict[str, Any]:
    old, new = (Counter(node.type for node in model.all_nodes()) for model in (before, after))
    counts = [(op, old[op], new[op]) for op in old | new if old[op] != new[op]]
    counts.sort(key=lambda row: (-abs(row[1] - row[2]), -row[1]))
    facts: dict[str, Any] = {
        "counts": counts,
        "totals": (old.total(), new.total()),
        "verification": verification,
    }
    if verification is None:
        return facts
    regions = sorted(verification.regions, key=lambda region: _URGENCY.index(region.status))
    facts["regions"] = [_drawn(region) for region in regions[:MAX_REGIONS]]
    moved = [tensor for tensor in verification.tensors if tensor.absolute or not tensor.ok]
    if not verification.accuracy:
        facts["moved"] = sorted(moved, key=lambda tensor: (tensor.ok, -tensor.error))[:WORST_TENSORS]
    elif len(moved) >= MIN_PLOTTED:
        from opdef.report.plots import error_plot

        facts["plot"] = error_plot([tensor for tensor in verification.tensors if not tensor.is_output])
    return facts


def _drawn(region: OpenRegion) -> dict[str, Any]:
    """Both sides, with each node that reads a changed constant marked."""
    pictures = {}
    for side, steps in (("before", region.before), ("after", region.after)):
        values = {
            getattr(one, f"{side}_name"): f"{list(one.index) or 'constant'} = {getattr(one, side)!s}"
            for one in region.constants
        }
        marks = {i: values[name] for i, step in enumerate(steps) for name in step.inputs if name in values}
        pictures[side] = diagram(steps, marks)
    return {"region": region, **pictures}


def _name(model: Model) -> str:
    return str(model.path or "a model")


def _write(path: Path, page: str, **facts: Any) -> None:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["count"] = "{:,}".format
    text = environment.get_template(f"{page}.html.jinja").render(page=page, max_rows=MAX_ROWS, **facts)
    write_files({path: text.encode(errors="backslashreplace")})
