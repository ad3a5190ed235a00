"""Ops that compute `x * gain + offset` with constants, and the chain of them that follows a layer."""

from dataclasses import dataclass

import numpy as np

from opdef.graph.meta import Array
from opdef.passes.common.affine import Affine, narrow
from opdef.passes.common.constraints import VECTOR
from opdef.passes.paddle.guards import (
    fits_attribute,
    ignored,
    is_in_order,
    placed_constant,
    scale,
    unary,
    with_constant,
)
from opdef.rewrite import (
    ABSENT,
    ANY,
    FLOATS,
    KNOWN,
    UNUSED,
    Builder,
    Constraint,
    Match,
    NodeView,
    Number,
    OneOf,
    OpCompat,
    Refuse,
    Tensor,
    Value,
    Where,
    kept,
)

LAYOUT = OneOf("NCHW", "NHWC")


def batch_norm(x: Constraint) -> OpCompat:
    # A node that updates its statistics has no constant ones. `STORED_STATISTICS` gives that as the cause.
    statistics = dict.fromkeys(("Mean", "Variance"), Tensor(rank=1, dtype=FLOATS))
    return OpCompat(
        "batch_norm",
        inputs={"X": x, "Scale": ABSENT | VECTOR, "Bias": ABSENT | VECTOR, "MomentumTensor": ANY}
        | statistics,
        attrs={"data_layout": LAYOUT, "epsilon": Number(at_least=0.0)}
        | kept("is_test", "use_global_stats", "trainable_statistics")
        | ignored("momentum"),
        outputs={"Y": ANY, "MeanOut": UNUSED, "VarianceOut": UNUSED},
    )


def affine_channel(x: Constraint) -> OpCompat:
    return OpCompat(
        "affine_channel",
        inputs={"X": x, "Scale": VECTOR, "Bias": VECTOR},
        attrs={"data_layout": LAYOUT},
        outputs={"Out": ANY},
    )


def _uses_stored_statistics(m: Match) -> bool:
    is_test, stored, trainable = map(m.root.attr, ("is_test", "use_global_stats", "trainable_statistics"))
    if stored or (is_test and not trainable):
        return True
    cause = "trainable_statistics is true" if is_test else "is_test is false"
    raise Refuse(f"{cause} and use_global_stats is false, so it uses each batch's own statistics")


STORED_STATISTICS = Where(
    "use_global_stats is true, or is_test is true and trainable_statistics false", _uses_stored_statistics
)


def affine_of(view: NodeView) -> Affine:
    """What the node does to X."""
    if view.type == "scale":
        gain, bias = view.attr("scale"), view.attr("bias")
        return Affine.of(gain, bias if view.attr("bias_after_scale") else bias * gain)
    return _of_arithmetic(view) if view.type.startswith("elementwise_") else _of_channels(view)


def _of_arithmetic(view: NodeView) -> Affine:
    constant, operation = placed_constant(view), view.type.removeprefix("elementwise_")
    if constant is None:
        raise Refuse("the constant changes the shape or dtype of the other operand")
    if is_in_order(view):
        return Affine.of_arithmetic(operation, constant)
    if operation == "div":
        raise Refuse("it divides by the tensor, not by the constant")
    return Affine.of(-1, constant)


def _of_channels(view: NodeView) -> Affine:
    names = ("Scale", "Bias", "Mean", "Variance") if view.type == "batch_norm" else ("Scale", "Bias")
    rank = view.input("X").meta.rank
    if rank is None or len({view.const(name).size for name in names if view.has(name)}) != 1:
        raise Refuse("its input has no known rank, or its parameters differ in length")
    step = Affine.of(view.optional("Scale"), view.optional("Bias"))
    if view.type == "batch_norm":
        step = Affine.of_batch_norm(step, view.const("Mean"), view.const("Variance"), view.attr("epsilon"))
    return step.reshaped(-1, *[1] * (rank - 2 if view.attr("data_layout") == "NCHW" else 0))


@dataclass(frozen=True)
class Chain:
    """What may stand between a layer and one more affine op: a bias, and then a squeeze.

    Paddle exports a 1-D convolution as a squeezed 2-D one.
    """

    end: Constraint
    biases: tuple[OpCompat, ...]
    squeeze: OpCompat

    @classmethod
    def after(cls, layer: Constraint) -> "Chain":
        add, shift = with_constant(layer, ("add", "sub")), scale(layer)
        biased = add["Out"] | shift["Out"] | layer
        squeeze = unary("squeeze2", biased).add_attr("axes", KNOWN)
        return cls(biased | squeeze["Out"], (add, shift), squeeze)

    def bias(self, m: Match) -> NodeView | None:
        return next((m[guard] for guard in self.biases if guard in m), None)

    def saves_a_node(self, m: Match) -> bool:
        """A lone offset has nowhere to go, since Paddle's portable layers take no bias."""
        if self.bias(m):
            return True
        return m.root.attr("bias") == 0 if m.root.type == "scale" else m.root.type.endswith(("mul", "div"))

    def merged(self, m: Match, layer: NodeView, axis: int) -> Affine:
        """The bias and the root as one map of the layer's output channels, which run along `axis`."""
        meta = layer.output().meta
        if not meta.shape or meta.dtype is None or not isinstance(channels := meta.shape[axis], int):
            raise Refuse("the number of channels is unknown")
        rank = len(meta.shape)
        if self.squeeze in m:
            axes, between = m[self.squeeze].attr("axes"), range(2, rank) if axis == 1 else range(1, rank - 1)
            if not axes or not all(at % rank in between and meta.shape[at] == 1 for at in axes):
                raise Refuse("the squeeze between them moves the channels")
        try:
            first = (
                affine_of(bias).per_channel(rank, axis, channels) if (bias := self.bias(m)) else Affine.of()
            )
        except Refuse:
            raise Refuse("the guard requires that the bias is the same throughout each channel") from None
        step, rank, dtype = affine_of(m.root), m.root.input("X").meta.rank or rank, meta.dtype
        if m.root.type in ("batch_norm", "affine_channel"):
            if (rank - step.gain.ndim) != axis % rank:
                given = m.root.attr("data_layout")
                other = "NHWC" if given == "NCHW" else "NCHW"
                raise Refuse(f'data_layout is "{given}"; after this {layer.type} the guard accepts "{other}"')
            dtype = np.promote_types(dtype, np.float32)  # in which Paddle computes them
        return first.then(step.per_channel(rank, axis, channels), dtype)

    def squeezed(self, m: Match, new: Builder, y: Value) -> Value:
        return new.clone(m[self.squeeze], X=y) if self.squeeze in m else y


def add_offset(new: Builder, x: Value, offset: Array, axis: int = -1) -> Value:
    """`x + offset`, with the offset's first axis at `axis`. One number becomes a `scale`."""
    offset = narrow(offset, np.dtype(x.meta.dtype))
    if not offset.any():
        return x
    if offset.size == 1 and fits_attribute(offset, x.meta.dtype):
        return new.op("scale", {"X": x}, {"scale": 1.0, "bias": offset.item()})
    return new.op("elementwise_add", {"X": x, "Y": new.const(offset)}, {"axis": axis})
