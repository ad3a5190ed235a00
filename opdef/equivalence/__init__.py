"""`verify`: whether two models compute the same thing."""

from opdef.equivalence.verification import Verification, verify

__all__ = ["Verification", "verify"]
