"""A whole run: it finds the first seeds, hands out the plan's tasks, and keeps what comes back."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from opdef.errors import InputError, OpdefError, UnsupportedError
from opdef.fuzz.case import GraphCase, Mode, Seed
from opdef.fuzz.job import Description, Discover, Report, RunSettings, Try
from opdef.fuzz.ledger import Ledger
from opdef.fuzz.plan import Plan
from opdef.fuzz.pools import Future, Submit, dask_pool, local_pool
from opdef.fuzz.results import ProbeResult
from opdef.fuzz.seeds import harvest
from opdef.fuzz.stored import Stored
from opdef.graph import Model, load
from opdef.graph.io import models_in

DEFAULT_SECONDS = 60.0
BATCH = 8  # tasks handed to a worker at once
# Batches under way at once: few at first, so that the first reports soon steer the plan. The number of
# workers has no say in it, so the cases do not depend on that.
FIRST_WINDOW, WINDOW, BATCHES_PER_WIDENING = 2, 32, 4
MAX_DEFAULT_WORKERS = 8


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
    from_model: Any = (),
) -> ProbeResult:
    """Look for valid graphs that `target` breaks, and save each finding under `out`.

    `graphs` are small models to start from. `from_model` is a real model, or several: the regions that the
    target changes in it are cut out to start from.

    It stops at `seconds`, `cases` or `max_findings`, whichever comes first, and with neither of the first two
    after a minute. On Ctrl-C it saves what it has, then lets the interrupt through.
    """
    started = time.monotonic()
    if not hasattr(os, "fork"):
        raise UnsupportedError("probing needs a system with fork, such as Linux or macOS")
    if scheduler and not isinstance(target, str):
        raise InputError("a cluster needs the target's name, such as module:function")
    small = _read(graphs, "graph", harvest.MAX_SEED_NODES, harvest.MAX_SEED_BYTES)
    whole = _read(from_model, "model", harvest.MAX_MODEL_NODES, harvest.MAX_MODEL_BYTES)
    if not (small or whole or builtin_graphs):
        raise InputError("there are no starting graphs")
    job = RunSettings(target, dialect, seed, timeout)
    seconds = seconds if seconds is not None else DEFAULT_SECONDS if cases is None else math.inf
    workers = workers or min(_cores(), MAX_DEFAULT_WORKERS)
    with dask_pool(job, scheduler) if scheduler else local_pool(job, workers) as submit:
        description: Description = submit("ask", "describe", builtin_graphs).result()
        first = [*_given(submit, description, small), *_drawn(submit, description)]
        if whole:
            first += _harvested(submit, description, whole)
            seconds += time.monotonic() - started  # a large model could otherwise use up the whole run
        ledger, plan = (
            Ledger(description, seed, Path(out).absolute(), started),
            Plan(description, first, seed),
        )
        ledger.save()
        try:
            for report in _reports(
                submit, plan, 1 if description.is_slow else BATCH, cases, started + seconds
            ):
                ledger.add(report)
                progress(ledger.result)
                if len(ledger.result.findings) == max_findings:
                    break
        except BaseException:
            ledger.result.interrupted = True
            raise
        finally:
            ledger.result.untried = plan.untried
            ledger.save()
    return ledger.result


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _reports(submit: Submit, plan: Plan, batch: int, cases: int | None, deadline: float) -> Iterator[Report]:
    """In the order of their tasks, whichever worker ends first."""
    window: deque[Future] = deque()
    left = math.inf if cases is None else cases
    done = 0
    while time.monotonic() < deadline:
        width = min(FIRST_WINDOW + done // BATCHES_PER_WIDENING, WINDOW)
        while len(window) < width and (tasks := plan.tasks(int(min(batch, left)))):
            window.append(submit("work", tasks))
            left -= sum(isinstance(task, Try) for task in tasks)
        if not window:
            return
        try:
            reports = window[0].result(
                None if deadline == math.inf else max(deadline - time.monotonic(), 0.01)
            )
        except TimeoutError:
            break
        window.popleft()
        done += 1
        for report in reports:
            plan.absorb(report)
            yield report
    for future in [future for future in window if future.done()]:
        yield from future.result()


def _read(sources: Any, noun: str, max_nodes: int, max_bytes: int) -> dict[str, Stored]:
    """By name. A source is a model, a ModelProto, a file or a folder of files."""
    is_one = isinstance(sources, str | os.PathLike) or not isinstance(sources, Iterable)
    found = {}
    for number, source in enumerate([sources] if is_one and sources is not None else sources or (), 1):
        named = {f"{noun} {number}": source}
        if isinstance(source, str | os.PathLike):
            files = models_in(Path(source)) if Path(source).is_dir() else []
            named = {str(file): file for file in files or [Path(source)]}
        for name, one in named.items():
            model = one if isinstance(one, Model) else load(one)
            if model.missing_weights:
                raise InputError(f"{name}: the prober needs its weights")
            if model.op_counts().total() > max_nodes or harvest.weight_bytes(model) > max_bytes:
                limits = f"at most {max_nodes:,} nodes and {max_bytes >> 20} MiB of weights"
                if max_nodes == harvest.MAX_SEED_NODES:
                    raise InputError(f"{name}: a starting graph may have {limits}; try --from-model")
                raise InputError(f"{name}: too large to harvest; a model may have {limits}")
            found[name] = Stored.of(model)
    return found


def _modes(description: Description, name: str, stored: Stored) -> tuple[Mode, ...]:
    if modes := tuple(mode for mode in description.modes if mode.format == stored.format):
        return modes
    raise InputError(f"{name}: {description.name} does not take {stored.format} files")


def _given(submit: Submit, description: Description, graphs: dict[str, Stored]) -> Iterator[GraphCase]:
    for name, stored in graphs.items():
        cases = [
            GraphCase(Seed(name, harvest.FromFiles(stored)), mode)
            for mode in _modes(description, name, stored)
        ]
        try:
            submit("ask", "check", cases[0]).result()
        except OpdefError as error:
            raise InputError(f"{name}: cannot be a starting graph: {error}") from None
        yield from cases


def _drawn(submit: Submit, description: Description) -> Iterator[GraphCase]:
    """The seeds from the guards of a user's rules."""
    tasks = [task for _, task in description.guards if description.draws_first]
    for task, future in [(task, submit("discover", task)) for task in tasks]:
        yield from (case._replace(mode=mode) for case in future.result() for mode in task.modes)


def _harvested(submit: Submit, description: Description, models: dict[str, Stored]) -> Iterator[GraphCase]:
    for name, stored in models.items():
        source = harvest.FromModel(name, harvest.FromFiles(stored), is_users=True)
        modes = _modes(description, name, stored)
        try:
            # The last mode runs the most passes.
            found = submit("discover", Discover(source, modes[::-1])).result()
        except OpdefError as error:
            raise InputError(f"{name}: cannot be harvested: {error}") from None
        if not found:
            raise InputError(
                f"{name}: {description.name} changes nothing in it, so there is nothing to harvest"
            )
        yield from (case._replace(mode=mode) for case in found for mode in modes)
