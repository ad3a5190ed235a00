"""Each term's normal form over the reals, and a number for the way in which it is rounded."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from opdef.equivalence.proof import affine, views
from opdef.equivalence.proof.affine import Affine
from opdef.equivalence.proof.elementwise import COMMUTATIVE, POINTWISE
from opdef.equivalence.proof.forms import Form, Forms, order, reordering
from opdef.equivalence.proof.terms import Shape, Term, Terms, count, dtype_name, is_float
from opdef.equivalence.proof.views import Run

_MAX_FACTORS = 8
_NEGATION = Affine.scaling(-1.0)


class Reals(Forms):
    def __init__(self, terms: Terms) -> None:
        super().__init__()
        self._exact = terms
        self._forms: list[Form] = []  # by the serial of each exact term
        self._roundings: list[Hashable] = []
        self._numbers: dict[Hashable, int] = {}
        self._sealed: dict[Term, Term] = {}

    def of(self, term: Term) -> Term:
        """The term that all share which are equal to this one over the reals."""
        if term not in self._sealed:
            self._catch_up(term)
            self._sealed[term] = self.seal(self._forms[term.serial])
        return self._sealed[term]

    def name(self, term: Term) -> Hashable:
        """What to name a size after that depends on the term. It keeps no weight in memory."""
        return order(self.of(term))

    def rounding(self, term: Term) -> Hashable:
        """Among terms that are equal over the reals, those that share this are also rounded alike.

        That holds back to the last op that mixed their elements, as in `opdef.graph.sensitivity`.
        """
        self._catch_up(term)
        return self._roundings[term.serial]

    def _catch_up(self, last: Term) -> None:
        for term in self._exact.all[len(self._forms) : last.serial + 1]:
            self._forms.append(self._normal(term, [self._forms[arg.serial] for arg in term.args]))
            self._roundings.append(self._rounding(term))

    def _rounding(self, term: Term) -> Hashable:
        if term.op == "view" and term.args[0].op != "const":
            return self._roundings[term.args[0].serial]
        if term.dtype is not None and term.dtype.kind in "biu":
            return None
        if not term.args:
            return term
        key = term.op, term.params[0] if term.op == "reduce" else term.params, dtype_name(term.dtype)
        args = [
            self._roundings[arg.serial] if term.carries or index in term.guards else self.of(arg)
            for index, arg in enumerate(term.args if term.op != "reduce" or term.carries else ())
        ]
        operands = frozenset(args) if term.op in COMMUTATIVE else tuple(args)
        return self._numbers.setdefault((key, operands), len(self._numbers))

    def _guarded(self, term: Term) -> Hashable:
        """How the operands are rounded in which a change of rounding matters."""
        roundings = [self._roundings[term.args[index].serial] for index in term.guards]
        return frozenset(roundings) if term.op in COMMUTATIVE else tuple(roundings)

    def _normal(self, term: Term, args: list[Form]) -> Form:
        if not args:
            return Form(term)
        if term.op == "view":
            return self.viewed(args[0], term.params)
        if term.op == "fused":
            return args[0]
        if term.op in POINTWISE:
            return self._with_constant(term, *args) or self._in_source_order(term, args)
        return self._by_rule(term, args)

    def _by_rule(self, term: Term, args: list[Form]) -> Form:
        rule = _RULES.get(term.op) if is_float(term.dtype) else None
        if form := rule and rule(self, term, *args):
            return form
        return Form(self.make(term, term.op, list(map(self.seal, args)), term.params, self._guarded(term)))

    def _in_source_order(self, term: Term, args: list[Form]) -> Form:
        """An elementwise op commutes with a transpose. It is put ahead of that of its oldest operand."""
        moves = [reordering(form.base, term.size) for form in args]
        if not any(moves) or any(form.base.op == "const" for form in args):
            return self._by_rule(term, args)
        sources = [
            (order(form.base.args[0] if move else form.base), move)
            for form, move in zip(args, moves, strict=True)
            if move or form.base.op != "view"
        ]
        oldest = min(source for source, _ in sources)
        chosen = {move for source, move in sources if source == oldest}
        if len(chosen) > 1 or (move := chosen.pop()) is None:
            return self._by_rule(term, args)
        return self.viewed(self._by_rule(term, [self.viewed(form, move[1]) for form in args]), move[0])

    def _with_constant(self, term: Term, *args: Form) -> Form | None:
        """Arithmetic with one constant operand is an affine map of the other."""
        if term.op not in ("add", "sub", "mul", "div") or not is_float(term.dtype):
            return None
        if term.args[0].dtype == term.dtype and (map_ := self._as_map(term.op, term, 1)):
            return self.then(args[0], map_)
        if term.op == "sub" and (map_ := self._as_map("add", term, 0)):
            return self.then(self.then(args[1], _NEGATION), map_)
        if term.op in COMMUTATIVE and (map_ := self._as_map(term.op, term, 0)):
            return self.then(args[1], map_)
        return None

    def _as_map(self, op: str, term: Term, index: int) -> Affine | None:
        """What adding, subtracting, multiplying by or dividing by an operand does, if that is constant."""
        operand = term.args[index]
        source = operand.args[0] if operand.op == "view" else operand
        if source.op != "const" or not is_float(source.dtype) or not source.size or term.dtype is None:
            return None
        core, view = (source.array, operand.params) if operand.op == "view" else affine.spread(source.array)
        if core.size > affine.MAX_ELEMENTS or views.source_order(view, core.size) is None:
            return None
        given = core.astype(np.float64).ravel()
        values = -given if op == "sub" else np.reciprocal(given) if op == "div" else given
        if not (np.isfinite(given).all() and np.isfinite(values).all()):
            return None
        # A divisor as the file gives it matches its own rounded reciprocal, and no other number.
        share = float(np.finfo(term.dtype).eps) / 2 * (op == "div")
        slack = abs(values) * (affine.tolerance(term.dtype) if source in self._exact.rounded else share)
        return (Affine.shifting if op in ("add", "sub") else Affine.scaling)(values, slack, view)

    def _neg(self, term: Term, x: Form) -> Form:
        return self.then(x, _NEGATION)

    def _sub(self, term: Term, x: Form, y: Form) -> Form:
        return Form(
            self.make(term, "add", [self.seal(x), self.seal(self.then(y, _NEGATION))], None, frozenset())
        )

    def _mul(self, term: Term, x: Form, y: Form) -> Form:
        x, y = self.unscaled(x), self.unscaled(y)
        factors = [part for one in (x, y) for part in (one.base.args if one.base.op == "mul" else [one.base])]
        if len(factors) > _MAX_FACTORS or term.dtype == np.float16:  # there, the order decides what overflows
            factors = [x.base, y.base]
        return self.then(Form(self.make(term, "mul", factors), x.map), y.map)

    def _div(self, term: Term, x: Form, y: Form) -> Form | None:
        if term.dtype == np.float16:  # a reciprocal overflows long before the quotient does
            return None
        divisor = self.seal(y)
        source = divisor.args[0] if divisor.op == "view" else divisor
        inverse = Form(self.make(source, "reciprocal", [source], None, self._guarded(term)))
        if source is not divisor:
            inverse = self.viewed(inverse, divisor.params[0])
        if x.base is self.of(term.args[0]) and (map_ := self._as_map("mul", term, 0)):
            return Form(inverse.base, map_)
        return self._mul(term, x, inverse)

    def _clamp(self, term: Term, x: Form) -> Form | None:
        """Between 0 and a ceiling c, it is c times a clamp between 0 and 1."""
        low, high = term.params
        if low != 0 or high == 1 or not 1 / 256 <= high <= 256 or term.dtype is None:
            return None
        shrunk = self.then(x, Affine.scaling(1 / high, affine.tolerance(term.dtype) / high))
        return Form(self.make(term, "clamp", [self.seal(shrunk)], (0.0, 1.0)), Affine.scaling(high))

    def _reduce(self, term: Term, x: Form) -> Form | None:
        """A reduction of a transposed tensor is a transposed reduction."""
        op, pattern = term.params
        move = reordering(x.base, pattern.size)
        moved = move and views.compose(pattern, move[1])
        if not move or not moved:
            return None
        kept = [run for run in moved.runs if run.stride != 0]
        undo = views.inverse(views.view_of(kept), count(tuple(run.size for run in kept)))
        if undo is None:
            return None
        packed = views.packed(moved.runs, [run.stride != 0 for run in moved.runs])
        source = self.seal(self.viewed(x, move[1]))
        return self.viewed(Form(self.make(term, "reduce", [source], (op, packed))), undo)

    def _matmul(self, term: Term, x: Form, y: Form) -> Form:
        batch, rows, depth, columns = term.params
        if term.args[1].op == "const" and batch == 1 and isinstance(depth, int) and depth:
            return self._layer(term, x, (1, depth, columns, 1), (rows, columns, 1), whole_windows=True)
        if term.args[0].op == "const" and batch == 1 and isinstance(depth, int) and depth:
            return self._layer(term, y, (1, 1, rows, depth), (1, rows, columns), whole_windows=True, side=0)
        x, y = self.unscaled(x), self.unscaled(y)
        return self.then(Form(self.make(term, "matmul", [x.base, y.base], term.params), x.map), y.map)

    def _conv(self, term: Term, x: Form, weights: Form) -> Form | None:
        conv, window = term.params, term.params.window
        if term.args[1].op != "const":
            return None
        (first, second, *_), taps, output = conv.filter, count(conv.filter[2:]), conv.output
        grouped = conv.groups, first // conv.groups, second, taps
        shape = grouped if conv.transposed else (1, 1, first, second * taps)
        channel = len(output) - 1 if window.channels_last else 1
        places = count(output[:channel]), output[channel], count(output[channel + 1 :])
        unpadded = not conv.transposed and window.placement is None and not any(map(any, window.pads))
        fits = max(window.strides) == 1 or max(window.kernel) == 1
        fits |= all(isinstance(room, int) and room >= 0 for room in window.rooms(conv.input))
        return self._layer(term, x, shape, places, whole_windows=unpadded and fits)

    def _layer(
        self, term: Term, x: Form, shape: Any, places: Shape, *, whole_windows: bool, side: int = 1
    ) -> Form:
        """An op that is linear in its input, with constant weights as its operand `side`.

        `shape` lays the weights out as groups, inputs, channels and the rest. `places` is the result's
        sizes before, of and after the channels. With `whole_windows`, each weight meets an input element.
        """
        assert term.dtype is not None
        weights, offset = term.args[side], None
        view = views.packed([Run(size, 0) for size in places], [False, True, False])
        line = x.map.uniform() if x.map is not None and whole_windows else None
        gain, bias, slack, _ = (line or affine.IDENTITY).table[:, 0]
        if bias and abs(bias) <= 256 * abs(gain) < 1 << 16:
            laid = weights.array.reshape(shape)
            bound = abs(bias) * abs(laid).sum((1, 3), np.float64) * affine.tolerance(term.dtype)
            if np.isfinite(bound).all():
                offset = Affine.shifting(bias * laid.sum((1, 3), np.float64), bound, view)
                x = Form(x.base, Affine.scaling(gain, slack))
        x = self.unscaled(x)
        first, gains = self.weights_like(weights, shape, (x.base, term.op, term.params, side))
        layer = Form(
            self.make(term, term.op, [x.base, first] if side else [first, x.base], term.params),
            gains and Affine.scaling(*gains, view),
        )
        return self.then(self.then(layer, x.map), offset)


_RULES: dict[str, Callable[..., Form | None]] = {
    "neg": Reals._neg,
    "sub": Reals._sub,
    "mul": Reals._mul,
    "div": Reals._div,
    "clamp": Reals._clamp,
    "reduce": Reals._reduce,
    "matmul": Reals._matmul,
    "conv": Reals._conv,
}
