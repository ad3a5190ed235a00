"""Time fractional max pooling and pixel_unshuffle against Paddle, PyTorch and a plain copy of the input.

    python benchmarks/operators.py          on one CPU thread and on all; needs numba, paddlepaddle and torch
    python benchmarks/operators.py --cuda   on a GPU; needs CuPy and a CUDA build of torch

Every time is the best of several calls through the public function, with the peers taking turns. Each
result is first compared with a peer's, so that all of them are known to do the same work.
"""

import argparse
import ctypes
import os
import platform
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opdef.errors import MissingDependencyError, require
from opdef.nn import functional as F
from opdef.nn import use_backend

U = 0.3
POOLS = [
    ((32, 64, 112, 112), (79, 79), None),
    ((32, 64, 112, 112), (79, 79), 3),
    ((4, 32, 32, 56, 56), (22, 39, 39), 2),
]
UNSHUFFLES = [((16, 3, 512, 512), 2, "NCHW"), ((8, 128, 128, 64), 4, "NHWC")]

Call = Callable[[], Any]


@dataclass
class Row:
    name: str
    calls: dict[str, Call]
    # On one CPU thread: the most times the copy, and the least speed-up over each peer.
    most_copies: float
    least_speedups: dict[str, float] = field(default_factory=lambda: {"Paddle": 2.0})


class Device:
    """Puts arrays where the run happens. Paddle takes part on the CPU only."""

    def __init__(self, cuda: bool) -> None:
        self.torch = require("torch", "torch")
        self.xp: Any = require("cupy", "cupy-cuda12x") if cuda else np
        self.paddle: Any = None if cuda else require("paddle", "paddlepaddle")
        self.cuda = cuda

    def tensor(self, array: Any) -> Any:
        return self.torch.from_dlpack(array)

    def wait(self) -> None:
        if self.cuda:
            self.torch.cuda.synchronize()

    def check(self, ours: Any, theirs: Any) -> None:
        np.testing.assert_allclose(ours.get() if self.cuda else ours, theirs.cpu().numpy(), rtol=1e-5)


def pooling_rows(
    device: Device, shape: tuple[int, ...], size: tuple[int, ...], kernel: int | None
) -> Iterator[Row]:
    name, axes, torch = f"fractional_max_pool{len(size)}d", len(size), device.torch
    pool, pool_grad = getattr(F, name), getattr(F, f"{name}_grad")
    x = device.xp.asarray(np.random.default_rng(0).random(shape, np.float32))
    out, mask = pool(x, size, kernel, U, True)
    forward = {"opdef": lambda: pool(x, size, kernel, U, True), "copy": x.copy}
    backward = {"opdef": lambda: pool_grad(x, mask, out), "copy": x.copy}
    if kernel:  # PyTorch has no disjoint mode.
        samples = device.xp.full((*shape[:2], axes), U, np.float32)
        tensor, kernels, shifts = device.tensor(x), [kernel] * axes, device.tensor(samples)
        forward["PyTorch"] = lambda: getattr(torch.ops.aten, name)(tensor, kernels, size, shifts)
        peak, indices = forward["PyTorch"]()
        device.check(pool(x, size, kernel, return_mask=True, random_samples=samples)[1], indices)
        backward["PyTorch"] = lambda: getattr(torch.ops.aten, f"{name}_backward")(
            peak, tensor, kernels, size, indices
        )
    if paddle := device.paddle:
        leaf, upstream = paddle.to_tensor(x, stop_gradient=False), paddle.to_tensor(out)
        forward["Paddle"] = lambda: getattr(paddle.nn.functional, name)(leaf, size, kernel, U, True)
        result, positions = forward["Paddle"]()
        backward["Paddle"] = lambda: paddle.grad(result, leaf, upstream, retain_graph=True)[0]
        device.check(mask, positions)
        device.check(backward["opdef"](), backward["Paddle"]())
    label = f"{shape} to {size}, " + (f"kernel {kernel}" if kernel else "disjoint")
    yield Row(f"pool {label}", forward, 4, {"Paddle": 2, "PyTorch": 10})
    yield Row("its backward", backward, 2.5)


