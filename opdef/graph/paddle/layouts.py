"""Where the files of a Paddle model lie."""

from pathlib import Path

from opdef.graph.paddle.storage import is_pir


def is_model(path: Path) -> bool:
    return path.suffix.lower() == ".json" and (path.stem in ("model", "inference") or is_pir(path))
