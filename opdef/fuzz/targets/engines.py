"""onnxruntime and Paddle, which optimise a model as they load it."""

import re
from collections.abc import Collection
from importlib import import_module

from opdef.fuzz.case import Mode
from opdef.fuzz.oracles import Runner, in_onnxruntime, paddle_runner, session_options
from opdef.fuzz.stored import Stored
from opdef.fuzz.targets.base import Applied, Package, Target
from opdef.runtime.paddle_engine import PaddleSession, captured_output, import_paddle

_INFO = 1
_TRANSFORMER = re.compile(r"GraphTransformer (\w+) modified: (\d)")
# The log names only the transformer that holds these rules.
_RULE_HOLDER = "Level1_RuleBasedTransformer"
_ALWAYS_ON = ("CastFloat16Transformer", "RemoveDuplicateCastTransformer")  # with optimisation off too
_RULES = (
    "EliminateIdentity", "EliminateSlice", "UnsqueezeElimination", "EliminateDropout", "ExpandElimination",
    "CastElimination", "CastChainElimination", "PreShapeNodeElimination", "NoopElimination", "DivMulFusion",
    "FuseReluClip", "GemmSumFusion", "GemmTransposeFusion", "NotWhereFusion", "ConvAddFusion",
    "ConvMulFusion", "ConvBNFusion", "Pad_Fusion", "MatMul_BatchNormalization_Fusion", "LabelEncoderFusion",
)  # fmt: skip


class OnnxRuntime(Package):
    name = "onnxruntime"
    is_engine = True

    def _open(self, stored: Stored, skip: Collection[str]) -> tuple[Runner, list[tuple[str, str]]]:
        options = session_options("ORT_ENABLE_ALL")
        options.log_severity_level = _INFO
        with captured_output() as log:
            runner = in_onnxruntime(stored, options, skip)
        return runner, _TRANSFORMER.findall(log[0])

    def passes(self, stored: Stored, mode: Mode) -> list[str]:
        names = dict.fromkeys(name for name, _ in self._open(stored, ())[1])
        return [one for name in names for one in ((name, *_RULES) if name == _RULE_HOLDER else (name,))]

    def apply(self, stored: Stored, mode: Mode, skip: Collection[str]) -> Applied:
        runner, log = self._open(stored, skip)
        changed = dict.fromkeys(name for name, modified in log if modified == "1")
        fired = tuple(name for name in changed if name not in _ALWAYS_ON)
        return Applied(runner, fired, fired)

    def script(self) -> str:
        return ""


class Paddle(Target):
    name = "paddle"
    is_engine = True
    modes = tuple(Mode(format, onednn) for onednn in (False, True) for format in ("pdmodel", "pir"))

    # These report a match in nearly every graph.
    _ROUTINE = re.compile("shadow|inplace|placement|dead_code")

    def __init__(self) -> None:
        import_paddle()
        self.version = import_module("paddle").__version__

    def _open(self, stored: Stored, mode: Mode, skip: Collection[str]) -> PaddleSession:
        with stored.on_disk() as path:
            return PaddleSession(path, None, without=skip, onednn=mode.onednn)

    def passes(self, stored: Stored, mode: Mode) -> list[str]:
        # No model runs without the passes that turn its feeds and fetches into shadows.
        return [name for name in self._open(stored, mode, ()).ran if "shadow" not in name]

    def apply(self, stored: Stored, mode: Mode, skip: Collection[str]) -> Applied:
        session = self._open(stored, mode, skip)
        fired = tuple(name for name in session.matched if not self._ROUTINE.search(name))
        return Applied(paddle_runner(session), fired, fired)

    def script(self) -> str:
        return ""
