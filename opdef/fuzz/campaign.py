"""A whole run: it hands out the plan's cases, counts what comes back, and saves each finding at once."""

import hashlib
import math
import os
import re
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from opdef.errors import InputError, UnsupportedError
from opdef.files import write_files
from opdef.fuzz.case import INPUTS, SCRIPT, Case
from opdef.fuzz.examiner import Cause, Culprit, Fault, Report
from opdef.fuzz.job import Description, Job
from opdef.fuzz.plan import Plan
from opdef.fuzz.pools import Future, Submit, dask_pool, local_pool
from opdef.fuzz.results import Finding, ProbeResult
from opdef.fuzz.stored import Stored
from opdef.graph import Model, load

DEFAULT_SECONDS = 60.0
# Batches under way at once: few at first, so that the first reports soon steer the plan. The number of
# workers has no say in it, so the cases do not depend on that.
FIRST_WINDOW, WINDOW = 4, 32
MAX_GRAPH_NODES, MAX_GRAPH_BYTES = 500, 16 << 20
MAX_DEFAULT_WORKERS = 8

_MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".pdmodel")


def probe(
    target: Any,
    out: str | os.PathLike[str],
    *,
    seconds: float | None = None,
    cases: int | None = None,
    seed: int = 0,
    graphs: Iterable[Any] = (),
    builtin_graphs: bool = True,
    dialect: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    timeout: float | None = None,
    max_findings: int | None = None,
    progress: Callable[[ProbeResult], None] = lambda result: None,
) -> ProbeResult:
    """Look for valid graphs that `target` breaks, and save each finding under `out`.

    It stops at `seconds`, `cases` or `max_findings`, whichever comes first, and with neither of the first two
    after a minute. On Ctrl-C it saves what it has, then lets the interrupt through.
    """
    started = time.monotonic()
    if not hasattr(os, "fork"):
        raise UnsupportedError("probing needs a system with fork, such as Linux or macOS")
    if dialect not in (None, "onnx", "paddle"):
        raise InputError(f"dialect is {dialect!r}; it must be 'onnx' or 'paddle'")
    if scheduler and not isinstance(target, str):
        raise InputError("a cluster needs the target's name, such as module:function")
    own_graphs = _starting_graphs(graphs)
    if not own_graphs and not builtin_graphs:
        raise InputError("there are no starting graphs")
    job = Job(target, dialect, own_graphs, builtin_graphs, seed, timeout)
    seconds = seconds if seconds is not None else DEFAULT_SECONDS if cases is None else math.inf
    workers = workers or min(_cores(), MAX_DEFAULT_WORKERS)
    with dask_pool(job, scheduler) if scheduler else local_pool(job, workers) as submit:
        description: Description = submit("describe").result()
        ledger = _Ledger(
            ProbeResult(description.name, description.version, seed), Path(out).absolute(), started
        )
        plan = Plan(description.starts, seed)
        ledger.save()
        try:
            for report in _reports(submit, plan, description.batch, cases, started + seconds):
                ledger.add(report)
                progress(ledger.result)
                if len(ledger.result.findings) == max_findings:
                    break
        except BaseException:
            ledger.result.interrupted = True
            raise
        finally:
            ledger.save()
    return ledger.result


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _reports(submit: Submit, plan: Plan, batch: int, cases: int | None, deadline: float) -> Iterable[Report]:
    """In the order of their tasks, whichever worker ends first."""
    window: deque[Future] = deque()
    left = math.inf if cases is None else cases
    width = FIRST_WINDOW
    while time.monotonic() < deadline:
        while len(window) < width and (tasks := plan.tasks(int(min(batch, left)))):
            window.append(submit("examine", tasks))
            left -= len(tasks)
        if not window:
            return
        try:
            reports = window[0].result(
                None if deadline == math.inf else max(deadline - time.monotonic(), 0.01)
            )
        except TimeoutError:
            break
        window.popleft()
        width = min(width + 1, WINDOW)
        for report in reports:
            plan.absorb(report)
            yield report
    for future in [future for future in window if future.done()]:
        yield from future.result()


