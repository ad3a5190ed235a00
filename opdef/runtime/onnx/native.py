"""The one place that calls onnxruntime: NumPy in, NumPy out, and errors of one line."""

import ctypes
import re
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from opdef.errors import InputError, UnsupportedError
from opdef.runtime.backend import Loaded
from opdef.runtime.errors import Aborted, loop_limit, time_limit
from opdef.runtime.native_output import captured_output
from opdef.runtime.onnx.install import CPU, import_onnxruntime, provider_failed
from opdef.runtime.sandbox import inside_sandbox

LIMIT_NODE = "opdef_iteration_limit"  # the name of the node that fails when the loops pass their limit

_INFO, _FATAL_ONLY = 1, 4
_FIRST_ML_DTYPE = 16  # bfloat16: onnxruntime's Python API converts none of the types from this one on
_ML_TYPE = re.compile(r"tensor\((bfloat16|float[468]e\w+|u?int[24])\)")
_UNSUPPORTED = re.compile(
    "NOT_IMPLEMENTED|not a registered function/op|No Op registered|No opset import|[Uu]nsupported|"
    "not supported|official released onnx opset|is deprecated"
)
_OUT_OF_MEMORY = re.compile("bad_alloc|bad allocation|Failed to allocate|out of memory")
# A status code, a C++ source position, a C++ signature, or the path of a file that may be temporary.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed: ?|"
    r"\S+\.(?:cc|h|cpp):\d+ (?:[^(]*::[^(]*\(.*?\)(?: const)?(?: \[with .*?\])? (?=[^:]))?"
)
_TRANSFORMER = re.compile(r"GraphTransformer (\w+) modified: (\d)")
_ALWAYS_ON = ("CastFloat16Transformer", "RemoveDuplicateCastTransformer")  # with optimisation off too
# The log names only the transformer that holds these rules.
_RULE_HOLDER = "Level1_RuleBasedTransformer"
_RULES = (
    "EliminateIdentity", "EliminateSlice", "UnsqueezeElimination", "EliminateDropout", "ExpandElimination",
    "CastElimination", "CastChainElimination", "PreShapeNodeElimination", "NoopElimination", "DivMulFusion",
    "FuseReluClip", "GemmSumFusion", "GemmTransposeFusion", "NotWhereFusion", "ConvAddFusion",
    "ConvMulFusion", "ConvBNFusion", "Pad_Fusion", "MatMul_BatchNormalization_Fusion", "LabelEncoderFusion",
)  # fmt: skip


class Settings(NamedTuple):
    provider: str = CPU
    optimize: bool = False
    skip: tuple[str, ...] = ()
    threads: int = 0


