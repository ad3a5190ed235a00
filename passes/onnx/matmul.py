"""Gemm takes in the addition after a matrix product, and the transpositions before it."""

from opdef.passes.algebra import broadcasts_into
from opdef.passes.onnx.guards import binary, opset, permutation, transpose
from opdef.rewrite import (
    ABSENT,
    ANY,
    FLOATS,
    PRIVATE,
    Builder,
    Match,
    OneOf,
    OpCompat,
    Pass,
    Rule,
    Tensor,
    Trigger,
    Value,
    Where,
    kept,
    rule,
)

# onnxruntime has MatMul for integers, but no Gemm.
MATRIX = Trigger(Tensor(rank=2)) & Tensor(dtype=FLOATS)

matmul = OpCompat("MatMul", inputs={"A": MATRIX, "B": MATRIX}, outputs={"Y": PRIVATE})
gemm = OpCompat(
    "Gemm",
    inputs={"A": Tensor(), "B": Tensor(), "C": Trigger(ABSENT)},
    attrs=kept("alpha", "transA", "transB") | {"beta": ANY},
    outputs={"Y": PRIVATE},
)


@rule(
    binary("Add", matmul["Y"] | gemm["Y"], Tensor(), ANY),
    Where(
        "the addend does not grow the product",
        lambda m: broadcasts_into(m.root.input("B").meta.shape, m.root.input("A").meta.shape),
    ),
    when=lambda m: m.root.input("A") is not m.root.input("B"),  # or the product would be computed twice
)
def fuse_matmul_add(m: Match, new: Builder) -> Value:
    if gemm in m:
        return new.clone(m[gemm], C=m.root.input("B"), beta=None)
    return new.op("Gemm", {"A": m[matmul].input("A"), "B": m[matmul].input("B"), "C": m.root.input("B")})


def _transposed_operand_rules(slot: str) -> list[Rule]:
    flag, swap = f"trans{slot}", transpose(result=PRIVATE)
    swaps = (Where("the Transpose swaps the two axes", lambda m: permutation(m[swap]) == [1, 0]),)

    def into_gemm(m: Match, new: Builder) -> Value:
        return new.clone(m.root, **{slot: m[swap].input("data"), flag: 1 - m.root.attr(flag)})

    def into_matmul(m: Match, new: Builder) -> Value:
        operands = {"A": m.root.input("A"), "B": m.root.input("B"), slot: m[swap].input("data")}
        return new.op("Gemm", operands, {flag: 1})

    any_gemm = gemm.add_input("C", ANY).add_output("Y", ANY).add_attr(flag, OneOf(0, 1))
    gemm_root = any_gemm.add_input(slot, swap["transposed"])
    matmul_root = matmul.add_output("Y", ANY).add_input(slot, swap["transposed"] & MATRIX)
    return [
        Rule(f"fuse_transposed_{slot.lower()}_gemm", gemm_root, into_gemm, swaps),
        # Before opset 11 a Gemm needs an addend.
        Rule(
            f"fuse_transposed_{slot.lower()}_matmul",
            matmul_root,
            into_matmul,
            swaps,
            lambda m: opset(m) >= 11,
        ),
    ]


PASSES = (
    Pass("matmul_add", [fuse_matmul_add], "Fuse a product of matrices and an Add into Gemm."),
    Pass(
        "transpose_matmul",
        [*_transposed_operand_rules("A"), *_transposed_operand_rules("B")],
        "Fold the Transpose of a matrix into the product that uses it.",
    ),
)
