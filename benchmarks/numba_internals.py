"""What each use of Numba's private API gains: a kernel's CPU time without it, divided by its time with it.

    python benchmarks/numba_internals.py

A use that gains less than a tenth is not worth the risk that Numba changes. Every variant is compiled anew.
"""

import importlib
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from opdef.kernels import windows

RNG = np.random.default_rng(0)
PACKAGE = "opdef.kernels.cpu"


def pooling(dtype: str, size: int = 56) -> Callable[[Any], object]:
    x = RNG.random((256 * (56 // size) ** 2, size, size, 1)).astype(dtype)
    sliding = [windows.sliding(size, size // 2, 3, 2, (1, 1))] * 2
    return lambda cpu: cpu.max_pool(x, sliding, np.dtype(np.int32))


def gradient() -> Callable[[Any], object]:
    mask = np.sort(RNG.integers(56 * 56, size=(2048, 28 * 28, 1), dtype=np.int32), axis=1)
    values = RNG.random(mask.shape, np.float32)
    return lambda cpu: cpu.scatter(mask, values, 56 * 56)


def transposition(shape: tuple[int, ...], axes: tuple[int, ...]) -> Callable[[Any], object]:
    x = RNG.random(shape, np.float32)
    return lambda cpu: cpu.transpose(x, axes)


# Each use, the edit to the source that does without it, and a job that it should speed up.
USES = [
    ("no reference counts", "engine", '"_nrt": False, ', "", pooling("float32", 14)),
    ("vectors of keys", "maxima", "elif x.dtype == np.float32 and", "elif False and", pooling("float32")),
    ("streamed gradients", "streaming", "16 << 20", "1 << 60", gradient()),
    (
        "flipped squares",
        "moves",
        "if along_x != along_out and",
        "if False and",
        transposition((64, 16, 256), (0, 2, 1)),
    ),
]


def load(folder: Path, module: str = "", old: str = "", new: str = "") -> Any:
    """A copy of the back end, with one edit."""
    name = folder.name
    folder.mkdir()
    for path in (Path(windows.__file__).parent / "cpu").glob("*.py"):
        text = path.read_text().replace(PACKAGE, name)
        if path.stem == module:
            assert old in text, f"{path} no longer holds {old!r}"
            text = text.replace(old, new)
        (folder / path.name).write_text(text)
    importlib.invalidate_caches()
    return importlib.import_module(name)


def seconds(job: Callable[[Any], object], cpu: Any) -> float:
    start = time.process_time()
    job(cpu)
    return time.process_time() - start


def main() -> None:
    os.environ["NUMBA_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        sys.path.insert(0, folder)
        whole = load(Path(folder, "whole"))
        for index, (title, module, old, new, job) in enumerate(USES):
            edited = load(Path(folder, f"edited{index}"), module, old, new)
            times = np.array([[seconds(job, cpu) for cpu in (edited, whole)] for _ in range(60)])
            print(f"{title:28}{np.median(times[:, 0] / times[:, 1]):5.2f}", flush=True)


if __name__ == "__main__":
    main()
