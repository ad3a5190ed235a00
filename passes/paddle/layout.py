"""Merging reshapes and transposes.

For an empty input, Paddle reads each 0 of a reshape's target as the size 0, not as a copy. The symbolic sizes
know that, so shapes that are equal in `m.sizes` are equal for an empty tensor too.
"""

from opdef.passes.common.layout import compose, has_root_shape, reshape_target
from opdef.passes.paddle.guards import reshape, transpose
from opdef.rewrite import ANY, Builder, Match, NodeView, Pass, Refuse, Value, Where, rule


@rule(reshape(out=ANY), when=lambda m: has_root_shape(m, m.root.input("X")))
def drop_reshape(m: Match, new: Builder) -> Value:
    return m.root.input("X")


undone = reshape(out=ANY)


@rule(reshape(undone["Out"], ANY), when=lambda m: has_root_shape(m, m[undone].input("X")))
def cancel_reshapes(m: Match, new: Builder) -> Value:
    return m[undone].input("X")


inner = reshape()


def target_of(view: NodeView) -> list[int]:
    """Empty for an op that has no target, such as a squeeze."""
    return view.attr("shape") if view.type in ("reshape2", "reshape") else []


def _copies(target: list[int]) -> set[int]:
    return {axis for axis, size in enumerate(target) if size == 0}


@rule(reshape(inner["Out"], ANY))
def merge_reshapes(m: Match, new: Builder) -> Value:
    x, (earlier, own) = m[inner].input("X"), map(target_of, (m[inner], m.root))
    if own and (0 not in own or (-1 not in own and _copies(own) <= _copies(earlier))):
        return new.op("reshape2", {"X": x}, {"shape": own})
    # In a .pdmodel, a target with both 0 and -1 fails on an empty tensor.
    empty_runs = not any(0 in target and -1 in target for target in (earlier, own))
    target = reshape_target(m.sizes[x].shape, m.sizes[m.root.output()].shape, empty_runs=empty_runs)
    if target is None or not has_root_shape(m, merged := new.op("reshape2", {"X": x}, {"shape": target})):
        raise Refuse("no constant target gives the same shape in every run")
    return merged


first = transpose(out=ANY)


@rule(
    transpose(first["Out"], out=ANY),
    Where("both have the same rank", lambda m: len(m[first].attr("axis")) == len(m.root.attr("axis"))),
)
def merge_transposes(m: Match, new: Builder) -> Value:
    return new.clone(m.root, X=m[first].input("X"), axis=compose(m[first].attr("axis"), m.root.attr("axis")))


PASS = Pass(
    "layout",
    [drop_reshape, cancel_reshapes, merge_reshapes, merge_transposes],
    "Merge reshapes, and transposes, that follow each other.",
)
