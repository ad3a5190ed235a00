"""The ONNX optimisers, each called with its default settings."""

import importlib
from collections.abc import Collection
from typing import Any

from opdef.fuzz.case import Mode
from opdef.fuzz.stored import Stored
from opdef.fuzz.targets.base import Package


class Optimiser(Package):
    call: str  # the same as `optimise` with nothing skipped, as a script writes it

    def optimise(self, model: Any, skip: Collection[str]) -> Any:
        raise NotImplementedError

    def apply(self, stored: Stored, mode: Mode, skip: Collection[str]) -> tuple[Stored, tuple[str, ...]]:
        return Stored.of_proto(self.optimise(stored.proto(), skip), stored.format), ()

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

    def can_fire(self, name: str) -> bool:
        return name != "nop"

    def switch(self, name: str) -> str:
        others = f"[p for p in onnxoptimizer.get_fuse_and_elimination_passes() if p != {name!r}]"
        return f"onnxoptimizer.optimize(model, {others})"


class OnnxSim(Optimiser):
    name = "onnxsim"
    call = "onnxsim.simplify(model)[0]"

    def passes(self, stored: Stored, mode: Mode) -> list[str]:
        return ["constant_folding", *self.module.onnx_simplifier.C._list_optimizers()]

    def optimise(self, model: Any, skip: Collection[str]) -> Any:
        names = [name for name in skip if name != "constant_folding"]
        folds = "constant_folding" not in skip
        return self.module.simplify(model, skipped_optimizers=names, skip_constant_folding=not folds)[0]

    def switch(self, name: str) -> str:
        option = (
            "skip_constant_folding=True" if name == "constant_folding" else f"skipped_optimizers=[{name!r}]"
        )
        return f"onnxsim.simplify(model, {option})"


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

    def switch(self, name: str) -> str:
        option = "skip_optimizations" if name in self.stages else "skip_fusion_patterns"
        return f"onnxslim.slim(model, {option}=[{name!r}])"