class OrtBackend:
    """A model's bytes or file, loaded. `loop_limit` is the limit that was built into its loops, if any."""

    def __init__(self, source: bytes | str, settings: Settings, loop_limit: int | None) -> None:
        self._ort = ort = import_onnxruntime()
        self._loop_limit = loop_limit
        options = ort.SessionOptions()
        options.intra_op_num_threads = settings.threads
        reads_log = settings.optimize and inside_sandbox()
        options.log_severity_level = _INFO if reads_log else _FATAL_ONLY
        if not settings.optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            # A run may hold many sessions. An idle one must neither spin nor hoard memory.
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            options.enable_cpu_mem_arena = False
        providers = list(dict.fromkeys((settings.provider, CPU)))
        try:
            with captured_output() if reads_log else nullcontext([""]) as log:
                self._session = ort.InferenceSession(
                    source, options, providers, disabled_optimizers=set(settings.skip), enable_fallback=False
                )
        except Exception as error:  # onnxruntime's errors have no base class of their own
            raise self._explained(error) from None
        if settings.provider not in self._session.get_providers():  # it falls back to the CPU in silence
            raise provider_failed(settings.provider)
        types = {output.name: output.type for output in self._session.get_outputs()}
        self._has_ml_outputs = any(map(_ML_TYPE.fullmatch, types.values()))
        self.loaded = Loaded(*_passes(log[0]), types)

    def run(self, feeds: Mapping[str, Any], seconds: float | None) -> dict[str, Any]:
        options = self._ort.RunOptions()
        options.log_severity_level = _FATAL_ONLY
        if seconds is None and (self._loop_limit is None or inside_sandbox()):
            return self._run(feeds, options)
        from concurrent.futures import ThreadPoolExecutor

        # On a thread of its own, so that both the clock and Ctrl-C can stop it after the op then running.
        with ThreadPoolExecutor(1) as pool:
            try:
                return pool.submit(self._run, feeds, options).result(seconds)
            except TimeoutError:
                raise time_limit(seconds or 0) from None
            finally:
                options.terminate = True

    def _run(self, feeds: Mapping[str, Any], options: Any) -> dict[str, Any]:
        names = list(self.loaded.output_types)
        as_values = self._has_ml_outputs
        values = {name: self._to_ort(x) if as_values or _is_ml(x) else x for name, x in feeds.items()}
        try:
            results = (self._session.run_with_ort_values if as_values else self._session.run)(
                names, values, options
            )
        except Exception as error:
            raise self._explained(error) from None
        return dict(zip(names, map(_from_ort if as_values else _owned, results), strict=True))

    def _to_ort(self, feed: Any) -> Any:
        from opdef.graph.onnx.tensors import to_raw, type_code

        if not isinstance(feed, np.ndarray) or feed.dtype == object:
            raise UnsupportedError(_NOT_WITH_ML_OUTPUTS)
        value = self._ort.OrtValue.ortvalue_from_shape_and_type(list(feed.shape), type_code(feed.dtype))
        if feed.size:
            _memory(value)[:] = to_raw(feed)
        return value

    def _explained(self, error: Exception) -> Exception:
        text = " ".join(str(error).split())
        if self._loop_limit is not None and LIMIT_NODE in text and "out of data bounds" in text:
            return loop_limit(self._loop_limit)
        message = f"onnxruntime: {_NOISE.sub('', text[:4000])[:600]}"
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(text):
            return Aborted(f"out of memory in {message}", "memory")
        return (UnsupportedError if _UNSUPPORTED.search(text) else InputError)(message)


_NOT_WITH_ML_OUTPUTS = (
    "onnxruntime: strings and sequences are not supported in a model with bfloat16 or smaller outputs"
)


def _passes(log: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The passes that ran, and those that changed the model."""
    entries = _TRANSFORMER.findall(log)
    ran = dict.fromkeys(name for name, _ in entries)
    changed = dict.fromkeys(name for name, modified in entries if modified == "1")
    return (
        tuple(one for name in ran for one in ((name, *_RULES) if name == _RULE_HOLDER else (name,))),
        tuple(name for name in changed if name not in _ALWAYS_ON),
    )


def _is_ml(feed: Any) -> bool:
    return isinstance(feed, np.ndarray) and feed.dtype.type.__module__.startswith("ml_dtypes")


def _owned(result: Any) -> Any:
    """In onnxruntime 1.24, the arrays of a sequence may point into a feed, without keeping it alive."""
    return [item.copy() for item in result] if isinstance(result, list) else result


def _from_ort(value: Any) -> Any:
    from opdef.graph.onnx.tensors import DTYPES, from_raw

    if not value.is_tensor():
        raise UnsupportedError(_NOT_WITH_ML_OUTPUTS)
    if value.element_type() not in DTYPES or value.element_type() < _FIRST_ML_DTYPE:
        return value.numpy().copy()
    return from_raw(bytearray(_memory(value)), value.element_type(), tuple(value.shape()))


def _memory(value: Any) -> memoryview:
    size = value.tensor_size_in_bytes()
    return memoryview((ctypes.c_ubyte * size).from_address(value.data_ptr()) if size else b"").cast("B")
