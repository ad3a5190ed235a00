"""The passes for ONNX models."""

from opdef.rewrite import Pass

PASSES: tuple[Pass, ...] = ()
