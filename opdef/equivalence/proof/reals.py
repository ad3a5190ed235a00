"""Each term's normal form over the reals, and a number for the way in which it is rounded.

A form is an affine map of a base term. Constant gains move outwards, out of weights, products and views,
until an op that is not linear takes the value. The form is then sealed: it becomes a term, the same one as
an earlier form whose coefficients agree.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from opdef.equivalence.proof import affine, views
from opdef.equivalence.proof.affine import Affine
from opdef.equivalence.proof.elementwise import COMMUTATIVE
from opdef.equivalence.proof.terms import DType, Term, Terms, count, is_float
from opdef.equivalence.proof.views import Run, View
from opdef.graph.meta import Array

_MAX_CANDIDATES = 32  # how many maps or weights on one operand are compared, which keeps the time linear
_MAX_FACTORS = 8


class Form(NamedTuple):
    base: Term
    map: Affine | None = None


class Reals:
    def __init__(self, terms: Terms) -> None:
        self._exact = terms
        self._terms = Terms()
        self._forms: list[Form] = []  # by the serial of each exact term
        self._roundings: list[Hashable] = []
        self._numbers: dict[Hashable, int] = {}
        self._sealed: dict[Term, Term] = {}
        self._maps: dict[Term, list[tuple[Affine, Term]]] = {}
        self._weights: dict[Hashable, dict[Term, None]] = {}
        self._gains: dict[Hashable, tuple[Array, Array] | None] = {}

    def of(self, term: Term) -> Term:
        """The term that all share which are equal to this one over the reals."""
        if term not in self._sealed:
            self._catch_up(term)
            self._sealed[term] = self._seal(self._forms[term.serial])
        return self._sealed[term]

    def rounding(self, term: Term) -> Hashable:
        """Equal for terms that are rounded alike since the last op that mixed their elements."""
        self._catch_up(term)
        return self._roundings[term.serial]

    def _catch_up(self, last: Term) -> None:
        for term in self._exact.all[len(self._forms) : last.serial + 1]:
            rule = _RULES.get(term.op) if is_float(term.dtype) or term.op in ("fused", "view") else None
            self._forms.append((rule and rule(self, term)) or self._plain(term))
            self._roundings.append(self._rounding(term))

    def _rounding(self, term: Term) -> Hashable:
        if not term.args or (term.dtype is not None and term.dtype.kind in "biu"):
            return self.of(term)
        args: list[Hashable] = [
            self._roundings[arg.serial] if term.carries or index in term.guards else self.of(arg)
            for index, arg in enumerate(term.args)
        ]
        key = term.op, term.params, term.dtype.str if term.dtype is not None else None
        key += (frozenset(args) if term.op in COMMUTATIVE else tuple(args),)  # type: ignore[assignment]
        return self._numbers.setdefault(key, len(self._numbers))

    def _form(self, term: Term) -> Form:
        return self._forms[term.serial]

    def _plain(self, term: Term) -> Form:
        if not term.args:
            return Form(term)
        return Form(self._make(term, term.op, [self.of(arg) for arg in term.args], term.params, term.guards))

    def _make(
        self, like: Term, op: str, args: list[Term], params: Hashable = None, guarded: tuple[int, ...] = ()
    ) -> Term:
        """A term of `like`'s dtype and size. It depends on how the `guarded` operands are rounded."""
        roundings = [self._roundings[like.args[index].serial] for index in guarded]
        if op in COMMUTATIVE:
            args = sorted(args, key=_order)
        key = params, frozenset(roundings) if op in COMMUTATIVE else tuple(roundings)
        return self._terms.make(op, key, tuple(args), like.dtype, like.size or None)

    def _seal(self, form: Form) -> Term:
        base, map_ = form
        if map_ is None or map_.is_identity:
            return base
        known = self._maps.setdefault(base, [])
        for other, term in (
            known[: _MAX_CANDIDATES // 2] + known[_MAX_CANDIDATES // 2 :][-_MAX_CANDIDATES // 2 :]
        ):
            if map_.matches(other):
                return term
        key = map_.table[:2].tobytes(), map_.view
        made = len(self._terms.all)
        term = self._terms.make(
            "affine",
            (self._numbers.setdefault(key, len(self._numbers)), ()),
            (base,),
            base.dtype,
            base.size or None,
        )
        if term.serial == made:
            known.append((map_, term))
        return term

    def _then(self, form: Form, map_: Affine | None) -> Form:
        if map_ is None:
            return form
        assert form.base.dtype is not None
        if form.map is not None and (both := form.map.then(map_, form.base.dtype)) is not None:
            return Form(form.base, both)
        return Form(self._seal(form), map_)

    def _unscaled(self, term: Term) -> Form:
        """The term as a sealed base, times one gain."""
        base, map_ = form = self._form(term)
        if map_ is None or base.dtype is None:
            return form
        gain = map_.uniform()
        if gain is None or gain.has_bias:
            ratios = (
                (other, map_.ratio_to(known, base.dtype))
                for known, other in self._maps.get(base, [])[:_MAX_CANDIDATES]
            )
            base, gain = next((pair for pair in ratios if pair[1] is not None), (base, None))
        limit = affine.safe_gain(form.base.dtype or np.dtype(float)) ** 0.5
        if gain is None or not 1 / limit <= abs(gain.table[0, 0]) <= limit:
            return Form(self.of(term))
        return Form(base, None if gain is affine.IDENTITY else gain)

    def _constant(self, term: Term) -> tuple[Array, Array, View] | None:
        """The distinct elements of a constant operand, their slack, and the view that repeats them."""
        source = term.args[0] if term.op == "view" else term
        if source.op != "const" or not is_float(source.dtype) or not source.size:
            return None
        core, view = (source.array, term.params) if term.op == "view" else affine.spread(source.array)
        if core.size > affine.MAX_ELEMENTS or views.source_order(view, core.size) is None:
            return None
        values = core.astype(np.float64).ravel()
        return (
            (values, abs(values) * (source in self._exact.rounded), view)
            if np.isfinite(values).all()
            else None
        )

    def _as_map(self, op: str, operand: Term, dtype: DType) -> Affine | None:
        """What adding, subtracting, multiplying by or dividing by a constant does."""
        if (constant := self._constant(operand)) is None:
            return None
        values, rounded, view = constant
        share = affine.tolerance(dtype)
        if op in ("add", "sub"):
            return Affine.shifting(values if op == "add" else -values, share * rounded, view)
        if op == "mul":
            return Affine.scaling(values, share * rounded, view)
        return (
            Affine.scaling(1 / values, share / abs(values), view) if np.isfinite(1 / values).all() else None
        )

    def _arithmetic(self, term: Term) -> Form | None:
        assert term.dtype is not None
        x, y = term.args
        if (map_ := self._as_map(term.op, y, term.dtype)) is not None and x.dtype == term.dtype:
            return self._then(self._form(x), map_)
        if term.op != "div" and (map_ := self._as_map(term.op.replace("sub", "add"), x, term.dtype)):
            return self._then(self._then(self._form(y), _NEGATION if term.op == "sub" else None), map_)
        if term.op in ("add", "sub"):
            second = self._seal(self._then(self._form(y), _NEGATION)) if term.op == "sub" else self.of(y)
            return Form(self._make(term, "add", [self.of(x), second]))
        if term.op == "mul":
            return self._product(term, self._unscaled(x), self._unscaled(y))
        if term.dtype.char == "e":  # a reciprocal overflows long before the quotient does
            return None
        inverse = Form(self._make(term, "reciprocal", [self.of(y)], None, (1,)))
        if (map_ := self._as_map("mul", x, term.dtype)) is not None:
            return Form(inverse.base, map_)
        return self._product(term, self._unscaled(x), inverse)

    def _product(self, like: Term, x: Form, y: Form) -> Form:
        factors = [
            factor for one in (x, y) for factor in (one.base.args if one.base.op == "mul" else [one.base])
        ]
        if len(factors) > _MAX_FACTORS or like.dtype == np.float16:
            factors = [x.base, y.base]
        return self._then(Form(self._make(like, "mul", factors), x.map), y.map)

    def _negation(self, term: Term) -> Form:
        return self._then(self._form(term.args[0]), _NEGATION)

    def _fused(self, term: Term) -> Form:
        return self._form(term.args[0])

    def _clamp(self, term: Term) -> Form | None:
        """Between 0 and a ceiling c, it is c times a clamp between 0 and 1."""
        low, high = term.params
        assert term.dtype is not None
        if low != 0 or high == 1 or not 1 / 256 <= high <= 256:
            return None
        shrunk = Affine.scaling(1 / high, affine.tolerance(term.dtype) / high)
        unit = self._make(
            term, "clamp", [self._seal(self._then(self._form(term.args[0]), shrunk))], (0.0, 1.0)
        )
        return Form(unit, Affine.scaling(high))

    def _view(self, term: Term) -> Form:
        base, map_ = self._form(term.args[0])
        view: View = term.params
        if map_ is not None and (map_ := map_.seen_through(view)) is None:
            base, map_ = self._unscaled(term.args[0])
        if base.op == "view" and base.args and (both := views.compose(_view_in(base), view)) is not None:
            base, view = base.args[0], both
        whole = base.size is not None and view == views.whole(base.size)
        return Form(base if whole else self._make(term, "view", [base], view), map_)

    def _matmul(self, term: Term) -> Form:
        batch, rows, depth, columns = term.params
        x, y = term.args
        if y.op == "const" and batch == 1 and isinstance(depth, int) and isinstance(columns, int) and depth:
            return self._layer(term, (1, depth, columns, 1), (rows, columns, 1), whole_windows=True)
        left, right = self._unscaled(x), self._unscaled(y)
        return self._then(
            Form(self._make(term, "matmul", [left.base, right.base], term.params), left.map), right.map
        )

    def _conv(self, term: Term) -> Form | None:
        conv = term.params
        if term.args[1].op != "const":
            return None
        (first, second, *_), taps, output = conv.filter, count(conv.filter[2:]), conv.output
        shape = (
            (conv.groups, first // conv.groups, second, taps)
            if conv.transposed
            else (1, 1, first, second * taps)
        )
        channel = len(output) - 1 if conv.window.channels_last else 1
        places = count(output[:channel]), output[channel], count(output[channel + 1 :])
        inside = not conv.transposed and conv.window.placement is None and not any(map(any, conv.window.pads))
        fits = all(isinstance(room, int) and room >= 0 for room in conv.window.rooms(conv.input))
        return self._layer(
            term, shape, places, whole_windows=inside and (fits or max(conv.window.strides) == 1)
        )

    def _layer(self, term: Term, shape: tuple[int, ...], places: tuple, *, whole_windows: bool) -> Form:  # type: ignore[type-arg]
        """An op that is linear in its input, with constant weights.

        `shape` lays the weights out as groups, inputs, channels and the rest. `places` is the result's
        sizes before, of and after the channels. With `whole_windows`, each weight meets an input element.
        """
        x, weights = term.args
        assert term.dtype is not None
        view = views.packed([Run(size, 0) for size in places], [False, True, False])
        source, offset = self._form(x), None
        line = source.map.uniform() if source.map is not None and whole_windows else None
        if (
            line is not None
            and line.has_bias
            and abs(line.table[1, 0]) <= 256 * abs(line.table[0, 0]) < 1 << 16
        ):
            gain, bias, slack, _ = line.table[:, 0]
            laid = weights.array.reshape(shape)
            bound = abs(bias) * abs(laid).sum((1, 3), np.float64) * affine.tolerance(term.dtype)
            offset = Affine.shifting(bias * laid.sum((1, 3), np.float64), bound, view)
            source = Form(source.base, Affine.scaling(gain, slack))
        else:
            source = self._unscaled(x)
        first, gains = self._first_like(weights, shape, (source.base, term.op, term.params))
        layer = Form(self._make(term, term.op, [source.base, first], term.params))
        if gains is not None:
            layer = Form(layer.base, Affine.scaling(*gains, view))
        return self._then(self._then(layer, source.map), offset)

    def _first_like(
        self, weights: Term, shape: tuple[int, ...], use: Hashable
    ) -> tuple[Term, tuple[Array, Array] | None]:
        """The first weights in this use of which these are a multiple, channel by channel, and the gains."""
        known = self._weights.setdefault(use, {})
        if weights not in known:
            for other in known:
                key = other, weights, shape
                if key not in self._gains:
                    self._gains[key] = affine.channel_gains(
                        other.array.reshape(shape), weights.array.reshape(shape)
                    )
                if self._gains[key] is not None:
                    return other, self._gains[key]
            if len(known) < _MAX_CANDIDATES:
                known[weights] = None
        return weights, None


def _view_in(base: Term) -> View:
    view: View = base.params[0]
    return view


def _order(term: Term) -> tuple[bool, int]:
    return not term.args, term.serial  # leaves are numbered in the exact table


_NEGATION = Affine.scaling(-1.0)
_RULES: dict[str, Callable[[Reals, Term], Form | None]] = {
    **dict.fromkeys(("add", "sub", "mul", "div"), Reals._arithmetic),
    "neg": Reals._negation,
    "fused": Reals._fused,
    "clamp": Reals._clamp,
    "view": Reals._view,
    "matmul": Reals._matmul,
    "conv": Reals._conv,
}
