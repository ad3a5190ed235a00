"""A stand-in for the `cupy` module, which compiles kernels with g++ and runs them on the CPU.

It is strict where CuPy is, or where a GPU would go wrong in silence: host and device arrays do not mix, an
array is used only on its own device, and a launch must fit the kernel's signature and CUDA's limits.
"""

import ctypes
import functools
import math
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

C_TYPES = {
    "float": "f4",
    "double": "f8",
    "int": "i4",
    "long long int": "i8",
    "unsigned char": "u1",
    "short unsigned int": "u2",
    "unsigned int": "u4",
    "long long unsigned int": "u8",
}

# The part of CuPy's interface that is imitated.
FUNCTIONS = """
    abs arange arccos arccosh arcsin arcsinh arctan arctan2 arctanh argsort argwhere around bitwise_and
    bitwise_or bitwise_xor broadcast_arrays broadcast_to ceil concatenate copysign cos cosh einsum exp expm1
    flip floor fmax fmin fmod full full_like heaviside invert isclose isfinite isinf isnan ix_ log log10 log1p
    log2 logaddexp logical_and logical_not logical_or logical_xor matmul maximum meshgrid minimum moveaxis pad
    reciprocal rint roll sign sin sinh split sqrt square stack take_along_axis tan tanh tile tril triu trunc
    where zeros zeros_like
""".split()  # noqa: SIM905
METHODS = """
    all any argmax argmin astype clip copy cumprod cumsum diagonal fill max mean min prod ravel repeat sum
    take
""".split()  # noqa: SIM905
ATTRIBUTES = {"dtype", "item", "itemsize", "ndim", "shape", "size", "strides", "tolist"}

_current = [0]


class Device:
    def __init__(self, id):
        self.id = id

    def __enter__(self):
        _current.append(self.id)

    def __exit__(self, *error):
        _current.pop()


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, memory, device=None):
        self.memory, self.device = np.asarray(memory), device or Device(_current[-1])

    def __array__(self, *args, **kwargs):
        raise TypeError("implicit copy to the host")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return _call(getattr(ufunc, method), *args, **kwargs)

    def __getattr__(self, name):
        if name in ATTRIBUTES:
            return getattr(self.memory, name)
        if name in ("reshape", "swapaxes", "transpose", "view"):
            return lambda *args: ndarray(getattr(self.memory, name)(*args), self.device)
        if name in ("real", "T"):
            return ndarray(getattr(self.memory, name), self.device)
        if name in METHODS:
            return functools.partial(_call, getattr(np.ndarray, name), self)
        raise AttributeError(name)

    def __getitem__(self, index):
        return ndarray(self.memory[_unwrap(index)], self.device)

    def __setitem__(self, index, value):
        _unwrap(self)[_unwrap(index)] = _unwrap(value)

    def __len__(self):
        return len(self.memory)

    def __bool__(self):
        return bool(self.memory)

    def __int__(self):
        return int(self.memory)

    def __str__(self):
        return str(self.memory)

    def get(self):
        return self.memory.copy()


def is_available():
    return True


def asarray(array, dtype=None):
    return ndarray(
        np.asarray(_unwrap(array), dtype) if isinstance(array, ndarray) else np.array(array, dtype)
    )


def ascontiguousarray(array, dtype=None):
    return ndarray(np.ascontiguousarray(_unwrap(array), dtype))


def empty(shape, dtype):
    return ndarray(np.full(shape, 77, dtype))


def __getattr__(name):
    if name not in FUNCTIONS:
        raise AttributeError(name)
    return functools.partial(_call, getattr(np, name))


def _call(function, *args, **kwargs):
    result = function(*_unwrap(args), **{key: _unwrap(value) for key, value in kwargs.items()})
    return tuple(map(ndarray, result)) if isinstance(result, tuple | list) else ndarray(result)


def _add_at(array, index, value):
    if array.dtype.name not in ("int32", "uint32", "uint64", "float16", "float32", "float64"):
        raise TypeError(f"cupy.add.at does not support {array.dtype}")
    _call(np.add.at, array, index, value)


add = SimpleNamespace(at=_add_at)
lib = SimpleNamespace(
    stride_tricks=SimpleNamespace(
        as_strided=functools.partial(_call, np.lib.stride_tricks.as_strided),
        sliding_window_view=functools.partial(_call, np.lib.stride_tricks.sliding_window_view),
    )
)


def _unwrap(value):
    assert not isinstance(value, np.ndarray), "a host array was mixed with device arrays"
    if isinstance(value, ndarray):
        assert value.device.id == _current[-1], "an array was used on another device"
        return value.memory
    return type(value)(map(_unwrap, value)) if isinstance(value, tuple | list) else value


class RawModule:
    def __init__(self, *, code, options, name_expressions):
        self.code, self.options, self.names = code, options, name_expressions

    def get_function(self, name):
        assert name in self.names
        shim = Path(__file__).with_suffix(".h")
        with tempfile.TemporaryDirectory() as folder:
            library = f"{folder}/kernel.so"
            command = [
                "g++",
                *self.options,
                "-shared",
                "-fPIC",
                "-include",
                shim,
                "-x",
                "c++",
                "-",
                "-o",
                library,
            ]
            subprocess.run(command, input=f"{self.code}\nEXPORT({name})\n", text=True, check=True)
            return functools.partial(_launch, ctypes.CDLL(library))


def _launch(library, grid, block, arguments):
    assert all(type(size) is int and size > 0 for size in (*grid, *block))
    assert grid[0] < 2**31 and grid[1] < 2**16 and math.prod(block) <= 1024
    library.signature.restype = ctypes.c_char_p
    parameters = re.search(r"= \{(.*)\}", library.signature().decode())[1].split(", ")
    words = [_word(*pair) for pair in zip(parameters, arguments, strict=True)]
    library.launch(*grid, *block, (ctypes.c_longlong * len(words))(*words))


def _word(parameter, argument):
    dtype = np.dtype(C_TYPES[parameter.removeprefix("const ").removesuffix("*")])
    if not parameter.endswith("*"):
        assert type(argument) is np.int64 and dtype == np.int64
        return int(argument)
    if type(argument) is np.uint64 and argument == 0:
        return 0
    memory = _unwrap(argument)
    assert memory.dtype == dtype and memory.flags.c_contiguous, f"{memory.dtype} was passed as {parameter}"
    return memory.ctypes.data
