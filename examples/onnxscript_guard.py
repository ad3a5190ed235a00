"""Keep your own rewriter, and borrow opdef's guards: an onnxscript rule that folds Pad into Conv.

    python examples/onnxscript_guard.py

The rule's body knows nothing of Pad's mode, value or axes. The guards must answer for them, and for any item
that a later opset adds, so the body only ever sees the case that it was written for.
"""

import onnx
from onnxscript import ir, rewriter
from onnxscript.rewriter import pattern

import opdef
from opdef.graph import MetaTensor
from opdef.rewrite import ABSENT, ANY, Const, Each, Filled, Number, OneOf, OpCompat, Satisfies, Tensor, kept

SPATIAL = Satisfies(
    "pads of height and width alone",
    lambda pads: pads.const.size == 8 and not pads.const[[0, 1, 4, 5]].any(),
)

GUARDS = {
    "Pad": OpCompat(
        "Pad",
        inputs={
            "data": Tensor(rank=4),
            "axes": ABSENT,
            "pads": Const(rank=1) & Each(Number(at_least=0)) & SPATIAL,
            "constant_value": ABSENT | Filled(0),
        },
        attrs={"mode": OneOf("constant")},
        outputs={"output": ANY},  # onnxscript itself sees to it that nothing else uses this
        since=11,
    ),
    "Conv": OpCompat(
        "Conv",
        inputs={"X": Tensor(), "W": Tensor(), "B": ANY},
        attrs={"auto_pad": OneOf("NOTSET"), "pads": ABSENT}
        | kept("dilations", "group", "kernel_shape", "strides"),
        outputs={"Y": ANY},
    ),
}


def facts(node):
    """What a bare NodeProto does not say: the data of its constants, and the ranks of its other inputs."""
    known = {}
    for value in filter(None, node.inputs):
        if value.const_value is not None and not value.is_graph_input():
            known[value.name] = value.const_value.numpy()
        elif value.shape is not None:
            known[value.name] = MetaTensor([None] * value.shape.rank())
    return known


class FoldPad(pattern.RewriteRuleClassBase):
    def pattern(self, op, x, pads):
        rest = {"_allow_other_inputs": True, "_allow_other_attributes": True}
        return op.Conv(op.Pad(x, pads, **rest), _outputs=["y"], **rest)

    def check(self, context, **_):
        for node in context.nodes:
            opset = context.model.opset_imports[""]
            verdict = GUARDS[node.op_type].judge(ir.to_proto(node), version=opset, known=facts(node))
            if not verdict:
                print(f"left {node.op_type} alone: {verdict.reasons[0].cause}")
                return False
        return True

    def rewrite(self, op, x, pads, y):
        conv = y.producer()
        margins = pads.const_value.numpy()[[2, 3, 6, 7]].tolist()
        return op.Conv(x, *conv.inputs[1:], pads=margins, **conv.attributes)


def fold_pads(model):
    return rewriter.rewrite(model, [FoldPad.rule()])


MODEL = """
<ir_version: 10, opset_import: ["": 18]>
example (float[1,1,4,4] x) => (float[1,1,5,5] zeros, float[1,1,5,5] mirrored)
<int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}, float[1,1,2,2] w = {1, -2, 3, 4}, float half = {0.5}>
{
    a = Pad(x, pads)
    zeros = Conv(a, w)
    b = Pad<mode = "reflect">(x, pads)
    c = Conv(b, w)
    mirrored = Mul(c, half)
}
"""


def main():
    original = onnx.parser.parse_model(MODEL)
    rewritten = fold_pads(original)
    print("onnxscript:", *(node.op_type for node in rewritten.graph.node))

    # opdef takes a ModelProto as it is, to check another tool's work or to carry on from it.
    print("agrees:", opdef.verify(opdef.load(original), opdef.load(rewritten)).ok)
    print("opdef:", *(node.type for node in opdef.optimize(rewritten).model.graph))


if __name__ == "__main__":
    main()
