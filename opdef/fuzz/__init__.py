"""The prober: it varies what a pass must answer for, and looks for valid graphs that the pass breaks.

`campaign` runs a `plan` on `pools` of `examiner`s. Each has a sandbox process with a `bench`, which builds
a case from `graphs` and `vary`, makes it a `subject` on one of the `oracles`, applies one of the `targets`,
and asks `judge`.
"""

from opdef.fuzz.campaign import probe
from opdef.fuzz.results import Finding, ProbeResult, read_findings

__all__ = ["Finding", "ProbeResult", "probe", "read_findings"]
