"""The node tests that come with the onnx package."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import opdef
from opdef.errors import OpdefError
from opdef.graph import MetaTensor
from opdef.graph.conformance import is_random
from opdef.infermeta import infer_model
from opdef.runtime.dispatch import BUILT_IN
from opdef.runtime.onnx import executor
from opdef.runtime.onnx.onnxruntime import OnnxRuntime

IS_RECENT = onnx.defs.onnx_opset_version() >= 29


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def is_ours(case):
    return [("ai.onnx", node.op_type) in BUILT_IN for node in case.model.graph.node] == [True]


def data(case):
    def plain(item):
        return onnx.numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else item

    inputs, outputs = (list(map(plain, side)) for side in case.data_sets[0])
    return dict(zip((info.name for info in case.model.graph.input), inputs, strict=True)), outputs


def assert_close(actual, expected, case):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, case)
    elif not isinstance(expected, np.ndarray) or expected.dtype.kind in "Oiub":
        np.testing.assert_array_equal(actual, expected, case.name, strict=True)
    else:
        assert actual.dtype == expected.dtype, case.name
        wide = (array.astype(np.float64) for array in (actual, expected))
        np.testing.assert_allclose(*wide, case.rtol, case.atol, err_msg=case.name, strict=True)


def passes_full_check(proto):
    """Older releases reject a few of their own cases."""
    try:
        onnx.checker.check_model(proto, full_check=True)
    except onnx.shape_inference.InferenceError:
        return False
    return True


def test_pooling_and_space_depth_pass_on_our_kernels(cases, monkeypatch):
    monkeypatch.delattr(executor, "OnnxRuntime")
    ours = list(filter(is_ours, cases))
    assert len(ours) >= (54 if IS_RECENT else 40)
    for case in ours:
        if not IS_RECENT and case.name.endswith("dilations_large_count_include_pad_is_1_ceil_mode_is_True"):
            continue  # onnx 1.20 expects other numbers here than 1.24 does
        inputs, outputs = data(case)
        assert_close(list(opdef.run(opdef.load(case.model), inputs).values()), outputs, case)


def test_every_case_survives_load_optimise_and_save(cases, tmp_path):
    compared = 0
    for case in cases:
        model, (inputs, outputs) = opdef.load(case.model), data(case)
        result = opdef.optimize(model, verify=False)
        path = opdef.save(result.model, tmp_path / "m.onnx")
        onnx.checker.check_model(path, full_check=IS_RECENT or passes_full_check(case.model))
        infer_model(model)
        for value, output in zip(model.graph.outputs, outputs, strict=True):
            if isinstance(output, np.ndarray) and output.dtype.kind != "U":
                assert not value.meta.conflicts(MetaTensor.of(output)), case.name
        try:
            before = OnnxRuntime().load(model).run(inputs)
        except OpdefError:
            continue
        after = OnnxRuntime().load(opdef.load(path)).run(inputs)
        assert list(after) == list(before), case.name
        if not any(map(is_random, model.graph.walk())):
            assert_close(list(after.values()), list(before.values()), case)
            compared += 1
    assert compared > 0.8 * len(cases)
