"""Checking rewrites by running them: `verify` here, with `probe` and `audit` in modules of their own."""

from opdef.validator.verification import Verification, verify

__all__ = ["Verification", "verify"]
