"""Paddle's two graph formats, legacy `.pdmodel` and PIR `.json`, and the `.pdiparams` that both use."""

from opdef.graph.paddle.legacy.reader import node_from_proto
from opdef.graph.paddle.storage import read, write

__all__ = ["node_from_proto", "read", "write"]
