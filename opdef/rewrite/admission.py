"""The checks that every guard makes first: the node must keep to its OpDef, at a known version."""

from collections.abc import Iterator

from opdef.graph import Node
from opdef.graph.conformance import violations
from opdef.registry import Op
from opdef.rewrite.constraints import show
from opdef.rewrite.value_constraints import equal
from opdef.rewrite.verdict import Reason


def objections(node: Node, op: Op) -> Iterator[Reason]:
    if op.schema(node.version) is None:
        yield Reason.at(
            node, f"versions {op.schemas[0].since} to {op.newest}", "its version", str(node.version)
        )
        return
    for name in op.inert.keys() & node.attrs.keys():
        if not equal(node.attrs[name], op.inert[name]):
            yield Reason.at(node, show(op.inert[name]), name, show(node.attrs[name]))
    for violation in violations(node):
        if violation.rule == "unknown-attribute" and violation.item and violation.item in node.attrs:
            value = show(node.attrs[violation.item])
            yield Reason.at(node, "only attributes that the registry lists", violation.item, value)
        else:
            yield Reason.at(node, violation.message, violation.item or "")


def is_pure(node: Node) -> bool:
    """Whether the node does nothing but give its outputs, so that it may go once they are unused."""
    op = node.op
    return (
        op is not None
        and not op.side_effects
        and op.schema(node.version) is not None
        and all(is_pure(inner) for block in node.blocks.values() for inner in block)
    )
