"""The passes for Paddle models, in either file format."""

from opdef.passes.paddle import (
    activations,
    conv,
    identities,
    layer_norm,
    layout,
    matmul,
    pixel,
    scales,
    settings,
)
from opdef.rewrite import Pass

# At each node the first rule that fits wins, so whole patterns stand before the rules that merge their parts.
PASSES: tuple[Pass, ...] = (
    settings.PASS,
    identities.PASS,
    layer_norm.PASS,
    activations.PASS,
    pixel.PASS,
    conv.PASS,
    matmul.PASS,
    scales.PASS,
    layout.PASS,
)
OPTIONAL: tuple[Pass, ...] = (conv.FOR_ONEDNN,)
BREAKS_FUSIONS: tuple[str, ...] = ()
