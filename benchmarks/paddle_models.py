"""Nodes, file size and latency in Paddle, before and after opdef's passes and beside Paddle's own.

    python benchmarks/paddle_models.py [FOLDER...]

Each folder holds a model and its `inputs.npz`. The default is the three published models with weights.
Each file is run in three setups of Paddle, timed as CPU time on one thread; in brackets is the ratio to the
original in the same setup. Feeds, fetches and weights do not count as nodes.
"""

import functools
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from executor import PUBLISHED, best_times  # sets one thread, so it comes before NumPy

import opdef
from opdef.runtime import read_arrays
from opdef.runtime.paddle_engine import PaddleSession, captured_output, import_paddle

SETUPS: dict[str, dict[str, Any]] = {
    "No pass": {},
    "Paddle's passes": {"passes": None},
    "With oneDNN": {"passes": None, "onednn": True},
}
FOR_ONEDNN = "default,onednn"


def saved_by_paddle(path: Path, folder: Path) -> Path:
    """The model as Paddle's default passes, without oneDNN, leave it."""
    config = import_paddle().Config(str(path), str(path.with_suffix(".pdiparams")))
    config.enable_new_ir(path.suffix == ".json")
    config.enable_new_executor(path.suffix == ".json")
    config.disable_mkldnn()
    config.set_optim_cache_dir(str(folder))
    config.enable_save_optim_model(True)
    with captured_output():
        import_paddle().create_predictor(config)
    return next(folder.glob(f"*{path.suffix}"))


def sizes(path: Path) -> list[str]:
    counts = opdef.load(path).op_counts()
    kib = sum(file.stat().st_size for file in (path, path.with_suffix(".pdiparams"))) / 1024
    return [str(counts.total()), str(counts["batch_norm"]), f"{kib:,.0f}"]


def variants(folder: Path, scratch: Path) -> dict[str, Path]:
    model = opdef.load(folder)
    assert model.path is not None
    # Paddle writes its cache beside the model, so it gets a copy.
    original = Path(shutil.copy(model.path, scratch))
    shutil.copy(model.path.with_suffix(".pdiparams"), scratch)
    ours = {"opdef": None} | ({"opdef, for oneDNN": FOR_ONEDNN} if model.format == "pir" else {})
    paths = {"nothing": original}
    for index, (name, passes) in enumerate(ours.items()):
        optimised = opdef.optimize(model, passes=passes, verify=False).model
        paths[name] = opdef.save(optimised, original.with_stem(f"opdef{index}"))
    return paths | {"Paddle": saved_by_paddle(original, scratch / "paddle")}


def print_rows(folder: Path, scratch: Path) -> None:
    paths, inputs = variants(folder, scratch), read_arrays(folder / "inputs.npz")
    runs = {
        (name, setup): functools.partial(PaddleSession(path, **options).run, inputs)
        for name, path in paths.items()
        for setup, options in SETUPS.items()
    }
    expected = runs["nothing", "No pass"]()
    times = dict(zip(runs, best_times(*runs.values()), strict=True))
    for name, path in paths.items():
        latencies = [f"{times[name, s]:.1f} ({times[name, s] / times['nothing', s]:.2f})" for s in SETUPS]
        error = max(abs(y - expected[key]).max() for s in SETUPS for key, y in runs[name, s]().items())
        print("|", " | ".join([folder.name, name, *sizes(path), *latencies, f"{error:.0e}"]), "|", flush=True)


def main() -> None:
    folders = [*map(Path, sys.argv[1:])] or sorted(path.parent for path in PUBLISHED.glob("*/inputs.npz"))
    if not folders:
        sys.exit(f"no model found in {PUBLISHED}; name folders that hold a model and its inputs.npz")
    heads = ["Nodes", "batch_norm", "Files, KiB", *(f"{setup}, ms" for setup in SETUPS), "Max error"]
    print("| Model | Optimised by |", " | ".join(heads), "|\n|---|---|" + "--:|" * len(heads))
    for folder in folders:
        with tempfile.TemporaryDirectory() as scratch:
            print_rows(folder, Path(scratch))


if __name__ == "__main__":
    main()
