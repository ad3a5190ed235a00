"""Ops that compute `x * gain + offset` with constants, and folding them into the layer before."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np

from opdef.graph.meta import Array
from opdef.passes.algebra import Affine, narrow, per_channel
from opdef.passes.paddle.guards import (
    CONSTANTS_FIT,
    fits_attribute,
    ignored,
    is_uniform,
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
    Const,
    Constraint,
    Match,
    NodeView,
    Number,
    OneOf,
    OpCompat,
    Refuse,
    Rule,
    Tensor,
    Value,
    Where,
    kept,
)

MAX_COPIED_MIB = 16
# Adding and then taking away a much larger number rounds, and some models do it for that.
MAX_CANCELLATION = 256

VECTOR = Const(rank=1, dtype=FLOATS)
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
CONSTANT_STATISTICS = Where(
    "Mean and Variance are constants",
    lambda m: all(m.root.input(name).is_const for name in ("Mean", "Variance")),
)


def affine_of(view: NodeView) -> Affine:
    """What the node does to X, as arrays that broadcast against X from the right."""
    if view.type == "scale":
        gain, bias = view.attr("scale"), view.attr("bias")
        offset = bias if view.attr("bias_after_scale") else bias * gain
        return Affine(np.array(gain, np.float64), np.array(offset, np.float64))
    return _of_arithmetic(view) if view.type.startswith("elementwise_") else _of_channels(view)


def _of_arithmetic(view: NodeView) -> Affine:
    constant = placed_constant(view)
    if constant is None:
        raise Refuse(f"the guard requires that {CONSTANTS_FIT}")
    if view.type == "elementwise_add":
        return Affine.shifting(constant)
    if view.type == "elementwise_mul":
        return Affine.scaling(constant)
    on_the_right = view.node.inputs["Y"][0] is view.input("Y")
    if view.type == "elementwise_sub":
        sign = 1.0 if on_the_right else -1.0
        return Affine(np.full(constant.shape, sign), -sign * constant.astype(np.float64))
    if not on_the_right:
        raise Refuse("it divides by the tensor, not by the constant")
    with np.errstate(all="ignore"):
        return Affine.scaling(1 / constant.astype(np.float64))


def _of_channels(view: NodeView) -> Affine:
    names = ("Scale", "Bias", "Mean", "Variance") if view.type == "batch_norm" else ("Scale", "Bias")
    given = {name: view.const(name).astype(np.float64) for name in names if view.has(name)}
    rank = view.input("X").meta.rank
    if rank is None or len({array.shape for array in given.values()}) != 1:
        raise Refuse("its input has no known rank, or its parameters differ in length")
    trailing = rank - 2 if view.attr("data_layout") == "NCHW" else 0
    given = {name: array.reshape(-1, *(1,) * trailing) for name, array in given.items()}
    if view.type == "affine_channel":
        return Affine(given["Scale"], given["Bias"])
    mean = given["Mean"]
    gain, bias = given.get("Scale", np.ones_like(mean)), given.get("Bias", np.zeros_like(mean))
    return Affine.of_batch_norm(gain, bias, mean, given["Variance"], view.attr("epsilon"))


def cancels_little(first: Affine, second: Affine) -> bool:
    both = first.then(second)
    with np.errstate(all="ignore"):
        left = np.maximum(np.abs(both.offset), np.abs(both.gain))
        return not (np.abs(first.offset * second.gain) > MAX_CANCELLATION * left).any()


def is_cheap_to_change(weights: Value) -> bool:
    data = weights.const
    return len(weights.users) == 1 or (data is not None and data.nbytes <= MAX_COPIED_MIB << 20)


CHEAP_TO_CHANGE = f"weights that another op shares are at most {MAX_COPIED_MIB} MiB, as they will be copied"


def add_bias(m: Match, new: Builder, x: Value, bias: Array, axis: int) -> Value:
    """Add one number to each channel, in the form that Paddle runs fastest."""
    shape, dtype = x.meta.shape, x.meta.dtype
    if not shape or dtype is None:
        raise Refuse("the rank or dtype of its input is unknown")
    bias, axis = narrow(bias, dtype), axis % len(shape)
    if not bias.any():
        return x
    if is_uniform(bias) and fits_attribute(bias[0], dtype):
        return new.op("scale", {"X": x}, {"scale": 1.0, "bias": bias[0]})
    if m.model.format == "pir":
        # PIR's add has no axis. A leading 1 suits oneDNN, but without it slows a batch: see onednn.py.
        trailing = (1,) * (len(shape) - 1 - axis)
        leading = (1,) if trailing and shape[0] == 1 else ()
        bias, axis = bias.reshape(*leading, -1, *trailing), -1
    return new.op("elementwise_add", {"X": x, "Y": new.const(bias)}, {"axis": axis})


@dataclass(frozen=True)
class Layer:
    """An op whose output channels can each be scaled by changing its constant `weights`."""

    guard: OpCompat
    output: str
    weights: str
    channel_axis: Callable[[NodeView], int]
    scaled: Callable[[NodeView, Array], Array]  # the weights, given a gain for each channel


class Folding:
    """The rules for a layer, an optional bias, and then one more affine op.

    A squeeze may stand before that op, since Paddle exports a 1-D convolution as a squeezed 2-D one.
    """

    def __init__(self, name: str, *layers: Layer) -> None:
        self.name = name
        self.layers = layers
        direct = reduce(or_, (layer.guard[layer.output] for layer in layers))
        self.biases = (with_constant(direct, ("add", "sub")), scale(direct))
        biased = self.biases[0]["Out"] | self.biases[1]["Out"] | direct
        self.squeeze = unary("squeeze2", biased).add_attr("axes", KNOWN)
        self.source = biased | self.squeeze["Out"]

    def rules(self) -> Sequence[Rule]:
        layout = Where("data_layout puts the channels where the layer has them", self._has_same_layout)
        constant = Where("the constant is the same throughout each channel", self._is_per_channel)
        return [
            self._rule("bn", batch_norm(self.source), STORED_STATISTICS, CONSTANT_STATISTICS, layout),
            self._rule("affine_channel", affine_channel(self.source), layout),
            self._rule("scale", scale(self.source, out=ANY), when=self._saves_a_node),
            self._rule("arithmetic", with_constant(self.source, out=ANY), constant, when=self._saves_a_node),
        ]

    def _rule(
        self, name: str, root: OpCompat, *where: Where, when: Callable[[Match], bool] | None = None
    ) -> Rule:
        demands = (
            CONSTANTS_FIT,
            Where("a squeeze between them leaves the channels in their place", self._keeps_channels),
            Where("the bias is the same throughout each channel", self._bias_is_per_channel),
            *where,
            Where("the offsets do not nearly cancel", lambda m: cancels_little(*self._steps(m))),
            Where(CHEAP_TO_CHANGE, self._is_cheap),
        )
        return Rule(f"fold_{self.name}_{name}", root, self._fold, demands, when)

    def _layer(self, m: Match) -> tuple[Layer, NodeView]:
        return next((layer, m[layer.guard]) for layer in self.layers if layer.guard in m)

    def _bias(self, m: Match) -> NodeView | None:
        return next((m[guard] for guard in self.biases if guard in m), None)

    def _per_channel(self, m: Match, step: NodeView | None) -> Affine | None:
        layer, view = self._layer(m)
        shape, axis = view.output().meta.shape, layer.channel_axis(view)
        if not shape or not isinstance(channels := shape[axis], int):
            raise Refuse("the number of channels is unknown")
        if step is None:
            return Affine.scaling(np.ones(channels))
        affine, rank = affine_of(step), len(step.input("X").meta.shape or shape)
        gain, offset = (per_channel(part, rank, axis, channels) for part in (affine.gain, affine.offset))
        return None if gain is None or offset is None else Affine(gain, offset)

    def _keeps_channels(self, m: Match) -> bool:
        if self.squeeze not in m:
            return True
        layer, view = self._layer(m)
        shape, axes = view.output().meta.shape or (), m[self.squeeze].attr("axes")
        between = range(2, len(shape)) if layer.channel_axis(view) == 1 else range(1, len(shape) - 1)
        return bool(shape and axes) and all(
            axis % len(shape) in between and shape[axis] == 1 for axis in axes
        )

    def _has_same_layout(self, m: Match) -> bool:
        if self._is_per_channel(m):
            return True
        given = m.root.attr("data_layout")
        other = "NHWC" if given == "NCHW" else "NCHW"
        raise Refuse(
            f'data_layout is "{given}"; after this {self._layer(m)[1].type} the guard accepts "{other}"'
        )

    def _is_per_channel(self, m: Match) -> bool:
        return self._per_channel(m, m.root) is not None

    def _bias_is_per_channel(self, m: Match) -> bool:
        return self._per_channel(m, self._bias(m)) is not None

    def _steps(self, m: Match) -> tuple[Affine, Affine]:
        first, second = self._per_channel(m, self._bias(m)), self._per_channel(m, m.root)
        if first is None or second is None:
            raise Refuse("it does not treat each channel as a whole")
        return first, second

    def _saves_a_node(self, m: Match) -> bool:
        """A lone offset has nowhere to go, since Paddle's portable layers take no bias."""
        if self._bias(m):
            return True
        return m.root.attr("bias") == 0 if m.root.type == "scale" else m.root.type.endswith(("mul", "div"))

    def _is_cheap(self, m: Match) -> bool:
        layer, view = self._layer(m)
        return is_cheap_to_change(view.input(layer.weights))

    def _fold(self, m: Match, new: Builder) -> Value:
        layer, view = self._layer(m)
        whole = Affine.then(*self._steps(m))
        weights = view.input(layer.weights)
        if (whole.gain != 1).any():
            weights = new.const(layer.scaled(view, whole.gain))
        y = new.clone(view, **{layer.weights: weights})
        y = add_bias(m, new, y, whole.offset, layer.channel_axis(view))
        return new.clone(m[self.squeeze], X=y) if self.squeeze in m else y
