"""What the `on` fixture does not reach: a real compiler, very large launches, and mixed devices."""

import shutil
import subprocess
from importlib import resources

import numpy as np
import pytest

import opdef
from opdef.errors import OpdefError
from opdef.kernels import cuda
from opdef.nn import functional as F
from support.backends import assert_same, shimmed_cupy
from support.paddle_models import legacy_model, op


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


def test_doubles_are_added_on_a_gpu_older_than_sm_60(monkeypatch):
    source = "#define __CUDA_ARCH__ 520\n" + resources.files(cuda).joinpath("kernels.cu").read_text()

    def for_sm_52(cupy, name):
        return cupy.RawModule(code=source, options=("--std=c++17",), name_expressions=[name]).get_function(
            name
        )

    monkeypatch.setattr(cuda, "_compiled", for_sm_52)
    mask, values = np.int32([[[1], [0], [1]]]), np.float64([[[0.5], [np.nan], [2]]])
    with shimmed_cupy() as cupy:
        assert_same(
            cuda.scatter(cupy.asarray(mask), cupy.asarray(values), 2).get().ravel(), np.array([np.nan, 2.5])
        )


class CompileException(Exception):
    """Named as CuPy's is."""


def failing(error):
    def fail(*arguments, **options):
        raise error

    return fail


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (
            RuntimeError("CuPy failed to load libnvrtc.so.12: OSError: cannot open shared object file"),
            r"the CUDA library libnvrtc.so.12 is missing; run: pip install cupy-cuda12x\[ctk\]",
        ),
        (
            CompileException("a.cu(3): warning: unused\na.cu(9): error: no atomicAdd\n\n1 error detected."),
            r"a CUDA kernel does not compile: a.cu\(9\): error: no atomicAdd$",
        ),
    ],
)
def test_a_kernel_that_cannot_be_built_gives_one_line(tmp_path, monkeypatch, error, message):
    x = np.zeros((1, 1, 2, 2), np.float32)
    model = opdef.load(
        legacy_model(tmp_path, [op("pixel_unshuffle", "x", "y", downscale_factor=2)], {"x": x})
    )
    monkeypatch.setattr(cuda, "_compiled", failing(error))
    with shimmed_cupy() as cupy:
        with pytest.raises(OpdefError, match=message):
            F.pixel_unshuffle(cupy.asarray(x), 2)
        with pytest.raises(OpdefError, match=f"pixel_unshuffle 'y': {message}"):
            opdef.run(model, {"x": x}, device="cuda")


def test_a_failed_upload_gives_one_line(tmp_path, monkeypatch):
    x = np.zeros(2, np.float32)
    model = opdef.load(legacy_model(tmp_path, [op("sum", ["x", "w"], "y")], {"x": x}, {"w": x}))
    with shimmed_cupy() as cupy, pytest.raises(OpdefError, match=r"copy 'w' to the GPU: Out of memory$"):
        monkeypatch.setattr(cupy, "asarray", failing(MemoryError("Out of memory\nDetails")))
        opdef.run(model, {"x": x}, device="cuda")


def test_int64_is_accumulated_on_the_device(tmp_path):
    feeds = {"x": np.int64([5, -(2**40)]), "i": np.int64([[1], [1], [0]]), "u": np.int64([-3, 1, -9])}
    scatter = op("scatter_nd_add", {"X": "x", "Index": "i", "Updates": "u"}, "y")
    model = opdef.load(legacy_model(tmp_path, [scatter], feeds))
    with shimmed_cupy():
        assert opdef.run(model, feeds, device="cuda")["y"].tolist() == [-4, -(2**40) - 2]
