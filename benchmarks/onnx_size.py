"""Count the nodes that opdef, onnxslim, onnxsim, onnxscript and onnxoptimizer leave in real models.

    python benchmarks/onnx_size.py

Three models come with onnx, and two are downloaded with huggingface_hub. Every result is run beside its
original in onnxruntime with optimisation off, and a count is marked if the outputs differ. onnx's light
models have uniform weights, which hide much, so a target is met only if opdef's own verification, which
compares inner tensors too, also agrees.
"""

import logging
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx_speed import Inputs, Tool, agrees, count_nodes, downloads, load_tool, print_table

import opdef
from opdef.errors import OpdefError, require

PEERS = ("onnxslim", "onnxsim", "onnxscript", "onnxoptimizer")
LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"

# The fewest that a portable peer was known to leave. The voice's target is what onnxsim leaves in this run.
TARGETS = {"light_resnet50": 123, "light_densenet121": 491, "light_shufflenet": 154, "all-MiniLM-L6-v2": 454}


class Count(NamedTuple):
    nodes: int
    agrees: bool

    def __str__(self) -> str:
        return f"{self.nodes:,}{'' if self.agrees else ' (differs)'}"


def models(folder: Path) -> Iterator[tuple[str, Path, list[Inputs]]]:
    random = np.random.default_rng(0)
    for name in ("light_resnet50", "light_densenet121", "light_shufflenet"):
        path = LIGHT / f"{name}.onnx"
        (image,) = (value.name for value in opdef.load(path).graph.inputs if value.weight is None)
        yield name, path, [{image: random.standard_normal((1, 3, 224, 224), np.float32)}]
    yield from downloads(folder)


def find_tool(name: str) -> Tool:
    if name != "onnxoptimizer":
        return load_tool(name)
    module: Any = require(name, name)
    return lambda source, target: onnx.save(module.optimize(onnx.load(source)), target)


def nodes_left(name: str, source: Path, target: Path, feeds: list[Inputs]) -> Count | None:
    print(f"{name}: {source.name}", file=sys.stderr)
    tool = find_tool(name)
    try:
        tool(str(source), str(target))
        return Count(count_nodes(onnx.load(target).graph), agrees(source, target, feeds))
    except Exception as error:  # a peer may fail in any way
        print(error, file=sys.stderr)
        return None


def row(label: str, source: Path, result: Path, feeds: list[Inputs]) -> list[str]:
    counts = {name: nodes_left(name, source, result, feeds) for name in ("opdef", *PEERS)}
    verification = opdef.optimize(source, inputs=feeds[0]).verification
    assert verification is not None
    ours, onnxsim = counts["opdef"], counts["onnxsim"]
    target = TARGETS.get(label, onnxsim.nodes if onnxsim else 0)
    met = ours is not None and ours.agrees and verification.ok and ours.nodes <= target
    cells = [str(count or "failed") for count in counts.values()]
    before = count_nodes(onnx.load(source).graph)
    return [label, f"{before:,}", *cells, verification.status, f"{target:,}", "yes" if met else "NO"]


def main() -> None:
    logging.disable(logging.WARNING)  # onnxscript warns once for each initializer
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        rows = [row(label, source, folder / "result.onnx", feeds) for label, source, feeds in models(folder)]
    print_table(["Model", "Nodes", "opdef", *PEERS, "opdef's verification", "Target", "Met"], rows)


if __name__ == "__main__":
    try:
        main()
    except OpdefError as error:
        sys.exit(str(error))
