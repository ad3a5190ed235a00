"""onnxruntime with optimisation off: NumPy in, NumPy out, and errors of one line."""

import ctypes
import re
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import ModelProto, TensorProto, TypeProto, helper

from opdef.errors import InputError, UnsupportedError
from opdef.graph.ir import Model
from opdef.graph.onnx import storage
from opdef.graph.onnx.signature import ir_domain, is_known_opset, onnx_schema
from opdef.graph.onnx.tensors import DTYPES, from_raw, to_raw, type_code
from opdef.graph.onnx.writer import Fill, model_proto
from opdef.registry import ONNX
from opdef.runtime.onnx.loops import LIMIT_NODE, all_nodes, limit_loops

_FATAL_ONLY = 4
# onnxruntime's Python API converts none of the types from this one on.
_FIRST_ML_DTYPE = TensorProto.BFLOAT16
# Versions that only accept more than an earlier one, which thus gives the same result or none.
_WIDENED = {(ONNX, "Gemm", 29): 13}
_UNSUPPORTED = re.compile(
    "NOT_IMPLEMENTED|not a registered function/op|No Op registered|No opset import|[Uu]nsupported|"
    "not supported|official released onnx opset|is deprecated"
)
# A status code, a C++ source position, or a C++ signature.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |"
    r"\S+\.(?:cc|h|cpp):\d+ (?:[^(]*::[^(]*\(.*?\)(?: const)?(?: \[with .*?\])? (?=[^:]))?"
)


