"""Operators to call directly on NumPy or CuPy arrays, as functions and as layers."""

from opdef.kernels.dispatch import use_backend
from opdef.kernels.randomness import seed
from opdef.nn import functional
from opdef.nn.layers import FractionalMaxPool2D, FractionalMaxPool3D, PixelShuffle, PixelUnshuffle

# As PyTorch spells them.
FractionalMaxPool2d, FractionalMaxPool3d = FractionalMaxPool2D, FractionalMaxPool3D

__all__ = [
    "FractionalMaxPool2D",
    "FractionalMaxPool2d",
    "FractionalMaxPool3D",
    "FractionalMaxPool3d",
    "PixelShuffle",
    "PixelUnshuffle",
    "functional",
    "seed",
    "use_backend",
]
