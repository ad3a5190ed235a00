"""The gate, which `opdef validate` runs in CI.

It checks that OpDef files put every item of their schemas in exactly one of def and extra, and that Paddle's
C++ passes account for every def item. `checker` runs it; `cpp` reads the passes, and `sources` the schemas.
"""

from opdef.gate.checker import validate
from opdef.gate.findings import Finding

__all__ = ["Finding", "validate"]