def unshuffle_rows(device: Device, shape: tuple[int, ...], factor: int, layout: str) -> Iterator[Row]:
    x = device.xp.asarray(np.random.default_rng(0).random(shape, np.float32))
    out, order = F.pixel_unshuffle(x, factor, layout), [layout.index(axis) for axis in "NCHW"]
    tensor, packed = device.tensor(x).permute(order), device.tensor(out).permute(order)
    forward = {
        "opdef": lambda: F.pixel_unshuffle(x, factor, layout),
        "copy": x.copy,
        "PyTorch": lambda: device.torch.pixel_unshuffle(tensor, factor),
    }
    backward = {
        "opdef": lambda: F.pixel_unshuffle_grad(out, factor, layout),
        "copy": x.copy,
        "PyTorch": lambda: device.torch.pixel_shuffle(packed, factor),
    }
    for calls in forward, backward:
        device.check(calls["opdef"]().transpose(order), calls["PyTorch"]())
    if paddle := device.paddle:
        leaf, upstream = paddle.to_tensor(x, stop_gradient=False), paddle.to_tensor(out)
        forward["Paddle"] = lambda: paddle.nn.functional.pixel_unshuffle(leaf, factor, layout)
        result = forward["Paddle"]()
        backward["Paddle"] = lambda: paddle.grad(result, leaf, upstream, retain_graph=True)
    yield Row(f"unshuffle {layout} {shape} by {factor}", forward, 2.5)
    yield Row("its backward", backward, 2.5)


def best_times(device: Device, calls: dict[str, Call], rounds: int) -> dict[str, float]:
    """In milliseconds. A GPU gets its calls in batches, so that launching overlaps with running."""
    best, batch = dict.fromkeys(calls, float("inf")), 20 if device.cuda else 1
    for _ in range(rounds):
        for name, call in calls.items():
            device.wait()
            began = time.perf_counter()
            for _ in range(batch):
                call()
            device.wait()
            best[name] = min(best[name], (time.perf_counter() - began) * 1e3 / batch)
    return best


def print_table(device: Device, rounds: int, judged: bool) -> None:
    peers = ["PyTorch"] if device.cuda else ["Paddle", "PyTorch"]
    heads = ["Case", "opdef, ms", "Copy, ms", "opdef / copy", *(f"{peer} / opdef" for peer in peers)]
    heads += ["Target"] * judged
    print("| " + " | ".join(heads) + " |\n|---|" + "---:|" * (len(heads) - 1))
    cases = [*(pooling_rows(device, *c) for c in POOLS), *(unshuffle_rows(device, *c) for c in UNSHUFFLES)]
    for row in (row for rows in cases for row in rows):
        times = best_times(device, row.calls, rounds)
        ours = times["opdef"]
        most, least = (1.5, {"PyTorch": 1.0}) if device.cuda else (row.most_copies, row.least_speedups)
        missed = ["copy"] * (ours > most * times["copy"])
        missed += [peer for peer in least if peer in times and times[peer] < least[peer] * ours]
        cells = [row.name, f"{ours:.3g}", f"{times['copy']:.3g}", f"{ours / times['copy']:.2f}"]
        cells += [f"{times[peer] / ours:.1f}" if peer in times else "none" for peer in peers]
        cells += [f"missed: {', '.join(missed)}" if missed else "met"] * judged
        print("| " + " | ".join(cells) + " |", flush=True)


def keep_heap_warm() -> bool:
    """Have glibc reuse freed memory. Page faults on fresh memory would slow the copy most, and flatter us."""
    if platform.libc_ver()[0] != "glibc":
        return False
    libc, trim_threshold, mmap_max = ctypes.CDLL(None), -1, -4
    return bool(libc.mallopt(mmap_max, 0) and libc.mallopt(trim_threshold, 2**31 - 1))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cuda", action="store_true", help="run on the GPU")
    parser.add_argument("--rounds", type=int, default=7, help="calls of each function (default: 7)")
    options = parser.parse_args()
    heap = "warm heap" if keep_heap_warm() else "heap as the system leaves it"
    warnings.filterwarnings("ignore", message="No ccache found")
    try:
        device = Device(options.cuda)
        if not options.cuda:
            require("numba", "numba")
    except MissingDependencyError as error:
        parser.exit(2, f"{error}\n")
    if options.cuda:
        if not device.torch.cuda.is_available():
            parser.exit(2, "PyTorch finds no GPU\n")
        print(f"Float32 on {device.torch.cuda.get_device_name()}, PyTorch {device.torch.__version__}.\n")
        print_table(device, options.rounds, judged=True)
        return
    print(f"Float32, {heap}, Paddle {device.paddle.__version__}, PyTorch {device.torch.__version__}.")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for threads in sorted({1, cores}):
        device.torch.set_num_threads(threads)
        device.paddle.base.core.set_num_threads(threads)
        print(f"\nOn {threads} thread{'s' * (threads > 1)}:\n")
        with use_backend("numba", threads=threads):
            print_table(device, options.rounds, judged=threads == 1)


if __name__ == "__main__":
    main()