class Session:
    """One model, loaded. `max_iterations` bounds each run of each Loop."""

    def __init__(self, model: Model, max_iterations: int, *, threads: int = 0) -> None:
        self._max_iterations = max_iterations
        self._has_loops = False
        self._options = ort.SessionOptions()
        self._options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._options.log_severity_level = _FATAL_ONLY
        self._options.intra_op_num_threads = threads
        # A run holds many sessions. An idle one must neither spin nor hoard memory.
        self._options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._options.enable_cpu_mem_arena = False
        ort.set_default_logger_severity(_FATAL_ONLY)
        try:
            self._session = self._load(model, lower_opsets=False)
        except UnsupportedError as error:
            if "opset" not in str(error):
                raise
            self._session = self._load(model, lower_opsets=True)
        self.output_types = {output.name: _parse_type(output.type) for output in self._session.get_outputs()}

    def run(self, feeds: Mapping[str, Any], seconds: float | None = None) -> dict[str, Any]:
        """A tensor is an array, a sequence a list, and an empty optional None."""
        options = ort.RunOptions()
        options.log_severity_level = _FATAL_ONLY
        if seconds is None and not self._has_loops:
            return self._run(feeds, options)
        # On a thread of its own, so that both the clock and Ctrl-C can stop it.
        with ThreadPoolExecutor(1) as pool:
            try:
                return pool.submit(self._run, feeds, options).result(seconds)
            except TimeoutError:
                raise InputError(f"stopped at the time limit of {seconds:g} s") from None
            finally:
                options.terminate = True

    def _run(self, feeds: Mapping[str, Any], options: Any) -> dict[str, Any]:
        names = list(self.output_types)
        try:
            if any(kind.tensor_type.elem_type >= _FIRST_ML_DTYPE for kind in self.output_types.values()):
                values = {name: _to_ort(feed) for name, feed in feeds.items()}
                results = list(map(_from_ort, self._session.run_with_ort_values(names, values, options)))
            else:
                values = {name: _to_ort(feed) if _is_ml(feed) else feed for name, feed in feeds.items()}
                results = self._session.run(names, values, options)
        except Exception as error:  # onnxruntime's errors have no base class of their own
            raise self._explained(error) from None
        return dict(zip(names, results, strict=True))

    def _load(self, model: Model, *, lower_opsets: bool) -> Any:
        build = partial(self._build, lower_opsets=lower_opsets)
        pieces = storage.inline_pieces(model, build)
        if pieces is not None:
            return self._open(b"".join(p if isinstance(p, bytes) else to_raw(p) for p in pieces))
        # onnxruntime may map the data file, so it stays for as long as the session does.
        self._folder = tempfile.TemporaryDirectory(prefix="opdef-", ignore_cleanup_errors=True)
        paths = [Path(self._folder.name, name) for name in ("model.onnx", "data")]
        for path, pieces in zip(paths, storage.external_pieces(model, "data", build), strict=True):
            try:
                with path.open("wb") as stream:
                    storage.write_pieces(pieces, stream)
            except OSError as error:
                raise UnsupportedError(f"cannot write {path} for onnxruntime: {error.strerror}") from None
        return self._open(paths[0])

    def _build(self, model: Model, fill: Fill, *, lower_opsets: bool) -> ModelProto:
        proto = model_proto(model, fill)
        if proto.functions or any(node.blocks for node in model.graph):
            self._has_loops = limit_loops(proto, self._max_iterations)
        if lower_opsets:
            _lower_opsets(proto)
        return proto

    def _open(self, source: bytes | Path) -> Any:
        try:
            return ort.InferenceSession(
                source, self._options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> Exception:
        text = " ".join(str(error).split())
        if LIMIT_NODE in text:
            limit = self._max_iterations
            return InputError(
                f"stopped at the limit of {limit} loop iterations; raise it with --max-iterations"
            )
        kind = UnsupportedError if _UNSUPPORTED.search(text) else InputError
        return kind(f"onnxruntime: {_NOISE.sub('', text[:4000])[:600]}")


def _lower_opsets(proto: ModelProto) -> None:
    """Import the oldest opsets in which every op means the same: onnxruntime may lag behind onnx."""
    used = {(ir_domain(node.domain), node.op_type) for node in all_nodes(proto)}
    for opset in chain(proto.opset_import, *(function.opset_import for function in proto.functions)):
        domain = ir_domain(opset.domain)
        if is_known_opset(domain, opset.version):
            needed = (_oldest_opset(domain, op, opset.version) for of, op in used if of == domain)
            opset.version = max(needed, default=1)


def _oldest_opset(domain: str, op_type: str, opset: int) -> int:
    schema = onnx_schema(domain, op_type, opset)
    since = schema.since_version if schema else 1
    return _WIDENED.get((domain, op_type, since), since)


def _parse_type(text: str) -> TypeProto:
    """From onnxruntime's spelling, such as seq(tensor(float))."""
    kind, _, inner = text.removesuffix(")").partition("(")
    if kind == "seq":
        return helper.make_sequence_type_proto(_parse_type(inner))
    if kind == "optional":
        return helper.make_optional_type_proto(_parse_type(inner))
    if kind == "map":
        key, _, value = inner.partition(",")
        return helper.make_map_type_proto(TensorProto.DataType.Value(key.upper()), _parse_type(value))
    if kind == "tensor":
        return helper.make_tensor_type_proto(TensorProto.DataType.Value(inner.upper()), None)
    return TypeProto()


def _is_ml(feed: Any) -> bool:
    return isinstance(feed, np.ndarray) and type_code(feed.dtype) >= _FIRST_ML_DTYPE


def _to_ort(feed: Any) -> Any:
    if not isinstance(feed, np.ndarray) or feed.dtype == object:
        raise TypeError("strings and sequences are not supported in a model with bfloat16 or smaller outputs")
    value = ort.OrtValue.ortvalue_from_shape_and_type(list(feed.shape), type_code(feed.dtype))
    if feed.size:
        _memory(value)[:] = to_raw(feed)
    return value


def _from_ort(value: Any) -> Any:
    if value.element_type() not in DTYPES or value.element_type() < _FIRST_ML_DTYPE:
        return value.numpy().copy()
    return from_raw(bytearray(_memory(value)), value.element_type(), tuple(value.shape()))


def _memory(value: Any) -> memoryview:
    size = value.tensor_size_in_bytes()
    return memoryview((ctypes.c_ubyte * size).from_address(value.data_ptr()) if size else b"").cast("B")
