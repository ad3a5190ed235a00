"""One rewrite, done whole or not at all. The checks here hold for every rule, whatever its guard says."""

from collections.abc import Mapping
from typing import NamedTuple

from opdef.errors import InputError
from opdef.graph import MetaTensor, Node, Value
from opdef.graph.dialect import dialect_of
from opdef.infermeta import infer_node
from opdef.rewrite.builder import Builder
from opdef.rewrite.errors import Refuse
from opdef.rewrite.growth import growth, value_bytes
from opdef.rewrite.guard import OpCompat
from opdef.rewrite.matcher import Match
from opdef.rewrite.rules import Replacement, Rule
from opdef.rewrite.scope import Scope
from opdef.rewrite.siblings import operands_first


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


def attempt(rule: Rule, match: Match, first: Node, scope: Scope, bounded: bool) -> Change | None:
    """Run the rule and commit its result. Raises Refuse, with the graph as it was, if that is unsafe.

    New nodes go in before `first`, the root that runs first.
    """
    if not rule.siblings:
        return _rewrite(rule, match, [first], scope, bounded)
    roots = list(dict.fromkeys([first, *(match[root].node for root in rule.roots)]))
    with operands_first((view.node for _, view in match.views), roots, scope) as moved:
        if change := _rewrite(rule, match, roots, scope, bounded):
            alive = (node for node in moved if any(value.producer for value in node.output_values))
            change = change._replace(resume=next(alive, change.resume))
            moved.clear()
        return change


def _rewrite(rule: Rule, match: Match, roots: list[Node], scope: Scope, bounded: bool) -> Change | None:
    new = Builder(scope, roots[0])
    try:
        result = rule.body(match, new)
        if result is None:
            return None
        pairs = _pairs(result, rule, match)
        if pairs and all(old.is_const for old in pairs):
            return _share_weights(match.root.node, pairs, scope)
        _check_kept(match)
        _check_replacements(roots, pairs, new, scope)
        if rule.changes_rounding(match):
            _check_rounding(pairs, scope)
        own = _with_own_nodes(roots[0], pairs, new, scope)
        if own is None:
            return None
        workspace = scope.workspace
        if bounded and (workspace.growth or any(value.weight for value in new.values)):
            size = growth(roots, own, new.values)
            new.reserve(size)
            workspace.grow(size)
        return _commit(roots, own, new, scope)
    finally:
        _discard_unused(new, scope)


def _pairs(result: Replacement, rule: Rule, match: Match) -> Mapping[Value, Value]:
    """Each replaced tensor, with what replaces it."""
    values = [result] if isinstance(result, Value) else result if rule.siblings else None
    if isinstance(values, list | tuple):
        if len(values) != len(rule.roots):
            raise TypeError(f"a rule with {len(rule.roots)} roots returns as many values, not {len(values)}")
        result = {match[root].output(): value for root, value in zip(rule.roots, values, strict=True)}
    if not isinstance(result, Mapping):
        forms = "a list with a Value for each root, a dict" if rule.siblings else "a Value, a dict of them"
        raise TypeError(f"a rule returns {forms} or None, not {type(result).__name__}")
    for old, value in result.items():
        if not isinstance(old, Value):
            raise TypeError(f"a key of the dict is a tensor, as m[guard].output(), not {type(old).__name__}")
        if not isinstance(value, Value):
            raise TypeError(f"a rule returns a Value for '{old.name}', not {type(value).__name__}")
    return result


def _check_rounding(pairs: Mapping[Value, Value], scope: Scope) -> None:
    for old in pairs:
        if node := scope.workspace.magnifier(old):
            raise Refuse(f"it changes rounding, which the {node.type} that follows would magnify")


def _check_kept(match: Match) -> None:
    for guard, view in match.views:
        if isinstance(guard, OpCompat) and not view.cloned:
            for item in guard.kept_items(view):
                if item.key not in view.read:
                    raise Refuse(f"the guard keeps {item.name} of {view.type}, but the rule drops it")


def _check_replacements(roots: list[Node], pairs: Mapping[Value, Value], new: Builder, scope: Scope) -> None:
    if any(output.users and output not in pairs for root in roots for output in root.output_values):
        raise Refuse("another of its outputs is in use")
    for old, value in pairs.items():
        if (root := old.producer) is None or root not in roots:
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
    except InputError as error:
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
    copy_op = dialect_of(scope.workspace.model).copy_op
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
            if root.type == copy_op.type:
                return None
            if value.meta.dtype is None:  # older opsets copy neither a sequence nor an optional
                raise Refuse(f"an output would need a {copy_op.type} of what may not be a tensor")
            value = new.op(f"{copy_op.domain}::{copy_op.type}", {copy_op.input: value})
        own[old] = value
        taken.add(value)
    return own


def _commit(roots: list[Node], pairs: dict[Value, Value], new: Builder, scope: Scope) -> Change:
    magnifiers = scope.workspace.magnifiers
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
        if value in magnifiers and scope.workspace.magnifier(old):
            magnifiers.clear()  # what flows into `value` now reaches that op too
        old.replace_uses(value)
    _discard_unused(new, scope)
    erased = scope.erase(roots)
    following, gone = roots[0].next, set(erased)
    while following in gone:
        following = following.next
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
        if old is twin or root not in old.users or not scope.sees(twin) or not _same_data(old, twin):
            raise Refuse("a constant may be replaced only by another, equal one")
    before = Step.of(root)
    root.inputs = {slot: tuple(pairs.get(v, v) for v in values) for slot, values in root.inputs.items()}
    for old, twin in pairs.items():
        del old.users[root]
        twin.users[root] = None
        scope.workspace.grow(0 if old.users else -value_bytes(old))
        scope.release(old)
    return Change((before,), (Step.of(root),), _names(list(pairs)), root)


def _same_data(a: Value, b: Value) -> bool:
    """Whether two constants are equal bit for bit, so that -0.0 differs from 0.0 and NaN equals NaN."""
    return a.is_const and b.is_const and bool(a.weight and b.weight and a.weight.digest == b.weight.digest)


def _discard_unused(new: Builder, scope: Scope) -> None:
    """Take out what the rule made but nothing uses, which after a refusal is all of it."""
    used = []
    for node in reversed(new.nodes):
        if node.is_unused:
            scope.graph.remove(node)
        else:
            used.append(node)
    new.nodes = used[::-1]
    for value in new.values:
        scope.release(value)


def _names(values: list[Value]) -> tuple[str, ...]:
    return tuple([value.name for value in values])
