"""The released home of `run_audit`, which lives in `opdef.audit`."""

from opdef.audit import run_audit

__all__ = ["run_audit"]
