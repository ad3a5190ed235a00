"""Computing the query, key and value of an attention layer in one product."""

from collections.abc import Sequence

import numpy as np

from opdef.graph.meta import Array
from opdef.passes.common.constraints import RANKED
from opdef.passes.onnx.guards import binary
from opdef.passes.onnx.matmul import PLAIN
from opdef.rewrite import (
    ANY,
    FLOATS,
    Builder,
    Const,
    Match,
    NodeView,
    OpCompat,
    Pass,
    Same,
    Satisfies,
    Trigger,
    Value,
    rule,
)

MAX_ELEMENTS = 1 << 21  # joining larger matrices takes much memory, and the calls that it saves cost nothing
# The Split copies the result. Beside the product, that is cheap only for long rows or a small input.
MIN_DEPTH, SMALL_INPUT = 128, 1 << 14

OWN = Satisfies(
    f"a matrix of at most {MAX_ELEMENTS:,} elements that no other node uses",
    lambda weights: len(weights.users) == 1 and 0 < weights.meta.size <= MAX_ELEMENTS,
)

x = Same("x", Trigger(RANKED & PLAIN))
products = [
    OpCompat("MatMul", inputs={"A": x, "B": Trigger(Const(rank=2, dtype=FLOATS) & OWN)}, outputs={"Y": ANY})
    for _ in "qkv"
]
sums = [binary("Add", product["Y"], Trigger(Const(rank=1)), ANY) for product in products]


def _joined(m: Match, new: Builder, biases: Sequence[Array] = ()) -> list[Value]:
    weights = [m[product].const("B") for product in products]
    y = new.op("MatMul", {"A": m[x], "B": np.concatenate(weights, 1)})
    if biases:
        y = new.op("Add", {"A": y, "B": np.concatenate(biases)})
    inputs, axis = {"input": y, "split": [one.shape[1] for one in weights]}, (m[x].meta.rank or 1) - 1
    return new.node("Split", inputs, {"axis": axis}, {"outputs": len(weights)}).output_values


def _sum(product: NodeView) -> Value | None:
    """The sum, if all that happens to the product is that a number is added to each column."""
    result, columns = product.output(), product.const("B").shape[1:]
    if len(result.users) != 1 or (user := next(iter(result.users))).type != "Add":
        return None
    is_bias = any(one is not result and one.meta.shape == columns for one in user.input_values)
    return user.output_values[0] if is_bias else None


def _are_joinable(m: Match, with_bias: bool) -> bool:
    """A product that is split already stays, or each further one would add a level of copying."""
    views = [m[product] for product in products]
    is_split = any(user.type == "Split" for view in views for user in (_sum(view) or view.output()).users)
    size = m[x].meta.size
    is_cheap = len(views[0].const("B")) >= MIN_DEPTH or (size is not None and size <= SMALL_INPUT)
    return is_cheap and not is_split and all(map(_sum, views)) == with_bias


@rule(*sums, when=lambda m: _are_joinable(m, with_bias=True), rounds=True)
def fuse_qkv_with_bias(m: Match, new: Builder) -> list[Value]:
    return _joined(m, new, [m[one].const("B") for one in sums])


@rule(*products, when=lambda m: _are_joinable(m, with_bias=False), rounds=True)
def fuse_qkv(m: Match, new: Builder) -> list[Value]:
    return _joined(m, new)


PASSES = (
    Pass("qkv", [fuse_qkv_with_bias, fuse_qkv], "Join three products of one tensor into one and a Split."),
)
