"""ONNX models to and from the IR."""

from opdef.graph.onnx.reader import from_proto, node_from_proto
from opdef.graph.onnx.shapes import declare_shapes
from opdef.graph.onnx.storage import read, write
from opdef.graph.onnx.writer import to_proto

__all__ = ["declare_shapes", "from_proto", "node_from_proto", "read", "to_proto", "write"]
