"""The pass manager: sweeps the graph in running order until no rule fires."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opdef.errors import InputError, OpdefError
from opdef.graph import Graph, MetaTensor, Model, Node, Value
from opdef.graph.dialect import dialect_of
from opdef.graph.ir import user_text
from opdef.graph.sensitivity import Calls
from opdef.infermeta import infer_model, infer_node
from opdef.infermeta.dims import unknown
from opdef.infermeta.support import sizes_are_hints
from opdef.rewrite.errors import PassError, Refuse
from opdef.rewrite.functions import bodies
from opdef.rewrite.growth import growth_limit
from opdef.rewrite.matcher import Match, objection
from opdef.rewrite.rules import Pass, Rule
from opdef.rewrite.scope import Scope, Workspace
from opdef.rewrite.siblings import bind_roots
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
    max_growth: int | str | None = None,
    format: str | None = None,
) -> Outcome:
    """Rewrite a copy of the model. The order of rewrites is fixed, and `limit` stops after that many.

    `max_growth` is what bounded passes may add to the weights, in bytes or as text such as `10MB` or `5%`.
    `format` is the one that the result will be saved in, if not the model's own.
    """
    allowed = growth_limit(model, max_growth)
    passes = [Pass(one.name, [one]) if isinstance(one, Rule) else one for one in passes]
    rules = [(one, rule) for one in passes if model.dialect in one.dialects for rule in one.rules]
    for _, rule in rules:
        rule.check()
    model = model.copy()
    outcome = Outcome(model, [], [])
    if not rules:
        return outcome

    def rewrite(part: Model, inputs: Mapping[Value, MetaTensor]) -> None:
        """Rewrite the main graph or a function's body, taking its inputs to be of these types meanwhile."""
        nonlocal allowed
        declared = {value: value.meta for value in inputs}
        for value, meta in inputs.items():
            value.meta = meta
        infer_model(part)
        workspace = Workspace(part, allowed, format or model.format, Calls(model))
        _Manager(workspace, outcome, rules, limit, progress).run()
        allowed -= workspace.growth
        for value, meta in declared.items():
            value.meta = meta

    # Some files declare an input size that callers need not keep to, so no guard may rely on it.
    hinted = filter(sizes_are_hints, model.graph.inputs)
    rewrite(model, {value: MetaTensor(unknown(value.meta.rank), value.meta.dtype) for value in hinted})
    for body, inputs in bodies(model):
        rewrite(body, inputs)
    return outcome


class _Manager:
    def __init__(
        self,
        workspace: Workspace,
        outcome: Outcome,
        rules: Sequence[tuple[Pass, Rule]],
        limit: int | None,
        progress: Callable[[float, float | None], None] | None,
    ) -> None:
        self.workspace, self.model = workspace, workspace.model
        self.dialect = dialect_of(self.model)
        self.outcome = outcome
        self.rules = rules
        self.limit = limit
        self.progress = progress
        self.most_rewrites = len(outcome.rewrites) + MAX_REWRITES_PER_NODE * self.model.op_counts().total()
        self.visits = 0
        self.by_type: dict[str, list[tuple[Pass, Rule]]] = {}

    def run(self) -> None:
        done, earlier = -1, len(self.outcome.refusals)
        while done != len(self.outcome.rewrites):
            done = len(self.outcome.rewrites)
            del self.outcome.refusals[earlier:]
            self.workspace.start_sweep()
            self.sweep(self.model.graph, None)

    def sweep(self, graph: Graph, outer: Scope | None) -> None:
        scope = Scope(self.workspace, graph, outer)
        for weight in [value for value in graph.weights if not value.users]:
            scope.release(weight)
        memos: dict[Rule, dict[Any, Any]] = defaultdict(dict)
        node = graph.result.next
        while node is not graph.result and len(self.outcome.rewrites) != self.limit:
            for block in self.dialect.editable_blocks(node) if node.blocks else ():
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
        for owner, rule in self.rules_for(node.type):
            if len(self.outcome.rewrites) == self.limit:
                break
            try:
                resume = self.try_rule(owner, rule, node, scope, memos[rule])
            except Exception as error:
                cause = error if isinstance(error, OpdefError) else f"{type(error).__name__}: {error}"
                raise PassError(f"{rule.name} failed on {node.type} '{node.label}': {cause}") from error
            if resume:
                return resume
        return None

    def try_rule(
        self, owner: Pass, rule: Rule, node: Node, scope: Scope, memo: dict[Any, Any]
    ) -> Node | None:
        reasons, workspace = [], self.workspace
        for bindings in bind_roots(rule.roots, node, scope):
            match = Match(
                bindings, self.model, memo, workspace.weights_fixed, workspace.format, workspace.sizes
            )
            if not _is_wanted(rule, match):
                continue
            if reason := objection(match, rule.where):
                reasons.append(reason)
                continue
            label = node.label
            try:
                change = attempt(rule, match, node, scope, owner.bounded)
            except Refuse as refusal:
                reasons.append(Reason.at(node, user_text(str(refusal))))
                continue
            if change:
                rewrite = Rewrite(owner.name, rule.name, node.type, label, change.values, *change[:2])
                self.outcome.rewrites.append(rewrite)
                if len(self.outcome.rewrites) > self.most_rewrites:
                    raise PassError("the rules never stop firing; each must leave the graph simpler")
                return change.resume
        if reasons:
            self.outcome.refusals.append(Refusal(owner.name, rule.name, reasons[0]))
        return None

    def rules_for(self, op_type: str) -> list[tuple[Pass, Rule]]:
        if op_type not in self.by_type:
            self.by_type[op_type] = [
                (owner, rule)
                for owner, rule in self.rules
                if not rule.root.ops or any(op.type == op_type for root in rule.roots for op in root.ops)
            ]
        return self.by_type[op_type]

    def infer_again(self, node: Node) -> None:
        stale = self.workspace.stale
        stale.discard(node)
        outputs = node.output_values
        if all(value.meta.size is not None and value.meta.dtype is not None for value in outputs):
            return
        try:
            metas = infer_node(node, self.model)
        except InputError:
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
