"""Having an engine compute a node that no rule covers, when its operands are constant."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from opdef import runtime
from opdef.equivalence.proof.cases import Reach
from opdef.equivalence.proof.nodes import Head
from opdef.equivalence.proof.terms import Tensor, Terms, count, is_static
from opdef.errors import OpdefError
from opdef.graph.ir import Graph, Node, Value, Weight, reads
from opdef.graph.meta import MetaTensor
from opdef.infermeta.symbolic import Symbolic

if TYPE_CHECKING:
    from opdef.equivalence.proof.numbering import Numbering

_MAX_WORK = 1 << 30  # about how many operations an engine is asked to spend on one constant


def folded(b: Numbering, node: Node, head: Head) -> list[Tensor] | None:
    """The node's outputs as constants, if they can be had."""
    if head.schema is None or not is_foldable(b):
        return None
    operands = [b.tensors[value] for value in reads(node)]
    used = tuple(bool(value.users) for value in node.output_values)
    key = node if node.blocks else head.key, tuple(node.inputs), tuple(node.outputs), used, *operands
    if key not in b.workspace.evaluated:
        cheap = node.blocks or _is_cheap(node, operands, b.infer(node, "constant"), b.terms)
        b.workspace.evaluated[key] = _evaluated(b, node) if cheap else None
    if b.workspace.evaluated[key] and (node.has("layout") or all(x.term.size for x in operands)):
        # Constants may be computed by a shortcut that accepts operands which the engine would refuse.
        b.need("accepted", head.key, tuple(node.inputs), *operands)
    return b.workspace.evaluated[key]


def is_foldable(b: Numbering) -> bool:
    """Whether the node's operands are constant. A loop may take long, so it is a last resort."""
    node = b.node
    if not all(b.tensors[value].is_const for value in node.input_values):
        return False
    if not node.blocks:
        return True
    inner = [one.op for block in node.blocks.values() for one in block.walk()]
    if any(op is None or op.random or op.side_effects for op in inner):
        return False
    if not all(b.tensors[value].is_const for value in reads(node)):
        return False
    if b.case.reach < Reach.ALL:
        b.case.wanted = b.case.wanted or Reach.ALL
    return b.case.reach == Reach.ALL


def _evaluated(b: Numbering, node: Node) -> list[Tensor] | None:
    try:
        arrays = runtime.evaluate(with_constants(node, b.tensors), b.side.model)
    except OpdefError:
        return None
    if any(array is None and value.users for array, value in zip(arrays, node.output_values, strict=True)):
        return None
    outputs = [b.settled(None if array is None else b.terms.computed(array)) for array in arrays]
    if not node.has("layout", "constant", "cast"):
        b.terms.rounded.update(x.term for x in outputs)
    return outputs


def _is_cheap(node: Node, operands: list[Tensor], results: list[Symbolic], terms: Terms) -> bool:
    """Whether a node with constant operands can be computed in little time and memory."""
    arrays = [x.term.array for x in operands]
    largest = max((array.size for array in arrays), default=1)
    if not all(is_static(one.shape) for one in results):
        return node.has("step") and terms.affords(16 * largest)
    size: Any = sum(count(one.dims) for one in results)
    text = sum(len(one) for array in arrays if array.dtype.hasobject for one in array.flat)
    if node.has("elementwise", "layout", "dequantize", "quantize", "reduction", "normalization"):
        each = 1
    elif node.has("product"):
        each = max((length for x in operands for length in x.array.shape), default=1) >> 6
    else:
        each = largest
    return terms.affords(size) and terms.affords(text * size) and size * each <= _MAX_WORK


def with_constants(node: Node, tensors: Mapping[Value, Tensor]) -> Node:
    """A copy of the node, in a graph of its own, in which each operand that is constant is a weight."""
    twins = {}
    for value in reads(node):
        twins[value] = twin = Value(value.name)
        if tensors[value].is_const:
            array = np.asarray(tensors[value].array, order="C")
            twin.meta, twin.weight = MetaTensor.of(array), Weight(array)
    inputs = {slot: tuple(twins[value] for value in values) for slot, values in node.inputs.items()}
    outputs = {slot: tuple(Value(v.name, v.meta) for v in values) for slot, values in node.outputs.items()}
    blocks = {name: block.copy(twins) for name, block in node.blocks.items()}
    return Graph().add(node.rewired(inputs, outputs, blocks))
