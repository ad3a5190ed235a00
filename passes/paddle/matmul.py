"""Folding scales, batch_norm and transposes into matrix products."""

from typing import Any

from opdef.graph.meta import Array
from opdef.passes.algebra import scale_along, swaps_last_two
from opdef.passes.paddle.affine import CHEAP_TO_CHANGE, Folding, Layer, is_cheap_to_change
from opdef.passes.paddle.guards import WIDE_FLOATS, fits_attribute, scale, transpose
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
    Rule,
    Satisfies,
    Tensor,
    Trigger,
    Value,
    Where,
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


def _scaled_columns(view: NodeView, gain: Array) -> Array:
    return scale_along(view.const("Y"), gain, 0 if _is_transposed(view, "Y") else 1)


_WEIGHTS = Trigger(Const(rank=2, dtype=FLOATS))
linear = product(y=_WEIGHTS)
flattening = OpCompat(
    "mul",
    inputs={"X": FLOAT, "Y": _WEIGHTS},
    attrs={"y_num_col_dims": OneOf(1)} | kept("x_num_col_dims"),
    outputs={"Out": PRIVATE},
)
after_product = Folding(
    "matmul", *(Layer(guard, "Out", "Y", lambda view: -1, _scaled_columns) for guard in (linear, flattening))
)


def _constant_side(view: NodeView) -> str | None:
    return next((side for side in "YX" if view.input(side).is_const), None)


def _takes_a_gain(view: NodeView) -> bool:
    return view.type == "matmul" or _constant_side(view) is not None


def _absorbing(matmul: OpCompat, step: OpCompat) -> tuple[Where, ...]:
    def is_cheap(m: Match) -> bool:
        side = _constant_side(m[matmul])
        return side is None or is_cheap_to_change(m[matmul].input(side))

    def alpha_fits(m: Match) -> bool:
        view = m[matmul]
        dtype = view.output().meta.dtype
        return bool(_constant_side(view)) or fits_attribute(view.attr("alpha") * m[step].attr("scale"), dtype)

    return Where(CHEAP_TO_CHANGE, is_cheap), Where("alpha, with its 32 bits, can hold the gain", alpha_fits)


def _with_gain(new: Builder, view: NodeView, step: NodeView) -> dict[str, Any]:
    """The changes that multiply a product by a scale's gain."""
    if side := _constant_side(view):
        return {side: new.const(scale_along(view.const(side), step.const("scale")))}
    return {"alpha": view.attr("alpha") * step.attr("scale")}


any_product = product()
gain_after = scale(any_product["Out"], bias=Trigger(OneOf(0.0)), out=ANY)


def _is_left_to_this_rule(m: Match) -> bool:
    weights = m[any_product].input("Y")
    return _takes_a_gain(m[any_product]) and not (weights.is_const and weights.meta.rank == 2)


@rule(gain_after, *_absorbing(any_product, gain_after), when=_is_left_to_this_rule)
def fold_matmul_gain(m: Match, new: Builder) -> Value:
    return new.clone(m[any_product], **_with_gain(new, m[any_product], m.root))


def _fold_scale(side: str) -> Rule:
    gain = scale(Tensor(dtype=WIDE_FLOATS), bias=OneOf(0.0))
    root = product(out=ANY).add_input(side, gain["Out"])

    def body(m: Match, new: Builder) -> Value:
        return new.clone(m.root, **{side: m[gain].input("X")}, **_with_gain(new, m.root, m[gain]))

    name = f"fold_scale_matmul_{side.lower()}"
    return Rule(name, root, body, _absorbing(root, gain), lambda m: _takes_a_gain(m.root))


def _swaps_last_two(axes: Any) -> bool:
    return isinstance(axes, list) and swaps_last_two(axes)


_LAST_TWO = Trigger(Satisfies("an exchange of the last two axes", _swaps_last_two))


def _fold_transpose(side: str) -> Rule:
    swap = transpose(MATRICES, _LAST_TWO, out=ANY)
    # Paddle's kernels disagree on what the flags mean beside a 1-D operand.
    root = product(out=ANY).add_input(side, swap["Out"]).add_input(_OTHER[side], MATRICES)

    def body(m: Match, new: Builder) -> Value:
        flag = {_FLAGS[m.root.type][side]: not _is_transposed(m.root, side)}
        return new.clone(m.root, **{side: m[swap].input("X")}, **flag)

    return Rule(f"fold_transpose_matmul_{side.lower()}", root, body)


of_matrices = product(MATRICES, MATRICES)


@rule(transpose(of_matrices["Out"], _LAST_TWO, out=ANY))
def fold_matmul_transpose(m: Match, new: Builder) -> Value:
    view = m[of_matrices]
    flags = {_FLAGS[view.type][side]: not _is_transposed(view, other) for side, other in _OTHER.items()}
    return new.clone(view, X=view.input("Y"), Y=view.input("X"), **flags)


PASS = Pass(
    "matmul",
    [
        *after_product.rules(),
        fold_matmul_gain,
        *map(_fold_scale, "XY"),
        *map(_fold_transpose, "XY"),
        fold_matmul_transpose,
    ],
    "Fold scales, batch_norm and transposes into a matrix product.",
)
