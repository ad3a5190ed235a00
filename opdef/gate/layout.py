"""Where things stand in a Paddle checkout, and in a git repository."""

import os
from pathlib import Path

CPP_SUFFIXES = (".cc", ".h", ".cpp", ".hpp", ".cxx", ".cu")
PASS_MARKS = (b"AddOpCompat", b"SourcePattern", b"RewritePattern")  # a file with none holds no pass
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
    # A file that is a link keeps its own name, which is the one in the repository.
    full = Path(path).parent.resolve() / Path(path).name
    roots = filter(None, (repository_of(here), repository_of(full), here))
    return next((full.relative_to(root) for root in roots if full.is_relative_to(root)), full)


def _upwards(path: Path) -> list[Path]:
    full = Path(os.path.realpath(path))
    return [full, *full.parents]
