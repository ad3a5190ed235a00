"""One `Dialect` object each for ONNX and Paddle. Other code asks it, and never compares its name."""

from opdef.dialects.onnx import Onnx
from opdef.dialects.paddle import Paddle
from opdef.graph.dialect import Dialect, UnaryOp, register_dialect

__all__ = ["Dialect", "UnaryOp", "register_dialect"]

register_dialect(Onnx())
register_dialect(Paddle())
