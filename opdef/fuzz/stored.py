"""A model as the bytes of its files, which is how targets and oracles get it."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any, NamedTuple

from opdef.graph import Model, Weight, load, save
from opdef.graph.dialect import dialect_of_format
from opdef.runtime.sandbox import inside_sandbox

_STEM = "model"


def file_name(format: str) -> str:
    return _STEM + next(
        suffix for suffix, held in dialect_of_format(format).formats.items() if held == format
    )


@contextmanager
def _scratch() -> Iterator[Path]:
    """An empty folder. Making one costs as much as running a small graph, so a sandbox keeps using one."""
    if not inside_sandbox():
        with TemporaryDirectory() as name:
            yield Path(name)
        return
    folder = Path(gettempdir(), f"case-{os.getpid()}")
    folder.mkdir(exist_ok=True)
    try:
        yield folder
    finally:
        for file in folder.iterdir():
            file.unlink()


class Stored(NamedTuple):
    format: str
    files: dict[str, bytes]

    @classmethod
    def of(cls, model: Model, format: str | None = None) -> "Stored":
        format = format or model.format
        if (dialect := dialect_of_format(format)).model_message:
            return cls.of_proto(model.to_proto(), format)
        with _scratch() as folder:
            path = folder / file_name(format)
            if (contents := dialect.contents(model, path)) is None:
                return cls.read(save(model, path), format)
            files = {}
            for file, content in sorted(contents.items()):
                if callable(content):
                    content(stream := io.BytesIO())
                    files[file.name] = stream.getvalue()
                elif content is not None:
                    files[file.name] = content
            return cls(format, files)

    @classmethod
    def of_proto(cls, proto: Any, format: str) -> "Stored":
        return cls(format, {file_name(format): proto.SerializeToString()})

    @classmethod
    def read(cls, path: Path, format: str) -> "Stored":
        """The file, and those beside it with the same stem."""
        files = sorted(one for one in path.parent.iterdir() if one.stem == path.stem)
        return cls(format, {_STEM + one.suffix: one.read_bytes() for one in files})

    @property
    def name(self) -> str:
        return file_name(self.format)

    def proto(self) -> Any:
        """A new `onnx.ModelProto`, which the caller may change."""
        import onnx

        return onnx.load_from_string(self.files[self.name])

    def write(self, folder: Path) -> Path:
        for name, content in self.files.items():
            (folder / name).write_bytes(content)
        return folder / self.name

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        with _scratch() as folder:
            yield self.write(folder)

    def load(self) -> Model:
        if dialect_of_format(self.format).model_message:
            return load(self.proto())
        with self.on_disk() as path:
            model = load(path)
            for value in model.graph.weights:
                if value.weight is not None:
                    value.weight = Weight(value.weight.array.copy(), value.weight.origin)
            model.path = None
            return model
