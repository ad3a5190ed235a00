"""Looks for a false proof: proves seeded mutants equal to their models, and runs each pair that it proves.

    python benchmarks/soundness.py --mutants 100000 --jobs 2

The models are random ONNX programs, and the small models in ../shared if that folder is there.
"""

import argparse
import random
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import opdef
from support.mutants import refutation, trials
from support.random_programs import random_program
from support.shared import SHARED

EACH = 25  # mutants of one model
FILES = sorted([*SHARED.glob("onnx/cases/*"), *SHARED.glob("paddle/[mt]*/*/model.*[ln]")])


def model_of(seed: int, rng: random.Random):
    return opdef.load(rng.choice(FILES) if FILES and seed % 5 == 0 else random_program(rng))


def examine(seed: int) -> tuple[Counter, list[str]]:
    rng, counts, notes = random.Random(seed), Counter(), []
    model = model_of(seed, rng)
    draws = any(node.op.random and node.type.lower() != "dropout" for node in model.graph.walk())
    for index, (before, after, proof) in enumerate(trials(rng, model, EACH)):
        kind = "mutants" if index else "optimised models"
        counts[kind] += 1
        counts[f"{kind} proved"] += proof.proved
        if proof.proved and not draws and not any("random" in text for text in proof.assumptions):
            if found := refutation(before, after, proof, seed):
                counts["FALSE PROOFS"] += 1
                notes.append(f"seed {seed}, pair {index}: FALSE PROOF ({proof.basis}): {found}")
        elif proof.regions and (not index or proof.regions[0].cause == "limit"):
            notes.append(f"seed {seed}, pair {index}: open: {proof.regions[0].reason}")
    return counts, notes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mutants", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0, help="the first model's seed")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    totals = Counter({"FALSE PROOFS": 0})
    with ProcessPoolExecutor(options.jobs) as pool:
        for counts, notes in pool.map(examine, range(options.seed, options.seed + options.mutants // EACH)):
            totals.update(counts)
            for note in notes:
                print(note, flush=True)
    print(", ".join(f"{count} {what}" for what, count in totals.items()))
    return int(totals["FALSE PROOFS"] > 0)


if __name__ == "__main__":
    sys.exit(main())
