"""Time the whole `opdef optimize` command, with its check, beside the onnxslim and onnxsim commands.

    python benchmarks/onnx_speed.py [models] [chain] [memory]

Time is CPU seconds of the command and all of its child processes, the best of three runs. Memory is the peak
sum of their proportional set sizes, sampled every 10 ms. It needs Linux, and 5 GB of disk for `memory`.
"""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import models
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

BIN = Path(sys.executable).parent
PR_SET_CHILD_SUBREAPER = 36


class Measure(NamedTuple):
    seconds: float
    peak_bytes: int
    verdict: str


def descendants(pid: int) -> list[int]:
    found = []
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            found += map(int, (task / "children").read_text().split())
    return [one for child in found for one in (child, *descendants(child))]


def memory_of(pid: int) -> int:
    with suppress(OSError, IndexError):
        return 1024 * int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
    return 0


def run(tool: str, source: Path) -> Measure:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)  # so that the time of orphans is counted too
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as said:
        target = Path(folder, "result.onnx")
        options = (
            ["optimize", source, "-o", target, "--format", "json"] if tool == "opdef" else [source, target]
        )
        start, peak = os.times(), 0
        process = subprocess.Popen([BIN / tool, *options], stdout=said, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, sum(map(memory_of, descendants(os.getpid()))))
            time.sleep(0.01)
        with suppress(ChildProcessError):
            while os.wait():
                pass
        end = os.times()
        if process.returncode:
            sys.exit(f"{tool} failed on {source} with status {process.returncode}")
        said.seek(0)
        verdict = json.load(said)["verification"]["basis"] if tool == "opdef" else ""
    seconds = end.children_user + end.children_system - start.children_user - start.children_system
    return Measure(seconds, peak, verdict)


def best(tool: str, source: Path, runs: int = 3) -> Measure:
    return min(run(tool, source) for _ in range(runs))


def chain(blocks: int, channels: int = 8) -> onnx.ModelProto:
    """Conv, BatchNormalization and Relu, `blocks` times, each with weights of its own."""
    random = np.random.default_rng(0)
    x, y = (
        helper.make_tensor_value_info(f"r{i}", TensorProto.FLOAT, [1, channels, 4, 4]) for i in (0, blocks)
    )
    graph = helper.make_graph([], "chain", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    for i in range(1, blocks + 1):
        weights = {
            f"w{i}": (random.random((channels, channels, 3, 3), np.float32) - 0.5) / (3 * channels**0.5)
        }
        weights |= {f"{part}{i}": random.random(channels, np.float32) + 0.5 for part in "somv"}
        model.graph.initializer.extend(
            numpy_helper.from_array(array, name) for name, array in weights.items()
        )
        model.graph.node.extend([
            helper.make_node("Conv", [f"r{i - 1}", f"w{i}"], [f"c{i}"], pads=[1] * 4),
            helper.make_node("BatchNormalization", [f"c{i}", *list(weights)[1:]], [f"n{i}"]),
            helper.make_node("Relu", [f"n{i}"], [f"r{i}"]),
        ])  # fmt: skip
    return model


def real_models(_: Path) -> None:
    print("| Model | Weights, MB | opdef, s | onnxslim, s | onnxsim, s | Ratio | Peak, MB | Basis |")
    for name in ("minilm", "resnet50", "piper"):
        source = models.model(name)
        ours, slim, sim = (
            best(tool, source, 1 if name == "piper" else 3) for tool in ("opdef", "onnxslim", "onnxsim")
        )
        print(
            f"| {name} | {source.stat().st_size / 1e6:.0f} | {ours.seconds:.2f} | {slim.seconds:.2f} |"
            f" {sim.seconds:.2f} | {ours.seconds / min(slim.seconds, sim.seconds):.2f} |"
            f" {ours.peak_bytes / 1e6:.0f} | {ours.verdict} |"
        )


def scaling(folder: Path) -> None:
    measures = []
    for blocks in (1_000, 10_000):
        onnx.save(chain(blocks), folder / "chain.onnx")
        measures.append(found := run("opdef", folder / "chain.onnx"))
        print(
            f"{3 * blocks:,} nodes: {found.seconds:.1f} s, {found.peak_bytes / 1e6:.0f} MB, {found.verdict}"
        )
    print(f"ten times the nodes take {measures[1].seconds / measures[0].seconds:.1f} times as long")


def large(folder: Path) -> None:
    """Every weight is rewritten, which is the worst case for memory."""
    onnx.save(chain(60, 1024), folder / "large.onnx", save_as_external_data=True, location="large.data")
    weights, found = (folder / "large.data").stat().st_size, run("opdef", folder / "large.onnx")
    print(
        f"{weights / 1e6:,.0f} MB of weights: {found.seconds:.0f} s, peak {found.peak_bytes / 1e6:,.0f} MB "
        f"({found.peak_bytes / weights:.2f} times the weights), {found.verdict}"
    )


if __name__ == "__main__":
    parts = {"models": real_models, "chain": scaling, "memory": large}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))
