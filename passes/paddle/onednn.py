"""An optional pass, for PIR models that will run with oneDNN.

PIR has two shapes for a convolution's bias, and each is slow somewhere. Paddle's oneDNN passes fuse only
(1, C, 1, 1), and on a batch only (C, 1, 1) stays out of the general broadcasting loop of its plain kernel.
"""

from opdef.passes.paddle.guards import TENSOR, binary
from opdef.rewrite import ANY, Builder, Const, Match, OneOf, Pass, Trigger, Value, rule


def _is_a_narrow_conv_bias(m: Match) -> bool:
    x, bias = m.root.input("X"), m.root.const("Y")
    after_conv = x.producer is not None and "conv" in x.producer.type
    return after_conv and m.model.format == "pir" and x.meta.rank == bias.ndim + 1


@rule(binary("add", TENSOR, Trigger(Const()), ANY, Trigger(OneOf(-1))), when=_is_a_narrow_conv_bias)
def widen_conv_bias(m: Match, new: Builder) -> Value:
    return new.clone(m.root, Y=new.const(m.root.const("Y")[None]))


PASS = Pass("onednn", [widen_conv_bias], "Give biases the shape that Paddle's oneDNN passes fuse.")
