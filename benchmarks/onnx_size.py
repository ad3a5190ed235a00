"""Count the nodes that opdef, onnxslim, onnxsim, onnxscript and onnxoptimizer leave in real models.

    python benchmarks/onnx_size.py

Three models come with onnx, and two are downloaded with huggingface_hub. Every result is run beside its
original in onnxruntime with optimisation off, and a count is marked if the outputs differ. onnx's light
models have uniform weights, which hide much, so the last column is opdef's own verification, which compares
inner tensors too.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx_speed import DOWNLOADS, Tool, agrees, count_nodes, load_tool, print_table

import opdef
from opdef.errors import OpdefError, require

PEERS = ("onnxslim", "onnxsim", "onnxscript", "onnxoptimizer")
LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"

Feeds = list[dict[str, Any]]


def models(folder: Path) -> Iterator[tuple[str, Path, Feeds]]:
    random = np.random.default_rng(0)
    for name in ("light_resnet50", "light_densenet121", "light_shufflenet"):
        path = LIGHT / f"{name}.onnx"
        (image,) = (value.name for value in opdef.load(path).graph.inputs if value.weight is None)
        yield name, path, [{image: random.standard_normal((1, 3, 224, 224), np.float32)}]

    hub = require("huggingface_hub", "huggingface_hub")
    batches = [random.integers(1, 100, shape) for shape in ((1, 24), (2, 7))]
    text = [{"input_ids": ids, "attention_mask": ids % 2, "token_type_ids": ids * 0} for ids in batches]
    # With both noise scales at 0, the voice is deterministic.
    scales = np.array([0, 1, 0], np.float32)
    speech = [
        {"input": ids, "input_lengths": np.full(len(ids), ids.shape[1]), "scales": scales} for ids in batches
    ]
    for (name, place), feeds in zip(DOWNLOADS.items(), (text, speech), strict=True):
        # Some peers refuse a link, which is what the hub's cache holds.
        path = folder / "downloaded.onnx"
        path.write_bytes(Path(hub.hf_hub_download(*place)).read_bytes())
        yield name, path, feeds


def find_tool(name: str) -> Tool:
    if name != "onnxoptimizer":
        return load_tool(name)
    module: Any = require(name, name)
    return lambda source, target: onnx.save(module.optimize(onnx.load(source)), target)


def nodes_left(name: str, source: Path, target: Path, feeds: Feeds) -> str:
    print(f"{name}: {source.name}", file=sys.stderr)
    tool = find_tool(name)
    try:
        tool(str(source), str(target))
        right = all(agrees(source, target, inputs) for inputs in feeds)
    except Exception as error:  # a peer may fail in any way
        print(error, file=sys.stderr)
        return "failed"
    return f"{count_nodes(onnx.load(target).graph):,}{'' if right else ' (differs)'}"


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for label, source, feeds in models(folder):
            counts = [nodes_left(name, source, folder / "result.onnx", feeds) for name in ("opdef", *PEERS)]
            verification = opdef.optimize(source, inputs=feeds[0]).verification
            status = "not run" if verification is None else verification.status
            rows.append([label, f"{count_nodes(onnx.load(source).graph):,}", *counts, status])
    print_table(["Model", "Nodes", "opdef", *PEERS, "opdef's verification"], rows)


if __name__ == "__main__":
    try:
        main()
    except OpdefError as error:
        sys.exit(str(error))
