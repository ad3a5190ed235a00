"""Run a model file in the installed Paddle: with no pass, with named passes, or with its default passes.

Paddle can abort the process on an ill-formed model, so use a child process for one that is not trusted.
"""

import os
import re
import sys
import tempfile
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from opdef.errors import OpdefError, require
from opdef.graph.meta import Array

# PIR runs these whatever list it is given, until each is deleted.
ALWAYS_ON = (
    "common_subexpression_elimination_pass", "constant_folding_pass", "dead_code_elimination_pass",
    "inplace_pass", "transfer_layout_pass", "auto_layout_pass",
)  # fmt: skip

_PASS = re.compile(r"Running P?IR pass \[(\w+)\]")
_MATCHED = re.compile(r"(?:detected|fused) +\[?[1-9]")


class PaddleError(OpdefError):
    """Paddle refused to load or run a model."""


def import_paddle() -> ModuleType:
    with warnings.catch_warnings(action="ignore"):
        return require("paddle.inference", "paddlepaddle")


class PaddleSession:
    """A `.pdmodel` or PIR `.json` file, loaded with the `.pdiparams` of the same stem.

    `passes` names those to run: none by default, and Paddle's own list if None. `without` deletes some.
    `onednn` adds the oneDNN passes to Paddle's own list.
    """

    def __init__(
        self,
        path: Path,
        passes: Sequence[str] | None = (),
        *,
        without: Collection[str] = (),
        onednn: bool = False,
    ) -> None:
        inference = import_paddle()
        with _reported(), captured_output() as log:
            self._predictor = inference.create_predictor(_config(inference, path, passes, without, onednn))
        self.inputs: list[str] = self._predictor.get_input_names()
        pieces = _PASS.split("".join(log))
        logged = list(zip(pieces[1::2], pieces[2::2], strict=True))
        # From the log, which is the only account of what really ran. Some passes never report a match.
        self.ran = list(dict.fromkeys(name for name, _ in logged))
        self.matched = list(dict.fromkeys(name for name, text in logged if _MATCHED.search(text)))

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs, in the file's order, under the names that Paddle gives them."""
        predictor = self._predictor
        with _reported(), captured_output():
            for name in self.inputs:
                predictor.get_input_handle(name).copy_from_cpu(np.array(inputs[name], order="C"))
            predictor.run()
            return {
                name: predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()
            }


def _config(
    inference: ModuleType, path: Path, passes: Sequence[str] | None, without: Collection[str], onednn: bool
) -> Any:
    weights = path.with_suffix(".pdiparams")
    config = inference.Config(str(path), str(weights) if weights.exists() else "")
    pir = path.suffix == ".json"
    config.enable_new_ir(pir)
    config.enable_new_executor(pir)
    config.set_cpu_math_library_num_threads(1)
    if passes and not pir:
        # After either oneDNN switch, the legacy format would ignore this list.
        config.pass_builder().set_passes(list(passes))
    elif onednn:
        config.enable_mkldnn()
    else:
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
        raise PaddleError(cause[0] if cause else " ".join(summary.split())) from error


@contextmanager
def captured_output() -> Iterator[list[str]]:
    """Divert what native code prints. Once the block ends, the list holds the text."""
    text: list[str] = []
    sys.stdout.flush()
    sys.stderr.flush()
    with tempfile.TemporaryFile() as log:
        saved = {stream: os.dup(stream) for stream in (1, 2)}
        try:
            for stream in saved:
                os.dup2(log.fileno(), stream)
            yield text
        finally:
            for stream, original in saved.items():
                os.dup2(original, stream)
                os.close(original)
            log.seek(0)
            text.append(log.read().decode(errors="replace"))
