"""Replacing an If whose condition is constant by the branch that runs."""

from opdef.passes.common.branches import inline_branch
from opdef.passes.common.constraints import CONSTANT, SINGLE
from opdef.rewrite import ANY, Builder, Match, OpCompat, Pass, Value, rule

branch = OpCompat(
    "If",
    inputs={"cond": CONSTANT & SINGLE},
    attrs={"then_branch": ANY, "else_branch": ANY},
    outputs={"outputs": ANY},
)


@rule(branch)
def inline_constant_if(m: Match, new: Builder) -> dict[Value, Value]:
    return inline_branch(m, new, "then_branch" if m.root.const("cond").item() else "else_branch")


PASSES = (Pass("constant_if", [inline_constant_if], "Replace an If on a constant by the branch that runs."),)
