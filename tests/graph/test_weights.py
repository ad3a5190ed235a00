"""Digests and sizes of weights, and weights that stay on disk."""

import gc
import os
import subprocess
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import opdef
from opdef.graph import Weight, folder, weights
from opdef.graph.onnx import storage, tensors
from support.onnx_models import parse
from support.paddle_models import legacy_model, op

NUMERIC = sorted(set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING})


def holding(*tensors):
    proto = parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    for tensor in tensors:
        field = "initializer" if isinstance(tensor, TensorProto) else "sparse_initializer"
        getattr(proto.graph, field).append(tensor)
    return proto


def weights_of(source):
    return [value.weight for value in opdef.load(source).graph.weights]


@pytest.fixture
def mapped(monkeypatch):
    monkeypatch.setattr(storage, "_MIN_SPLIT_BYTES", 1)
    monkeypatch.setattr(folder, "_MIN_MAPPED_BYTES", 1)
    monkeypatch.setattr(weights, "MAP_FROM_BYTES", 1)


def test_the_digest_does_not_depend_on_storage(tmp_path, mapped):
    data = np.zeros((40, 50), np.float32)
    data[3, 4] = 7
    raw = numpy_helper.from_array(data, "raw")
    listed = helper.make_tensor("listed", TensorProto.FLOAT, data.shape, data.ravel())
    values, places = numpy_helper.from_array(np.float32([7]), "s"), numpy_helper.from_array(np.int64([154]))
    proto = holding(raw, listed, helper.make_sparse_tensor(values, places, data.shape))
    onnx.save(proto, tmp_path / "inline.onnx")
    found = [*weights_of(proto), *weights_of(tmp_path / "inline.onnx")]
    onnx.save(proto, tmp_path / "external.onnx", save_as_external_data=True)
    paddle = legacy_model(tmp_path, [op("scale", "w", "y")], {}, {"w": data})
    found += [*weights_of(tmp_path / "external.onnx"), *weights_of(paddle)]
    found += [Weight(np.asfortranarray(data)), Weight(data.astype(">f4"))]
    assert len({weight.digest for weight in found}) == 1
    assert [weight.nbytes for weight in found[:3]] == [8000, 8000, 12]
    others = [data.reshape(50, 40), data.view(np.int32), np.where(data, data, -data)]
    assert len({weights.digest(array) for array in (data, *others)}) == 4


def test_strings_count_their_bytes():
    assert weights.digest(np.array(["ab", "c"], object)) == weights.digest(np.array(["ab", "c"]))
    assert weights.digest(np.array(["ab", "c"])) != weights.digest(np.array(["a", "bc"]))
    assert Weight(np.array(["ab", "注"], object)).nbytes == 5


@given(st.permutations([0, 1, 2]), st.integers(1, 3), st.integers(1, 200))
def test_chunks_are_the_bytes_in_row_major_order(order, step, size):
    array = np.arange(120, dtype=np.int16).reshape(1, 10, 12).transpose(order)[::step]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(weights, "_CHUNK_BYTES", size)
        assert b"".join(map(bytes, weights.chunks(array))) == array.tobytes()


@pytest.mark.skipif(helper.tensor_dtype_to_np_dtype(16) != ml_dtypes.bfloat16, reason="onnx lacks ml_dtypes")
@pytest.mark.parametrize("code", NUMERIC)
def test_every_element_type_is_encoded_as_onnx_encodes_it(code):
    dtype = helper.tensor_dtype_to_np_dtype(code)
    for count in (0, 1, 6, 7):
        array = np.float32([1, -2, 0.5, 4, -1, 0.25, 3][:count])
        array = (
            array
            if "float" in dtype.name and "e8m0" not in dtype.name
            else abs(array) % 2 + ("e8" in dtype.name)
        ).astype(dtype)
        raw, listed = numpy_helper.from_array(array, "a"), helper.make_tensor("b", code, [count], array)
        assert bytes(tensors.to_raw(array)) == raw.raw_data
        for weight, tensor in zip(weights_of(holding(raw, listed)), (raw, listed), strict=True):
            assert weight.array.dtype == dtype
            assert weight.array.tolist() == numpy_helper.to_array(tensor).tolist()
            assert weight.nbytes == len(raw.raw_data)


