"""A node that no rule understands. It equals only one with the same def items and operands."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opdef.equivalence.proof import folding, rounding
from opdef.equivalence.proof.builder import EFFECT
from opdef.equivalence.proof.nodes import Head
from opdef.equivalence.proof.results import SAME_DRAWS
from opdef.equivalence.proof.terms import Tensor, Term, bits, dtype_name, is_float
from opdef.graph.conformance import is_random
from opdef.graph.ir import Node, Value
from opdef.infermeta.polynomial import symbols
from opdef.infermeta.symbolic import Symbolic

if TYPE_CHECKING:
    from opdef.equivalence.proof.numbering import Need, Numbering


def outputs_of(b: Numbering, node: Node, head: Head) -> list[Tensor]:
    op = node.op
    slots = sorted(_given(b, node).items())
    places = [(slot, value) for slot, held in slots for value in held]
    operands = [_blank(b, b.tensors[v]) if _reads_shape(node, slot) else b.tensors[v] for slot, v in places]
    if op is None or op.schema(node.version) is None:
        b.assume(f"the unknown op {node.type} gives equal results for equal operands")
        unique = False
    else:
        unique = op.side_effects or (op.random and is_random(folding.with_constants(node, b.tensors)))
    if not unique and (results := folding.folded(b, node, head)) is not None:
        return results
    steps = node.has("step") or (node.has("cast", "picks") and _makes_integers(b, node))
    sharp = rounding.sharp_operands(b, node)
    guards = [index for index, (_, value) in enumerate(places) if steps or value in sharp]
    needs: list[Need] = []
    with b.in_loop():
        for _, block in sorted(node.blocks.items()):
            variables = [b.variable(i, None, value.meta.dtype) for i, value in enumerate(block.inputs)]
            outputs, inner = b.block(block, variables)
            operands += outputs
            needs += inner
    if rounding.feeds_magnifier(b, node):
        guards = list(range(len(operands)))
    inputs = tuple((slot, len(held)) for slot, held in slots)
    blocks = tuple((name, len(block.outputs)) for name, block in sorted(node.blocks.items()))
    params = head.key, inputs, blocks, tuple(x.shape for x in operands), bool(node.blocks) and b.loops
    carries = bool(node.blocks) or rounding.carries_elements(b, node)
    args = tuple(x.term for x in operands)
    call = b.terms.make("call", params, args, None, None, carries=carries, guards=tuple(guards))
    if unique:
        call = _occurrence(b, call, node)
    b.need(EFFECT if op and op.side_effects else "runs", call)
    b.adopt(needs, call)
    return _results(b, node, call)


def _reads_shape(node: Node, slot: str) -> bool:
    """By slot, since one value can also fill another, of which the elements matter."""
    slots = node.op.traits.get("reads_shape") if node.op else None
    return slots is not None and (not slots or slot in slots)


def _blank(b: Numbering, x: Tensor) -> Tensor:
    """What stands for an operand of which only the shape and dtype matter."""
    if x.shape is None or x.dtype is None:
        return x
    return b.terms.tensor("blank", None, (), x.dtype)._replace(shape=x.shape)


def _given(b: Numbering, node: Node) -> dict[str, tuple[Value, ...]]:
    """A node's inputs, but for those that only hold what their absence would mean."""
    given = dict(node.inputs)
    for slot in getattr(b.side.part, "ZERO_IF_ABSENT", {}).get(node.type, ()) if node.op else ():
        state = b.tensors[given[slot][0]] if slot in given else None
        source = state and (state.term.args[0] if state.term.op == "view" else state.term)
        if state and source and source.op == "const" and not bits(source.array).any():
            b.need("fits", state.shape, dtype_name(state.dtype), b.tensors[node.input_values[0]].shape)
            del given[slot]
    return given


def _occurrence(b: Numbering, call: Term, node: Node) -> Term:
    """The nth draw of a kind in one model is paired with the nth in the other, and with no other draw."""
    kind = b.reals.of(call), b.loops, node in b.side.live
    b.draws[kind] += 1
    if node.op and node.op.random:
        b.assume(SAME_DRAWS)
    return b.terms.make("occurrence", (b.draws[kind], *kind[1:]), (call,), None, None, carries=True)


def _makes_integers(b: Numbering, node: Node) -> bool:
    known = b.infer(node, "dtypes")
    return any(
        value.users and not is_float(one.dtype) for value, one in zip(node.output_values, known, strict=True)
    )


def _results(b: Numbering, node: Node, call: Term) -> list[Tensor]:
    known = iter(b.infer(node, ("size", b.reals.name(call))))
    outputs = []
    for slot, values in node.outputs.items():
        for index in range(len(values)):
            one = next(known)
            # Only one of the files may declare the dtype of an unknown op's result.
            dtype = b.workspace.dtypes.setdefault((b.reals.of(call), slot, index), one.dtype)
            result = b.terms.tensor("result", (slot, index), (call,), dtype, one.shape, carries=True)
            outputs.append(_contents(b, one) or b.settled(result))
    return outputs


def _contents(b: Numbering, known: Symbolic) -> Tensor | None:
    """A result whose elements `sizes` can tell from sizes alone."""
    if known.values is None or known.dtype is None or known.shape is None:
        return None
    if not all(atom.is_size and b.case.has(atom) for atom in symbols(*known.values)):
        return None
    return Tensor(b.vector(known.values, known.dtype).term, known.shape)
