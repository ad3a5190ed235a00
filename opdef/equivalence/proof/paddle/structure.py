"""Paddle's branches and loops, in the forms of both formats."""

from opdef.equivalence.proof import control
from opdef.equivalence.proof.builder import check, kind
from opdef.equivalence.proof.numbering import Numbering
from opdef.equivalence.proof.paddle.table import rule
from opdef.equivalence.proof.terms import Tensor
from opdef.graph.ir import Graph


@rule("pir::if", dtypes="*", ignores="else")  # a keyword cannot name a parameter, so it is read below
def if_(b: Numbering, cond: Tensor, then: Graph) -> list[Tensor]:
    return control.branch(b, cond, then, b.node.blocks["else"])


@rule("conditional_block", dtypes="*")
def conditional_block(
    b: Numbering, cond: list[Tensor], input: list[Tensor] | None, sub_block: Graph, is_scalar_condition: bool
) -> list[Tensor]:
    """An output keeps its earlier value, if it has one, when the block does not run."""
    check(is_scalar_condition and len(cond) == 1)
    earlier = [*(input or ()), *[control.unset(b)] * (len(sub_block.outputs) - len(input or ()))]
    if control.decided(cond[0]) is False:
        return earlier
    pairs = zip(control.when(b, cond[0], True, sub_block), earlier, strict=True)
    return [control.choice(b, cond[0], *pair) for pair in pairs]


@rule("select_input", dtypes="*")
def select_input(b: Numbering, x: list[Tensor], mask: Tensor) -> Tensor:
    check(len(x) == 2 and kind(mask) == "i" and mask.term.size == 1)
    if mask.is_const:
        check(mask.array.item() in (0, 1))
        return x[int(mask.array.item())]
    check(mask.term.op == "cast")
    return control.choice(b, Tensor(mask.term.args[0], mask.shape), x[1], x[0])


@rule("while", dtypes="*")
def while_(b: Numbering, x: list[Tensor] | None, condition: list[Tensor], sub_block: Graph) -> list[Tensor]:
    outputs = b.node.outputs.get("Out", ())
    check(len(outputs) == len(x or ()) == len(sub_block.inputs) == len(sub_block.outputs) - 1)
    # A .pdmodel also carries its condition, which nothing need read.
    carried = zip(x or (), sub_block.inputs, outputs, strict=True)
    initial = [start if inner.users or outer.users else None for start, inner, outer in carried]
    return control.loop(b, sub_block, condition, [], initial)
