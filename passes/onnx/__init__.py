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
    shapes,
    slices,
)

PASSES = (
    *noop.PASSES,
    *branches.PASSES,
    *casts.PASSES,
    *shapes.PASSES,
    *layout.PASSES,
    *slices.PASSES,
    *padding.PASSES,
    *matmul.PASSES,
    *affine.PASSES,
    *activations.PASSES,
    *layer_norm.PASSES,
)
OPTIONAL = (activations.SOFTMAX_LOG,)
BREAKS_FUSIONS: tuple[str, ...] = ()
