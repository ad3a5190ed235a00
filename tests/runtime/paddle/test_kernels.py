"""Every built-in kernel and InferMeta function against Paddle. Each family of cases is one model."""

import random
import shutil
import sys
from functools import cache

import numpy as np
import pytest

import opdef
from opdef.graph import MetaTensor
from opdef.infermeta import infer_model, infer_node
from opdef.registry import PADDLE, PIR, current_registry
from opdef.runtime.dispatch import BUILT_IN, mismatch
from opdef.runtime.paddle import ops as built_in_ops  # noqa: F401 (fills BUILT_IN)
from support import cuda_shim
from support.op_cases import FAMILIES, f, i32
from support.paddle_models import legacy_model, op, to_pir
from support.paddle_oracle import run_in_paddle
from support.shared import ROOT

# Paddle's own translator cannot write these as PIR that Paddle runs.
LEGACY_ONLY = {
    "bilinear_interp",
    "elementwise_pow",
    "expand",
    "fc",
    "flatten2",
    "nearest_interp",
    "rnn",
    "transpose",
}
IN_PIR = [family for family in FAMILIES if family != "recurrent"]
NOT_INFERRED = {"einsum", "masked_select", "sequence_mask", "where_index"}
# These have tests of their own.
ELSEWHERE = {
    "empty", "gaussian_random", "randint", "uniform_random", "full_int_array",
    "dequantize_linear", "quantize_linear", "roi_align", "roi_pool",
    "lod_array_length", "read_from_array", "tensor_array_to_tensor", "write_to_array",
}  # fmt: skip


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @cache
    def build(family, format):
        cases = [case for case in FAMILIES[family] if format == "legacy" or case.type not in LEGACY_ONLY]
        ops, inputs, origins = [], {}, {}
        for index, case in enumerate(cases):
            spec, arrays, outputs = case.spec(f"c{index}_")
            ops.append(spec)
            inputs |= arrays
            origins |= dict.fromkeys(outputs, case)
        path = legacy_model(tmp_path_factory.mktemp(family), ops, inputs, outputs=list(origins))
        path = to_pir(path) if format == "pir" else path
        return path, inputs, run_in_paddle(path, inputs), list(origins.values())

    return build


def assert_match(results, expected, cases):
    for (name, want), case in zip(expected.items(), cases, strict=True):
        if want.dtype.kind == "f":
            tolerance = 1e-12 if want.dtype == np.float64 else 2e-5
            np.testing.assert_allclose(
                results[name], want, tolerance, tolerance, err_msg=str(case), strict=True
            )
        else:
            np.testing.assert_array_equal(results[name], want, err_msg=str(case), strict=True)


@pytest.mark.parametrize(
    ("family", "format"), [(family, "legacy") for family in FAMILIES] + [(family, "pir") for family in IN_PIR]
)
def test_kernels_match_paddle(built, family, format):
    path, inputs, expected, cases = built(family, format)
    assert_match(opdef.run(opdef.load(path), inputs, engine="opdef"), expected, cases)


@pytest.mark.parametrize("family", IN_PIR)
def test_paddle_runs_each_op_as_an_edited_pir_model_writes_it(built, tmp_path, family):
    path, inputs, expected, cases = built(family, "pir")
    model = opdef.load(path)
    model.graph.outputs[0].name += "_edited"
    assert_match(run_in_paddle(opdef.save(model, tmp_path), inputs), expected, cases)


@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_keep_to_cupys_interface(built, monkeypatch, family):
    path, inputs, expected, cases = built(family, "legacy")
    if family in ("pooling", "layout", "rarities") and not shutil.which("g++"):
        pytest.skip("the stand-in for CuPy compiles CUDA kernels with g++")
    monkeypatch.setitem(sys.modules, "cupy", cuda_shim)
    assert_match(opdef.run(opdef.load(path), inputs, device="cuda"), expected, cases)


