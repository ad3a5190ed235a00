import math

import pytest
from hypothesis import given

from opdef.errors import InputError
from opdef.gate import validate
from opdef.registry import ONNX, PADDLE, PIR, current_registry, use_registry
from opdef.registry.snapshot import Snapshot
from support.opdef_files import OWN_OPS, bundled_text, damaged, write

BUNDLED = current_registry()


def test_find_takes_bare_and_qualified_names():
    domains = [
        BUNDLED.find(name).domain for name in ("conv2d", "Gelu", "com.microsoft::Gelu", "ZipMap", "if")
    ]
    assert domains == [PADDLE, ONNX, "com.microsoft", "ai.onnx.ml", PIR]
    assert BUNDLED.op(ONNX, "conv2d") is None
    with pytest.raises(InputError, match=r"did you mean 'com\.microsoft::FusedConv'"):
        BUNDLED.find("ai.onnx::FusedConv")


def test_every_item_of_every_op_is_in_exactly_one_of_def_and_extra():
    for name in BUNDLED.names():
        op = BUNDLED.op(*name)
        for schema in op.schemas:
            assert all((key in op.def_items) != (key in op.extra_items) for key in schema.items)
            assert all(sum(other in schema.items for other in op.spellings(key)) == 1 for key in schema.items)


@pytest.mark.parametrize(
    ("op", "key", "opset", "there"),
    [
        ("Squeeze", ("attrs", "axes"), 13, ("inputs", "axes")),
        ("Pad", ("inputs", "constant_value"), 2, ("attrs", "value")),
        ("Pad", ("inputs", "pads"), 1, ("attrs", "paddings")),
        ("TopK", ("attrs", "k"), 11, ("inputs", "K")),
        ("BatchNormalization", ("inputs", "input_mean"), 9, ("inputs", "mean")),
    ],
)
def test_an_item_is_found_under_its_spelling_in_each_opset(op, key, opset, there):
    op = BUNDLED.find(op)
    assert op.locate(key, op.schema(opset)).key == there


def test_a_layer_wins_only_inside_its_registry(tmp_path):
    text = bundled_text("relu").replace("def {", 'def { attrs { name: "cap" type: FLOAT }')
    write(tmp_path, "relu.pbtxt", text)
    write(tmp_path, "facts.toml", 'version = 1\nside_effects = ["mix"]\n[legal]\nBlur.mode = ["box"]')
    with use_registry(BUNDLED.layered([tmp_path], [OWN_OPS])):
        assert ("attrs", "cap") in current_registry().find("relu").def_items
        assert current_registry().find("mix").side_effects
        assert not current_registry().find("Blur").legal["mode"].allows("disc")
    assert ("attrs", "cap") not in current_registry().find("relu").def_items


def test_a_stale_file_cannot_hide_an_item(tmp_path):
    write(tmp_path, "dropout.pbtxt", 'type: "dropout" def {}')
    assert BUNDLED.layered([tmp_path]).find("dropout").def_items == BUNDLED.find("dropout").def_items


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("relu.pdtxt", 'type: "relu" def {}', r"must be named relu\.pbtxt"),
        ("relu.pbtxt", 'type: "relu"\ndef { inptus {} }', r"relu\.pbtxt:2:7: unknown field"),
        ("mine.pbtxt", 'type: "mine_own" def {}', "must be named"),
        ("zzz.pbtxt", 'type: "zzz" def {}', "no schema"),
        ("facts.toml", "version = 1\n[legal]\nrelu.a = 3", "must be a list of values"),
        ("facts.toml", "exempt = []", "version = 1"),
        ("notes.md", "", "holds no OpDef file"),
    ],
)
def test_a_bad_layer_is_refused(tmp_path, name, text, cause):
    write(tmp_path, name, text)
    with pytest.raises(InputError, match=cause):
        BUNDLED.layered([tmp_path])


def test_a_version_1_snapshot_opens():
    registry = BUNDLED.layered(schemas=[OWN_OPS])
    blur, mix = registry.find("com.acme::Blur"), registry.find("mix")
    assert blur.schema(1).items["attrs", "radius"].optional is False
    assert blur.schema(3).items["attrs", "limit"].default == math.inf
    assert blur.schema(4) is None
    assert mix.def_items == (("inputs", "X"), ("outputs", "Out"), ("attrs", "weights"))
    assert {("outputs", "Cache"), ("attrs", "use_fast_path")} <= mix.extra_items


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 2', "version 2 is unknown"),
        ("opdef-snapshot", "other", "not a snapshot"),
        ('"variadic"', '"varadic"', r"ops\[1\] \(mix\): unknown field 'varadic'; did you mean 'variadic'"),
        ('"type":"FLOAT"', '"type":"STRING"', "is STRING, so its default cannot be inf"),
        ('"mix"', '"../mix"', "an op's type is"),
        ("]}\n]}", "]},\n]}", r"json:4:1: .* bad JSON|json:3:\d+: .* bad JSON"),
    ],
)
def test_a_bad_snapshot_is_refused_with_its_place(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        Snapshot.read(write(tmp_path, "s.json", OWN_OPS.read_text().replace(old, new)))


@given(damaged(OWN_OPS.read_bytes()))
def test_a_damaged_snapshot_is_refused_or_fully_usable(tmp_path_factory, content):
    path = write(tmp_path_factory.mktemp("snapshot"), "s.json", content)
    try:
        snapshot = Snapshot.read(path)
    except InputError as error:
        assert str(error).startswith(str(path))
        return
    registry = BUNDLED.layered(schemas=[path])
    assert all(registry.op(*name) for name in snapshot.names())
    assert Snapshot.read(write(path.parent, "again.json", snapshot.encode())).encode() == snapshot.encode()
    assert not snapshot.names() or validate(path.parent / "ops", path, require_all=True, fix=True) == []
