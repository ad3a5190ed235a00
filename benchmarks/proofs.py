"""How many optimised models the prover proves equal to their originals, and in what time.

    python benchmarks/proofs.py [NAME ...]

A peer's result is wrong if onnxruntime cannot run it, or gives other outputs, on the model's own inputs or
on a case of empty tensors that the prover left open. Wrong results do not count towards the rate.
"""

import sys
import time
from collections import Counter
from pathlib import Path

import models
import numpy as np

import opdef
from opdef.equivalence.proof import prove
from opdef.errors import OpdefError
from opdef.runtime.engine import find_engine

EXPORTED = Path(__file__).resolve().parents[2] / "shared" / "onnx" / "exported"
REAL = ("minilm", "piper", "kokoro", "resnet50", "llama", "t5", "whisper", "convnext")


def outputs(path: Path, inputs: dict) -> dict | None:
    try:
        return find_engine("onnx", "onnxruntime").load(path).run(inputs)
    except OpdefError:
        return None


def is_wrong(source: Path, result: Path, inputs: dict, proof) -> bool:
    sets = [inputs]
    for region in proof.regions:
        cut = {
            name: tuple(slice(0 if (name, axis) in region.empty else None) for axis in range(x.ndim))
            for name, x in inputs.items()
        }
        sets += [{name: x[cut[name]] for name, x in inputs.items()}] if region.empty else []
    draws = any("random" in text for text in proof.assumptions)
    for feeds in sets:
        if (wanted := outputs(source, feeds)) is None:
            continue
        if (found := outputs(result, feeds)) is None:
            return True
        for a, b in () if draws else zip(wanted.values(), found.values(), strict=True):
            if a.shape != b.shape or not np.allclose(a, b, 1e-2, 1e-2 * np.abs(a).max(initial=0)):
                return True
    return False


def judged(before, source: Path, peer: str, inputs: dict) -> tuple[str, str]:
    result = None if peer == "opdef" else models.simplified(source, peer)
    if peer != "opdef" and result is None:
        return "failed", ""
    try:
        after = opdef.load(result) if result else opdef.optimize(before, verify=False).model
    except OpdefError as error:
        return "wrong", str(error)[-80:]
    start = time.process_time()
    proof = prove(before, after)
    seconds = f"{time.process_time() - start:.1f} s"
    if proof.proved:
        return "proved", f"{proof.basis}, {seconds}"
    verdict = "wrong" if result and is_wrong(source, result, inputs, proof) else "open"
    return verdict, f"{len(proof.regions)} regions, {seconds}: {proof.regions[0].reason}"


def main(names: list[str]) -> None:
    exported = {folder.name: folder for folder in sorted(EXPORTED.glob("*"))}
    counts: Counter = Counter()
    for name in names or [*exported, *REAL]:
        source = exported[name] / "model.onnx" if name in exported else models.model(name)
        inputs = dict(np.load(exported[name] / "inputs.npz")) if name in exported else models.inputs(name)
        before = opdef.load(source)
        for peer in ("opdef", *models.PEERS):
            verdict, detail = judged(before, source, peer, inputs)
            counts[peer == "opdef", verdict] += 1
            print(f"{name:16}{peer:15}{verdict:8}{detail}", flush=True)
    for own, title in (True, "opdef's results"), (False, "The peers' right results"):
        print(f"{title}: {counts[own, 'proved']} of {counts[own, 'proved'] + counts[own, 'open']} proved")


if __name__ == "__main__":
    main(sys.argv[1:])
