"""Whether the prober, given no graph, catches a function that drops one attribute of one ONNX op.

    python benchmarks/probe_attributes.py few      # one function that drops 24 attributes, for 45 seconds
    python benchmarks/probe_attributes.py all      # every attribute, in rounds

The attributes are those of the newest form of each standard op that onnxruntime runs, less those that
probe_attributes.toml excuses. A round is one function that drops the next attribute of every op, which is
harder than one at a time, as they share the cases. With --alone, each that was missed is tried by itself.
An attribute is caught only if a finding names it.
"""

import argparse
import tempfile
import time
import tomllib
from collections import defaultdict
from fnmatch import fnmatchcase
from itertools import zip_longest
from pathlib import Path

import onnx
from onnxruntime.capi._pybind_state import get_all_opkernel_def

from opdef.fuzz import probe

GOAL, FEW_GOAL, FEW_SECONDS = 0.9, 21, 45
FEW = """
Attention.is_causal Celu.alpha CenterCropPad.axes Col2Im.strides Compress.axis CumSum.exclusive DFT.inverse
DequantizeLinear.axis EyeLike.k GatherND.batch_dims GridSample.padding_mode GroupNormalization.epsilon
GRU.linear_before_reset IsInf.detect_negative LRN.beta LSTM.clip MeanVarianceNormalization.axes
NonMaxSuppression.center_point_box Resize.cubic_coeff_a RoiAlign.spatial_scale RotaryEmbedding.interleaved
ScatterND.reduction Shrink.bias Unique.sorted
""".split()  # noqa: SIM905
EXCUSED = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def attributes() -> list[str]:
    kernels: dict[tuple[str, str], int] = defaultdict(int)
    for kernel in get_all_opkernel_def():
        kernels[kernel.domain, kernel.op_name] = max(
            kernels[kernel.domain, kernel.op_name], kernel.version_range[0]
        )
    newest = max(since for (domain, _), since in kernels.items() if not domain)
    schemas = {}
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda one: one.since_version):
        is_expanded = schema.has_function or schema.has_context_dependent_function
        runs = (schema.domain, schema.name) in kernels or (is_expanded and not schema.domain)
        if runs and not schema.deprecated and schema.since_version <= newest:
            schemas[schema.name] = schema
    return sorted(f"{op}.{name}" for op, schema in schemas.items() for name in schema.attributes)


def excuse(name: str) -> str | None:
    return next(
        (why for why, names in EXCUSED.items() if any(fnmatchcase(name, one) for one in names.split())), None
    )


def dropping(names: list[str]):
    def drop(model):
        for node in model.graph.node:
            for attribute in [one for one in node.attribute if f"{node.op_type}.{one.name}" in names]:
                if node.domain != "com.microsoft":
                    node.attribute.remove(attribute)
        return model

    return drop


def caught(names: list[str], **options) -> set[str]:
    with tempfile.TemporaryDirectory() as out:
        result = probe(dropping(names), out, **options)
    return {f"{finding.op}.{finding.item}" for finding in result.findings}.intersection(names)


def every(arguments: argparse.Namespace) -> None:
    listed = attributes()
    names = [name for name in listed if not excuse(name)]
    by_op = defaultdict(list)
    for name in names:
        by_op[name.partition(".")[0]].append(name)
    rounds = [list(filter(None, some)) for some in zip_longest(*by_op.values())][arguments.rounds]
    options = {"cases": arguments.cases, "seed": arguments.seed, "workers": arguments.workers}
    missed = []
    for some in rounds:
        missed += (left := sorted(set(some) - caught(some, **options)))
        print(
            f"Caught {len(some) - len(left)} of {len(some)}. Missed: {' '.join(left) or 'none'}", flush=True
        )
    if arguments.alone:
        missed = [name for name in missed if not caught([name], max_findings=1, **options)]
        print(f"Missed by themselves too: {' '.join(missed) or 'none'}")
    total = sum(map(len, rounds))
    share = 1 - len(missed) / total
    verdict = "met" if share >= GOAL else "NOT MET"
    print(f"\nCaught {total - len(missed)} of {total} ({share:.1%}), against {GOAL:.0%}: {verdict}.")
    print(f"Of all {len(listed)} attributes, {len(listed) - len(names)} are excused (model-labelled).")


def few(arguments: argparse.Namespace) -> None:
    budget = {"cases": arguments.few_cases} if arguments.few_cases else {"seconds": FEW_SECONDS}
    started = time.monotonic()
    found = caught(FEW, seed=arguments.seed, workers=arguments.workers, **budget)
    print(
        f"One function, {len(FEW)} attributes: caught {len(found)} in {time.monotonic() - started:.0f} s, ",
        end="",
    )
    print(f"against {FEW_GOAL}. Missed: {' '.join(sorted(set(FEW) - found)) or 'none'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["few", "all"])
    parser.add_argument("--cases", type=int, default=3000, help="for each round")
    parser.add_argument("--few-cases", type=int, help="in place of the 45 seconds, for a busy machine")
    parser.add_argument(
        "--rounds",
        default=slice(None),
        metavar="FIRST:END",
        type=lambda text: slice(*map(int, text.split(":"))),
    )
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    {"few": few, "all": every}[arguments.part](arguments)


if __name__ == "__main__":
    main()
