"""The ONNX optimisers, each called with its default settings."""

import importlib
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any
from unittest import mock

from opdef.fuzz.case import Mode
from opdef.fuzz.stored import Stored
from opdef.fuzz.targets.base import Applied, Package


class Optimiser(Package):
    call: str  # the same as `optimise` with nothing skipped, as a script writes it

    def optimise(self, model: Any, skip: Collection[str]) -> Any:
        raise NotImplementedError

    def apply(self, stored: Stored, mode: Mode, skip: Collection[str]) -> Applied:
        return self.rewritten(stored, Stored.of_proto(self.optimise(stored.proto(), skip)))

    def script(self) -> str:
        return f"import {self.name}\n\nmodel = onnx.load(path)\nonnx.save({self.call}, result)"


class OnnxOptimizer(Optimiser):
    name = "onnxoptimizer"
    call = "onnxoptimizer.optimize(model)"

    def passes(self, stored: Stored, mode: Mode) -> list[str]:
        return list(self.module.get_fuse_and_elimination_passes())

    def optimise(self, model: Any, skip: Collection[str]) -> Any:
        names = self.module.get_fuse_and_elimination_passes()
        return self.module.optimize(model, [name for name in names if name not in skip])


class OnnxSim(Optimiser):
    name = "onnxsim"
    call = "onnxsim.simplify(model)[0]"

    def passes(self, stored: Stored, mode: Mode) -> list[str]:
        return ["constant_folding", *self.module.onnx_simplifier.C._list_optimizers()]

    def optimise(self, model: Any, skip: Collection[str]) -> Any:
        names = [name for name in skip if name != "constant_folding"]
        folds = "constant_folding" not in skip
        return self.module.simplify(model, skipped_optimizers=names, skip_constant_folding=not folds)[0]


class OnnxSlim(Optimiser):
    name = "onnxslim"
    call = "onnxslim.slim(model)"

    def __init__(self) -> None:
        super().__init__()
        core = importlib.import_module("onnxslim.core.optimization")
        self.stages: list[str] = core.OptimizationSettings.keys()
        self.patterns = list(core.get_fusion_patterns())

    def passes(self, stored: Stored, mode: Mode) -> list[str]:
        return [name for one in self.stages for name in (self.patterns if one == "graph_fusion" else [one])]

    def optimise(self, model: Any, skip: Collection[str]) -> Any:
        return self.module.slim(
            model,
            skip_optimizations=[name for name in skip if name in self.stages],
            skip_fusion_patterns=[name for name in skip if name in self.patterns],
        )


class OnnxScript(Optimiser):
    """It has no switch for single passes, so they are skipped by patching."""

    name = "onnxscript"
    call = "onnxscript.optimizer.optimize(model)"

    def __init__(self) -> None:
        super().__init__()
        folding = importlib.import_module("onnxscript.optimizer._constant_folding")
        common = importlib.import_module("onnx_ir.passes.common")
        self.first = [folding.FoldConstantsPass]
        last = (
            "RemoveUnusedNodes LiftConstantsToInitializers LiftSubgraphInitializersToMainGraph "
            "DeduplicateInitializers CommonSubexpressionElimination"
        )
        self.last = [getattr(common, f"{name}Pass") for name in last.split()]
        self.rule_names = {rule: _rule_name(rule) for rule in self.module.rewriter._DEFAULT_REWRITE_RULES}

    def passes(self, stored: Stored, mode: Mode) -> list[str]:
        first, last = ([one.__name__ for one in classes] for classes in (self.first, self.last))
        return list(dict.fromkeys([*first, *self.rule_names.values(), *last]))

    def optimise(self, model: Any, skip: Collection[str]) -> Any:
        def unchanged(_: object, model: Any) -> Any:
            return self.module.ir.passes.PassResult(model, False)

        with ExitStack() as patches:
            if skip:
                # Its constructor refuses an empty list.
                rules = [rule for rule, name in self.rule_names.items() if name not in skip]
                rule_set = self.module.rewriter.RewriteRuleSet(rules or list(self.rule_names))
                rule_set.rules = rules
                patches.enter_context(
                    mock.patch.object(self.module.rewriter, "_DEFAULT_REWRITE_RULES", rule_set)
                )
            for one in (*self.first, *self.last):
                if one.__name__ in skip:
                    patches.enter_context(mock.patch.object(one, "call", unchanged))
            return self.module.optimizer.optimize(model)


def _rule_name(rule: Any) -> str:
    """A rule with no name goes by the last op of its pattern, such as "Add (x, 0)"."""
    return str(rule.name or str(list(rule._target_pattern)[-1]).partition(" = ")[2].strip())
