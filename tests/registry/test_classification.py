"""The facts against the frameworks: Paddle runs the choices, and every entry must name something real."""

import tomllib
from fnmatch import fnmatchcase

import numpy as np
import pytest

from opdef.gate.sources import load_source
from opdef.registry import current_registry
from support.opdef_files import COMPAT
from support.paddle_models import legacy_model, op
from support.paddle_oracle import run_in_paddle

X = np.random.default_rng(0).normal(size=(3, 3, 3, 3)).astype("float32")
WEIGHTS = {name: np.float32([1, 2, 3]) + i for i, name in enumerate(["s", "b", "m", "v"])}
NORM = {"X": "x", "Scale": "s", "Bias": "b", "Mean": "m", "Variance": "v"}
CALLS = {
    "batch_norm": (
        NORM,
        {"Y": "y", "MeanOut": "m", "VarianceOut": "v", "ReserveSpace": "r"},
        {"is_test": True},
    ),
    "dropout": ("x", "y", {"is_test": True}),
    "rrelu": ("x", "y", {"is_test": True}),
    "reduce_mean": ("x", "y", {"dim": [1]}),
    "fill_constant": ({}, "y", {"shape": [2], "value": 1.0}),
    "softmax": ("x", "y", {}),
    "transpose": ("x", "y", {"axis": [0, 2, 3, 1]}),
}


@pytest.mark.parametrize(
    ("type", "name", "value"),
    [
        ("batch_norm", "data_layout", "NHWC"),
        ("batch_norm", "is_test", False),
        ("batch_norm", "trainable_statistics", True),
        ("dropout", "is_test", False),
        ("rrelu", "is_test", False),
        ("reduce_mean", "reduce_all", True),
        ("fill_constant", "str_value", "7"),
        ("fill_constant", "force_cpu", True),
        ("dropout", "fix_seed", True),
        ("softmax", "data_format", "NHWC"),
        ("transpose", "data_format", "NHWC"),
    ],
)
def test_an_attribute_is_guarded_exactly_if_paddles_result_moves(tmp_path, type, name, value):
    inputs, outputs, attrs = CALLS[type]
    results = []
    for folder, change in (("a", {}), ("b", {name: value})):
        ops = [op("relu", "x", "unused"), op(type, inputs, outputs, **attrs | change)]
        path = legacy_model(
            tmp_path / folder, ops, {"x": X}, WEIGHTS if type == "batch_norm" else None, ["y"]
        )
        results.append(run_in_paddle(path, {"x": X})["y"])
    known = current_registry().find(type)
    assert (("attrs", name) in known.def_items or name in known.inert) != np.array_equal(*results)


def test_use_global_stats_is_def():
    assert ("attrs", "use_global_stats") in current_registry().find("batch_norm").def_items


@pytest.mark.parametrize("dialect", ["paddle", "onnx", "onnxruntime"])
def test_every_fact_names_an_op_and_an_item_that_exist(dialect):
    facts = tomllib.loads((COMPAT / f"{dialect}.facts.toml").read_text())
    ops = [*load_source(dialect), *(load_source(COMPAT / "pir.snapshot.json") if dialect == "paddle" else ())]

    def named(patterns):
        found = [[op for op in ops if fnmatchcase(op.type, pattern)] for pattern in patterns.split()]
        assert [pattern for pattern, some in zip(patterns.split(), found, strict=True) if not some] == []
        return [op for some in found for op in some]

    named(" ".join([*facts["side_effects"], *facts.get("inert", ())]))
    for table in ("def", "extra", "legal", "random"):
        for patterns, items in facts.get(table, {}).items():
            known = {name for op in named(patterns) for _, name in op.items()}
            assert {item.rpartition(":")[2] for item in items} <= known, patterns


def test_every_hint_that_can_change_a_result_is_inert_at_its_default():
    for history in load_source("paddle"):
        op = current_registry().op(history.domain, history.type)
        for name, default in history.schemas[0].hints.items():
            if (
                name.lower().startswith(("fuse", "scale_", "shift_", "force_fp32"))
                and ("attrs", name) not in op.def_items
            ):
                assert op.inert.get(name) == default, (op.type, name)
