"""Everything that a pass is written with: constraints, guards, rules, the builder and the pass manager."""

from opdef.graph import Value
from opdef.rewrite.builder import Builder
from opdef.rewrite.constraints import ABSENT, ANY, Constraint, Context, Satisfies, Trigger, kept
from opdef.rewrite.errors import GuardError, PassError, Refuse
from opdef.rewrite.guard import AnyOp, OpCompat
from opdef.rewrite.manager import Outcome, Refusal, Rewrite, apply_passes
from opdef.rewrite.matcher import Match, Where
from opdef.rewrite.rules import Pass, Rule, rule
from opdef.rewrite.tensor_constraints import FLOATS, PRIVATE, UNUSED, Const, Filled, Same, Tensor
from opdef.rewrite.value_constraints import DEFAULT, KNOWN, Each, IsType, Matches, Near, Number, OneOf
from opdef.rewrite.verdict import Reason, Verdict
from opdef.rewrite.view import NodeView

__all__ = [
    "ABSENT", "ANY", "DEFAULT", "FLOATS", "KNOWN", "PRIVATE", "UNUSED", "AnyOp", "Builder", "Const",
    "Constraint", "Context", "Each", "Filled", "GuardError", "IsType", "Match", "Matches", "Near", "NodeView",
    "Number",
    "OneOf", "OpCompat", "Outcome", "Pass", "PassError", "Reason", "Refusal", "Refuse", "Rewrite", "Rule",
    "Same", "Satisfies", "Tensor", "Trigger", "Value", "Verdict", "Where", "apply_passes", "kept", "rule",
]  # fmt: skip
