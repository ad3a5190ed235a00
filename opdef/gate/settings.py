"""`[tool.opdef]` in the nearest pyproject.toml."""

from pathlib import Path
from typing import Any, NamedTuple

from opdef.gate.sources import is_named_source
from opdef.registry.text import FileError, did_you_mean, read_toml


class Settings(NamedTuple):
    """Paths are relative to the file that holds them."""

    paths: tuple[Path, ...] = ()
    against: str | None = None
    require_all: bool = False
    strict: bool = False
    exempt: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    opdefs: tuple[Path, ...] = ()
    schemas: tuple[Path, ...] = ()
    guards: tuple[Path, ...] = ()
    base: str | None = None
    baseline: Path | None = None
    file: Path | None = None  # the pyproject.toml; not a setting


def find_settings() -> Settings:
    """From the first pyproject.toml, here or above, that has the table."""
    here = Path.cwd()
    for depth, folder in enumerate((here, *here.parents)):
        if (folder / "pyproject.toml").is_file():
            path = Path(*[".."] * depth, "pyproject.toml")
            tool = read_toml(path).get("tool")
            if isinstance(tool, dict) and "opdef" in tool:
                return _parse(tool["opdef"], path)
    return Settings()


def _parse(table: Any, path: Path) -> Settings:
    if not isinstance(table, dict):
        raise FileError(path, "tool.opdef must be a table")
    known = [field.replace("_", "-") for field in Settings._fields if field != "file"]
    values: dict[str, Any] = {"file": path}
    for key, value in table.items():
        field = key.replace("-", "_")
        if key.replace("_", "-") not in known:
            raise FileError(path, f"[tool.opdef] has no setting {key!r}{did_you_mean(key, known)}")
        if field in ("require_all", "strict"):
            if not isinstance(value, bool):
                raise FileError(path, f"[tool.opdef] {key} must be true or false")
        elif field in ("against", "base", "baseline"):
            if not isinstance(value, str):
                raise FileError(path, f"[tool.opdef] {key} must be a string")
            if field == "baseline":
                value = path.parent / value
            elif field == "against" and not is_named_source(value):
                value = str(path.parent / value)
        elif not isinstance(value, list) or not all(isinstance(element, str) for element in value):
            raise FileError(path, f"[tool.opdef] {key} must be a list of strings")
        else:
            value = tuple(value if field in ("exempt", "ignore") else (path.parent / name for name in value))
        values[field] = value
    return Settings(**values)
