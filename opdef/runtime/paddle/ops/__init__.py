"""The built-in kernels of Paddle ops. Importing a module registers its kernels.

A kernel runs after its op's InferMeta function, so it trusts its arguments, and its result is cast to the
inferred dtype. It never writes into its inputs, and uses only what NumPy and CuPy both have.
"""

from opdef.runtime.paddle.ops import (  # noqa: F401
    activations,
    creation,
    elementwise,
    indexing,
    layout,
    linalg,
    normalization,
    quantization,
    recurrent,
    reductions,
    regions,
    sampling,
    tensor_arrays,
    windows,
)
