"""The sum along a diagonal, and its gradient."""

from collections.abc import Sequence

from opdef.kernels.arrays import Array, namespace, on_input_device


@on_input_device
def trace(x: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The two axes go, and the dtype stays. A 2-D input gives the shape (1,)."""
    offset = max(-x.shape[axis1], min(offset, x.shape[axis2]))
    diagonal = x.diagonal(offset, axis1, axis2)
    total: Array = (diagonal[None] if x.ndim == 2 else diagonal).sum(axis=-1, dtype=x.dtype)
    return total


@on_input_device
def trace_grad(
    shape: Sequence[int], out_grad: Array, offset: int = 0, axis1: int = 0, axis2: int = 1
) -> Array:
    """The gradient of an input of `shape`: `out_grad` along the diagonal, and zero elsewhere."""
    xp = namespace(out_grad)
    x_grad: Array = xp.zeros(shape, out_grad.dtype)
    offset = max(-shape[axis1], min(offset, shape[axis2]))
    rows = xp.arange(max(-offset, 0), min(shape[axis1], shape[axis2] - offset))
    xp.moveaxis(x_grad, (axis1, axis2), (0, 1))[rows, rows + offset] = out_grad
    return x_grad