def test_packed_weights_are_saved_without_unpacking(tmp_path, mapped):
    tensor = TensorProto(name="w", data_type=TensorProto.INT4, dims=[2001, 2001], raw_data=b"\x9f" * 2002001)
    onnx.save(holding(tensor), tmp_path / "m.onnx")
    model = opdef.load(tmp_path / "m.onnx")
    tracemalloc.start()
    path = opdef.save(model, tmp_path / "out.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (onnx.load(path).graph.initializer[0], peak < 1 << 20) == (tensor, True)
    assert weights_of(path)[0].array[0, :2].tolist() == [-1, -7]


def test_a_file_that_is_overwritten_under_a_model_is_noticed(tmp_path, mapped):
    onnx.save(holding(numpy_helper.from_array(np.ones(9999, np.float32), "w")), tmp_path / "m.onnx")
    model = opdef.load(tmp_path / "m.onnx")
    os.truncate(tmp_path / "m.onnx", 10)
    with pytest.raises(opdef.InputError, match=r"m\.onnx: the file changed after its model was loaded"):
        opdef.save(model, tmp_path / "out.onnx")


def test_a_view_of_an_overwritten_file_is_noticed(tmp_path, mapped):
    onnx.save(holding(numpy_helper.from_array(np.ones(9999, np.float32), "w")), tmp_path / "m.onnx")
    view = Weight(weights_of(tmp_path / "m.onnx")[0].array.reshape(99, 101).T)
    os.truncate(tmp_path / "m.onnx", 10)
    with pytest.raises(opdef.InputError, match="the file changed"):
        view.array.sum()


def test_a_proto_can_be_saved_over_the_file_of_its_model(tmp_path, mapped):
    data = np.arange(9999, dtype=np.float32)
    onnx.save(holding(*(numpy_helper.from_array(data, name) for name in "ab")), path := tmp_path / "m.onnx")
    original = opdef.load(path)
    edited = original.copy()
    edited.graph.weights.popitem()
    onnx.save(edited.to_proto(), path)
    for value in (*original.graph.weights, *edited.graph.weights):
        np.testing.assert_array_equal(value.const, data)


def test_a_file_for_each_of_many_tensors(tmp_path, mapped, monkeypatch):
    monkeypatch.setattr(folder, "_MAX_MAPPED_FILES", 2)
    proto = holding(*(numpy_helper.from_array(np.full(2000, i, np.float32), f"w{i}") for i in range(5)))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    saved = onnx.load(opdef.save(opdef.load(tmp_path / "m.onnx"), tmp_path / "m.onnx"))
    assert [numpy_helper.to_array(tensor).mean() for tensor in saved.graph.initializer] == [0, 1, 2, 3, 4]


def test_the_collector_stays_on(tmp_path, monkeypatch):
    monkeypatch.setattr(gc, "disable", lambda: pytest.fail("other threads share the collector"))
    assert opdef.load(opdef.save(opdef.load(holding()), tmp_path / "m.onnx")).output_names == ["y"]


GROWTH = """
import re, sys, opdef, opdef.graph.onnx, opdef.graph.paddle, opdef.registry
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
opdef.registry.current_registry().op("paddle", "scale")
before = peak()
for path in sys.argv[1:]:
    model = opdef.load(path)
    assert len({value.weight.digest for value in model.graph.weights}) == 1
    opdef.save(model, path + ".out/")
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_large_weights_pass_through_little_memory(tmp_path):
    data = np.ones((4096, 4096), np.float32)
    onnx.save(holding(numpy_helper.from_array(data, "w")), tmp_path / "m.onnx")
    paths = [tmp_path / "m.onnx", legacy_model(tmp_path, [op("scale", "w", "y")], {}, {"w": data})]
    growth = subprocess.run(
        [sys.executable, "-c", GROWTH, *paths], capture_output=True, text=True, check=True
    )
    assert int(growth.stdout) < data.nbytes / 2
