"""The engines for ONNX models: onnxruntime alone, or with opdef's kernels for the ops that have one."""
