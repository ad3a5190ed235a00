"""The prober: a fuzzer that looks for valid graphs that a pass or an optimiser breaks.

A `campaign` hands the tasks of its `plan` to `worker`s. Each worker has a sandbox process with a `harness`,
which builds a case from `seeds` and `mutations`, runs it on the `oracle`, applies one of the `targets`, and
asks `judge`. The `reducer` shrinks each failure, and `reproducer` writes its files. What is particular to a
dialect stands behind its `adapter`.
"""

from opdef.fuzz.campaign import probe
from opdef.fuzz.results import Finding, ProbeResult, read_findings

__all__ = ["Finding", "ProbeResult", "probe", "read_findings"]
