"""Normal forms over the reals: an affine map of a base term.

Constant gains move outwards, out of weights, products and views, until an op that is not linear takes the
value. The form is then sealed: it becomes a term, the same one as an earlier form whose coefficients agree.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from opdef.equivalence.proof import affine, views
from opdef.equivalence.proof.affine import Affine
from opdef.equivalence.proof.elementwise import COMMUTATIVE
from opdef.equivalence.proof.terms import Term, Terms
from opdef.equivalence.proof.views import View
from opdef.graph.meta import Array
from opdef.graph.weights import release
from opdef.infermeta.polynomial import Size

_CANDIDATES = 16  # how many maps or weights on one operand are compared, which keeps the time linear


class Form(NamedTuple):
    base: Term
    map: Affine | None = None


class Forms:
    def __init__(self) -> None:
        self._terms = Terms()
        self._maps: dict[Term, list[tuple[Affine, Term]]] = {}
        self._weights: dict[Hashable, dict[Term, None]] = {}
        self._gains: dict[Hashable, tuple[Array, Array] | None] = {}

    def make(
        self, like: Term, op: str, args: Sequence[Term], params: Hashable = None, roundings: Hashable = ()
    ) -> Term:
        """A term of `like`'s dtype and size. Its parameters are `params` and `roundings`."""
        if op in COMMUTATIVE:
            args = sorted(args, key=order)
        return self._terms.make(op, (params, roundings), tuple(args), like.dtype, like.size or None)

    def seal(self, form: Form) -> Term:
        base, map_ = form
        if map_ is None or map_.is_identity:
            return base
        known = self._maps.setdefault(base, [])
        for other, term in known[:_CANDIDATES] + known[max(len(known) - _CANDIDATES, _CANDIDATES) :]:
            if map_.matches(other):
                return term
        made = len(self._terms.all)
        term = self.make(base, "affine", [base], (map_.digest, map_.view))
        if term.serial == made:
            known.append((map_, term))
        return term

    def then(self, form: Form, map_: Affine | None) -> Form:
        if map_ is None:
            return form
        assert form.base.dtype is not None
        if form.map is not None and (both := form.map.then(map_, form.base.dtype)) is not None:
            return Form(form.base, both)
        return Form(self.seal(form), map_)

    def unscaled(self, form: Form) -> Form:
        """The same value as a sealed base, times one gain."""
        base, map_ = form
        if map_ is None or (dtype := base.dtype) is None:
            return form
        gain = map_.uniform()
        if gain is None or gain.has_bias:
            earlier = self._maps.get(base, [])[:_CANDIDATES]
            ratios = ((term, map_.ratio_to(known, dtype)) for known, term in earlier)
            base, gain = next((pair for pair in ratios if pair[1] is not None), (base, None))
        limit = affine.safe_gain(dtype) ** 0.5
        if gain is None or not 1 / limit <= abs(gain.table[0, 0]) <= limit:
            return Form(self.seal(form))
        return Form(base, None if gain is affine.IDENTITY else gain)

    def viewed(self, form: Form, view: View) -> Form:
        base, map_ = form
        if map_ is not None and (map_ := map_.seen_through(view)) is None:
            base, map_ = self.unscaled(form)
        if base.op == "view" and (both := views.compose(base.params[0], view)) is not None:
            base, view = base.args[0], both
        if base.size is None or view != views.whole(base.size):
            base = self._terms.make("view", (view, ()), (base,), base.dtype, view.size or None)
        return Form(base, map_)

    def weights_like(
        self, weights: Term, shape: tuple[int, ...], use: Hashable
    ) -> tuple[Term, tuple[Array, Array] | None]:
        """The first weights in this use of which these are a multiple, channel by channel, and the gains."""
        known = self._weights.setdefault(use, {})
        for other in () if weights in known else known:
            key = other, weights, shape
            if key not in self._gains:
                self._gains[key] = affine.channel_gains(
                    other.array.reshape(shape), weights.array.reshape(shape)
                )
                release(other.array)
                release(weights.array)
            if self._gains[key] is not None:
                return other, self._gains[key]
        if len(known) < 2 * _CANDIDATES:
            known[weights] = None
        return weights, None


def order(term: Term) -> tuple[bool, int]:
    return not term.args, term.serial  # a leaf has the serial that the table of exact terms gave it


def reordering(base: Term, size: Size | None) -> tuple[View, View] | None:
    """If the term only reorders another of this size: that view, and the one that undoes it."""
    if base.op != "view" or size is None or base.args[0].size != size:
        return None
    undo = views.inverse(base.params[0], size)
    return None if undo is None else (base.params[0], undo)
