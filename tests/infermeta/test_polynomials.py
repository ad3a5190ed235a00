"""Simplified sizes must have the value that plain integer arithmetic gives."""

import operator

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from opdef.infermeta import arithmetic
from opdef.infermeta.arithmetic import at_most, broadcast, differ, floor_div, maximum, minimum, nonzero_or
from opdef.infermeta.polynomial import as_atom, bounds, evaluate, exact_quotient, substitute, symbol

a, b, positive, signed = symbol("a"), symbol("b"), symbol("positive", 1), symbol("signed", -9, 9)


class IllegalRunError(Exception):
    pass


def legal(holds, value):
    if not holds:
        raise IllegalRunError
    return value()


# Each operation on sizes, and on numbers.
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (minimum, min),
    (maximum, max),
    (floor_div, lambda x, y: legal(y, lambda: x // y)),
    (arithmetic.ceil_div, lambda x, y: legal(y, lambda: -(-x // y))),
    (arithmetic.trunc_div, lambda x, y: legal(y, lambda: int(x / y))),
    (arithmetic.modulo, lambda x, y: legal(y, lambda: x % y)),
    (broadcast, lambda x, y: legal(min(x, y) >= 0 and (x == y or 1 in (x, y)), lambda: y if x == 1 else x)),
    (nonzero_or, lambda x, y: x or y),
    (arithmetic.is_equal, lambda x, y: int(x == y)),
    (arithmetic.is_at_most, lambda x, y: int(x <= y)),
    (lambda x, y: arithmetic.select(x, y, 2), lambda x, y: y if x else 2),
]
leaves = st.sampled_from([a, a, b, positive, signed]) | st.integers(-3, 5)
trees = st.recursive(leaves, lambda part: st.tuples(st.sampled_from(OPERATIONS), part, part), max_leaves=8)
points = st.tuples(st.integers(0, 4), st.integers(0, 9), st.integers(1, 5), st.integers(-9, 9)).map(
    lambda numbers: dict(zip(map(as_atom, (a, b, positive, signed)), numbers, strict=True))
)


def built(tree):
    return tree[0][0](built(tree[1]), built(tree[2])) if isinstance(tree, tuple) else tree


def computed(tree, point):
    if not isinstance(tree, tuple):
        return tree if isinstance(tree, int) else point[as_atom(tree)]
    try:
        return tree[0][1](computed(tree[1], point), computed(tree[2], point))
    except IllegalRunError:
        return assume(False)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(trees, trees, points)
def test_what_is_said_of_sizes_is_true_of_their_values(first, second, point):
    x, y = computed(first, point), computed(second, point)
    size, other = built(first), built(second)
    assert evaluate(size, dict(point)) == substitute(size, point) == x
    assert bounds(size)[0] <= x <= bounds(size)[1]
    assert x <= y or not at_most(size, other)
    assert x != y or not differ(size, other)
    assert other == 0 or exact_quotient(size * other, other) == size


def test_equal_sizes_get_one_form():
    assert (a + b) * (a - b) == a * a - b * b
    assert a - a == 0
    assert floor_div(6 * a * b + 3, 3) == 2 * a * b + 1
    assert floor_div(floor_div(a + 1, 2) + 1, 2) == floor_div(a + 3, 4)
    assert minimum(a, a + b) == a
    assert broadcast(minimum(a, 512), a) == a
    assert broadcast(a, broadcast(b, a)) == broadcast(b, a)
    assert nonzero_or(a, a * b) == a
    assert at_most(0, 2 * positive * positive - positive)


def test_sizes_that_differ_when_empty_stay_apart():
    assert broadcast(a, b) not in (a, b, maximum(a, b))
    assert nonzero_or(a, 768) != a
    assert nonzero_or(positive, 768) == positive
