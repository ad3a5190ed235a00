"""Proves that two models compute the same outputs, or names the regions where it cannot.

docs/proofs.md explains the method. A dialect's rules are in the module that `dialect.part("proof")` names.
"""

from opdef.equivalence.proof.prover import prove
from opdef.equivalence.proof.results import SAME_DRAWS, Boundary, ConstantDifference, Pair, Proof, Region

__all__ = ["SAME_DRAWS", "Boundary", "ConstantDifference", "Pair", "Proof", "Region", "prove"]
