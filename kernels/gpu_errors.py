"""One line for each way in which CuPy fails for a reason other than its arguments."""

import re

from opdef.errors import MissingDependencyError, OpdefError, UnsupportedError

_LIBRARY = re.compile(r"\b(?:lib)?(?:nvrtc|cublas|cudart|cusolver|cusparse|curand|nvJitLink)[\w.*-]*", re.I)
_NOT_FOUND = re.compile("cannot open shared|failed to load|failure finding|not found|failed to find", re.I)
# The `ctk` extra brings NVRTC, cuBLAS and the headers, so only a driver is needed besides.
CUPY = "cupy-cuda12x[ctk] (for CUDA 13: cupy-cuda13x[ctk])"
_INSTALL = f"run: pip install {CUPY}"


def explained(error: Exception) -> Exception:
    """The error in one line if CUDA's libraries are missing or a kernel does not compile; else itself."""
    if isinstance(error, OpdefError):
        return error
    text = str(error)
    if isinstance(error, ImportError | OSError | RuntimeError) and _NOT_FOUND.search(text):
        if library := _LIBRARY.search(text):
            return MissingDependencyError(f"the CUDA library {library[0]} is missing; {_INSTALL}")
        if "CUDA headers" in text:
            return MissingDependencyError(f"the CUDA headers are missing; {_INSTALL}")
    if type(error).__name__ in ("CompileException", "NVRTCError"):
        lines = [line for line in text.splitlines() if "error" in line.lower()]
        cause = lines[0].strip() if lines else first_line(error)
        return UnsupportedError(f"a CUDA kernel does not compile: {cause}")
    return error


def first_line(error: Exception) -> str:
    lines = (line.strip() for line in str(error).splitlines() if any(map(str.isalpha, line)))
    return next(lines, type(error).__name__)
