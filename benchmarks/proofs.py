"""How many optimised models `verify` proves equal to their originals, given no inputs.

    python benchmarks/proofs.py [NAME]...

A peer's result is wrong if onnxruntime cannot run it, or gives other outputs, on the model's own inputs or on
the counterexample that `verify` found. Wrong results do not count towards the rate. It is a false alarm if
`verify` says that the models differ and onnxruntime does not show it.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import models
import numpy as np

import opdef
from opdef.runtime.engine import find_engine

EXPORTED = Path(__file__).resolve().parents[2] / "shared" / "onnx" / "exported"
REAL = ("minilm", "piper", "kokoro", "resnet50", "llama", "t5", "whisper", "convnext")


def outputs(path: Path, inputs: dict) -> list | None:
    try:
        return list(find_engine("onnx", "onnxruntime").load(path).run(inputs).values())
    except opdef.OpdefError:
        return None


def differ(before: Path, after: Path, inputs: dict, draws: bool) -> bool:
    def far(old, new) -> bool:
        return old.shape != new.shape or not np.allclose(old, new, 1e-2, 1e-2 * np.abs(old).max(initial=0))

    olds, news = outputs(before, inputs), outputs(after, inputs)
    return olds is not None and (news is None or (not draws and any(map(far, olds, news))))


def judged(before: Path, after: Path, inputs: dict) -> tuple[str, str]:
    try:
        result = opdef.verify(before, after)
    except opdef.OpdefError as error:
        return "wrong" if outputs(after, inputs) is None else "unread", str(error)
    if result.proved:
        return "proved", result.basis
    draws = any(node.op.random for node in opdef.load(before).graph.walk())
    if any(differ(before, after, one, draws) for one in (inputs, result.inputs) if one):
        return "wrong", str(result)
    return {"agree": "tested", "differ": "false alarm"}.get(result.status, result.status), str(result)


def main(names: list[str], scratch: Path) -> None:
    exported = {folder.name: folder for folder in sorted(EXPORTED.glob("*"))}
    own, peers = Counter(), Counter()
    for name in names or [*exported, *REAL]:
        source = exported[name] / "model.onnx" if name in exported else models.model(name)
        inputs = dict(np.load(exported[name] / "inputs.npz")) if name in exported else models.inputs(name)
        results = {"opdef": opdef.save(opdef.optimize(source, verify=False).model, scratch / "result.onnx")}
        results |= {peer: models.simplified(source, peer) for peer in models.PEERS}
        for tool, result in results.items():
            verdict, detail = judged(source, result, inputs) if result else ("failed", "")
            (own if tool == "opdef" else peers)[verdict] += 1
            print(f"{name:16}{tool:15}{verdict:14}{detail[:200]}", flush=True)
    right = peers.total() - peers["wrong"] - peers["failed"]
    print(f"opdef's results: {own['proved']} of {own.total()} proved")
    print(f"The peers' right results: {peers['proved']} of {right} proved; {dict(peers)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1:], Path(folder))
