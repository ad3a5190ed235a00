"""Take every node test of the installed onnx through `opdef optimize`, and count what goes wrong.

    python benchmarks/node_tests.py [--every N] [--jobs N] [PATTERN]...

Each test that onnxruntime can run is optimised twice: as published, and with its tensor inputs made constant.
The command gets no inputs. Its result must pass onnx's checker if the original did, and give on the test's
inputs what onnxruntime gives for the original, or else the test's own outputs. The exit status is 1 if any
test is not ok. onnx generates its tests slowly, so they are kept in the folder that OPDEF_MODELS names.
"""

import argparse
import fnmatch
import json
import os
import pickle
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnx
from click.testing import CliRunner
from onnx import numpy_helper

import opdef
from opdef.cli.main import main as opdef_command
from opdef.graph.conformance import is_random
from opdef.runtime.engine import find_engine

FOLDER = Path(os.environ.get("OPDEF_MODELS", "build/models")) / f"node-tests-{onnx.__version__}"
FORMS = ("published", "constant")
OUTCOMES = ("ok", "crash", "refused", "inconclusive", "new error", "onnxruntime cannot run it")


def tests() -> list[Path]:
    if not FOLDER.exists():
        from onnx.backend.test.case.node import collect_testcases

        with warnings.catch_warnings(action="ignore"):
            cases = collect_testcases(None)
        (partial := FOLDER.with_name(f"{FOLDER.name}.partial")).mkdir(parents=True, exist_ok=True)
        for case in cases:
            inputs, outputs = ([plain(item) for item in side] for side in case.data_sets[0])
            record = case.model.SerializeToString(), inputs, outputs, case.rtol, case.atol
            (partial / case.name).write_bytes(pickle.dumps(record))
        partial.rename(FOLDER)
    return sorted(FOLDER.iterdir())


def plain(item):
    if isinstance(item, list):
        return list(map(plain, item))
    if isinstance(item, onnx.TensorProto):
        return numpy_helper.to_array(item)
    return item if item is None or isinstance(item, dict) else np.asarray(item)


def make_constant(proto: onnx.ModelProto, feeds: dict) -> None:
    for info in list(proto.graph.input):
        if info.type.HasField("tensor_type"):
            proto.graph.initializer.append(numpy_helper.from_array(feeds.pop(info.name), info.name))
            proto.graph.input.remove(info)
    proto.ir_version = max(proto.ir_version, 4)  # before that, an initializer had to be an input


def run(path: Path, feeds: dict) -> list:
    with find_engine("onnx", "onnxruntime", isolated=True, threads=1).load(path) as session:
        return list(session.run(feeds, seconds=120).values())


def checker_error(path: Path) -> str | None:
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error)
    return None


def same(found, expected, rtol: float, atol: float) -> bool:
    if isinstance(expected, list):
        pairs = zip(found, expected, strict=True) if isinstance(found, list) else None
        return bool(pairs) and len(found) == len(expected) and all(same(*p, rtol, atol) for p in pairs)
    if not isinstance(expected, np.ndarray) or not isinstance(found, np.ndarray):
        return type(found) is type(expected) and found == expected
    if expected.dtype.kind in "OSU":
        return found.tolist() == expected.tolist()
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind in "biu":
        return np.array_equal(found, expected)
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    return np.allclose(found.astype(wide), expected.astype(wide), rtol, atol, equal_nan=True)


def judge(test: Path, form: str) -> tuple[str, str]:
    """The outcome, and its cause."""
    content, inputs, published, rtol, atol = pickle.loads(test.read_bytes())
    proto = onnx.ModelProto.FromString(content)
    feeds = {info.name: item for info, item in zip(proto.graph.input, inputs, strict=False)}
    if form == "constant":
        make_constant(proto, feeds)
    with tempfile.TemporaryDirectory() as folder:
        before, after = Path(folder, "before.onnx"), Path(folder, "after.onnx")
        onnx.save(proto, before)
        model = opdef.load(before)
        try:
            expected = run(before, feeds)
        except opdef.OpdefError as error:
            return "onnxruntime cannot run it", str(error)
        done = CliRunner().invoke(
            opdef_command, ["optimize", str(before), "-o", str(after), "--format", "json"]
        )
        if not isinstance(done.exception, SystemExit | None):
            return "crash", "".join(traceback.format_exception(done.exception)[-2:])
        if done.exit_code:
            cause = json.loads(done.stdout)["verification"]["reason"] if done.stdout else done.stderr
            return "inconclusive" if done.exit_code == 3 else "refused", cause
        if (error := checker_error(after)) and not checker_error(before):
            return "new error", error
        try:
            found = run(after, feeds)
        except opdef.OpdefError as error:
            return "new error", str(error)
    if any(same(found, truth, rtol, atol) for truth in (expected, published)):
        return "ok", ""
    random = any(node.op and is_random(node) for node in model.inlined().graph.walk())
    if random and same(found, expected, np.inf, np.inf):
        return "ok", ""
    return "new error", f"it gives {found!r:.150}, not {expected!r:.150}"


def work(jobs: list[tuple[Path, str]]) -> Counter:
    """Judge in a child process, so that a crash costs one test."""
    counts, pool = Counter(), None
    for test, form in jobs:
        pool = pool or ProcessPoolExecutor(1, get_context("spawn"))
        try:
            outcome, cause = pool.submit(judge, test, form).result()
        except BrokenProcessPool:
            outcome, cause, pool = "crash", "the process died", None
        except Exception as error:
            outcome, cause = "crash", repr(error)
        counts[outcome, form] += 1
        if outcome not in (OUTCOMES[0], OUTCOMES[-1]):
            print(f"{test.name} ({form}): {outcome}: {' '.join(cause.split())[:400]}", flush=True)
    if pool:
        pool.shutdown()
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("patterns", nargs="*", default=["*"], help="test names, with * as a wildcard")
    parser.add_argument("--every", type=int, default=1, help="take only every Nth test")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    chosen = [test for test in tests() if any(fnmatch.fnmatch(test.name, one) for one in options.patterns)]
    jobs = [(test, form) for test in chosen[:: options.every] for form in FORMS]
    with ThreadPoolExecutor(options.jobs) as threads:
        shares = [jobs[start :: options.jobs] for start in range(options.jobs)]
        counts = sum(threads.map(work, shares), Counter())
    print(f"\n| onnx {onnx.__version__} | {' | '.join(FORMS)} |\n|---|---|---|")
    for outcome in OUTCOMES:
        print(f"| {outcome} | {' | '.join(str(counts[outcome, form]) for form in FORMS)} |")
    return int(any(outcome not in (OUTCOMES[0], OUTCOMES[-1]) for outcome, _ in counts))


if __name__ == "__main__":
    sys.exit(main())
