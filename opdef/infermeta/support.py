"""Which Paddle nodes mean what their op's InferMeta function and kernel take them to mean."""

from opdef.graph.conformance import violations
from opdef.graph.ir import Node, Value
from opdef.infermeta.enforce import InvalidArgument
from opdef.registry import PADDLE, PIR, Op

# What Python and NumPy raise when handed attributes or tensors that make no sense together.
MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)

_BLOCKS = {
    (PADDLE, "while"): {"sub_block"},
    (PADDLE, "conditional_block"): {"sub_block"},
    (PIR, "if"): {"then", "else"},
}


def control_flow(node: Node) -> str | None:
    """The node's type, if it is a loop or a branch with the bodies that it should have."""
    return node.type if node.blocks and _BLOCKS.get((node.domain, node.type)) == set(node.blocks) else None


def sizes_are_hints(graph_input: Value) -> bool:
    """Whether the file marks an input's sizes as unchecked. Such models are run at other sizes."""
    return getattr(graph_input.origin, "need_check_feed", True) is False


def obstacles(node: Node, op: Op) -> list[str]:
    """What the node has that its OpDef does not account for, and that could change its result.

    Raises InvalidArgument for an attribute of the wrong type, or with an illegal value.
    """
    found = []
    for violation in violations(node):
        if violation.rule in ("wrong-type", "illegal-value") and violation.kind == "attrs":
            raise InvalidArgument(violation.message)
        if violation.rule.startswith("unknown-"):
            found.append(violation.message)
    for name, harmless in op.inert.items():
        if node.attrs.get(name, harmless) != harmless:
            found.append(f"{name} is {node.attrs[name]!r}, and only {harmless!r} is supported")
    return found
