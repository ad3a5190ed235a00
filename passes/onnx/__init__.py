"""The passes for ONNX models. Where rules of several passes fit a node, the first pass here wins."""

from opdef.passes.onnx import (
    activations,
    affine,
    branches,
    casts,
    layer_norm,
    layout,
    matmul,
    noop,
    padding,
    projections,
    sequences,
    shapes,
    slices,
    tied,
)

PASSES = (
    *noop.PASSES,
    *branches.PASSES,
    *casts.PASSES,
    *sequences.PASSES,
    *shapes.PASSES,
    *layout.PASSES,
    *slices.PASSES,
    *padding.PASSES,
    *matmul.PASSES,
    *affine.PASSES,
    *activations.PASSES,
    *layer_norm.PASSES,
    *tied.PASSES,
    *projections.PASSES,
)
OPTIONAL = (activations.SOFTMAX_LOG,)
# onnxruntime's transformer optimiser finds attention and embeddings by the nodes that exporters write,
# down to the Shape, Gather and Unsqueeze that each Reshape has of its own.
BREAKS_FUSIONS = (
    "fold_shape_arithmetic", "fold_reshape_target", "drop_reshape_to_own_shape", "keep_gathered_axis", "cse",
    "squeeze_unsqueeze", "reshape_reshape", "gemm_reshape", "gemm_mul", "gelu", "tied_weights",
    "qkv",
)  # fmt: skip
