"""Replacing an If whose condition is constant by the branch that runs."""

from opdef.passes.onnx.guards import CONSTANT, SINGLE
from opdef.rewrite import ANY, Builder, Match, OpCompat, Pass, Value, Where, rule

branch = OpCompat(
    "If",
    inputs={"cond": CONSTANT & SINGLE},
    attrs={"then_branch": ANY, "else_branch": ANY},
    outputs={"outputs": ANY},
)


def _taken(m: Match) -> str:
    return "then_branch" if m.root.const("cond").item() else "else_branch"


def _gives_every_output(m: Match) -> bool:
    return len(m.root.node.blocks[_taken(m)].outputs) == len(m.root.node.output_values)


@rule(branch, Where("the branch has as many outputs as the If", _gives_every_output))
def inline_constant_if(m: Match, new: Builder) -> dict[Value, Value]:
    pairs = zip(m.root.node.output_values, new.inline(m.root, _taken(m)), strict=True)
    return {output: result for output, result in pairs if output.users}


PASSES = (Pass("constant_if", [inline_constant_if], "Replace an If on a constant by the branch that runs."),)
