"""Time load, optimise and save of ONNX models against onnxslim, onnxsim, onnxscript and onnxruntime.

    python benchmarks/onnx_speed.py                 everything
    python benchmarks/onnx_speed.py chain memory    some of: chain, models, memory

Each tool runs in a process of its own, with its own verification off and its imports outside the time, which
is the best of up to three runs. `models` downloads two models with huggingface_hub; `memory` needs Linux,
and 3 GB of disk. opdef's results are then compared with the originals in onnxruntime.
"""

import argparse
import gc
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from opdef.errors import OpdefError, require

PEERS = ("onnxslim", "onnxsim", "onnxscript", "onnxruntime")
# A tool gets three runs, but no more once it has taken this long.
REPEAT_FOR_SECONDS = 15.0
# How long to wait for a tool that a target depends on, and for any other.
LONG_WAIT, SHORT_WAIT = 300, 90

Tool = Callable[[str, str], object]
Inputs = dict[str, Any]


class Measure(NamedTuple):
    seconds: float
    nodes: int
    peak_bytes: int


def load_tool(name: str) -> Tool:
    """A function from one model file to another."""
    if name == "opdef":
        from opdef import load, optimize, save

        return lambda source, target: save(optimize(load(source), verify=False).model, target)
    module: Any = require("onnxscript.optimizer" if name == "onnxscript" else name, name)

    def onnxruntime(source: str, target: str) -> None:
        options = module.SessionOptions()
        # The highest level whose result other runtimes can read.
        options.graph_optimization_level = module.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = target
        module.InferenceSession(source, options, ["CPUExecutionProvider"])

    tools: dict[str, Tool] = {
        "onnxslim": lambda source, target: onnx.save(module.slim(onnx.load(source)), target),
        "onnxsim": lambda source, target: onnx.save(module.simplify(onnx.load(source))[0], target),
        "onnxscript": lambda source, target: onnx.save(module.optimize(onnx.load(source)), target),
        "onnxruntime": onnxruntime,
    }
    return tools[name]


def work(name: str, source: str, target: str, most_runs: str) -> None:
    """In the child process: run one tool, and print its Measure."""
    tool = load_tool(name)
    small = Path(target).with_name("warm-up.onnx")
    onnx.save(chain(2), small)
    tool(str(small), target)  # which finishes the imports that a tool puts off
    times: list[float] = []
    while len(times) < int(most_runs) and sum(times) < REPEAT_FOR_SECONDS:
        gc.collect()
        start = time.perf_counter()
        tool(source, target)
        times.append(time.perf_counter() - start)
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    nodes = count_nodes(onnx.load(target, load_external_data=False).graph)
    print(json.dumps(Measure(min(times), nodes, int(peak[1]) * 1024 if peak else 0)))


def measure(
    name: str, source: Path, folder: Path, wait: int = LONG_WAIT, most_runs: int = 3
) -> Measure | str:
    """The tool's result is left in `folder`, under its name. A string says why there is none."""
    print(f"{name}: {source.name}", file=sys.stderr)
    target = folder / f"{name}.onnx"
    command = [sys.executable, __file__, "--work", name, str(source), str(target), str(most_runs)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=wait, check=False)
    except subprocess.TimeoutExpired:
        return f"stopped after {wait} s"
    if done.returncode:
        print(done.stderr.strip().rpartition("\n")[2], file=sys.stderr)
        return "failed"
    return Measure(*json.loads(done.stdout.splitlines()[-1]))


def count_nodes(graph: onnx.GraphProto) -> int:
    return sum(1 + sum(count_nodes(a.g) for a in node.attribute if a.HasField("g")) for node in graph.node)


