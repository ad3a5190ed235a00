"""The pass manager: sweeps the graph in running order until no rule fires."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opdef.errors import OpdefError
from opdef.graph import Graph, MetaTensor, Model, Node
from opdef.infermeta import infer_model, infer_node
from opdef.infermeta.support import sizes_are_hints
from opdef.rewrite.errors import PassError, Refuse
from opdef.rewrite.matcher import Match, objection
from opdef.rewrite.rules import Pass, Rule
from opdef.rewrite.scope import Scope, Workspace
from opdef.rewrite.transaction import Step, attempt
from opdef.rewrite.verdict import Reason

# Past this, rules are taken to be undoing each other.
MAX_REWRITES_PER_NODE = 50


class Rewrite(NamedTuple):
    pass_name: str
    rule: str
    op: str
    node: str
    values: tuple[str, ...]  # the tensors that were replaced
    removed: tuple[Step, ...]
    added: tuple[Step, ...]

    def __str__(self) -> str:
        return f"{self.rule} rewrote {self.op} '{self.node}'"


class Refusal(NamedTuple):
    pass_name: str
    rule: str
    reason: Reason

    def worded(self, others: int = 0) -> str:
        more = f" and {others} more" if others else ""
        return f"{self.rule} skipped {self.reason.op} '{self.reason.node}'{more}: {self.reason.cause}"

    def __str__(self) -> str:
        return self.worded()


@dataclass
class Outcome:
    model: Model
    rewrites: list[Rewrite]
    refusals: list[Refusal]  # those that still stand in `model`


def group_refusals(refusals: Iterable[Refusal]) -> list[list[Refusal]]:
    """Refusals with the same cause, the most common first."""
    groups = defaultdict(list)
    for refusal in refusals:
        groups[refusal.rule, refusal.reason.op, refusal.reason.cause].append(refusal)
    return sorted(groups.values(), key=len, reverse=True)


def apply_passes(
    model: Model,
    passes: Iterable[Pass | Rule],
    *,
    limit: int | None = None,
    progress: Callable[[float, float | None], None] | None = None,
) -> Outcome:
    """Rewrite a copy of the model. The order of rewrites is fixed, and `limit` stops after that many."""
    passes = [Pass(one.name, [one]) if isinstance(one, Rule) else one for one in passes]
    rules = [(one.name, rule) for one in passes if model.dialect in one.dialects for rule in one.rules]
    for _, rule in rules:
        rule.check()
    model = model.copy()
    if not rules:
        return Outcome(model, [], [])
    # Some files declare an input size that callers need not keep to, so no guard may rely on it.
    declared = {value: value.meta for value in model.graph.inputs if sizes_are_hints(value)}
    for value, meta in declared.items():
        value.meta = MetaTensor(meta.shape and (None,) * len(meta.shape), meta.dtype)
    infer_model(model)
    outcome = _Manager(model, rules, limit, progress).run()
    for value, meta in declared.items():
        value.meta = meta
    return outcome


class _Manager:
    def __init__(
        self,
        model: Model,
        rules: Sequence[tuple[str, Rule]],
        limit: int | None,
        progress: Callable[[float, float | None], None] | None,
    ) -> None:
        self.workspace = Workspace(model)
        self.outcome = Outcome(model, [], [])
        self.rules = rules
        self.limit = limit
        self.progress = progress
        self.node_count = model.op_counts().total()
        self.visits = 0
        self.by_type: dict[str, list[tuple[str, Rule]]] = {}

    def run(self) -> Outcome:
        done = -1
        while done != len(self.outcome.rewrites):
            done = len(self.outcome.rewrites)
            self.outcome.refusals = []
            self.sweep(self.outcome.model.graph, None)
        return self.outcome

    def sweep(self, graph: Graph, outer: Scope | None) -> None:
        scope = Scope(self.workspace, graph, outer)
        for weight in [value for value in graph.weights if not value.users]:
            scope.release(weight)
        memos: dict[Rule, dict[Any, Any]] = defaultdict(dict)
        node = graph.result.next
        while node is not graph.result and len(self.outcome.rewrites) != self.limit:
            for block in node.blocks.values():
                self.sweep(block, scope)
            if node in self.workspace.stale:
                self.infer_again(node)
            if resume := self.visit(node, scope, memos):
                node = resume
            else:
                scope.defined.update(node.output_values)
                node = node.next

    def visit(self, node: Node, scope: Scope, memos: dict[Rule, dict[Any, Any]]) -> Node | None:
        """Apply the first rule that fits, and say where to go on."""
        self.visits += 1
        if self.progress and self.visits % 500 == 0:
            self.progress(self.visits, None)
        for pass_name, rule in self.rules_for(node.type):
            if len(self.outcome.rewrites) == self.limit:
                break
            try:
                resume = self.try_rule(pass_name, rule, node, scope, memos[rule])
            except Exception as error:
                cause = error if isinstance(error, OpdefError) else f"{type(error).__name__}: {error}"
                raise PassError(f"{rule.name} failed on {node.type} '{node.label}': {cause}") from error
            if resume:
                return resume
        return None

    def try_rule(
        self, pass_name: str, rule: Rule, node: Node, scope: Scope, memo: dict[Any, Any]
    ) -> Node | None:
        reasons = []
        for bindings in rule.root.bind(node, {}):
            match = Match(bindings, self.outcome.model, memo, self.workspace.weights_fixed)
            if not _is_wanted(rule, match):
                continue
            if reason := objection(match, rule.where):
                reasons.append(reason)
                continue
            label = node.label
            try:
                change = attempt(rule, match, scope)
            except Refuse as refusal:
                reasons.append(Reason.at(node, str(refusal)))
                continue
            if change:
                rewrite = Rewrite(pass_name, rule.name, node.type, label, change.values, *change[:2])
                self.outcome.rewrites.append(rewrite)
                if len(self.outcome.rewrites) > MAX_REWRITES_PER_NODE * self.node_count:
                    raise PassError("the rules never stop firing; each must leave the graph simpler")
                return change.resume
        if reasons:
            self.outcome.refusals.append(Refusal(pass_name, rule.name, reasons[0]))
        return None

    def rules_for(self, op_type: str) -> list[tuple[str, Rule]]:
        if op_type not in self.by_type:
            self.by_type[op_type] = [
                (name, rule)
                for name, rule in self.rules
                if not rule.root.ops or any(op.type == op_type for op in rule.root.ops)
            ]
        return self.by_type[op_type]

    def infer_again(self, node: Node) -> None:
        stale = self.workspace.stale
        stale.discard(node)
        outputs = node.output_values
        if all(value.meta.size is not None and value.meta.dtype is not None for value in outputs):
            return
        try:
            metas = infer_node(node, self.outcome.model)
        except ValueError:
            return  # a branch that never runs may be ill-formed
        for value, meta in zip(outputs, metas, strict=True):
            if not meta.conflicts(value.meta) and (better := meta.refined(value.meta)) != value.meta:
                value.meta = better
                stale.update(value.users)


def _is_wanted(rule: Rule, match: Match) -> bool:
    try:
        return rule.when is None or bool(rule.when(match))
    except Refuse:
        return False
