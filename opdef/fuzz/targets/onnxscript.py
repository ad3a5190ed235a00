"""onnxscript's optimiser, and a user's own onnxscript rules.

It has no switch for single passes and no record of which fired, so both are added by wrapping.
"""

import copy
import importlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from typing import Any
from unittest import mock

from opdef.errors import InputError, OpdefError
from opdef.fuzz.case import Mode
from opdef.fuzz.mutant import fresh_name
from opdef.fuzz.seeds.drawing import Template
from opdef.fuzz.seeds.hints import hints_in
from opdef.fuzz.stored import Stored
from opdef.fuzz.targets.base import Package
from opdef.registry import ONNX, current_registry
from opdef.rewrite import ABSENT, ANY, Constraint, OneOf, OpCompat, Same, Satisfies

_LAST_PASSES = (
    "RemoveUnusedNodesPass", "LiftConstantsToInitializersPass", "LiftSubgraphInitializersToMainGraphPass",
    "DeduplicateInitializersPass", "CommonSubexpressionEliminationPass",
)  # fmt: skip


def is_onnxscript_rules(thing: Any) -> bool:
    """Told by name, so that other targets need not import onnxscript."""
    if isinstance(thing, list | tuple):
        return bool(thing) and all(map(is_onnxscript_rules, thing))
    classes = (thing if isinstance(thing, type) else type(thing)).__mro__
    names = {one.__name__ for one in classes if one.__module__.startswith("onnxscript.")}
    return not names.isdisjoint(("RewriteRule", "RewriteRuleSet", "RewriteRuleClassBase"))


def _listed(thing: Any) -> list[Any]:
    if hasattr(thing, "rule"):  # a rule class
        return [thing.rule()]
    members = thing if isinstance(thing, list | tuple) else getattr(thing, "rules", None)
    return [thing] if members is None else [rule for member in members for rule in _listed(member)]


class _Rules(Package):
    name = "onnxscript"
    names_passes = True

    def __init__(self) -> None:
        super().__init__()
        self._rewriter = importlib.import_module("onnxscript.rewriter")
        self._fired: dict[str, None] = {}
        self._rules: dict[str, Any] = {}

    def _watch(self, rules: Sequence[Any]) -> None:
        for rule in rules:
            name = fresh_name(_rule_name(rule), self._rules)
            self._rules[name] = twin = copy.copy(rule)
            twin.try_rewrite = partial(self._try_rewrite, name, rule)

    def _try_rewrite(self, name: str, rule: Any, *arguments: Any, **options: Any) -> Any:
        if (replacement := rule.try_rewrite(*arguments, **options)) is not None:
            self._fired[name] = None
        return replacement

    def _rule_set(self, skip: Collection[str]) -> Any:
        self._fired = {}
        rule_set = self._rewriter.RewriteRuleSet(list(self._rules.values()))  # which refuses an empty list
        rule_set.rules = [rule for name, rule in self._rules.items() if name not in skip]
        return rule_set

    @cached_property
    def templates(self) -> Sequence[Template]:
        found = []
        for name, rule in self._rules.items():
            with suppress(OpdefError):  # it has an op that the registry lacks
                hints = hints_in(getattr(rule, "_condition_function", None))
                found.append(Template(name, _Translation().roots(rule._target_pattern), hints))
        return found


class OnnxScript(_Rules):
    def __init__(self) -> None:
        super().__init__()
        self._watch(_listed(self._rewriter._DEFAULT_REWRITE_RULES))
        common = importlib.import_module("onnx_ir.passes.common")
        folding = importlib.import_module("onnxscript.optimizer._constant_folding").FoldConstantsPass
        self._classes = [folding, *(getattr(common, name) for name in _LAST_PASSES)]

    def passes(self, stored: Stored, mode: Mode) -> list[str]:
        return [self._classes[0].__name__, *self._rules, *_LAST_PASSES]

    def apply(self, stored: Stored, mode: Mode, skip: Collection[str]) -> tuple[Stored, tuple[str, ...]]:
        def watched(kind: Any) -> Any:
            original = kind.call

            def call(instance: object, model: Any) -> Any:
                if kind.__name__ in skip:
                    return self.module.ir.passes.PassResult(model, False)
                if (outcome := original(instance, model)).modified:
                    self._fired[kind.__name__] = None
                return outcome

            return call

        with ExitStack() as patches:
            patches.enter_context(
                mock.patch.object(self._rewriter, "_DEFAULT_REWRITE_RULES", self._rule_set(skip))
            )
            for kind in self._classes:
                patches.enter_context(mock.patch.object(kind, "call", watched(kind)))
            model = self.module.optimizer.optimize(stored.proto())
        return Stored.of_proto(model, stored.format), tuple(self._fired)

    def script(self) -> str:
        return "import onnxscript\n\nonnx.save(onnxscript.optimizer.optimize(onnx.load(path)), result)"

    def switch(self, name: str) -> str | None:
        if name not in self._rules:
            return None
        at, rules = list(self._rules).index(name), "onnxscript.rewriter._DEFAULT_REWRITE_RULES"
        return f"rules = list({rules})  # onnxscript has no public switch\ndel rules[{at}]\n{rules} = rules"


