"""Folding scales, batch_norm and transposes into matrix products."""

from typing import Any

from opdef.passes.common.affine import scale_weights
from opdef.passes.common.constraints import WIDE
from opdef.passes.common.layout import swaps_last_two
from opdef.passes.paddle.affine import STORED_STATISTICS, Chain, add_offset, affine_channel, batch_norm
from opdef.passes.paddle.guards import fits_attribute, scale, transpose, with_constant
from opdef.rewrite import (
    ANY,
    FLOATS,
    PRIVATE,
    Builder,
    Const,
    Constraint,
    Match,
    NodeView,
    OneOf,
    OpCompat,
    Pass,
    Refuse,
    Satisfies,
    Tensor,
    Trigger,
    Value,
    kept,
    rule,
)

_FLAGS = {"matmul_v2": {"X": "trans_x", "Y": "trans_y"}, "matmul": {"X": "transpose_X", "Y": "transpose_Y"}}
_OTHER = {"X": "Y", "Y": "X"}

FLOAT = Tensor(dtype=FLOATS)
MATRICES = Tensor(rank=range(2, 10), dtype=FLOATS)


def product(x: Constraint = FLOAT, y: Constraint = FLOAT, out: Constraint = PRIVATE) -> OpCompat:
    return OpCompat(
        tuple(_FLAGS),
        inputs={"X": x, "Y": y},
        attrs={"head_number": OneOf(1)} | kept("trans_x", "trans_y", "transpose_X", "transpose_Y", "alpha"),
        outputs={"Out": out},
    )


def _is_transposed(view: NodeView, side: str) -> bool:
    return view.type in _FLAGS and bool(view.attr(_FLAGS[view.type][side]))


_WEIGHTS = Trigger(Const(rank=2, dtype=FLOATS))
linear = product(y=_WEIGHTS)
flattening = OpCompat(
    "mul",
    inputs={"X": FLOAT, "Y": _WEIGHTS},
    attrs={"y_num_col_dims": OneOf(1)} | kept("x_num_col_dims"),
    outputs={"Out": PRIVATE},
)
chain = Chain.after(linear["Out"] | flattening["Out"])


def _fold(m: Match, new: Builder) -> Value:
    layer = m[linear if linear in m else flattening]
    whole = chain.merged(m, layer, -1)
    weights = scale_weights(new, layer.input("Y"), whole.gain, 0 if _is_transposed(layer, "Y") else 1)
    return chain.squeezed(m, new, add_offset(new, new.clone(layer, Y=weights), whole.offset))


@rule(batch_norm(chain.end), STORED_STATISTICS, rounds=True)
def fold_matmul_bn(m: Match, new: Builder) -> Value:
    return _fold(m, new)


@rule(affine_channel(chain.end), rounds=True)
def fold_matmul_affine_channel(m: Match, new: Builder) -> Value:
    return _fold(m, new)


@rule(scale(chain.end, out=ANY), when=chain.saves_a_node, rounds=True)
def fold_matmul_scale(m: Match, new: Builder) -> Value:
    return _fold(m, new)


@rule(with_constant(chain.end, out=ANY), when=chain.saves_a_node, rounds=True)
def fold_matmul_arithmetic(m: Match, new: Builder) -> Value:
    return _fold(m, new)


def _constant_side(view: NodeView) -> str | None:
    return next((side for side in "YX" if view.input(side).is_const), None)


def _takes_a_gain(view: NodeView) -> bool:
    return view.type == "matmul" or _constant_side(view) is not None


def _with_gain(new: Builder, view: NodeView, step: NodeView, **changes: Any) -> Value:
    """The product times a scale's gain, which goes into a constant operand or into alpha."""
    if side := _constant_side(view):
        return new.clone(view, **changes, **{side: scale_weights(new, view.input(side), step.const("scale"))})
    alpha = view.attr("alpha") * step.attr("scale")
    if not fits_attribute(alpha, view.output().meta.dtype):
        raise Refuse("alpha, with its 32 bits, cannot hold the gain")
    return new.clone(view, **changes, alpha=alpha)


any_product = product()


def _is_left_to_this_rule(m: Match) -> bool:
    """`fold_matmul_scale` handles a product with a constant matrix."""
    weights = m[any_product].input("Y")
    return _takes_a_gain(m[any_product]) and not (weights.is_const and weights.meta.rank == 2)


@rule(scale(any_product["Out"], bias=Trigger(OneOf(0.0)), out=ANY), when=_is_left_to_this_rule, rounds=True)
def fold_matmul_gain(m: Match, new: Builder) -> Value:
    return _with_gain(new, m[any_product], m.root)


gain = scale(Tensor(dtype=WIDE), bias=OneOf(0.0))


@rule(product(x=gain["Out"], out=ANY), when=lambda m: _takes_a_gain(m.root), rounds=True)
def fold_scale_matmul_x(m: Match, new: Builder) -> Value:
    return _with_gain(new, m.root, m[gain], X=m[gain].input("X"))


@rule(product(y=gain["Out"], out=ANY), when=lambda m: _takes_a_gain(m.root), rounds=True)
def fold_scale_matmul_y(m: Match, new: Builder) -> Value:
    return _with_gain(new, m.root, m[gain], Y=m[gain].input("X"))


LAST_TWO = Trigger(
    Satisfies(
        "an exchange of the last two axes", lambda axes: isinstance(axes, list) and swaps_last_two(axes)
    )
)
swap = transpose(MATRICES, LAST_TWO, out=ANY)


def _with_flag(m: Match, new: Builder, side: str) -> Value:
    flag = {_FLAGS[m.root.type][side]: not _is_transposed(m.root, side)}
    return new.clone(m.root, **{side: m[swap].input("X")}, **flag)


# Paddle's kernels disagree on what the flags mean beside a 1-D operand. A flag changes the order of the sum.
@rule(product(swap["Out"], MATRICES, ANY), rounds=True)
def fold_transpose_matmul_x(m: Match, new: Builder) -> Value:
    return _with_flag(m, new, "X")


@rule(product(MATRICES, swap["Out"], ANY), rounds=True)
def fold_transpose_matmul_y(m: Match, new: Builder) -> Value:
    return _with_flag(m, new, "Y")


of_matrices = product(MATRICES, MATRICES)


@rule(transpose(of_matrices["Out"], LAST_TWO, out=ANY), rounds=True)
def fold_matmul_transpose(m: Match, new: Builder) -> Value:
    view = m[of_matrices]
    flags = {_FLAGS[view.type][side]: not _is_transposed(view, other) for side, other in _OTHER.items()}
    return new.clone(view, X=view.input("Y"), Y=view.input("X"), **flags)


PASS = Pass(
    "matmul",
    [
        fold_matmul_bn, fold_matmul_affine_channel, fold_matmul_scale, fold_matmul_arithmetic,
        fold_matmul_gain, fold_scale_matmul_x, fold_scale_matmul_y, fold_transpose_matmul_x,
        fold_transpose_matmul_y, fold_matmul_transpose,
    ],
    "Fold scales, batch_norm and transposes into a matrix product.",
)  # fmt: skip
