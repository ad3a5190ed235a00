"""The prover's rules for ONNX ops, and for onnxruntime's common fusions."""

from opdef.equivalence.proof.onnx import arithmetic, layers, layout, structure  # noqa: F401 - they fill the table
from opdef.equivalence.proof.onnx.table import rule as RULES

__all__ = ["PICKS", "ROUNDED_DOWN", "RULES", "ZERO_IF_ABSENT"]

# Optional inputs that are all zeros where a node leaves them out.
ZERO_IF_ABSENT = dict.fromkeys(("GRU", "LSTM", "RNN"), ("initial_h", "initial_c"))

# Ops with no trait that says so, whose results are some of their operands' elements.
PICKS = frozenset({"Optional", "OptionalGetElement", "SequenceErase", "SequenceInsert"})
# Floating inputs from which an op takes a whole number.
ROUNDED_DOWN = {"OneHot": ("indices", "depth"), "Resize": ("scales",), "Upsample": ("scales",)}
