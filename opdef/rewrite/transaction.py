"""One rewrite, done whole or not at all. The checks here hold for every rule, whatever its guard says."""

from collections.abc import Mapping
from typing import NamedTuple

from opdef.graph import MetaTensor, Node, Value
from opdef.infermeta import infer_node
from opdef.rewrite.builder import Builder
from opdef.rewrite.errors import Refuse
from opdef.rewrite.guard import OpCompat
from opdef.rewrite.matcher import Match
from opdef.rewrite.rules import Rule
from opdef.rewrite.scope import Scope

# Each dialect's op that passes a tensor on unchanged, with its input slot.
_COPY = {"paddle": ("assign", "X"), "onnx": ("Identity", "input")}


class Step(NamedTuple):
    """A node as a record of a rewrite shows it."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @classmethod
    def of(cls, node: Node) -> "Step":
        return cls(node.type, _names(node.input_values), _names(node.output_values))


class Change(NamedTuple):
    removed: tuple[Step, ...]
    added: tuple[Step, ...]
    values: tuple[str, ...]  # the tensors that were replaced
    resume: Node  # the first node that the sweep has yet to see


def attempt(rule: Rule, match: Match, scope: Scope) -> Change | None:
    """Run the rule and commit its result. Raises Refuse, with the graph as it was, if that is unsafe."""
    root = match.root.node
    new = Builder(scope, root)
    try:
        result = rule.body(match, new)
        if result is None:
            return None
        pairs = {match.root.output(): result} if isinstance(result, Value) else result
        if not isinstance(pairs, Mapping) or not all(isinstance(value, Value) for value in pairs.values()):
            raise TypeError(f"a rule returns a Value, a dict of them or None, not {type(result).__name__}")
        if pairs and all(old.is_const for old in pairs):
            return _share_weights(root, pairs, scope)
        _check_kept(match)
        _check_replacements(root, pairs, new, scope)
        own = _with_own_nodes(root, pairs, new, scope)
        return None if own is None else _commit(root, own, new, scope)
    finally:
        _discard_unused(new, scope)


def _check_kept(match: Match) -> None:
    for guard, view in match.views:
        if isinstance(guard, OpCompat) and not view.cloned:
            for item in guard.kept_items(view):
                if item.key not in view.read:
                    raise Refuse(f"the guard keeps {item.name} of {view.type}, but the rule drops it")


def _check_replacements(root: Node, pairs: Mapping[Value, Value], new: Builder, scope: Scope) -> None:
    for output in root.output_values:
        if output.users and output not in pairs:
            raise Refuse("another of its outputs is in use")
    for old, value in pairs.items():
        if old.producer is not root:
            raise Refuse("a rule may replace only the outputs of its root")
        if value not in new.values and not scope.sees(value):
            raise Refuse(f"'{value.name}' is not computed before it would be needed")
        if old.meta.conflicts(value.meta):
            raise Refuse(f"the replacement would be {value.meta}, not {old.meta}")
        # Not against `old.meta`, which may hold more than inference could ever find.
        if _is_vaguer(value.meta, old.meta) and _is_vaguer(value.meta, _inferred(old, root, scope)):
            raise Refuse(f"the replacement, {value.meta}, cannot be shown to be {old.meta}")


def _inferred(output: Value, node: Node, scope: Scope) -> MetaTensor:
    try:
        return infer_node(node, scope.workspace.model)[node.output_values.index(output)]
    except ValueError as error:
        raise Refuse(f"it is ill-formed: {error}") from None


def _is_vaguer(new: MetaTensor, old: MetaTensor) -> bool:
    if (new.dtype is None and old.dtype is not None) or (new.shape is None and old.shape is not None):
        return True
    dims = zip(new.shape or (), old.shape or (), strict=False)
    return any(isinstance(was, int) and not isinstance(now, int) for now, was in dims)


def _with_own_nodes(
    root: Node, pairs: Mapping[Value, Value], new: Builder, scope: Scope
) -> dict[Value, Value] | None:
    """Put in a copy wherever a tensor needs a node of its own. None if the root is just such a copy."""
    copy_op, slot = _COPY[scope.workspace.model.dialect]
    own: dict[Value, Value] = {}
    taken: set[Value] = set()
    for old, value in pairs.items():
        if value in taken or value.producer is None or value.producer.graph is not scope.graph:
            needs_copy = old.pinned or value.pinned or old.is_output
        elif old.pinned or value.pinned:
            needs_copy = value not in new.values
        else:
            needs_copy = old.is_output and value.is_output
        if needs_copy:
            if root.type == copy_op:
                return None
            value = new.op(copy_op, {slot: value})
        own[old] = value
        taken.add(value)
    return own


def _commit(root: Node, pairs: dict[Value, Value], new: Builder, scope: Scope) -> Change:
    following = root.next
    named: set[Value] = set()
    for old, value in pairs.items():
        if value in new.values and value not in named:
            value.meta = value.meta.refined(old.meta)
        if (value in new.values and value not in named) or old.is_output:
            named.add(value)
            value.name = old.name
            if value.producer:
                value.origin, value.pinned = old.origin, old.pinned
        if value.is_const or value.meta != old.meta:
            scope.workspace.stale.update(old.users)
        old.replace_uses(value)
    _discard_unused(new, scope)
    erased = scope.erase(root)
    added = [node for node in new.nodes if node not in erased]
    _pass_on_names(erased, added, new)
    new.nodes = []
    removed = tuple(Step.of(node) for node in reversed(erased))
    return Change(removed, tuple(map(Step.of, added)), _names(list(pairs)), added[0] if added else following)


def _pass_on_names(erased: list[Node], added: list[Node], new: Builder) -> None:
    free = {node: node.name for node in erased}
    for node in added:
        if node in new.originals:
            node.name = free.pop(new.originals[node], "")
    if added and not added[-1].name:
        added[-1].name = free.get(erased[0], "")


def _share_weights(root: Node, pairs: Mapping[Value, Value], scope: Scope) -> Change:
    """Point the root at other constants that hold the same bytes."""
    for old, twin in pairs.items():
        if old is twin or root not in old.users or not scope.sees(twin) or not same_data(old, twin):
            raise Refuse("a constant may be replaced only by another, equal one")
    before = Step.of(root)
    root.inputs = {slot: tuple(pairs.get(v, v) for v in values) for slot, values in root.inputs.items()}
    for old, twin in pairs.items():
        del old.users[root]
        twin.users[root] = None
        scope.release(old)
    return Change((before,), (Step.of(root),), _names(list(pairs)), root)


def same_data(a: Value, b: Value) -> bool:
    """Whether two constants are equal bit for bit, so that -0.0 differs from 0.0 and NaN equals NaN."""
    left, right = a.const, b.const
    if left is None or right is None or a.meta != b.meta:
        return False
    if left.dtype.hasobject:
        return bool((left == right).all())
    return bool((left.reshape(-1).view("u1") == right.reshape(-1).view("u1")).all())


def _discard_unused(new: Builder, scope: Scope) -> None:
    """Take out what the rule made but nothing uses, which after a refusal is all of it."""
    used = []
    for node in reversed(new.nodes):
        if any(value.users or value.pinned for value in node.output_values):
            used.append(node)
        else:
            scope.graph.remove(node)
    new.nodes = used[::-1]
    for value in new.values:
        scope.release(value)


def _names(values: list[Value]) -> tuple[str, ...]:
    return tuple([value.name for value in values])
