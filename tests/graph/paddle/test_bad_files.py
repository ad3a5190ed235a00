import json
import struct

import numpy as np
import pytest

from opdef.errors import InputError, UnsupportedError
from opdef.graph import load, save
from opdef.proto.program_pb2 import ProgramDesc, TensorDesc


def header(dims, dtype=5):
    desc = TensorDesc(data_type=dtype, dims=dims).SerializeToString()
    return struct.pack("<IQIi", 0, 0, 0, len(desc)) + desc


@pytest.mark.parametrize("name", ["while_loop.legacy", "while_loop.pir"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-3], r"weight 'w01' \(2 of 2, at byte 90\) needs 16 more bytes .* truncated"),
        (lambda data: data[:90], "'w01'.* is absent"),
        (lambda data: b"", "'w00'.* is absent"),
        (lambda data: data + data, "130 bytes follow"),
        (lambda data: data[90:] + data[:90], r"is float32\[4\] but the graph declares float32\[4, 4\]"),
        (lambda data: header([1 << 20, 1 << 20]) + data, "needs 4398046511104 more bytes"),
        (lambda data: header([0, 1 << 62]) + data, "impossible shape"),
        (lambda data: header([-4, -4]) + data, "impossible shape"),
        (lambda data: header([4, 4], 7) + data, "unknown element type 7"),
        (lambda data: b"version https://git-lfs", "not a .pdiparams"),
    ],
)
def test_weights_that_do_not_fit(sample, name, change, message):
    weights = sample(name).with_suffix(".pdiparams")
    weights.write_bytes(change(weights.read_bytes()))
    with pytest.raises(InputError, match=f"model.pdiparams: .*{message}"):
        load(weights.parent)


def first_input(program, index, name):
    next(slot for slot in program.blocks[0].ops[index].inputs if slot.parameter == "X").arguments[0] = name


def body_index(program, index):
    loop = next(op for op in program.blocks[0].ops if op.type == "while")
    next(attr for attr in loop.attrs if attr.name == "sub_block").block_idx = index


def nest(program):
    for index in range(1, 40):
        program.blocks[index].ops.add(type="nest").attrs.add(name="sub_block", type=8, block_idx=index + 1)
        program.blocks.add(idx=index + 1, parent_idx=index)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: first_input(p, 3, "tmp_4"), r"block 0, op 3 \('scale'\): reads 'tmp_4' before .* cycle"),
        (lambda p: first_input(p, 3, "nothing"), "'nothing', which is not declared"),
        (lambda p: p.blocks[0].ops.pop(0), "reads 'x', which is undefined"),
        (lambda p: p.blocks[0].ops.pop(), "no fetch op"),
        (lambda p: body_index(p, 0), "block 0 is already in use"),
        (lambda p: body_index(p, 9), "runs block 9, but the program has 2 blocks"),
        (lambda p: p.blocks[0].ops[1].ClearField("type"), r"blocks\[0\].ops\[1\].type is absent"),
        (lambda p: p.Clear(), "it is empty"),
        (nest, "deeper than the limit of 32"),
    ],
)
def test_an_ill_formed_legacy_graph(sample, change, message):
    path = sample("while_loop.legacy")
    program = ProgramDesc.FromString(path.read_bytes())
    change(program)
    path.write_bytes(program.SerializePartialToString())
    with pytest.raises(InputError, match=f"model.pdmodel: .*{message}"):
        load(path)


def test_a_truncated_legacy_graph(sample):
    path = sample("while_loop.legacy")
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match="truncated"):
        load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:1000], "line 1, column .*: bad JSON"),
        (lambda text: "[" * 1_000_000, "deeper than the limit of 256"),
        (lambda text: '{"hidden_size": 768}', "not a Paddle model"),
        (lambda text: text.replace('"I":[{"%":3}', '"I":[{"%":18}'), r"op 6 \('1.scale'\): .* a cycle"),
        (lambda text: text.replace('"I":[{"%":3}', '"I":[{"%":99}'), "value 99, which is undefined"),
        (lambda text: text.replace('"I":[{"%":3}', '"I":[{"%":0}'), "its operand x cannot be absent"),
        (lambda text: text.replace('"I":[{"%":18}', '"I":[{"%":15}'), "outside the block"),
        (lambda text: text.replace('"O":[{"%":5', '"O":[{"%":4'), "value 4 is defined twice"),
        (lambda text: text.replace('{"%":16},{"%":12},', '{"%":16},'), "do not match"),
        (lambda text: text.replace('"D":0.5', '"D":NaN'), "NaN is not a JSON number"),
        (lambda text: text.replace('"version":4', '"version":5'), "PIR version 5 is unknown"),
    ],
)
def test_an_ill_formed_pir_graph(sample, change, message):
    path = sample("while_loop.pir")
    path.write_text(change(path.read_text()))
    with pytest.raises((InputError, UnsupportedError), match=f"model.json: .*{message}"):
        load(path)


def test_pir_as_an_editor_saves_it(sample, tmp_path):
    path = sample("cond.pir")
    clean, document = load(path), json.loads(path.read_text()) | {"note": '注释 \\" ' + "[" * 999}
    text = json.dumps(document, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    path.write_bytes(text.encode("utf-8-sig"))
    model = load(path)
    assert [node.attrs for node in model.graph.walk()] == [node.attrs for node in clean.graph.walk()]
    assert save(model, tmp_path / "with space").read_bytes().startswith(b"{")
    path.write_bytes(text.encode("utf-16"))
    with pytest.raises(InputError, match="not UTF-8"):
        load(path)


def test_a_model_can_replace_the_files_that_it_maps(sample, monkeypatch):
    monkeypatch.setattr("opdef.graph.weights.MAP_FROM_BYTES", 1)
    path = sample("cond.legacy")
    before = {value.name: value.const.copy() for value in load(path).graph.weights}
    model = load(path)
    next(value for value in model.graph.weights if value.name == "w00").name = "zz"
    save(model, path)
    for weights in (model.graph.weights, load(path).graph.weights):
        for value in weights:
            np.testing.assert_array_equal(value.const, before[value.name.replace("zz", "w00")])


def test_a_full_disk_leaves_both_files_as_they_were(sample, monkeypatch):
    def chunks(weights):
        yield b"partial"
        raise OSError(28, "No space left on device")

    path = sample("cond.legacy")
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    monkeypatch.setattr("opdef.graph.paddle.params.chunks", chunks)
    with pytest.raises(InputError, match="No space left"):
        save(load(sample("conv_bn_nhwc.legacy")), path)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


def test_weights_that_the_other_format_shares_are_not_replaced(sample):
    path = sample("cond.legacy")
    before = path.with_suffix(".pdiparams").read_bytes()
    assert load(save(load(path), path.with_suffix(".json"))).format == "pir"
    with pytest.raises(InputError, match=r"which model\.pdmodel also uses"):
        save(load(sample("conv_bn_nhwc.pir")), path.with_suffix(".json"))
    assert path.with_suffix(".pdiparams").read_bytes() == before
