"""Nodes, bytes and latency of opdef's default result on real models, beside onnxslim and onnxsim.

    python benchmarks/optimize.py onnx [--fixed] [NAME]...
    python benchmarks/optimize.py paddle [NAME]...

`models.py` and `paddle_models.py` make the models. `--fixed` first sets the inputs' sizes to those of the
test inputs. Constant nodes do not count as nodes, since a tool may store a weight either way.

Latency is CPU time on one thread, as a ratio to the original file's in the same setup: the median over rounds
in which the files take turns. ONNX runs in onnxruntime, with its default optimisation and with none. Paddle
runs with its default settings, which turn on oneDNN, and with oneDNN off; each result is saved in both
formats. A result must be proved, at most 1.1 times slower, and have no more nodes than either peer's.
"""

import os

# The BLAS libraries read these as they load.
os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
os.environ.setdefault("GLOG_minloglevel", "2")

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import models
import numpy as np
import paddle_models

import opdef
from opdef.equivalence.proof import prove
from opdef.graph import MetaTensor
from opdef.graph.summary import file_bytes
from opdef.passes import find_passes
from opdef.rewrite import apply_passes

PEERS = ("onnxslim", "onnxsim")
SLOWEST, LEAST_ROUNDS, SECONDS = 1.1, 7, 1.5

Run = Callable[[], list]


def onnxruntime_run(path: Path, inputs: dict, optimized: bool) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def paddle_run(path: Path, inputs: dict, onednn: bool) -> Run:
    from paddle import inference

    config = inference.Config(str(path), str(path.with_suffix(".pdiparams")))
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(1)
    if not onednn:
        config.disable_mkldnn()
    predictor = inference.create_predictor(config)

    def run() -> list:
        for name, array in inputs.items():
            predictor.get_input_handle(name).copy_from_cpu(array)
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    return run


def ratios(original: Run, *others: Run) -> list[float]:
    """How many times longer each of the others takes."""
    rounds: list[list[float]] = []
    while len(rounds) <= LEAST_ROUNDS or sum(map(sum, rounds[1:])) < SECONDS:
        rounds.append([])
        for run in (original, *others):
            start = time.process_time()
            run()
            rounds[-1].append(time.process_time() - start)
    times = np.array(rounds[1:])  # the first round warms up
    return [statistics.median(column) for column in (times[:, 1:] / times[:, :1]).T]


def nodes(path: Path) -> int:
    counts = opdef.load(path).op_counts()
    return counts.total() - counts["Constant"]


def megabytes(path: Path) -> str:
    return f"{file_bytes(opdef.load(path)) / 1e6:,.2f}"


def optimized(source: Path, target: Path, format: str) -> bool:
    """Save the default result, and say whether the saved file is proved equal to the source."""
    model = opdef.load(source)
    opdef.save(apply_passes(model, find_passes("default", model.dialect), format=format).model, target)
    return prove(model, opdef.load(target)).proved


def with_fixed_sizes(source: Path, inputs: dict, target: Path) -> Path:
    model = opdef.load(source)
    for value in model.graph.inputs:
        value.meta = MetaTensor.of(inputs[value.name])
    return opdef.save(model, target)


def onnx_rows(name: str, scratch: Path, fixed: bool) -> Iterator[list[str]]:
    source, inputs, ours = models.model(name), models.inputs(name), scratch / "result.onnx"
    if fixed:
        source = with_fixed_sizes(source, inputs, scratch / f"{name}.fixed.onnx")
    proved = optimized(source, ours, "onnx")
    files = [source, ours, *(models.simplified(source, peer) for peer in PEERS)]

    def latency(path: Path | None, level: bool) -> float | None:
        try:
            return ratios(*(onnxruntime_run(one, inputs, level) for one in (source, path)))[0]
        except Exception:
            if path == ours:
                raise
            return None  # the peer failed, or its result does not run

    speeds = [[latency(path, level) for path in files[1:]] for level in (True, False)]
    counts = [path and nodes(path) for path in files]
    met = proved and max(row[0] for row in speeds) <= SLOWEST and counts[1] <= min(filter(None, counts))
    cells = [
        [count and f"{count:,}" for count in counts],
        [path and megabytes(path) for path in files],
        *([ratio and f"{ratio:.2f}" for ratio in row] for row in speeds),
    ]
    yield [name, *(" / ".join(one or "failed" for one in cell) for cell in cells), yes(proved), yes(met)]


def paddle_rows(name: str, scratch: Path, fixed: bool) -> Iterator[list[str]]:
    source, inputs = paddle_models.model(name)
    targets = {"pdmodel": scratch / "legacy.pdmodel", "pir": scratch / "pir.json"}
    proved = [optimized(source, target, format) for format, target in targets.items()]
    for target, proof in zip(targets.values(), proved, strict=True):
        speeds = [paddle_latency(source, target, inputs, onednn) for onednn in (True, False)]
        sizes = (f"{measure(source)} / {measure(target)}" for measure in (nodes, megabytes))
        met = proof and all(one is not None and one <= SLOWEST for one in speeds)
        shown = (f"{one:.2f}" if one else "does not run" for one in speeds)
        yield [name, f"{source.suffix} to {target.suffix}", *sizes, *shown, yes(proof), yes(met)]


def paddle_latency(source: Path, result: Path, inputs: dict, onednn: bool) -> float | None:
    try:
        return ratios(*(paddle_run(path, inputs, onednn) for path in (source, result)))[0]
    except NotImplementedError:  # with oneDNN, Paddle 3.3.1 cannot resize by a scale in PIR
        return None


def yes(met: bool) -> str:
    return "yes" if met else "NO"


TOOLS = " / ".join(("opdef", *PEERS))
TABLES = {
    "onnx": (
        onnx_rows,
        models.MAKERS,
        [f"Nodes: original / {TOOLS}", "MB", f"Latency: {TOOLS}", "With optimisation off"],
    ),
    "paddle": (
        paddle_rows,
        paddle_models.MAKERS,
        ["Format", "Nodes: original / opdef", "MB", "Latency", "With oneDNN off"],
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("dialect", choices=TABLES)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--fixed", action="store_true")
    arguments = parser.parse_intermixed_args()
    rows, known, heads = TABLES[arguments.dialect]
    heads = ["Model", *heads, "Proved", "Met"]
    print("|", " | ".join(heads), "|\n" + "|---" * len(heads) + "|", flush=True)
    for name in arguments.names or known:
        with tempfile.TemporaryDirectory() as scratch:
            for row in rows(name, Path(scratch), arguments.fixed):
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
