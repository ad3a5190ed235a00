"""opdef's executor beside Paddle with no pass run, on one thread.

    python benchmarks/executor.py [FOLDER...]

Each folder holds a model and its `inputs.npz`. The default is the three published models with weights.
"""

import os
import sys
import time
from pathlib import Path

# The BLAS libraries read these as they load.
os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))

from collections.abc import Callable

import numpy as np

import opdef
from opdef.runtime import read_arrays
from opdef.runtime.paddle.native import PaddleSession

PUBLISHED = Path(__file__).resolve().parents[2] / "shared" / "paddle" / "published"
SECONDS, TARGET = 5, 3


def best_times(*runs: Callable[[], object]) -> list[float]:
    """The shortest CPU time of each, in milliseconds. They take turns, so that noise falls on all alike."""
    best, deadline = [float("inf")] * len(runs), time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        for index, run in enumerate(runs):
            start = time.process_time()
            run()
            best[index] = min(best[index], (time.process_time() - start) * 1e3)
    return best


def row(folder: Path, inputs: dict[str, np.ndarray]) -> str:
    model = opdef.load(folder)
    paddle = PaddleSession(model.path)
    ours, theirs = opdef.run(model, inputs), paddle.run(inputs)
    difference = max(np.abs(ours[name] - expected).max() for name, expected in theirs.items())
    base, again, first = best_times(
        lambda: paddle.run(inputs), lambda: opdef.run(model, inputs), lambda: opdef.run(model.copy(), inputs)
    )
    shapes = ", ".join("x".join(map(str, array.shape)) for array in inputs.values())
    verdict = "met" if again <= TARGET * base else "missed"
    return (
        f"| {folder.name} | {shapes} | {base:.1f} | {again:.1f} | {again / base:.2f} | {verdict} "
        f"| {first:.1f} | {difference:.0e} |"
    )


def main() -> None:
    folders = [Path(name) for name in sys.argv[1:]] or sorted(
        path.parent for path in PUBLISHED.glob("*/inputs.npz")
    )
    if not folders:
        sys.exit(f"no model found in {PUBLISHED}; name folders that hold a model and its inputs.npz")
    print(
        f"| Model | Input | Paddle, ms | opdef, ms | Ratio | Within {TARGET}x | First run, ms | Max error |"
    )
    print("|---|---|--:|--:|--:|---|--:|--:|")
    for folder in folders:
        inputs = read_arrays(folder / "inputs.npz")
        print(row(folder, inputs), flush=True)
        if folder.name == "ocr_det.legacy":  # its sample is a thumbnail, so a page's size is timed too
            page = np.random.default_rng(0).random((1, 3, 640, 640), np.float32)
            print(row(folder, dict.fromkeys(inputs, page)), flush=True)


if __name__ == "__main__":
    main()
