"""What the `on` fixture does not reach: a real compiler, very large launches, and mixed devices."""

import shutil
import subprocess
from importlib import resources

import numpy as np
import pytest

from opdef.kernels import cuda
from opdef.nn import functional as F
from support.backends import assert_same, shimmed_cupy


def instances():
    names = cuda._C_TYPES
    for mask in "int", "long long":
        yield from (
            f"max_pool<{name}, {mask}>" for dtype, name in names.items() if np.dtype(dtype).itemsize >= 4
        )
        yield from (
            f"scatter<{names[dtype]}, {mask}>" for dtype in ("float32", "float64", "uint32", "uint64")
        )
    yield from (f"{kernel}_windows<{name}>" for kernel in ("sum", "spread") for name in ("float", "double"))
    yield from (f"transpose<{names[f'uint{bits}']}>" for bits in (8, 16, 32, 64))


@pytest.mark.skipif(not shutil.which("nvcc"), reason="compiling the CUDA source needs nvcc")
def test_nvcc_compiles_every_kernel(tmp_path):
    wanted = list(instances())
    source = resources.files(cuda).joinpath("kernels.cu").read_text()
    (tmp_path / "all.cu").write_text(
        source + f"void* instances[] = {{{', '.join(f'(void*){name}' for name in wanted)}}};\n"
    )
    command = ["nvcc", "--std=c++17", "--ptx", "-arch=sm_80", "-Werror=all-warnings", "all.cu"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "all.ptx").read_text().count(".entry") == len(wanted)


def test_a_grid_smaller_than_the_work_covers_it_all(monkeypatch):
    monkeypatch.setattr(cuda, "_MOST_BLOCKS", 2)
    x = np.random.default_rng(0).random((3, 3, 40, 40), np.float32)
    expected, positions = F.fractional_max_pool2d(x, 30, 2, 0.3, True)
    with shimmed_cupy() as cupy:
        on_device = cupy.asarray(x)
        out, mask = F.fractional_max_pool2d(on_device, 30, 2, 0.3, True)
        assert_same(out.get(), expected)
        assert_same(
            F.fractional_max_pool2d_grad(on_device, mask, out).get(),
            F.fractional_max_pool2d_grad(x, positions, expected),
        )
        assert_same(F.pixel_unshuffle(on_device, 2).get(), F.pixel_unshuffle(x, 2))


def test_arrays_must_share_a_device_but_samples_may_come_from_the_host():
    x, samples = np.random.default_rng(0).random((1, 2, 5, 5), np.float32), np.full((1, 2, 2), 0.4)
    out, mask = F.fractional_max_pool2d(x, 3, 2, return_mask=True, random_samples=samples)
    with shimmed_cupy() as cupy:
        assert_same(F.fractional_max_pool2d(cupy.asarray(x), 3, 2, random_samples=samples).get(), out)
        with pytest.raises(ValueError, match="mask must be on GPU 0, as x is, but it is on the CPU"):
            F.fractional_max_pool2d_grad(cupy.asarray(x), mask, cupy.asarray(out))
        with pytest.raises(ValueError, match="out_grad must be on the CPU, as x is, but it is on GPU 0"):
            F.fractional_max_pool2d_grad(x, mask, cupy.asarray(out))
