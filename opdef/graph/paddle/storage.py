"""A Paddle model on disk: a graph file, and its weights in one file or in one file each."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from opdef.errors import InputError, OpdefError, UnsupportedError
from opdef.files import Content, holds, write_files
from opdef.graph.folder import Folder, is_same_entry
from opdef.graph.ir import Model, Value, Weight
from opdef.graph.meta import MetaTensor
from opdef.graph.names import Names
from opdef.graph.paddle import layouts, params
from opdef.graph.paddle.conventions import MAX_GRAPH_BYTES
from opdef.graph.paddle.convert import for_legacy, for_pir, with_inline_constants
from opdef.graph.paddle.legacy.reader import read_legacy
from opdef.graph.paddle.legacy.writer import write_legacy
from opdef.graph.paddle.pir.reader import read_pir
from opdef.graph.paddle.pir.writer import write_pir
from opdef.graph.weights import DataFile

# The name, before its number, of a weight of one element that no op reads.
_SPACER = "opdef_spacer"
_FILE_NAME = re.compile(r"\w[\w.@-]{0,199}")


@dataclass(eq=False, repr=False)
class PaddleModel(Model):
    file_for_each_weight: bool = False
    spacers: int = 0  # how many its files hold; the graph does not show them


def read(path: Path) -> PaddleModel:
    """Read a graph file. If there is no weights file, the model lists them in `missing_weights`."""
    if path.stat().st_size > MAX_GRAPH_BYTES:
        raise InputError(f"{path}: a graph file may have at most {MAX_GRAPH_BYTES >> 20} MiB")
    try:
        bare = (read_pir if path.suffix.lower() == ".json" else read_legacy)(path.read_bytes())
    except (InputError, UnsupportedError) as error:
        raise type(error)(f"{path}: {error}") from None
    model = PaddleModel(bare.graph, bare.format, bare.output_names, bare.versions, path, bare.origin)
    weights, combined = {value.name: value for value in model.graph.weights}, layouts.weights_file(path)
    if os.path.lexists(combined):
        if weights and not combined.is_file():
            raise InputError(f"{combined}: not a regular file")
        if weights:
            params.attach(weights, DataFile(combined), combined)
        model.data_files = frozenset([combined])
        for name, value in weights.items():
            if name.startswith(_SPACER) and not value.users:
                del model.graph.weights[value]
                model.spacers += 1
    elif layouts.is_old(path):
        _attach_each(model, path)
    return model


def _attach_each(model: PaddleModel, path: Path) -> None:
    # Paddle names each file after the weight's variable.
    weights = {value.origin.name: value for value in model.graph.weights}
    if not any("\0" not in name and os.path.lexists(path.parent / name) for name in weights):
        return
    folder = Folder(path, "data")
    for name, value in weights.items():
        try:
            file = folder.open(name)
        except InputError as error:
            raise InputError(f"{path}: weight {name!r}: {error}") from None
        params.attach({name: value}, file, path.parent / name)
    model.data_files = frozenset(path.parent / name for name in weights)
    model.file_for_each_weight = True


def write(model: Model, path: Path) -> None:
    """Replace the graph file and its weights, all or none."""
    write_files(contents(model, path), path)


def contents(model: Model, path: Path) -> dict[Path, Content]:
    """What `write` puts in each file, in the order in which they are switched."""
    try:
        if model.missing_weights:
            model = with_inline_constants(model)
        old = _replaced(model, path)
        like = old or model
        is_separate = isinstance(like, PaddleModel) and like.file_for_each_weight and layouts.is_old(path)
        if is_separate and not os.path.lexists(layouts.weights_file(path)):
            return _separate(model, path, old)
        return _combined(model, path, old if is_same_entry(model.path, path) else None)
    except (InputError, UnsupportedError) as error:
        raise type(error)(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror or error}") from None


def _replaced(model: Model, path: Path) -> PaddleModel | None:
    """The model that stands at the path, where it matters: in place, or in an old layout."""
    try:
        return read(path) if is_same_entry(model.path, path) or layouts.is_old(path) else None
    except (OpdefError, OSError):
        return None


def _graph(model: Model, path: Path) -> tuple[bytes, dict[str, Weight]]:
    is_json = path.suffix.lower() == ".json"
    graph, declared = write_pir(for_pir(model)) if is_json else write_legacy(for_legacy(model))
    return graph, {name: value.weight for name, value in declared.items() if value.weight is not None}


def _combined(model: Model, path: Path, old: PaddleModel | None) -> dict[Path, Content]:
    """`old` is the model that is being replaced in place."""
    combined = layouts.weights_file(path)
    twin = layouts.twin(path) if combined.is_file() else None
    sharing = old or (model if twin else None)
    spacers = sharing.spacers if isinstance(sharing, PaddleModel) else 0
    # Callers name the weights file, and Paddle refuses an empty one.
    if model.data_files and not twin and not any(model.graph.all_weights()):
        spacers = max(spacers, 1)
    graph, weights = _graph(_with_spacers(model, spacers), path)
    if twin and not weights and not model.missing_weights:
        return {path: graph}
    if twin and not _holds(combined, weights):
        raise InputError(
            f"its weights would replace {combined.name}, which {twin.name} also uses; "
            "choose another name or folder"
        )
    # Paddle checks only the number of weights, so a backup of the old graph must not find that number.
    same_count = old is not None and old.data_files and len(weights) == len(old.graph.weights) + old.spacers
    if weights and same_count and not _holds(combined, weights):
        graph, weights = _graph(_with_spacers(model, spacers + 1), path)
    return {combined: partial(_write_weights, weights) if weights else None, path: graph}


def _with_spacers(model: Model, count: int) -> Model:
    if model.missing_weights or not count:
        return model
    model = model.copy()
    names, zero = Names(value.name for value in model.graph.values()), np.zeros(1, np.float32)
    for _ in range(count):
        model.graph.weights[Value(names.fresh(_SPACER), MetaTensor.of(zero), Weight(zero))] = None
    return model


def _separate(model: Model, path: Path, old: Model | None) -> dict[Path, Content]:
    """Changed data gets a new name, so that one rename of the graph switches the model."""
    model = model.copy()
    files = [file.name for file in path.parent.iterdir()] if path.parent.is_dir() else []
    reserved = {"__model__", "__params__", "model", "params"}
    names = Names([*files, *reserved, *model.output_names, *(value.name for value in model.graph.values())])
    for value in model.graph.all_weights():
        if value.weight is None:
            continue
        file = path.parent / value.name
        is_usable = bool(_FILE_NAME.fullmatch(value.name)) and value.name not in reserved
        if is_usable and (not os.path.lexists(file) or _holds(file, {value.name: value.weight})):
            continue
        if value.pinned:
            raise UnsupportedError(f"the weight {value.name!r} cannot have a file; save it as .pdmodel")
        stem = re.sub(r"\W", "_", value.name[:100])
        value.name = names.fresh(f"{stem}.{value.weight.digest[:4].hex()}")
    graph, weights = _graph(model, path)
    new: dict[Path, Content] = {
        path.with_name(name): partial(_write_weights, {name: weight}) for name, weight in weights.items()
    }
    has_backup = any(name.startswith(f"{path.name}.") or name == f"{path.name}~" for name in files)
    unused = () if old is None or has_backup or path.is_symlink() else sorted(old.data_files - new.keys())
    return new | {path: graph} | dict.fromkeys(file for file in unused if file.parent == path.parent)


def _write_weights(weights: Mapping[str, Weight], stream: BinaryIO) -> None:
    stream.writelines(params.chunks(weights))


def _holds(path: Path, weights: Mapping[str, Weight]) -> bool:
    return holds(path, params.chunks(weights))