@pytest.mark.parametrize("family", FAMILIES)
def test_inference_is_true_however_little_is_known(built, family):
    path, inputs, expected, cases = built(family, "legacy")
    model, rng = opdef.load(path), random.Random(0)
    for _ in range(8):
        for value in model.graph.inputs:
            if value.meta.size == 0 and any(user.type == "reshape2" for user in value.users):
                continue  # inference takes an input of unknown size to have elements
            dims = [rng.choice([size, size, None, f"n{size}"]) for size in inputs[value.name].shape]
            value.meta = MetaTensor(None if rng.random() < 0.1 else dims, value.meta.dtype)
        infer_model(model)
        for value, want, case in zip(model.graph.outputs, expected.values(), cases, strict=True):
            infer_node(value.producer, model)  # which raises if it takes a legal node for an ill-formed one
            assert not value.meta.conflicts(MetaTensor.of(want)), str(case)
            for dim, size in zip(value.meta.shape or (), want.shape, strict=False):
                assert dim in (None, size, f"n{size}"), str(case)


@pytest.mark.parametrize("family", FAMILIES)
def test_inference_is_exact_for_constant_inputs(built, family):
    path, inputs, expected, cases = built(family, "legacy")
    model = opdef.load(path)
    for value in model.graph.inputs:
        value.weight = opdef.graph.Weight(inputs[value.name])
    infer_model(model)
    for value, want, case in zip(model.graph.outputs, expected.values(), cases, strict=True):
        if case.type not in NOT_INFERRED and "RepeatsTensor" not in case.inputs:
            assert value.meta == MetaTensor.of(want), str(case)


def test_every_kernel_has_cases_and_answers_for_its_def_items():
    tested = {case.type for cases in FAMILIES.values() for case in cases}
    assert {type for domain, type in BUILT_IN if domain == PADDLE} == tested | ELSEWHERE
    faults = {key: mismatch(kernel, current_registry().op(*key)) for key, kernel in BUILT_IN.items()}
    assert not {key: fault for key, fault in faults.items() if fault}


def test_the_manual_lists_every_kernel():
    table = (ROOT / "docs/running.md").read_text("utf-8").split("| Family | Ops |")[1].split("\n\n")[0]
    listed = {name for row in table.splitlines()[2:] for name in row.split("|")[2].split()}
    assert listed == {type for domain, type in BUILT_IN if domain in (PADDLE, PIR)}


def test_full_int_array(tmp_path):
    """Paddle cannot run it from a .pdmodel, and in PIR it is mostly an attribute."""
    model = opdef.load(
        legacy_model(tmp_path, [op("full_int_array", {}, {"out": "y"}, value=[3, -1], dtype=3)], {})
    )
    np.testing.assert_array_equal(opdef.run(model)["y"], np.array([3, -1], np.int64), strict=True)


def test_random_ops_follow_their_distributions(tmp_path):
    ops = [
        op("uniform_random", {}, "uniform", shape=[200, 100], min=2.0, max=5.0, seed=1),
        op("gaussian_random", {"ShapeTensor": "shape"}, "normal", mean=3.0, std=2.0, seed=1),
        op("randint", {}, "whole", shape=[500], low=-1, high=3, seed=1),
        op("empty", {}, "empty", shape=[2, 3], dtype=3),
        op("dropout", "x", "dropped", dropout_prob=0.25, dropout_implementation="upscale_in_train"),
    ]
    inputs = {"shape": i32(100, 200), "x": f(40_000)}
    model = opdef.load(
        legacy_model(tmp_path, ops, inputs, outputs=["uniform", "normal", "whole", "empty", "dropped"])
    )
    uniform, normal, whole, empty, dropped = opdef.run(model, inputs).values()
    assert (uniform.min(), uniform.mean(), uniform.max()) == pytest.approx((2, 3.5, 5), abs=0.03)
    assert (normal.mean(), normal.std(), *normal.shape) == pytest.approx((3, 2, 100, 200), abs=0.05)
    assert set(whole) == {-1, 0, 1, 2}
    assert (empty.shape, empty.dtype) == ((2, 3), np.int64)
    kept = dropped != 0
    assert kept.mean() == pytest.approx(0.75, abs=0.02)
    np.testing.assert_allclose(dropped[kept], inputs["x"][kept] / 0.75, 1e-6)
    again = opdef.run(model, inputs)
    assert (again["uniform"] == uniform).all()
    assert (again["dropped"] != dropped).any()
