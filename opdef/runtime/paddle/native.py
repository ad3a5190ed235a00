"""Run a model file in the installed Paddle: with no pass, with named passes, or with its default passes.

This diverts the process's output while it loads, and Paddle can abort on an ill-formed model.
So the engine `PaddleInference` uses it only in a child process.
"""

import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from opdef.errors import InputError, require
from opdef.graph.meta import Array
from opdef.graph.paddle import layouts
from opdef.runtime.errors import Aborted
from opdef.runtime.native_output import captured_output

# PIR runs these whatever list it is given, until each is deleted.
ALWAYS_ON = (
    "common_subexpression_elimination_pass", "constant_folding_pass", "dead_code_elimination_pass",
    "inplace_pass", "transfer_layout_pass", "auto_layout_pass",
)  # fmt: skip

_PASS = re.compile(r"Running P?IR pass \[(\w+)\]")
_MATCHED = re.compile(r"(?:detected|fused) +\[?[1-9]")


class PaddleError(InputError):
    """Paddle refused to load or run a model."""


def import_paddle() -> ModuleType:
    with warnings.catch_warnings(action="ignore"):
        return require("paddle.inference", "paddlepaddle")


class PaddleSession:
    """A graph file, loaded with the weights beside it.

    `passes` names those to run: none by default, and Paddle's own list if None. `without` deletes some.
    `onednn` adds the oneDNN passes to Paddle's own list; None leaves that to Paddle.
    """

    def __init__(
        self,
        path: Path,
        passes: Sequence[str] | None = (),
        *,
        without: Collection[str] = (),
        onednn: bool | None = False,
        threads: int = 0,
    ) -> None:
        inference = import_paddle()
        with _reported(), captured_output() as log:
            config = _config(inference, path, passes, without, onednn)
            config.set_cpu_math_library_num_threads(threads or 1)
            self._predictor = inference.create_predictor(config)
        self.inputs: list[str] = self._predictor.get_input_names()
        pieces = _PASS.split("".join(log))
        logged = list(zip(pieces[1::2], pieces[2::2], strict=True))
        # From the log, which is the only account of what really ran. Some passes never report a match.
        self.ran = list(dict.fromkeys(name for name, _ in logged))
        self.matched = list(dict.fromkeys(name for name, text in logged if _MATCHED.search(text)))

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs, in the file's order, under the names that Paddle gives them."""
        with captured_output():
            return dict(zip(self._predictor.get_output_names(), self.outputs(inputs), strict=True))

    def outputs(self, inputs: Mapping[str, Array]) -> list[Array]:
        predictor = self._predictor
        with _reported():
            for name in self.inputs:
                predictor.get_input_handle(name).copy_from_cpu(np.array(inputs[name], order="C"))
            predictor.run()
            return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def _config(
    inference: ModuleType,
    path: Path,
    passes: Sequence[str] | None,
    without: Collection[str],
    onednn: bool | None,
) -> Any:
    weights = layouts.weights_file(path)
    if layouts.is_old(path) and not weights.exists():  # a file for each weight
        config = inference.Config()
        config.set_model(str(path.parent))
    else:
        config = inference.Config(str(path), str(weights) if weights.exists() else "")
    pir = path.suffix == ".json"
    config.enable_new_ir(pir)
    config.enable_new_executor(pir)
    if passes and not pir:
        # After either oneDNN switch, the legacy format would ignore this list.
        config.pass_builder().set_passes(list(passes))
    elif onednn:
        config.enable_mkldnn()
    elif onednn is not None:
        config.disable_mkldnn()
    if passes is not None:
        config.switch_ir_optim(bool(passes))
        if pir:
            config.enable_custom_passes([name for name in passes if name not in ALWAYS_ON], True)
            without = [*without, *(name for name in ALWAYS_ON if name not in passes)]
    for name in without:
        config.delete_pass(name)
    return config


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Paddle maps its C++ errors onto a dozen built-in types
        summary = str(error).rpartition("Error Message Summary:")[2]
        # A legacy op's error begins with the Python stack that built the op.
        cause = re.search(r"(\(\w+\) |\w+Error: ).*", summary)
        message = cause[0] if cause else " ".join(summary.split())
        if isinstance(error, MemoryError):
            raise Aborted(f"out of memory in Paddle: {message}", "memory") from error
        raise PaddleError(message) from error
