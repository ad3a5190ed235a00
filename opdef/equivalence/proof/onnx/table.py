"""The table that the ONNX rules fill."""

from opdef.equivalence.proof.rules import Rules
from opdef.registry import ONNX

# The dtypes for which onnxruntime has kernels, as NumPy's letters.
PLAIN = "?bBhHiIlLefd"
NUMBERS = "ilefd"
FLOATS = "efd"
SINGLE = "ef"

rule = Rules(ONNX, PLAIN)
