"""`load` and `save`, which choose the dialect that reads or writes a path."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opdef.errors import InputError, UnsupportedError
from opdef.files import Draft, interrupted_saves
from opdef.graph.dialect import Dialect, all_dialects, dialect_of
from opdef.graph.folder import is_same_entry
from opdef.graph.ir import Model, Node

if TYPE_CHECKING:
    import onnx

    Source = str | os.PathLike[str] | onnx.ModelProto

USUAL_STEMS = ("model", "inference", "__model__")


def load(source: "Source") -> Model:
    """Read a model file, the one model in a folder, or an `onnx.ModelProto`."""
    if not isinstance(source, str | os.PathLike):
        # By name, since the class belongs to a package that may be absent or slow to import.
        name = type(source).__name__
        for dialect in all_dialects():
            if dialect.model_message == name:
                return dialect.from_proto(source)
        raise InputError(f"cannot load a {name}; expected a path or an onnx.ModelProto")
    path = Path(source)
    try:
        if path.is_dir():
            path = _model_in(path)
        if not path.exists():
            raise InputError(f"{path}: no such file or folder{_rescue(path.parent)}")
        if not path.is_file():
            raise InputError(f"{path}: not a regular file")
        reader = _by_suffix(path) or next((one for one in all_dialects() if one.is_model(path)), None)
        if reader is None:
            raise InputError(f"{path}: not a model; expected a {_suffixes()} file, or a folder holding one")
        model = reader.read(path)
    except OSError as error:
        raise InputError(f"{error.filename or path}: cannot read: {error.strerror or error}") from None
    model.path = model.path or path
    return model


def save(model: Model, path: str | os.PathLike[str]) -> Path:
    """Write a model in the format that the suffix names, and return the path of its graph file.

    A folder, or a path with no suffix, gets `model.*` in the model's own format.
    """
    path = destination(model, path)
    dialect_of(model).write(model, path)
    return path


@dataclass(frozen=True)
class Staged:
    """A model that is written in full, but not yet in its place."""

    path: Path  # its graph file, which loads like any other
    target: Path
    _draft: Draft

    @property
    def bytes(self) -> int:
        """The size of all its files."""
        return sum(file.stat().st_size for file in self.path.parent.iterdir())

    def commit(self) -> Path:
        """Rename the files into place, and return the path of the graph file."""
        self._draft.commit()
        return self.target


@contextmanager
def stage(model: Model, path: str | os.PathLike[str]) -> Iterator[Staged]:
    """`save` in two steps, so that the files can be checked between them. Without a commit, nothing stays."""
    target, dialect = destination(model, path), dialect_of(model)
    with Draft(target) as draft:
        if (contents := dialect.contents(model, target)) is not None:
            draft.write(contents)
        else:
            dialect.write(model, draft.place(target))
            for file in sorted(draft.place(target).parent.iterdir()):
                draft.place(target.with_name(file.name))
            draft.switch_last(target)
        yield Staged(draft.place(target), target, draft)


def destination(model: Model, path: str | os.PathLike[str]) -> Path:
    """The graph file that `save` would write. Raises if the model cannot take that suffix."""
    if not isinstance(model, Model) or not isinstance(path, str | os.PathLike):
        given = f"{type(model).__name__} and {type(path).__name__}"
        raise InputError(
            f"saving takes a Model, such as opdef.load gives or `result.model`, and a path; not {given}"
        )
    own = dialect_of(model)
    is_folder = os.fspath(path).endswith(("/", os.sep)) or os.path.isdir(path)  # noqa: PTH112 (never raises)
    path = Path(path)
    # Some graph files have no suffix, such as Paddle's `__model__`.
    if (
        is_folder
        and model.path
        and not model.path.suffix
        and is_same_entry(model.path, path / model.path.name)
    ):
        return model.path
    if not is_folder and not path.suffix and own.is_model(path):
        return path
    if is_folder or not path.suffix:
        return path / f"model{next(suffix for suffix, name in own.formats.items() if name == model.format)}"
    if path.suffix.lower() in own.formats:
        return path
    other = _by_suffix(path)
    if other is None:
        raise InputError(f"{path}: no format has the suffix {path.suffix}; expected {_suffixes(own)}")
    both = " and ".join(one.title for one in all_dialects() if one in (own, other))
    raise UnsupportedError(f"{path}: opdef does not convert between {both}; save it as {_suffixes(own)}")


def models_in(folder: Path) -> list[Path]:
    """The graph files directly in a folder, in the order of their names."""
    try:
        files = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("._"))
        return [path for path in files if any(dialect.is_model(path) for dialect in all_dialects())]
    except OSError as error:
        raise InputError(f"{error.filename or folder}: cannot read: {error.strerror or error}") from None


def node_from_proto(proto: Any, version: int | None = None) -> Node:
    """A lone node from an `onnx.NodeProto` or a Paddle `OpDesc`, at an opset or op version."""
    name = type(proto).__name__
    for dialect in all_dialects():
        if dialect.node_message == name:
            return dialect.node_from_proto(proto, version)
    raise InputError(f"expected an onnx.NodeProto or a Paddle OpDesc, not a {name}")


def _by_suffix(path: Path) -> Dialect | None:
    return next((dialect for dialect in all_dialects() if path.suffix.lower() in dialect.formats), None)


def _suffixes(*dialects: Dialect) -> str:
    *others, last = (suffix for dialect in dialects or all_dialects() for suffix in dialect.formats)
    return f"{', '.join(others)} or {last}" if others else last


def _rescue(folder: Path) -> str:
    kept = interrupted_saves(folder)
    return f"; a save there was killed halfway, and the earlier files are in {kept[0]}" if kept else ""


def _model_in(folder: Path) -> Path:
    models = models_in(folder)
    usual = [path for path in models if path.stem in USUAL_STEMS]
    candidates = [path for path in usual if path.suffix] or usual or models
    if not candidates:
        raise InputError(f"{folder}: holds no {_suffixes()} model{_rescue(folder)}")
    if len(candidates) > 1:
        names = ", ".join(path.name for path in candidates)
        raise InputError(f"{folder}: holds more than one model ({names}); name the file")
    return candidates[0]
