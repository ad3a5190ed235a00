"""The symbolic sizes of ONNX ops, as onnxruntime computes them where the standard leaves room."""

from opdef.graph.onnx.signature import signature
from opdef.infermeta.onnx.sizes import arithmetic, contrib, flow, layers, layout, windows  # noqa: F401
from opdef.infermeta.onnx.sizes.sequences import declared
from opdef.infermeta.onnx.sizes.table import RULES
from opdef.infermeta.symbolic import Call, Symbolic, Unknown

__all__ = ["declared", "infer"]


def infer(call: Call) -> list[Symbolic | None] | None:
    """One result for each of the node's outputs, or None where no rule gives it."""
    node, op = call.node, call.node.op
    rule = RULES.get((node.domain, node.type))
    if op is not None:
        schema = op.schema(node.version)
        if schema is None or any(("attrs", name) not in schema.items for name in (*node.attrs, *node.blocks)):
            raise Unknown  # a later opset, or an attribute that no rule knows, could mean anything
        rule = rule or (arithmetic.elementwise if node.has("elementwise") else None)
    if rule is None:
        return None
    slots = signature(node.domain, node.type, node.version)
    operands = [value and call.tensor(value) for value in slots.inputs.flatten(node.inputs)]
    results = rule(call, *operands)
    given = [results] if isinstance(results, Symbolic) else list(results)
    outputs = enumerate(slots.outputs.flatten(node.outputs))
    return [given[at] if at < len(given) else None for at, value in outputs if value is not None]
