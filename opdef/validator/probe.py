"""The released home of `probe`, which lives in `opdef.fuzz`."""

from opdef.fuzz import Finding, ProbeResult, probe, read_findings

__all__ = ["Finding", "ProbeResult", "probe", "read_findings"]
