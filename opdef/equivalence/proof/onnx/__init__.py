"""The prover's rules for ONNX ops, and for onnxruntime's common fusions."""

from opdef.equivalence.proof.onnx import arithmetic, layers, layout, structure  # noqa: F401 - they fill the table
from opdef.equivalence.proof.onnx.table import rule as RULES

__all__ = ["RULES", "ZERO_IF_ABSENT"]

# Optional inputs that are all zeros where a node leaves them out.
ZERO_IF_ABSENT = dict.fromkeys(("GRU", "LSTM", "RNN"), ("initial_h", "initial_c"))
