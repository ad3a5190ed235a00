"""Runs the audit of each file in one worker process."""

from collections.abc import Callable, Sequence
from pathlib import Path

from opdef.audit.harness import Harness
from opdef.audit.op_audit import BACKEND_SWITCHES, OpAudit
from opdef.audit.op_file import op_files
from opdef.audit.results import Audit, Gap
from opdef.runtime.sandbox import Sandbox


def run_audit(paths: Sequence[Path] = (), progress: Callable[[int, int], None] | None = None) -> Audit:
    """Audit OpDef files and folders, or by default the registry's Paddle files."""
    found = list(op_files(paths))
    with Sandbox(Harness) as sandbox:
        audit = Audit(sandbox.call("version"), len(found))
        for done, file in enumerate(found):
            if progress:
                progress(done, len(found))
            if isinstance(file, Gap):
                audit.gaps.append(file)
                continue
            one = OpAudit(file, sandbox)
            one.run()
            for finding in one.findings:
                (audit.disagreements if finding.item in BACKEND_SWITCHES else audit.findings).append(finding)
            audit.gaps += one.gaps
            if one.varied:
                audit.varied[file.op] = one.varied
    return audit
