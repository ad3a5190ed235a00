"""The gate: checks that OpDef files put every item of their schemas in exactly one of def and extra."""

from opdef.gate.checker import validate
from opdef.gate.findings import Finding

__all__ = ["Finding", "validate"]
