"""The released home of `verify`, which lives in `opdef.equivalence`."""

from opdef.equivalence import Verification, verify

__all__ = ["Verification", "verify"]
