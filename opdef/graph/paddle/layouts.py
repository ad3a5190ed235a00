"""Where the files of a Paddle model lie.

Since Paddle 2.0, `X.pdmodel` or `X.json` has its weights in `X.pdiparams`. Before that, the graph was
`__model__` or `model`, with `__params__`, `params`, or a file named after each weight.
"""

import os
from pathlib import Path

# The names of an old graph file, each with those of its one weights file, the usual one first.
_OLD_NAMES = {"__model__": ("__params__", "params"), "model": ("params", "__params__")}


def is_model(path: Path) -> bool:
    """Whether a file with no suffix, or `.json`, is a graph. `__model__` is one even before it exists."""
    if path.suffix.lower() == ".json":
        return path.stem in ("model", "inference") or is_pir(path)
    if path.name == "model" and path.is_file():
        return _head(path).startswith(b"\n")  # the tag of a program's first block
    return path.name == "__model__"


def is_old(path: Path) -> bool:
    return path.name in _OLD_NAMES


def is_pir(path: Path) -> bool:
    """Model folders also hold JSON of other kinds, such as config.json."""
    return b'"base_code"' in _head(path)


def weights_file(graph: Path) -> Path:
    """The one file for all of a graph's weights. It may not exist."""
    if not is_old(graph):
        return graph.with_suffix(".pdiparams")
    candidates = [graph.with_name(name) for name in _OLD_NAMES[graph.name]]
    return next(filter(os.path.lexists, candidates), candidates[0])


def twin(graph: Path) -> Path | None:
    """Another graph that shares this one's weights file."""
    if is_old(graph):
        others = [graph.with_name(name) for name in _OLD_NAMES if name != graph.name]
    else:
        others = [graph.with_suffix(".pdmodel" if graph.suffix.lower() == ".json" else ".json")]
    for other in filter(Path.is_file, others):
        is_graph = is_pir(other) if other.suffix == ".json" else other.suffix or is_model(other)
        if is_graph and weights_file(other) == weights_file(graph):
            return other
    return None


def _head(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(256)
