"""The engines for Paddle models: opdef's own kernels, and the installed Paddle."""

from opdef.runtime.paddle.executor import OpdefEngine
from opdef.runtime.paddle.inference import PaddleInference

__all__ = ["OpdefEngine", "PaddleInference"]
