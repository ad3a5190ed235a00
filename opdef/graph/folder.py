"""The files that a model names. A model is untrusted, so they must lie in its own folder."""

import os
from pathlib import Path, PureWindowsPath

from opdef.errors import InputError
from opdef.graph.weights import DataFile

# Each mapping holds a file descriptor, and some exporters write a file for every tensor.
_MAX_MAPPED_FILES = 128
_MIN_MAPPED_BYTES = 1 << 20


class Folder:
    """Opens each file once. `noun` is what messages call the files."""

    def __init__(self, model_path: Path, noun: str) -> None:
        self._model_path = model_path
        self._noun = noun
        self._by_location: dict[str, DataFile] = {}
        self._mapped = 0
        self.opened: dict[Path, DataFile] = {}

    def open(self, location: str) -> DataFile:
        if location not in self._by_location:
            path = self._resolve(location)
            if path not in self.opened:
                try:
                    self.opened[path] = self._file(path)
                except OSError as error:
                    raise InputError(f"cannot read its {self._noun} {location!r}: {error.strerror}") from None
            self._by_location[location] = self.opened[path]
        return self._by_location[location]

    def _file(self, path: Path) -> DataFile:
        if path.stat().st_size < _MIN_MAPPED_BYTES:
            return DataFile(path, "read")
        self._mapped += 1
        return DataFile(path, "mapped" if self._mapped <= _MAX_MAPPED_FILES else "reopened")

    def _resolve(self, location: str) -> Path:
        if not isinstance(location, str) or not location or "\0" in location:
            raise InputError(f"its {self._noun} location {location!r} is not a file name")
        path = real(self._model_path.parent / location)
        # A download cache links both the model and its data into one folder elsewhere.
        folders = (real(self._model_path.parent), real(self._model_path).parent)
        written = PureWindowsPath(location)  # which knows both kinds of separator and of absolute path
        if written.anchor or ".." in written.parts or not any(map(path.is_relative_to, folders)):
            raise InputError(f"its {self._noun} location {location!r} leads outside the model's folder")
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
            raise InputError(f"its {self._noun} file {location!r} is missing")
        return path


def real(path: Path) -> Path:
    """Unlike `Path.resolve`, this does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def is_same_entry(a: Path | None, b: Path) -> bool:
    """Whether two paths name one entry of one folder. A link and its target are two entries."""
    return a is not None and a.name == b.name and real(a.parent) == real(b.parent)
