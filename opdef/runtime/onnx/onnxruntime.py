"""onnxruntime as an engine: the whole model, with none of opdef's kernels."""

import re
from collections.abc import Hashable
from functools import cache, partial
from pathlib import Path

from onnx import ModelProto

from opdef.errors import InputError, UnsupportedError
from opdef.graph.ir import Model, Node, reads
from opdef.graph.meta import MetaTensor
from opdef.graph.onnx import storage, text
from opdef.graph.onnx.external import external_tensors
from opdef.graph.onnx.signature import FUNCTION, ir_domain, onnx_schema
from opdef.graph.onnx.tensors import to_raw, type_of
from opdef.graph.onnx.writer import Fill, model_proto
from opdef.registry import ONNX
from opdef.runtime.backend import Opener, Prepare, Scratch
from opdef.runtime.engine import Engine, Session
from opdef.runtime.errors import Aborted
from opdef.runtime.extract import with_outputs
from opdef.runtime.feeds import detached
from opdef.runtime.onnx.extract import extract_typed
from opdef.runtime.onnx.feeds import checked_feeds
from opdef.runtime.onnx.install import CPU, find_provider, import_onnxruntime
from opdef.runtime.onnx.loops import limit_loops
from opdef.runtime.onnx.native import OrtBackend, Settings
from opdef.runtime.onnx.opsets import lower_opsets

# Larger weights go through a file, which onnxruntime maps where it would copy bytes twice.
_MAX_INLINE_BYTES = 16 << 20
_TOO_NEW = re.compile("opset|IR version")
_KERNELS: dict[Hashable, bool] = {}  # onnxruntime's answers so far


class OnnxRuntime(Engine):
    name = "onnxruntime"
    has_passes = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.provider is not None:
            object.__setattr__(self, "provider", find_provider(self.provider))

    def _load(self, model: Model, file: Path | None, values: tuple[str, ...], max_iterations: int) -> Session:
        refuse_unknown_ops(_unknown_ops(model))
        settings = Settings(self.provider or CPU, self.optimize, tuple(self.skip), self.threads)
        edited, inputs = with_outputs(model, values), detached(model.graph.inputs)
        if self.strict_float16:
            from opdef.runtime.onnx.float16 import with_rounding

            edited = with_rounding(edited)

        def open_session(prepare: Prepare) -> Session:
            return Session(self, model, prepare, partial(checked_feeds, inputs))

        try:
            if file and (content := _own_bytes(file)):
                as_it_is = partial(OrtBackend, content, settings, None)
                session = open_session(lambda _: as_it_is)
                if edited is model and not _has_loop(model):
                    return session
                session.close()  # the file itself loads, but only an edited one may run
            return open_session(partial(_prepare, edited, settings, max_iterations, False))
        except UnsupportedError as error:
            if not _TOO_NEW.search(str(error)):
                raise
        return open_session(partial(_prepare, edited, settings, max_iterations, True))

    def preload(self) -> None:
        import_onnxruntime()

    def lacks(self, model: Model) -> bool:
        return bool(_unknown_ops(model))

    def has_kernel(self, node: Node, model: Model) -> bool | None:
        """Only onnxruntime knows which ops it expands or casts, so it loads the node, once for each kind."""
        operands = reads(node)
        if node.blocks or node.domain.startswith(FUNCTION) or any(v.meta.dtype is None for v in operands):
            return None
        slots = [(slot, *(value.meta.dtype for value in values)) for slot, values in node.inputs.items()]
        results = [(slot, *(value.meta.dtype for value in values)) for slot, values in node.outputs.items()]
        attrs = [(name, value) for name, value in node.attrs.items() if isinstance(value, int | str)]
        opset = model.versions.get(node.domain)
        kind = (self.provider, node.domain, node.type, opset, *slots, *results, *attrs)
        if kind not in _KERNELS:
            types = {value: type_of(MetaTensor(None, value.meta.dtype)) for value in operands}
            try:
                self.load(extract_typed(model, [node], types, node.output_values)).close()
                _KERNELS[kind] = True
            except Aborted:
                return None
            except (InputError, UnsupportedError) as error:
                if isinstance(error, InputError) and "Type Error" not in str(error):
                    return None
                _KERNELS[kind] = False
        return _KERNELS[kind]


def is_unknown(node: Node) -> bool:
    """Whether neither the standard nor onnxruntime has the node's op."""
    name = node.domain, node.type
    return not (node.domain.startswith(FUNCTION) or onnx_schema(*name, None) or name in _onnxruntime_ops())


def refuse_unknown_ops(nodes: list[Node]) -> None:
    """Name them all, where onnxruntime would stop at the first."""
    if names := {node.type if node.domain == ONNX else f"{node.domain}::{node.type}" for node in nodes}:
        raise UnsupportedError(f"no kernel for {', '.join(sorted(names))}")


def _unknown_ops(model: Model) -> list[Node]:
    return list(filter(is_unknown, model.graph.walk()))


@cache
def _onnxruntime_ops() -> frozenset[tuple[str, str]]:
    schemas = import_onnxruntime().capi.onnxruntime_pybind11_state.get_all_operator_schema()
    return frozenset((ir_domain(schema.domain), schema.name) for schema in schemas)


def _own_bytes(file: Path) -> bytes | str | None:
    """The file as onnxruntime can take it. Text that has data files beside it must be written anew."""
    if file.suffix.lower() != ".onnxtxt":
        return str(file.absolute())
    proto = text.parse(file.read_bytes())
    return None if any(True for _ in external_tensors(proto)) else proto.SerializeToString()


def _has_loop(model: Model) -> bool:
    # A node that refers to an attribute of its function has a prefix on its domain.
    return any(
        node.type == "Loop" and node.domain.removeprefix(FUNCTION) == ONNX for node in model.all_nodes()
    )


def _prepare(model: Model, settings: Settings, max_iterations: int, lower: bool, scratch: Scratch) -> Opener:
    limit = max_iterations if _has_loop(model) else None

    def build(model: Model, fill: Fill) -> ModelProto:
        proto = model_proto(model, fill)
        if limit is not None:
            limit_loops(proto, limit)
        if lower:
            lower_opsets(proto)
        return proto

    size = sum(value.meta.nbytes for value in model.graph.all_weights())
    if size <= _MAX_INLINE_BYTES and (pieces := storage.inline_pieces(model, build)) is not None:
        content = b"".join(piece if isinstance(piece, bytes) else to_raw(piece) for piece in pieces)
        return partial(OrtBackend, content, settings, limit)
    paths = [scratch.path(name) for name in ("model.onnx", "data")]
    for path, pieces in zip(paths, storage.external_pieces(model, "data", build), strict=True):
        try:
            with path.open("wb") as stream:
                storage.write_pieces(pieces, stream)
        except OSError as error:
            raise UnsupportedError(f"cannot write {path} for onnxruntime: {error.strerror}") from None
    return partial(OrtBackend, str(paths[0]), settings, limit)
