"""Which ops pass a rounding error on, and which magnify it, as the prover needs to know of any node."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opdef.equivalence.proof.terms import is_float
from opdef.graph.ir import Node, Value
from opdef.graph.sensitivity import magnifier

if TYPE_CHECKING:
    from opdef.equivalence.proof.numbering import Numbering


def carries_elements(b: Numbering, node: Node) -> bool:
    """Whether an element of an operand, with its rounding error, can reach the result on its own."""
    return node.has("elementwise", "layout") or _picks(b, node)


def _picks(b: Numbering, node: Node) -> bool:
    """Whether it chooses among its operands' elements, and is no mere change of layout."""
    chooses = node.has("selects", "picks", "indexed") or node.type in getattr(b.side.part, "PICKS", ())
    return chooses and not node.has("layout")


def _rounds_down(b: Numbering, node: Node) -> list[Value]:
    """The operands from which the node takes a whole number."""
    slots = getattr(b.side.part, "ROUNDED_DOWN", {}).get(node.type, ())
    return [value for slot in slots for value in node.inputs.get(slot, ())]


def sharp_operands(b: Numbering, node: Node) -> list[Value]:
    """Those in which a change of rounding matters, if the node is no step in all of them."""
    return [*node.operands("singular"), *_rounds_down(b, node)]


def feeds_magnifier(b: Numbering, node: Node) -> bool:
    """Whether a value that the node hands to a block flows into a step or singular op."""
    inputs = [value for block in node.blocks.values() for value in block.inputs]
    for inner in (one for block in node.blocks.values() if block.inputs for one in block.walk()):
        if not all(value in b.tensors and b.tensors[value].is_const for value in _rounds_down(b, inner)):
            return True
        if _picks(b, inner):  # `magnifier` stops at some of these
            inputs += inner.output_values
    dtypes = {value: b.tensors[value].dtype for value in inputs if value in b.tensors}
    floats = (value for value, dtype in dtypes.items() if dtype is None or is_float(dtype))
    return any(magnifier(value, b.workspace.magnifiers) for value in floats)
