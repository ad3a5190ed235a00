"""Counting what the workers report, and saving each finding as soon as it is made."""

import hashlib
import re
import shutil
import time
from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

from opdef.files import write_files
from opdef.fuzz.case import KEEPS_THE_ITEM, GraphCase, TrialResult
from opdef.fuzz.job import Culprit, Description, Fault, Report, Try
from opdef.fuzz.results import INPUTS, ISSUE, RESULT, SCRIPT, Finding, ProbeResult

MAX_ERRORS = 5  # different ones to keep


class Ledger:
    def __init__(self, description: Description, seed: int, folder: Path, started: float) -> None:
        self.result = ProbeResult(description.name, description.version, seed)
        self._folder, self._started = folder, started
        self._passes = list(dict.fromkeys(name for names in description.passes.values() for name in names))
        self._by_signature: dict[Hashable, Finding] = {}
        self._by_key: dict[Hashable, Finding] = {}
        self._items: set[str] = set()
        self._tried: set[GraphCase] = set()
        self._fired_on: set[GraphCase] = set()
        self._varied: Counter[str] = Counter()
        self._varied_firing: set[str] = set()

    def add(self, report: Report) -> None:
        result = self.result
        result.seconds = round(time.monotonic() - self._started, 2)
        result.cases += isinstance(report.task, Try)
        if report.error:
            result.internal_errors += 1
            is_new = all(one.splitlines()[-2:] != report.error.splitlines()[-2:] for one in result.tracebacks)
            result.tracebacks += [report.error] * (is_new and len(result.tracebacks) < MAX_ERRORS)
        for name in report.traced:
            result.passes.setdefault(name, 1)
        if report.case and report.trial and report.trial.valid:
            self._count(report.case, report.trial)
            self._items.update(report.survey.items if report.survey else ())
            if report.fault:
                self._add_fault(report.fault)
            elif report.trial.symptom:
                result.unrepeatable += 1

    def _count(self, case: GraphCase, trial: TrialResult) -> None:
        result = self.result
        result.valid += 1
        self._tried.add(case.start)
        varied = {
            f"{one.op}.{one.item}" for one in case.mutations if one.item and one.edit not in KEEPS_THE_ITEM
        }
        if trial.fired:
            result.fired += 1
            self._fired_on.add(case.start)
            self._varied_firing |= varied
        if case.start in self._fired_on:
            self._varied.update(varied)
        for name in trial.effect.passes or [result.target] * (not self._passes) if trial.effect else ():
            result.passes[name] = result.passes.get(name, 0) + 1

    def _add_fault(self, fault: Fault) -> None:
        if fault.signature not in self._by_signature and fault.culprit:
            self._by_signature[fault.signature] = self._finding(fault.culprit)
        if finding := self._by_signature.get(fault.signature):
            finding.cases += 1
            if fault.culprit:
                self.save()

    def _finding(self, culprit: Culprit) -> Finding:
        """An earlier one for the same fault, or else a new one."""
        if blamed := culprit.pass_name:  # one that only ever crashes has fired too
            self.result.passes.setdefault(blamed, 1)
        own, sought = list(culprit.keys), list(culprit.keys)
        if like := culprit.likeness:
            own.append(like)
            sought += [like._replace(has_cause=one) for one in (False, not like.has_cause)]
        finding = next(filter(None, (self._by_key.get((blamed, key)) for key in sought)), None)
        if finding is None:
            self.result.findings.append(finding := self._written(culprit))
        elif finding.verdict != "wrong" == culprit.symptom.verdict:  # the worse face of the same fault
            shutil.rmtree(finding.model.parent, ignore_errors=True)
            vars(finding).update(vars(replace(self._written(culprit), cases=finding.cases)))
        self._by_key = {(blamed, key): finding for key in own} | self._by_key
        return finding

    def _written(self, culprit: Culprit) -> Finding:
        symptom, pass_name, _, _, case, (op, node, item), message, reproducer = culprit
        # Named by its content, so that a later run into the same folder overwrites no other finding.
        content = b"".join(
            data
            for name, data in reproducer.files.items()
            if Path(name).stem not in (RESULT, Path(ISSUE).stem)
        )
        digest = hashlib.sha256(content + repr((pass_name, op, item)).encode()).hexdigest()[:8]
        blamed = pass_name or self.result.target
        stem = re.sub(r"\W+", "_", blamed, flags=re.ASCII)[-40:].strip("_")
        paths = {
            name: self._folder / f"{stem}-{symptom.verdict}-{digest}" / name for name in reproducer.files
        }
        write_files({paths[name]: data for name, data in reproducer.files.items()})
        return Finding(
            verdict=symptom.verdict,
            pass_name=blamed,
            op=op,
            node=node,
            item=item,
            message=message,
            graph=case.seed.name,
            variations=["oneDNN on"] * bool(case.mode.provider) + [str(one) for one in case.mutations],
            listing=reproducer.listing,
            model=paths[reproducer.model],
            inputs=paths[INPUTS],
            script=paths.get(SCRIPT),
            cases=0,
            issue=paths[ISSUE],
            confirmed=reproducer.confirmed,
        )

    def save(self) -> None:
        result = self.result
        result.varied = {item: self._varied[item] for item in sorted(self._items)}
        result.never_varied_firing = sorted(self._items - self._varied_firing)
        result.idle_passes = [name for name in self._passes if name not in result.passes]
        result.graphs, result.graphs_fired = len(self._tried), len(self._fired_on)
        result.seconds = round(time.monotonic() - self._started, 2)
        result.save(self._folder)