def chain(blocks: int, channels: int = 8, kernel: int = 3) -> onnx.ModelProto:
    """Conv, BatchNormalization and Relu, `blocks` times, each with weights of its own."""
    random = np.random.default_rng(0)
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, channels, 4, 4])
        for name in ("r0", f"r{blocks}")
    )
    model = helper.make_model(
        helper.make_graph([], "chain", [x], [y]), opset_imports=[helper.make_opsetid("", 17)]
    )
    model.ir_version = 8
    for i in range(1, blocks + 1):
        spread = (channels * kernel * kernel) ** -0.5
        weights = {f"w{i}": (random.random((channels, channels, kernel, kernel), np.float32) - 0.5) * spread}
        weights |= {f"{part}{i}": random.random(channels, np.float32) + 0.5 for part in "somv"}
        model.graph.initializer.extend(
            numpy_helper.from_array(array, name) for name, array in weights.items()
        )
        model.graph.node.extend([
            helper.make_node("Conv", [f"r{i - 1}", f"w{i}"], [f"c{i}"], pads=[kernel // 2] * 4),
            helper.make_node("BatchNormalization", [f"c{i}", *list(weights)[1:]], [f"n{i}"]),
            helper.make_node("Relu", [f"n{i}"], [f"r{i}"]),
        ])  # fmt: skip
    return model


def downloads(folder: Path) -> Iterator[tuple[str, Path, list[Inputs]]]:
    """Two real models, each with inputs of two sizes."""
    hub = require("huggingface_hub", "huggingface_hub")
    batches = [np.random.default_rng(0).integers(1, 100, shape) for shape in ((1, 24), (2, 7))]
    text = [{"input_ids": ids, "attention_mask": ids % 2, "token_type_ids": ids * 0} for ids in batches]
    # With both noise scales at 0, the voice is deterministic.
    scales = np.array([0, 1, 0], np.float32)
    speech = [
        {"input": ids, "input_lengths": np.full(len(ids), ids.shape[1]), "scales": scales} for ids in batches
    ]
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    for label, repository, file, feeds in (
        ("all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", text),
        ("piper ljspeech-medium", "rhasspy/piper-voices", voice, speech),
    ):
        # Some peers refuse a link, which is what the hub's cache holds.
        copy = shutil.copyfile(hub.hf_hub_download(repository, file), folder / f"{label}.onnx")
        yield label, copy, feeds


def agrees(original: Path, result: Path, feeds: list[Inputs]) -> bool:
    from opdef import load
    from opdef.runtime.onnx import Oracle

    before, after = (Oracle(load(path)) for path in (original, result))
    pairs = (zip(before.run(inputs).values(), after.run(inputs).values(), strict=True) for inputs in feeds)
    return all(a.shape == b.shape and np.allclose(a, b, 1e-3, 1e-3) for pair in pairs for a, b in pair)


def print_table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    header = list(header)
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


class Report:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.times: list[list[str]] = []
        self.targets: list[list[str]] = []

    def compare(
        self, label: str, source: Path, rival: str, others: Iterable[str], feeds: list[Inputs]
    ) -> dict[str, float]:
        """Add a row for one model. Returns the seconds of each tool that finished."""
        results = {name: measure(name, source, self.folder) for name in ("opdef", rival)}
        results |= {
            name: measure(name, source, self.folder, SHORT_WAIT, 1) for name in others if name != rival
        }
        finished = {name: result for name, result in results.items() if isinstance(result, Measure)}
        cells = results | {name: f"{m.seconds:.2f} s, {m.nodes:,} nodes" for name, m in finished.items()}
        verified = "opdef" in finished and agrees(source, self.folder / "opdef.onnx", feeds)
        row = [label, f"{count_nodes(onnx.load(source).graph):,}"]
        row += [str(cells.get(name, "not run")) for name in ("opdef", *PEERS)]
        self.times.append([*row, "yes" if verified else "NO"])
        return dict.fromkeys(results, np.nan) | {name: m.seconds for name, m in finished.items()}

    def target(self, label: str, ratio: float, *, least: float = 0, most: float = np.inf) -> None:
        wanted = f"at least {least}" if least else f"at most {most}"
        self.targets.append([label, f"{ratio:.2f}", wanted, "yes" if least <= ratio <= most else "NO"])

    def chain(self) -> None:
        inputs = {"r0": np.random.default_rng(1).standard_normal((1, 8, 4, 4), np.float32)}
        seconds = []
        # The other peers would take minutes on the longer chain.
        for nodes, rival, others in ((3_000, "onnxslim", PEERS), (30_000, "onnxruntime", ())):
            source = self.folder / f"chain-{nodes}.onnx"
            onnx.save(chain(nodes // 3), source)
            seconds.append(self.compare("Conv, BatchNormalization, Relu", source, rival, others, [inputs]))
        short, long = seconds
        self.target("Speed-up over onnxslim, 3,000 nodes", short["onnxslim"] / short["opdef"], least=15)
        self.target("Speed-up over onnxruntime, 30,000 nodes", long["onnxruntime"] / long["opdef"], least=3)
        self.target("Time for 30,000 nodes over time for 3,000", long["opdef"] / short["opdef"], most=13)

    def models(self) -> None:
        for label, source, feeds in downloads(self.folder):
            seconds = self.compare(label, source, "onnxslim", PEERS, feeds)
            self.target(f"Speed-up over onnxslim, {label}", seconds["onnxslim"] / seconds["opdef"], least=1)

    def memory(self) -> None:
        """Every filter is rewritten, when its BatchNormalization is folded into it."""
        model, source = chain(64, channels=2048, kernel=1), self.folder / "large.onnx"
        size = sum(len(tensor.raw_data) for tensor in model.graph.initializer)
        for form in ("inline", "external"):
            onnx.save(model, source, save_as_external_data=form == "external", location="large.data")
            result = measure("opdef", source, self.folder, most_runs=1)
            folded = isinstance(result, Measure) and result.nodes == 128
            ratio = result.peak_bytes / size if isinstance(result, Measure) and folded else np.nan
            self.target(f"Peak memory over 1 GiB of weights, {form}", ratio or np.nan, most=2.5)


def main() -> None:
    parts = ("chain", "models", "memory")
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--work", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        return work(*arguments.work)
    if not set(arguments.parts) <= set(parts):
        parser.error(f"a PART is one of: {', '.join(parts)}")
    with tempfile.TemporaryDirectory() as folder:
        report = Report(Path(folder))
        for part in arguments.parts or parts:
            getattr(report, part)()
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    if report.times:
        print_table(["Model", "Nodes", "opdef", *PEERS, "opdef's result agrees"], report.times)
    return print_table(["Ratio", "Measured", "Target", "Met"], report.targets)


if __name__ == "__main__":
    try:
        main()
    except OpdefError as error:
        sys.exit(str(error))
