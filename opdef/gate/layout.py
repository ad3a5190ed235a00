"""Finding files in a Paddle checkout, and paths within a git repository."""

import os
from collections.abc import Iterable
from pathlib import Path

CPP_SUFFIXES = (".cc", ".cpp", ".cxx", ".cu", ".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl")
# A file with none of these holds no pass.
PASS_MARKS = (b"AddOpCompat", b"SourcePattern", b"DrrPatternContext", b"RewritePattern")
YAML_FOLDERS = ("paddle/phi/ops/yaml", "paddle/phi/api/yaml", "")  # Paddle 3, Paddle 2, and a bare folder


def ops_yaml_in(folder: Path) -> Path | None:
    """The ops.yaml of a Paddle checkout, or of the folder itself."""
    places = (folder / place / "ops.yaml" for place in YAML_FOLDERS)
    return next((path for path in places if path.is_file()), None)


def opdefs_around(path: Path) -> Path | None:
    """The folder of OpDef files of the Paddle checkout that holds a path."""
    folders = (folder / "paddle/fluid/operators/compat" for folder in _upwards(path))
    return next((folder for folder in folders if folder.is_dir()), None)


def repository_of(path: Path) -> Path | None:
    return next((folder for folder in _upwards(path) if (folder / ".git").exists()), None)


def in_repository(path: str) -> Path:
    """A path as CI knows it: from the top of the repository, or else from the working folder."""
    here = Path.cwd()
    full = real_path(Path(path))
    roots = filter(None, (repository_of(here), repository_of(full), here))
    return next((full.relative_to(root) for root in roots if full.is_relative_to(root)), full)


def real_path(file: Path) -> Path:
    """Absolute, through any linked folders. A file that is a link keeps its own name, as git knows it."""
    return file.parent.resolve() / file.name


def is_within(path: Path, places: Iterable[Path]) -> bool:
    return any(path.resolve().is_relative_to(place.resolve()) for place in places)


def _upwards(path: Path) -> list[Path]:
    full = Path(os.path.realpath(path))
    return [full, *full.parents]
