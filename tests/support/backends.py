"""`on`, a fixture that runs a test on each back end: `on(function, ...)` takes and gives NumPy arrays."""

import contextlib
import shutil
import sys

import numpy as np
import pytest

from opdef.kernels.dispatch import use_backend
from support import cuda_shim


@contextlib.contextmanager
def shimmed_cupy():
    if not shutil.which("g++"):
        pytest.skip("running the CUDA source on the CPU needs g++")
    real = sys.modules.get("cupy")
    sys.modules["cupy"] = cuda_shim
    try:
        yield cuda_shim
    finally:
        sys.modules.pop("cupy")
        if real:
            sys.modules["cupy"] = real


def real_cupy():
    cupy = pytest.importorskip("cupy", reason="needs CuPy and a GPU")
    if not cupy.is_available():
        pytest.skip("needs a GPU")
    return cupy


@pytest.fixture(scope="module", params=["numpy", "numba", "cuda-on-cpu", "cuda"])
def on(request):
    name = request.param
    if name == "numba":
        pytest.importorskip("numba", reason="needs the `fast` extra")
    cupy = real_cupy() if name == "cuda" else None

    def call(function, *args, **kwargs):
        if not name.startswith("cuda"):
            with use_backend(name):
                return function(*args, **kwargs)
        if cupy:
            with cupy.cuda.Stream(non_blocking=True):
                return _through(cupy, cupy.cuda.Device(), function, args, kwargs)
        # The arrays are on a device that is not the current one.
        with shimmed_cupy() as shim:
            return _through(shim, shim.Device(1), function, args, kwargs)

    return call


def _through(cupy, device, function, args, kwargs):
    def upload(value):
        with device:
            return cupy.asarray(value) if isinstance(value, np.ndarray) else value

    def download(value):
        assert isinstance(value, cupy.ndarray) and value.device.id == device.id
        return value.get()

    result = function(*map(upload, args), **{key: upload(value) for key, value in kwargs.items()})
    return tuple(map(download, result)) if isinstance(result, tuple) else download(result)


def assert_same(actual, expected):
    """Equal in shape, dtype and value, down to the sign of a zero."""
    np.testing.assert_array_equal(actual, expected, strict=True)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(actual[zeros].real), np.signbit(expected[zeros].real))
