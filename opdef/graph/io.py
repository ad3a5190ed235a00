"""Choosing the reader or writer for a path. Each format is imported only when it is needed."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from opdef.errors import InputError, UnsupportedError
from opdef.graph.ir import Model, Node

if TYPE_CHECKING:
    import onnx

    Source = str | os.PathLike[str] | onnx.ModelProto

_SUFFIXES = {".pdmodel": "pdmodel", ".json": "pir", ".onnx": "onnx", ".onnxtxt": "onnx"}
_EXPECTED = "a .pdmodel, a PIR .json, an .onnx, an .onnxtxt, or a folder holding one"
_USUAL_STEMS = ("model", "inference")


def load(source: "Source") -> Model:
    """Read a model file, the one model in a folder, or an `onnx.ModelProto`."""
    if not isinstance(source, str | os.PathLike):
        if _message_name(source) != "ModelProto":
            raise InputError(f"cannot load a {type(source).__name__}; expected a path or an onnx.ModelProto")
        from opdef.graph.onnx import from_proto

        return from_proto(source)
    path = Path(source)
    try:
        if path.is_dir():
            path = _model_in(path)
        if not path.is_file():
            raise InputError(f"{path}: {'not a regular file' if path.exists() else 'no such file or folder'}")
        format = _SUFFIXES.get(path.suffix.lower())
        if format is None:
            raise InputError(f"{path}: not a model; expected {_EXPECTED}")
        return _package("onnx" if format == "onnx" else "paddle").read(path)
    except OSError as error:
        raise InputError(f"{error.filename or path}: cannot read: {error.strerror or error}") from None


def save(model: Model, path: str | os.PathLike[str]) -> Path:
    """Write a model in the format that the suffix names, and return the path of its graph file.

    A folder, or a path with no suffix, gets `model.*` in the model's own format.
    """
    path = destination(model, path)
    _package(model.dialect).write(model, path)
    return path


def destination(model: Model, path: str | os.PathLike[str]) -> Path:
    """The graph file that `save` would write. Raises if the model cannot take that suffix."""
    if not isinstance(model, Model) or not isinstance(path, str | os.PathLike):
        given = f"{type(model).__name__} and {type(path).__name__}"
        raise InputError(
            f"saving takes a Model, such as opdef.load gives or `result.model`, and a path; not {given}"
        )
    is_folder = os.fspath(path).endswith(("/", os.sep)) or os.path.isdir(path)  # noqa: PTH112 (never raises)
    path = Path(path)
    if is_folder or not path.suffix:
        return path / f"model{next(suffix for suffix, name in _SUFFIXES.items() if name == model.format)}"
    format = _SUFFIXES.get(path.suffix.lower())
    if format is None:
        raise InputError(f"{path}: no format has the suffix {path.suffix}; expected {_EXPECTED}")
    if (format == "onnx") != (model.dialect == "onnx"):
        own = ".onnx or .onnxtxt" if model.dialect == "onnx" else ".pdmodel or .json"
        raise UnsupportedError(f"{path}: opdef does not convert between Paddle and ONNX; save it as {own}")
    return path


def node_from_proto(proto: Any, version: int | None = None) -> Node:
    """A lone node from an `onnx.NodeProto` or a Paddle `OpDesc`, at an opset or op version."""
    name = _message_name(proto)
    if name not in ("NodeProto", "OpDesc"):
        raise InputError(f"expected an onnx.NodeProto or a Paddle OpDesc, not a {name}")
    return _package("onnx" if name == "NodeProto" else "paddle").node_from_proto(proto, version)


class _Package(Protocol):
    def read(self, path: Path, /) -> Model: ...
    def write(self, model: Model, path: Path, /) -> None: ...
    def node_from_proto(self, proto: Any, version: int | None, /) -> Node: ...


def _package(dialect: str) -> _Package:
    if dialect == "onnx":
        from opdef.graph import onnx

        return onnx
    from opdef.graph import paddle

    return paddle


def _message_name(message: object) -> str:
    # By name, since the class belongs to a package that may be absent or slow to import.
    return type(message).__name__


def _model_in(folder: Path) -> Path:
    models = sorted(path for path in folder.iterdir() if path.is_file() and _is_model(path))
    candidates = [path for path in models if path.stem in _USUAL_STEMS] or models
    if not candidates:
        raise InputError(f"{folder}: holds no .pdmodel, PIR .json, .onnx or .onnxtxt file")
    if len(candidates) > 1:
        names = ", ".join(path.name for path in candidates)
        raise InputError(f"{folder}: holds more than one model ({names}); name the file")
    return candidates[0]


def _is_model(path: Path) -> bool:
    if path.suffix.lower() != ".json":
        return path.suffix.lower() in _SUFFIXES
    from opdef.graph.paddle.storage import is_pir

    return path.stem in _USUAL_STEMS or is_pir(path)
