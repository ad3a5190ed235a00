"""The sum along a diagonal."""

from numpy.typing import ArrayLike

from opdef.graph.meta import MetaTensor
from opdef.infermeta import unary
from opdef.infermeta.enforce import enforce
from opdef.kernels import trace as kernels
from opdef.kernels.arrays import Array, on_input_device
from opdef.nn.arguments import gradient, numbers


def trace(x: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None) -> Array:
    """Sum the diagonal `offset` above the main one, across two axes. A 2-D input gives the shape (1,)."""
    x = numbers("x", x, "iufc")
    unary.trace(MetaTensor.of(x), offset, axis1, axis2)
    return kernels.trace(x, offset, axis1, axis2)


@on_input_device
def trace_grad(x: ArrayLike, out_grad: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The gradient of `x`: `out_grad` along the diagonal, and zero elsewhere."""
    x = numbers("x", x, "iufc")
    out_grad, shape = gradient(x, out_grad), unary.trace(MetaTensor.of(x), offset, axis1, axis2).shape
    enforce(out_grad.shape == shape, f"out_grad must have the shape {shape}, but got {out_grad.shape}")
    return kernels.trace_grad(x.shape, out_grad, offset, axis1, axis2)
