"""Tests the classification: varies each extra item in the installed Paddle, and reports any that matters."""

from opdef.audit.auditor import run_audit

__all__ = ["run_audit"]
