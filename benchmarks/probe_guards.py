"""Whether the prober catches faulty rules from their guards alone, and passes their mended twins.

python benchmarks/probe_guards.py [--cases 300] [--seeds 3]
"""

import argparse
import tempfile

import numpy as np

from opdef.fuzz import probe
from opdef.rewrite import (
    ANY,
    DEFAULT,
    PRIVATE,
    Const,
    Number,
    OneOf,
    OpCompat,
    Same,
    Satisfies,
    Tensor,
    Where,
    rule,
)

dequantise = OpCompat(
    "DequantizeLinear",
    inputs={"x": Tensor(), "x_scale": Const(rank=0), "x_zero_point": Const(rank=0)},
    attrs={"axis": ANY, "block_size": DEFAULT, "output_dtype": DEFAULT},
    outputs={"y": ANY},
)
quantise = OpCompat(
    "QuantizeLinear",
    inputs={"x": dequantise["y"], "y_scale": Const(rank=0), "y_zero_point": Const(rank=0)},
    attrs={
        "axis": ANY,
        "block_size": DEFAULT,
        "output_dtype": DEFAULT,
        "precision": DEFAULT,
        "saturate": ANY,
    },
    outputs={"y": ANY},
)


def requantisation(checked):
    """It compares zero points only where their dtype is among those `checked`."""

    def undoes(m):
        scale, first, second = (
            m[quantise].const("y_scale"),
            m[dequantise].const("x_zero_point"),
            m[quantise].const("y_zero_point"),
        )
        is_plain = (
            1e-6 < scale < 1e6 and first.dtype == second.dtype and first.dtype.name in ("int8", "uint8")
        )
        return (
            is_plain
            and scale == m[dequantise].const("x_scale")
            and (first == second or first.dtype.name not in checked)
        )

    @rule(quantise, Where("the second undoes the first", undoes))
    def drop_requantisation(m, new):
        return m[dequantise].input("x")

    return drop_requantisation


data = Same("data", Tensor(dtype="float32"))
square = OpCompat("Pow", inputs={"X": data, "Y": OneOf(2) & Const(rank=0)}, outputs={"Z": PRIVATE})
mean = OpCompat(
    "ReduceMean",
    inputs={"data": square["Z"], "axes": OneOf([-1])},
    attrs={"keepdims": OneOf(1), "noop_with_empty_axes": ANY},
    outputs={"reduced": PRIVATE},
)
small = Number(above=0, at_most=1e-4) & Const(rank=0)
shifted = OpCompat("Add", inputs={"A": mean["reduced"], "B": small}, outputs={"C": PRIVATE})
root = OpCompat("Sqrt", inputs={"X": shifted["C"]}, outputs={"Y": PRIVATE})
ratio = OpCompat("Div", inputs={"A": data, "B": root["Y"]}, outputs={"C": PRIVATE})
scaled = OpCompat("Mul", inputs={"A": ratio["C"], "B": Const(rank=1)}, outputs={"C": ANY})
fits = Where(
    "the opset has RMSNormalization, and the scale fits a last axis that is not empty",
    lambda m: (
        m[scaled].node.version >= 23
        and m[data].meta.rank
        and m[scaled].const("B").size == m[data].meta.shape[-1] != 0
    ),
)


def rms_norm(keeps_epsilon):
    @rule(scaled, fits)
    def fuse_rms_norm(m, new):
        attrs = {"epsilon": m[shifted].attr("B")} if keeps_epsilon else {}
        return new.op("RMSNormalization", {"X": m[data], "scale": m[scaled].input("B")}, attrs)

    return fuse_rms_norm


def tiny_addend(limit):
    is_tiny = Satisfies("a tiny number", lambda value: np.abs(value.const) <= limit)
    add = OpCompat(
        "Add", inputs={"A": Tensor(), "B": Const(rank=0, dtype="float32") & is_tiny}, outputs={"C": ANY}
    )

    @rule(add)
    def drop_tiny_addend(m, new):
        return m[add].input("A")

    return drop_tiny_addend


RULES = {
    "Dequantize-Quantize removal that ignores uint8 zero points": (
        requantisation(["int8"]),
        requantisation(["int8", "uint8"]),
    ),
    "RMSNorm fusion that ignores epsilon": (rms_norm(False), rms_norm(True)),
    "Dropping a tiny added constant": (tiny_addend(1e-7), tiny_addend(0)),
}


def run(target, cases, seed=0):
    with tempfile.TemporaryDirectory() as out:
        return probe(target, out, cases=cases, seed=seed, workers=1, max_findings=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print("| Faulty rule | Cases until caught, by seed | The mended rule |\n| --- | --- | --- |")
    for name, (faulty, mended) in RULES.items():
        results = [run(faulty, arguments.cases, seed) for seed in range(arguments.seeds)]
        counts = ", ".join(str(one.cases) if one.findings else "MISSED" for one in results)
        control = run(mended, arguments.cases)
        said = [*map(str, control.findings), *control.gaps(), f"no findings; it fired {control.fired} times"][
            0
        ]
        print(f"| {name} | {counts} | {' '.join(said.split())} |", flush=True)


if __name__ == "__main__":
    main()
