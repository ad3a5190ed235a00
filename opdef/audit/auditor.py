"""Runs the audit of each file in one worker process."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from opdef.audit.engine import Engine
from opdef.audit.results import Audit, Gap
from opdef.audit.subject import Subject, subjects
from opdef.audit.trial import BACKEND_SWITCHES, Trial
from opdef.difftest.sandbox import Sandbox


def run_audit(paths: Sequence[Path] = (), progress: Callable[[int, int], None] | None = None) -> Audit:
    """Audit OpDef files and folders, or by default the registry's Paddle files."""
    found = list(subjects(paths))
    with closing(Sandbox(Engine)) as sandbox:
        audit = Audit(sandbox.call("version"), len(found))
        for done, subject in enumerate(found):
            if progress:
                progress(done, len(found))
            if not isinstance(subject, Subject):
                audit.gaps.append(Gap(subject[1], None, None, str(subject[0]), "not a Paddle op"))
                continue
            trial = Trial(subject, sandbox)
            trial.run()
            for finding in trial.findings:
                (audit.disagreements if finding.item in BACKEND_SWITCHES else audit.findings).append(finding)
            audit.gaps += trial.gaps
            if trial.varied:
                audit.varied[subject.op] = trial.varied
    return audit
