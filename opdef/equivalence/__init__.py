"""`verify`: whether two models compute the same thing."""

from opdef.equivalence.results import Verification
from opdef.equivalence.verification import verify

__all__ = ["Verification", "verify"]