class _Ledger:
    def __init__(self, result: ProbeResult, folder: Path, started: float) -> None:
        self.result, self._folder, self._started = result, folder, started
        self._by_symptom: dict[Cause, Finding] = {}
        self._by_cause: dict[Cause, Finding] = {}
        self._items: dict[Case, list[str]] = {}
        self._fired_on: set[Case] = set()
        self._varied: Counter[str] = Counter()

    def add(self, report: Report) -> None:
        result, case, trial = self.result, report.case, report.trial
        result.cases += 1
        result.seconds = round(time.monotonic() - self._started, 2)
        if trial.status == "rejected":
            return
        result.valid += 1
        start = case._replace(variations=())
        if report.survey:
            self._items.setdefault(start, report.survey.items)
        self._varied.update({f"{one.op}.{one.item}" for one in case.variations if one.item})
        if trial.fired or trial.failed:
            result.fired += 1
            self._fired_on.add(start)
        for name in trial.fired:
            result.passes[name] = result.passes.get(name, 0) + 1
        if report.fault:
            self._add_fault(report.fault)
        elif trial.failed:
            result.unrepeatable += 1

    def _add_fault(self, fault: Fault) -> None:
        if fault.symptom not in self._by_symptom and (culprit := fault.culprit):
            self._by_symptom[fault.symptom] = self._by_cause.get(culprit.cause) or self._new_finding(culprit)
        if finding := self._by_symptom.get(fault.symptom):
            finding.cases += 1
            if finding.cases == 1:
                self.save()

    def _new_finding(self, culprit: Culprit) -> Finding:
        cause, case, guilty, message, exhibit = culprit
        # Named by its content, so that a later run into the same folder overwrites nothing.
        digest = hashlib.sha256(b"".join(exhibit.files.values()) + repr(cause).encode()).hexdigest()[:8]
        blamed = cause.pass_name or self.result.target
        stem = re.sub(r"\W+", "_", blamed, flags=re.ASCII)[-40:].strip("_")
        paths = {name: self._folder / f"{stem}-{cause.verdict}-{digest}" / name for name in exhibit.files}
        write_files({paths[name]: content for name, content in exhibit.files.items()})
        finding = self._by_cause[cause] = Finding(
            verdict=cause.verdict,
            pass_name=blamed,
            op=guilty.op,
            node=guilty.node,
            item=guilty.item,
            message=message,
            graph=case.graph,
            variations=["oneDNN on"] * case.mode.onednn + [str(one) for one in case.variations],
            listing=exhibit.listing,
            model=paths[exhibit.model],
            inputs=paths[INPUTS],
            script=paths.get(SCRIPT),
            cases=0,
        )
        self.result.findings.append(finding)
        return finding

    def save(self) -> None:
        items = {item for start in self._fired_on for item in self._items.get(start, ())}
        self.result.varied = {item: self._varied[item] for item in sorted(items)}
        self.result.graphs, self.result.graphs_fired = len(self._items), len(self._fired_on)
        self.result.seconds = round(time.monotonic() - self._started, 2)
        self.result.save(self._folder)


def _starting_graphs(sources: Iterable[Any]) -> dict[str, Stored]:
    graphs = {}
    for number, source in enumerate(sources, 1):
        if not isinstance(source, str | os.PathLike):
            graphs[f"graph {number}"] = _small(
                source if isinstance(source, Model) else load(source), f"graph {number}"
            )
            continue
        path = Path(source)
        models = (
            sorted(file for file in path.iterdir() if file.suffix in _MODEL_SUFFIXES) if path.is_dir() else []
        )
        graphs |= {str(file): _small(load(file), str(file)) for file in models or [path]}
    return graphs


def _small(model: Model, name: str) -> Stored:
    if model.missing_weights:
        raise InputError(f"{name}: a starting graph needs its weights")
    size = sum(value.weight.array.nbytes for value in model.graph.values() if value.weight)
    if sum(1 for _ in model.graph.walk()) > MAX_GRAPH_NODES or size > MAX_GRAPH_BYTES:
        limits = f"{MAX_GRAPH_NODES} nodes and {MAX_GRAPH_BYTES >> 20} MiB of weights"
        raise InputError(f"{name}: a starting graph may have at most {limits}")
    return Stored.of(model)
