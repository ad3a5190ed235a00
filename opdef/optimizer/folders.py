"""A folder of several models, such as an encoder and a decoder, each optimised under its own name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from opdef.errors import InputError
from opdef.graph import load
from opdef.graph.io import USUAL_STEMS, models_in
from opdef.infermeta.size_names import size_names


class Job(NamedTuple):
    source: Path
    target: Path | str
    options: dict[str, Any]  # the keywords of `optimize`


def jobs(source: Path, output: str, options: Mapping[str, Any]) -> list[Job]:
    """One for each model. Of the sizes and shapes that are named, each model gets those that it has."""
    paths = _several(source)
    if not paths:
        return [Job(source, output, dict(options))]
    if Path(output).suffix and not Path(output).is_dir() and not output.endswith("/"):
        raise InputError(f"{source}: holds {len(paths)} models, so -o must name a folder, not {output}")
    for flag in ("inputs", "outputs"):
        if options[flag]:
            raise InputError(
                f"{source}: --{flag} is for one model, but this folder holds several; name the file"
            )
    planned = [Job(path, Path(output, path.relative_to(source)), dict(options)) for path in paths]
    models = [load(path) for path in paths]
    shared = [file for model in models for file in model.data_files]
    if twice := next((file for file in shared if shared.count(file) > 1), None):
        raise InputError(f"{twice}: several models of the folder share these weights; name one model's file")
    inputs = [[value.name for value in model.graph.inputs] for model in models]
    sizes = list(map(size_names, models))
    for key, names in (("set_shape", inputs), ("shapes", inputs), ("set_dim", sizes), ("dims", sizes)):
        known = dict.fromkeys(name for own in names for name in own)
        if unknown := next((name for name in options[key] or () if name not in known), None):
            kind = "input" if names is inputs else "named size"
            raise InputError(f"{source}: no model has the {kind} {unknown!r}; they have {', '.join(known)}")
        for job, own in zip(planned, names, strict=True):
            job.options[key] = {name: given for name, given in (options[key] or {}).items() if name in own}
    return planned


def passed_over(source: Path, chosen: Path | None) -> list[str]:
    """The other models of a folder that stands for one model."""
    others = models_in(source) if chosen and source.is_dir() else []
    return [path.name for path in others if chosen and path.stem != chosen.stem]


def _several(folder: Path) -> list[Path]:
    """The models in a folder or its subfolders, unless `load` takes the folder for one model."""
    if not folder.is_dir():
        return []
    found = models_in(folder)
    if len(found) == 1 or sum(path.stem in USUAL_STEMS for path in found) == 1:
        return []
    inner = sorted(path for path in folder.iterdir() if path.is_dir() and not path.name.startswith("."))
    return found or [path for subfolder in inner for path in models_in(subfolder)]
