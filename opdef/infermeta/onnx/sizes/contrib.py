"""onnxruntime's own ops."""
