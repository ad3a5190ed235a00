"""The prover's rules for Paddle ops. Both formats are read into the same ops, so each has one rule."""

from opdef.equivalence.proof.paddle import arithmetic, layers, layout, structure  # noqa: F401 - they fill the table
from opdef.equivalence.proof.paddle.table import rule as RULES

__all__ = ["PICKS", "ROUNDED_DOWN", "RULES"]

# Ops with no trait that says so, whose results are some of their operands' elements.
PICKS = frozenset({"reduce_amax", "reduce_amin"})
# Floating inputs from which an op takes a whole number.
ROUNDED_DOWN = {
    f"{kind}_interp{version}": ("Scale",)
    for kind in ("nearest", "linear", "bilinear", "trilinear", "bicubic")
    for version in ("", "_v2")
}
