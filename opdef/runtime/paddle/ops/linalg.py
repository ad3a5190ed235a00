"""Matrix products."""

import math
from typing import Any

from opdef.graph.meta import Array, MetaTensor
from opdef.kernels import trace
from opdef.kernels.arrays import namespace
from opdef.runtime.dispatch import built_in
from opdef.runtime.paddle.ops.creation import dims


@built_in("matmul_v2 bmm")
def matmul(x: Array, y: Array, trans_x: bool = False, trans_y: bool = False) -> Any:
    x = x.swapaxes(-1, -2) if trans_x and x.ndim > 1 else x
    y = y.swapaxes(-1, -2) if trans_y and y.ndim > 1 else y
    if x.ndim > 2 and y.ndim == 2:  # one large product is faster than many small ones
        return (_matrix(x, x.ndim - 1) @ y).reshape(*x.shape[:-1], y.shape[1])
    return x @ y


@built_in("matmul", head_number=1)
def matmul_v1(x: Array, y: Array, transpose_x: bool, transpose_y: bool, alpha: float) -> Any:
    product = matmul(x, y, transpose_x, transpose_y)
    return product if alpha == 1 else product * alpha


@built_in("mv")
def mv(x: Array, vec: Array) -> Any:
    return x @ vec


@built_in("dot")
def dot(x: Array, y: Array) -> Any:
    return (x * y).sum(-1)


def _matrix(x: Array, row_axes: int) -> Array:
    return x.reshape(math.prod(x.shape[:row_axes]), math.prod(x.shape[row_axes:]))


@built_in("mul")
def mul(x: Array, y: Array, x_num_col_dims: int, y_num_col_dims: int, out: MetaTensor) -> Any:
    return (_matrix(x, x_num_col_dims) @ _matrix(y, y_num_col_dims)).reshape(dims(out))


@built_in("fc", padding_weights=False)
def fc(
    x: Array, w: Array, bias: Array | None, in_num_col_dims: int, activation_type: str, out: MetaTensor
) -> Any:
    result = mul(x, w, in_num_col_dims, 1, out)
    if bias is not None:
        result += bias.reshape(-1)
    return namespace(x).maximum(result, 0) if activation_type == "relu" else result


@built_in("linear_v2")
def linear(x: Array, weight: Array, bias: Array, transpose_weight: bool) -> Any:
    return matmul(x, weight, trans_y=transpose_weight) + bias


@built_in("addmm baddbmm")
def addmm(input: Array, X: Array, y: Array, beta: float, alpha: float) -> Any:
    return beta * input + alpha * (X @ y)


@built_in("einsum")
def einsum(operands: list[Array], equation: str) -> Any:
    return namespace(operands[0]).einsum(equation, *operands, optimize=True)


@built_in("trace")
def trace_op(x: Array, offset: int, axis1: int, axis2: int, out: MetaTensor) -> Array:
    return trace.trace(x, offset, axis1, axis2).reshape(dims(out))
