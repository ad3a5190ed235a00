"""The prover's rules for Paddle ops. Both formats are read into the same ops, so each has one rule."""

from opdef.equivalence.proof.paddle import arithmetic, layers, layout, structure  # noqa: F401 - they fill the table
from opdef.equivalence.proof.paddle.table import rule as RULES

__all__ = ["RULES"]
