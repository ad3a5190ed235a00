import json

import numpy as np
import pytest

from opdef.graph import MetaTensor, Node, Value, Weight, load, save
from opdef.graph.conformance import model_violations
from opdef.proto.program_pb2 import ProgramDesc
from support.paddle_oracle import run_in_paddle
from support.shared import SHARED, needs_shared

GRAPHS = sorted(p for p in (SHARED / "paddle").rglob("*") if p.suffix in (".pdmodel", ".json"))
SAMPLES = [
    f"{name}.{format}" for name in ("cond", "while_loop", "conv_bn_nhwc") for format in ("legacy", "pir")
]


def touch(model):
    """An edit that changes nothing in a PIR file, so that the writer cannot reuse the file's text."""
    next(iter(model.graph)).output_values[0].name += "_touched"
    return model


def structure(model):
    numbers = {value: i for i, value in enumerate(model.graph.values())}
    nodes = [
        (node.type, node.attrs, {slot: [numbers[v] for v in values] for slot, values in node.inputs.items()})
        for node in model.graph.walk()
    ]
    return nodes, [value.meta for value in numbers], [numbers[value] for value in model.graph.outputs]


@needs_shared
def test_every_shared_model_is_written_as_it_was_read(tmp_path):
    assert len(GRAPHS) >= 62
    for index, path in enumerate(GRAPHS):
        model = load(path)
        written = save(model.copy(), tmp_path / str(index))
        assert written.read_bytes() == path.read_bytes(), path
        weights = [p.with_suffix(".pdiparams") for p in (path, written)]
        assert len({p.read_bytes() if p.exists() else None for p in weights}) == 1, path
        if model.format == "pir":
            written = save(touch(model), written)
            assert structure(load(written)) == structure(load(path)), path


@needs_shared
def test_published_graphs_break_no_opdef():
    for path in GRAPHS:
        if "published" in path.parts:
            assert not list(model_violations(load(path))), path


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("suffix", [".pdmodel", ".json"])
def test_either_format_is_written_as_either(sample, tmp_path, name, suffix):
    path = sample(name)
    written = save(touch(load(path)), tmp_path / f"out{suffix}")
    found = run_in_paddle(written, dict(np.load(path.parent / "inputs.npz")))
    expected = dict(np.load(path.parent / "outputs.npz"))
    assert found.keys() == expected.keys()
    for key in expected:
        np.testing.assert_allclose(found[key], expected[key], atol=1e-5)


def test_both_formats_use_the_legacy_names(sample):
    legacy, pir = (load(sample(f"conv_bn_nhwc.{format}")) for format in ("legacy", "pir"))
    for model in (legacy, pir):
        norm = next(node for node in model.graph if node.type == "batch_norm")
        assert (norm.attrs["data_layout"], norm.attrs["is_test"]) == ("NHWC", True)
        assert norm.inputs["Mean"][0].is_const
        assert norm.output_values[0] is norm.outputs["Y"][0]
    assert not {node.type for node in pir.graph} & {"full_int_array", "fill_constant", "data", "fetch"}


def test_unknown_legacy_ops_and_fields_survive(sample, tmp_path):
    path = sample("while_loop.legacy")
    program = ProgramDesc.FromString(path.read_bytes())
    next(op for op in program.blocks[1].ops if op.type == "tanh").type = "op_from_the_future"
    for message in (program, *program.blocks, *program.blocks[0].vars, *program.blocks[1].ops):
        message.MergeFromString(b"\x98\x06\x07")  # field 99
    path.write_bytes(program.SerializeToString())
    assert save(load(path), tmp_path / "out").read_bytes() == path.read_bytes()


def test_an_op_with_blocks_that_are_not_modelled_survives(sample, tmp_path):
    path = sample("while_loop.legacy")
    path.write_bytes(path.read_bytes().replace(b"\x05while", b"\x05until"))
    model = load(path)
    loop = next(node for node in model.graph if node.type == "until")
    assert {"w00", "w01"} <= {value.name for value in loop.input_values}
    assert save(model, tmp_path / "out").read_bytes() == path.read_bytes()


def test_unknown_pir_ops_attributes_and_fields_survive(sample, tmp_path):
    path = sample("while_loop.pir")
    text = path.read_text().replace('"1.tanh"', '"custom_op.squash","note":[1]')
    novel = '{"AT":{"#":"9.a_novel","D":{"k":1}},"N":"novel"},'
    path.write_text(
        text.replace('"1.matmul","A":[', '"1.matmul","A":[' + novel).replace("{", '{"extra":1,', 1)
    )
    model = touch(load(path))
    nodes = {node.type: node for node in model.graph.walk()}
    assert list(nodes["custom_op.squash"].inputs) == ["0"]
    assert "novel" in nodes["matmul_v2"].attrs
    written = save(model, tmp_path / "out").read_text()
    assert json.loads(written)["extra"] == 1
    assert '"custom_op.squash"' in written
    assert '"note":[1]' in written
    assert novel in written


@pytest.mark.parametrize("name", ["while_loop.legacy", "while_loop.pir"])
def test_a_model_without_its_weights_can_be_edited_and_saved(sample, tmp_path, name):
    path = sample(name)
    weights = path.with_suffix(".pdiparams").rename(tmp_path / "weights")
    model = load(path)
    assert sorted(value.name for value in model.missing_weights) == ["w00", "w01"]
    (old,) = model.graph.outputs
    gain = Value("gain", MetaTensor((4,), "float32"), Weight(np.arange(4, dtype="float32")))
    model.graph.weights[gain] = None
    model.graph.outputs = [Value("product", old.meta)]
    model.graph.add(
        Node("paddle", "elementwise_mul", {"X": (old,), "Y": (gain,)}, {"Out": model.graph.outputs})
    )

    written = save(model, tmp_path / "out")
    assert not written.with_suffix(".pdiparams").exists()
    weights.rename(written.with_suffix(".pdiparams"))
    (found,) = run_in_paddle(written, dict(np.load(path.parent / "inputs.npz"))).values()
    (before,) = np.load(path.parent / "outputs.npz").values()
    np.testing.assert_allclose(found, before * np.arange(4), atol=1e-5)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int64", "float16", "float64", "complex64"])
def test_new_weights_keep_their_dtype_shape_and_order(sample, tmp_path, dtype):
    model = load(sample("cond.legacy"))
    base = np.arange(6).reshape(2, 3).astype(dtype)
    arrays = {"w0": base.T, "W": base[0, 1], "权重": base[:0]}
    for name, array in arrays.items():
        model.graph.weights[Value(name, MetaTensor.of(array), Weight(np.asarray(array)))] = None
    found = {value.name: value.const for value in load(save(model, tmp_path / "out")).graph.weights}
    for name, array in arrays.items():
        np.testing.assert_array_equal(found[name], array, strict=True)