class OnnxScriptRules(_Rules):
    """`lookup` is a script's lines that set `thing` to the rules."""

    draws_first = True

    def __init__(self, name: str, thing: Any, lookup: str | None) -> None:
        super().__init__()
        self.name, self.version, self._lookup = name, "", lookup
        self._watch(_listed(thing))
        if len(self.templates) == len(self._rules):
            self.roots = {
                op.type for template in self.templates for root in template.roots for op in root.ops
            }

    def passes(self, stored: Stored, mode: Mode) -> list[str]:
        return list(self._rules)

    def apply(self, stored: Stored, mode: Mode, skip: Collection[str]) -> tuple[Stored, tuple[str, ...]]:
        rule_set = self._rule_set(skip)
        model = self._rewriter.rewrite(stored.proto(), rule_set)
        return Stored.of_proto(model, stored.format) if self._fired else stored, tuple(self._fired)

    def script(self) -> str | None:
        return self._lookup and (
            f"{self._lookup}\nfrom onnxscript.rewriter import rewrite\n\n"
            "things = thing if isinstance(thing, list | tuple) else [thing]\n"
            "things = [one.rule() if isinstance(one, type) else one for one in things]\n"
            'rules = [rule for one in things for rule in getattr(one, "rules", [one])]\n'
            "onnx.save(rewrite(onnx.load(path), rules), result)"
        )


def _rule_name(rule: Any) -> str:
    """A rule with no name goes by the last op of its pattern, such as "Add (x, 0)"."""
    last = str(list(rule._target_pattern)[-1]).partition(" = ")[2].strip()
    return str(rule.name or re.sub(r"anonymous:\d+", "_", last))


class _Translation:
    """An onnxscript pattern as guards, which say only what graphs to draw."""

    def __init__(self) -> None:
        self._guards: dict[int, OpCompat] = {}
        self._variables: dict[object, Same] = {}

    def roots(self, pattern: Any) -> tuple[OpCompat, ...]:
        producers = [output.producer() for output in pattern.outputs]
        if None in producers:
            raise InputError("its result is one of several alternatives")
        return tuple(dict.fromkeys(map(self._guard, producers)))

    def _guard(self, node: Any) -> OpCompat:
        if id(node) not in self._guards:
            name = f"{str(node.domain) or ONNX}::{node.op}"
            schema = current_registry().find(name).schemas[-1]
            given = [ABSENT if one is None else self._constraint(one) for one in node.inputs]
            slots = schema.names("inputs")
            inputs: dict[str, Constraint] = dict.fromkeys(slots, ANY if node.allow_other_inputs else ABSENT)
            inputs |= zip(slots, given, strict=False)
            attrs = dict(_attributes(node.attributes))
            self._guards[id(node)] = OpCompat(name, inputs=inputs, attrs=attrs)
        return self._guards[id(node)]

    def _constraint(self, value: Any) -> Constraint:
        alternatives = getattr(value, "_values", None) or [
            one for _, one in getattr(value, "_op_to_pattern", {}).values()
        ]
        if alternatives:
            first, *others = map(self._constraint, alternatives)
            for other in others:
                first |= other
            return first
        if (producer := value.producer()) is not None:
            guard = self._guard(producer)
            outputs = guard.ops[0].schemas[-1].names("outputs")
            return guard[outputs[min(value.output_index, len(outputs) - 1)]]
        if hasattr(value, "value"):
            return OneOf(value.value)
        return self._variables.setdefault(value.name or id(value), Same(value.name or "tensor"))


def _attributes(patterns: Mapping[str, Any]) -> Iterator[tuple[str, Constraint]]:
    for name, pattern in patterns.items():
        if hasattr(pattern, "_value"):
            yield name, OneOf(pattern._value)
        elif not pattern.can_match_none:
            yield name, Satisfies("a value", lambda actual: actual is not None)
