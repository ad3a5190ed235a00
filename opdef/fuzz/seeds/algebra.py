"""Starting graphs of plain arithmetic, which read the same in both dialects."""

from collections.abc import Callable

import numpy as np

from opdef.fuzz.seeds.sketch import Expr, Sketches, WithUnused, const, w, x


def graphs(relu: Callable[[Expr], Expr]) -> Sketches:
    a, b = x(2, 4, 4), x(2, 4, 4)
    inner = relu(a)
    # Some tools keep an op that makes a graph output or reads a graph input, so these stand in the middle.
    yield "add_zero", relu(inner + 0.0)
    yield "sub_zero", (inner - 0.0) * b
    yield "mul_one", (a + b) * 1.0 - b
    yield "div_one", (a + b) / 1.0 - b
    yield "pow_one", (a + b) ** 1.0 - b
    yield "add_zeros", (const(np.zeros(4), "float32") + a * b) * b
    yield "mul_ones", const(np.ones((4, 4)), "float32") * (a + b) - b
    yield "mul_zero", a * 0.0 + b
    yield "add_add", a + w(4) + w(4)
    yield "add_sub", a + w(4) - w(4)
    yield "mul_mul", a * w(4) * w(4)
    yield "mul_div", a * 1.5 / 2.5
    yield "mul_add_mul_add", (a * w(4) + w(4)) * w(4) + w(4)
    yield "div_constant", a / 4.0
    yield "reciprocal_mul", 1.0 / (a * a + 0.5) * b
    yield "square", a**2.0
    yield "fold_constants", a + w(4) * w(4, 4)
    yield "common_subexpression", (a + b) * (a + b)
    yield "common_subexpression_constants", (a - 1.5) * (a - 1.5)
    yield "common_subexpression_outputs", [a * b, a * b]
    yield "duplicate_weights", a * const([0.5, 1.5, -2.0, 3.0]) + const([0.5, 1.5, -2.0, 3.0])
    yield "dead_code", WithUnused(inner + b, unused=inner * w(4))
