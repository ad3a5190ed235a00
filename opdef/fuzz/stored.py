"""A model as the bytes of its files, which is how targets and oracles get it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from opdef.graph import Model, Weight, load, save

FILE_NAMES = {"onnx": "model.onnx", "pdmodel": "model.pdmodel", "pir": "model.json"}


class Stored(NamedTuple):
    format: str
    files: dict[str, bytes]

    @classmethod
    def of(cls, model: Model, format: str | None = None) -> "Stored":
        if model.dialect == "onnx":
            from opdef.graph.onnx import to_proto

            return cls.of_proto(to_proto(model))
        format = format or model.format
        with TemporaryDirectory() as folder:
            return cls.read(save(model, Path(folder, FILE_NAMES[format])), format)

    @classmethod
    def of_proto(cls, proto: Any) -> "Stored":
        return cls("onnx", {FILE_NAMES["onnx"]: proto.SerializeToString()})

    @classmethod
    def read(cls, path: Path, format: str) -> "Stored":
        files = {FILE_NAMES[format]: path.read_bytes()}
        if (weights := path.with_suffix(".pdiparams")).exists():
            files["model.pdiparams"] = weights.read_bytes()
        return cls(format, files)

    @property
    def name(self) -> str:
        return FILE_NAMES[self.format]

    def proto(self) -> Any:
        """A new `onnx.ModelProto`, which the caller may change."""
        import onnx

        return onnx.load_from_string(self.files[self.name])

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        with TemporaryDirectory() as folder:
            for name, content in self.files.items():
                Path(folder, name).write_bytes(content)
            yield Path(folder, self.name)

    def load(self) -> Model:
        if self.format == "onnx":
            return load(self.proto())
        with self.on_disk() as path:
            model = load(path)
            for value in model.graph.weights:
                if value.weight is not None:
                    value.weight = Weight(value.weight.array.copy(), value.weight.origin)
            return model
