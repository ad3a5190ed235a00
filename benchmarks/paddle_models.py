"""Nodes, file size and latency in Paddle, before and after opdef's passes and beside Paddle's own.

    python benchmarks/paddle_models.py [FOLDER...]

Each folder holds a model and its `inputs.npz`. The default is the three published models with weights.
Latency is CPU time on one thread. Nodes are counted as opdef counts them: feeds, fetches and weights are none.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from executor import PUBLISHED, best_times  # sets one thread, so it comes before NumPy

import opdef
from opdef.graph import Model
from opdef.runtime import read_arrays
from opdef.runtime.paddle_engine import PaddleSession, captured_output, import_paddle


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


def sizes(path: Path) -> str:
    model: Model = opdef.load(path)
    counts = model.op_counts()
    kib = sum(file.stat().st_size for file in (path, path.with_suffix(".pdiparams"))) / 1024
    return f"{sum(counts.values())} | {counts.get('batch_norm', 0)} | {kib:,.0f}"


def rows(folder: Path, scratch: Path) -> None:
    model, inputs = opdef.load(folder), read_arrays(folder / "inputs.npz")
    assert model.path is not None
    # Paddle writes its cache beside the model, so it gets a copy.
    original = Path(shutil.copy(model.path, scratch))
    shutil.copy(model.path.with_suffix(".pdiparams"), scratch)
    ours = opdef.save(opdef.optimize(model, verify=False).model, original.with_stem("opdef"))
    theirs = saved_by_paddle(original, scratch / "paddle")
    setups = {
        "none": (original, PaddleSession(original)),
        "opdef": (ours, PaddleSession(ours)),
        "Paddle's": (theirs, PaddleSession(original, None)),
        "opdef, then Paddle's": (None, PaddleSession(ours, None)),
        "Paddle's with oneDNN": (None, PaddleSession(original, None, onednn=True)),
        "opdef, then Paddle's with oneDNN": (None, PaddleSession(ours, None, onednn=True)),
    }
    expected = setups["none"][1].run(inputs)
    times = best_times(*(lambda session=session: session.run(inputs) for _, session in setups.values()))
    for (passes, (path, session)), time in zip(setups.items(), times, strict=True):
        error = max(abs(array - expected[name]).max() for name, array in session.run(inputs).items())
        print(
            f"| {folder.name} | {passes} | {sizes(path) if path else ' | | '} | {time:.2f} "
            f"| {time / times[0]:.2f} | {error:.0e} |",
            flush=True,
        )


def main() -> None:
    folders = [*map(Path, sys.argv[1:])] or sorted(path.parent for path in PUBLISHED.glob("*/inputs.npz"))
    if not folders:
        sys.exit(f"no model found in {PUBLISHED}; name folders that hold a model and its inputs.npz")
    print("| Model | Passes | Nodes | batch_norm | Files, KiB | Latency, ms | Against none | Max error |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for folder in folders:
        with tempfile.TemporaryDirectory() as scratch:
            rows(folder, Path(scratch))


if __name__ == "__main__":
    main()
