"""Gemm takes in the addition after a matrix product, and the transpositions before it."""

from opdef.passes.common.affine import refuse_huge_offsets
from opdef.passes.common.constraints import BroadcastsInto
from opdef.passes.onnx.guards import (
    binary,
    opset,
    permutation,
    regrouped,
    regrouping,
    reshape,
    source,
    transpose,
)
from opdef.rewrite import (
    ABSENT,
    ANY,
    FLOATS,
    PRIVATE,
    Builder,
    Const,
    Match,
    OneOf,
    OpCompat,
    Pass,
    Satisfies,
    Tensor,
    Trigger,
    Value,
    Where,
    kept,
    rule,
)

# Engines turn a dequantised MatMul into an integer one, but not every Gemm.
PLAIN = Satisfies(
    "a tensor that is not dequantised", lambda x: not (x.producer and x.producer.has("dequantize"))
)
# onnxruntime has MatMul for integers, but no Gemm.
MATRIX = Trigger(Tensor(rank=2)) & Tensor(dtype=FLOATS) & PLAIN

matmul = OpCompat("MatMul", inputs={"A": MATRIX, "B": MATRIX}, outputs={"Y": PRIVATE})
gemm = OpCompat(
    "Gemm",
    inputs={"A": Tensor(), "B": Tensor(), "C": Trigger(ABSENT)},
    attrs=kept("alpha", "transA", "transB") | {"beta": ANY},
    outputs={"Y": PRIVATE},
)


@rule(
    binary("Add", matmul["Y"] | gemm["Y"], BroadcastsInto("A"), ANY),
    when=lambda m: m.root.input("A") is not m.root.input("B"),  # or the product would be computed twice
    rounds=True,
)
def fuse_matmul_add(m: Match, new: Builder) -> Value:
    addend = m.root.input("B")
    if addend.const is not None and addend.const.dtype.kind == "f":
        refuse_huge_offsets(addend.const.dtype, addend.const)
    if gemm in m:
        return new.clone(m[gemm], C=addend, beta=None)
    return new.op("Gemm", {"A": m[matmul].input("A"), "B": m[matmul].input("B"), "C": addend})


swap = transpose(result=PRIVATE)
SWAPS = Where("the Transpose swaps the two axes", lambda m: permutation(m[swap]) == [1, 0])

any_matmul = matmul.add_output("Y", ANY)
any_gemm = OpCompat(
    "Gemm",
    inputs={"A": Tensor(), "B": Tensor(), "C": ANY},
    attrs=kept("alpha", "beta") | dict.fromkeys(("transA", "transB"), OneOf(0, 1)),
    outputs={"Y": ANY},
)


def _needs_no_addend(m: Match) -> bool:
    return opset(m) >= 11


# A flag selects another kernel, which may add up in another order.
@rule(any_gemm.add_input("A", swap["transposed"]), SWAPS, rounds=True)
def fuse_transposed_a_gemm(m: Match, new: Builder) -> Value:
    return new.clone(m.root, A=m[swap].input("data"), transA=1 - m.root.attr("transA"))


@rule(any_matmul.add_input("A", swap["transposed"] & MATRIX), SWAPS, when=_needs_no_addend, rounds=True)
def fuse_transposed_a_matmul(m: Match, new: Builder) -> Value:
    return new.op("Gemm", {"A": m[swap].input("data"), "B": m.root.input("B")}, {"transA": 1})


@rule(any_gemm.add_input("B", swap["transposed"]), SWAPS, rounds=True)
def fuse_transposed_b_gemm(m: Match, new: Builder) -> Value:
    return new.clone(m.root, B=m[swap].input("data"), transB=1 - m.root.attr("transB"))


@rule(any_matmul.add_input("B", swap["transposed"] & MATRIX), SWAPS, when=_needs_no_addend, rounds=True)
def fuse_transposed_b_matmul(m: Match, new: Builder) -> Value:
    return new.op("Gemm", {"A": m.root.input("A"), "B": m[swap].input("data")}, {"transB": 1})


WEIGHTS, BIAS = Trigger(Const(rank=2, dtype=FLOATS)), Trigger(Const(rank=1))

flattened = regrouping(Trigger(Tensor(rank=range(3, 10))), Trigger(PRIVATE))
flat_layer = OpCompat(
    "Gemm",
    inputs={"A": regrouped(flattened), "B": WEIGHTS, "C": BIAS},
    attrs=dict.fromkeys(("alpha", "beta"), Trigger(OneOf(1)))
    | dict.fromkeys(("transA", "transB"), Trigger(OneOf(0))),
    outputs={"Y": PRIVATE},
)


def _restores_rows(m: Match) -> bool:
    inputs, outputs = m[flat_layer].const("B").shape
    before, after = m.sizes[source(m[flattened])].shape, m.sizes[m.root.output()].shape
    return before is not None and before[-1] == inputs > 0 and after == (*before[:-1], outputs)


@rule(reshape(flat_layer["Y"]), when=_restores_rows, rounds=True)
def unflatten_gemm(m: Match, new: Builder) -> Value:
    refuse_huge_offsets(m[flat_layer].const("B").dtype, m[flat_layer].const("C"))
    product = new.op("MatMul", {"A": source(m[flattened]), "B": m[flat_layer].input("B")})
    return new.op("Add", {"A": product, "B": m[flat_layer].input("C")})


PASSES = (
    Pass("matmul_add", [fuse_matmul_add], "Fuse a product of matrices and an Add into Gemm."),
    Pass("gemm_reshape", [unflatten_gemm], "Write a Gemm between two reshapes as MatMul and Add."),
    Pass(
        "transpose_matmul",
        [fuse_transposed_a_gemm, fuse_transposed_a_matmul, fuse_transposed_b_gemm, fuse_transposed_b_matmul],
        "Fold the Transpose of a matrix into the product that uses it.",
    ),
)
