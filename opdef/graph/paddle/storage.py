"""A Paddle model on disk: a graph file, and the weights file of the same stem."""

from collections.abc import Mapping
from pathlib import Path

from opdef.errors import InputError, UnsupportedError
from opdef.files import Content, write_files
from opdef.graph.ir import Model, Weight
from opdef.graph.paddle import params
from opdef.graph.paddle.convert import for_legacy, for_pir, with_inline_constants
from opdef.graph.paddle.legacy.reader import read_legacy
from opdef.graph.paddle.legacy.writer import write_legacy
from opdef.graph.paddle.pir.reader import read_pir
from opdef.graph.paddle.pir.writer import write_pir
from opdef.graph.paddle.rules import MAX_GRAPH_BYTES


def read(path: Path) -> Model:
    """Read a graph file. If there is no weights file, the model lists them in `missing_weights`."""
    if path.stat().st_size > MAX_GRAPH_BYTES:
        raise InputError(f"{path}: a graph file may have at most {MAX_GRAPH_BYTES >> 20} MiB")
    try:
        model = (read_pir if path.suffix.lower() == ".json" else read_legacy)(path.read_bytes())
    except (InputError, UnsupportedError) as error:
        raise type(error)(f"{path}: {error}") from None
    model.path = path
    weights_path = path.with_suffix(".pdiparams")
    if model.graph.weights and (weights_path.exists() or weights_path.is_symlink()):
        if not weights_path.is_file():
            raise InputError(f"{weights_path}: not a regular file")
        params.attach({value.name: value for value in model.graph.weights}, weights_path)
    return model


def write(model: Model, path: Path) -> None:
    """Replace the graph file and its weights file, both or neither."""
    write_files(contents(model, path))


def contents(model: Model, path: Path) -> dict[Path, Content]:
    """What `write` puts in each file."""
    try:
        if model.missing_weights:
            model = with_inline_constants(model)
        is_json = path.suffix.lower() == ".json"
        graph, declared = write_pir(for_pir(model)) if is_json else write_legacy(for_legacy(model))
        weights = {name: value.weight for name, value in declared.items() if value.weight is not None}
        files: dict[Path, Content] = {path: graph}
        weights_path = path.with_suffix(".pdiparams")
        twin = _twin(path) if weights_path.is_file() else None
        if twin is None:
            files[weights_path] = (lambda out: out.writelines(params.chunks(weights))) if weights else None
        elif declared and not _holds(weights_path, weights):
            raise InputError(
                f"its weights would replace {weights_path.name}, which {twin.name} also uses; "
                "choose another name or folder"
            )
    except (InputError, UnsupportedError) as error:
        raise type(error)(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror or error}") from None
    return files


def _twin(path: Path) -> Path | None:
    """The graph in the other format that shares this one's weights file."""
    twin = path.with_suffix(".pdmodel" if path.suffix.lower() == ".json" else ".json")
    return twin if twin.is_file() and (twin.suffix == ".pdmodel" or is_pir(twin)) else None


def is_pir(path: Path) -> bool:
    """Model folders also hold JSON of other kinds, such as config.json."""
    with path.open("rb") as stream:
        return b'"base_code"' in stream.read(256)


def _holds(path: Path, weights: Mapping[str, Weight]) -> bool:
    with path.open("rb") as stream:
        begins_alike = all(stream.read(len(chunk)) == chunk for chunk in params.chunks(weights))
        return begins_alike and not stream.read(1)
