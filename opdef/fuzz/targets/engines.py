"""onnxruntime and Paddle, which optimise a model as they load it."""

import re
from collections.abc import Collection
from importlib import import_module

from opdef.fuzz.case import Mode, Rejected
from opdef.fuzz.oracle import LoadedModel
from opdef.fuzz.stored import Stored
from opdef.fuzz.targets.base import Target, TargetError, modes_of
from opdef.runtime.engine import find_engine


class EnginePasses(Target):
    is_engine = True
    dialect: str
    providers: tuple[str | None, ...] = (None,)
    usual_provider: str | None = None

    def __init__(self) -> None:
        self._engine = find_engine(self.dialect, self.name, optimize=True, threads=1)
        self._engine.preload()
        self.version = import_module(self.name).__version__
        formats = [mode.format for mode in modes_of(self.dialect)]
        self.modes = tuple(Mode(format, provider) for provider in self.providers for format in formats)

    def passes(self, stored: Stored, mode: Mode) -> list[str]:
        return list(self.apply(stored, mode, ())[0].session.passes)

    def apply(self, stored: Stored, mode: Mode, skip: Collection[str]) -> tuple[LoadedModel, tuple[str, ...]]:
        provider = mode.provider or self.usual_provider
        try:
            runner = LoadedModel(self._engine.configured(skip=tuple(skip), provider=provider), stored)
        except Rejected as error:
            raise TargetError(str(error), origin=re.sub(r"'.*?'|\S*\d\S*", "", str(error))[:80]) from None
        return runner, tuple(runner.session.fired)

    def script(self) -> str:
        return ""


class OnnxRuntimePasses(EnginePasses):
    name, dialect = "onnxruntime", "onnx"

    # In a default CPU session these change nothing, or run with optimisation off too.
    _IDLE = (
        "BiasDropoutFusion", "BiasSoftmaxFusion",
        "GroupQueryAttentionFusion", "GroupQueryAttentionPreNormFusion",
        "MatMulActivationFusion", "MemcpyTransformer",  # for other providers
        "FreeDimensionOverrideTransformer", "CastChainElimination",  # need a session option
        "CastFloat16Transformer", "RemoveDuplicateCastTransformer",
    )  # fmt: skip

    def can_fire(self, name: str) -> bool:
        return name not in self._IDLE

    def switch(self, name: str) -> str:
        return f"onnxruntime.InferenceSession(path, disabled_optimizers=[{name!r}])"


class PaddlePasses(EnginePasses):
    name = dialect = "paddle"
    providers = (None, "onednn")
    names_passes = True  # as far as its log does
    usual_provider = "cpu"

    def switch(self, name: str) -> str:
        return f"config.delete_pass({name!r})"
