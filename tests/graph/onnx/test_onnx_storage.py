"""External data, large models, and files that are damaged or hostile."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import opdef
from opdef.errors import InputError
from opdef.graph import Weight
from opdef.graph.io import stage
from opdef.graph.onnx import storage, to_proto
from support.onnx_models import in_onnxruntime, parse, ramp
from support.versions import needs_onnxruntime

W = ramp(32, 64)
X = {"x": np.ones((32, 64), np.float32), "c": np.array(True)}
TEXT = "g (float[2] x) => (float[2] y) {\n  # 注释 {{{\n  y = Neg(x)\n}\n"
HEADER = '<ir_version: 8, opset_import: ["": 17]>\n'


def spread_model():
    """y = x + 15 W, with a large tensor in each place where one can be."""
    proto = parse(
        """g (float[32, 64] x, bool c) => (float[32, 64] y) {
            k = Constant<value = float {0}>()
            f = my.F(x)
            b = If<then_branch = a () => (float[32, 64] p) { p = Identity(v) },
                   else_branch = b () => (float[32, 64] q) { q = Neg(x) }>(c)
            y = Sum(w, k, b, f) }
        <domain: "my", opset_import: ["": 17]>
        F (i) => (o) { k = Constant<value = float {0}>()  o = Add(i, k) }""",
        domains=', "my": 1',
    )
    proto.graph.initializer.append(numpy_helper.from_array(W, "w"))
    proto.graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(2 * W))
    proto.graph.node[2].attribute[0].g.initializer.append(numpy_helper.from_array(4 * W, "v"))
    proto.functions[0].node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(8 * W))
    return proto


def save_external(path, location="weights.bin"):
    onnx.save(spread_model(), path, save_as_external_data=True, location=location, convert_attribute=True)
    return path


def factor(path):
    """How many times W a file adds, as onnx loads it and onnxruntime runs it."""
    onnx.checker.check_model(path, full_check=True)
    (factor,) = np.unique((in_onnxruntime(onnx.load(path), X)[0] - 1)[W != 0] / W[W != 0])
    return factor


def changed(path):
    model = opdef.load(path)
    next(iter(model.graph.weights)).weight = Weight(2 * W)
    return model


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_large_tensors_bypass_protobuf_both_ways(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_MIN_SPLIT_BYTES", 1)
    proto = spread_model()
    proto.graph.initializer[0].CopyFrom(helper.make_tensor("w", TensorProto.FLOAT, W.shape, W.ravel()))
    onnx.save(proto, tmp_path / "in.onnx")
    model = opdef.load(tmp_path / "in.onnx")
    assert model.origin.graph.ByteSize() < 1000
    out = opdef.save(model, tmp_path / "out.onnx")
    assert out.read_bytes() == to_proto(model).SerializeToString()
    assert factor(out) == 15


def test_external_data_keeps_its_form(tmp_path):
    out = opdef.save(opdef.load(save_external(tmp_path / "m.onnx")), tmp_path / "new folder" / "out.onnx")
    assert names(out.parent) == ["out.onnx", "out.onnx.data"]
    assert factor(out) == 15
    opdef.save(opdef.load(tmp_path / "m.onnx"), out)
    assert names(out.parent) == ["out.onnx", "out.onnx.data"]
    opdef.save(changed(tmp_path / "m.onnx"), out)
    assert (len(names(out.parent)), factor(out)) == (2, 16)


def test_a_model_too_large_for_one_file_gets_external_data_and_still_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MAX_INLINE_BYTES", 10_000)
    model = opdef.load(spread_model())
    assert factor(opdef.save(model, tmp_path / "m.onnx")) == 15
    assert names(tmp_path) == ["m.onnx", "m.onnx.data"]
    np.testing.assert_array_equal(opdef.run(model, X)["y"], 1 + 15 * W)


def test_saving_in_place_replaces_both_files_and_leaves_the_loaded_model_whole(tmp_path):
    path = save_external(tmp_path / "m.onnx")
    os.truncate(tmp_path / "weights.bin", 2 << 20)  # large enough to be mapped
    original = opdef.load(path)
    opdef.save(changed(path), path)
    assert (len(names(tmp_path)), factor(path)) == (2, 16)
    np.testing.assert_array_equal(opdef.run(original, X)["y"], 1 + 15 * W)


@pytest.mark.parametrize("target", ["a.onnx", "b.onnx", "c.onnx"])
def test_another_models_data_is_never_overwritten(tmp_path, target):
    shutil.copy(save_external(tmp_path / "a.onnx", "c.onnx.data"), tmp_path / "b.onnx")
    opdef.save(changed(tmp_path / "a.onnx"), tmp_path / target)
    for path in tmp_path.glob("*.onnx"):
        assert factor(path) == (16 if path.name == target else 15)


def test_links_into_one_download_cache_are_followed(tmp_path):
    (blobs := tmp_path / "blobs").mkdir(), (snapshot := tmp_path / "snapshot").mkdir()
    save_external(blobs / "m.onnx")
    for name in names(blobs):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / f"hash-{name}"))
    np.testing.assert_array_equal(opdef.run(opdef.load(snapshot / "m.onnx"), X)["y"], 1 + 15 * W)


def test_saving_through_a_link_leaves_its_target_whole(tmp_path):
    (blobs := tmp_path / "blobs").mkdir(), (snapshot := tmp_path / "snapshot").mkdir()
    save_external(blobs / "m.onnx")
    for name in names(blobs):
        (snapshot / name).symlink_to(blobs / name)
    before = {path: path.read_bytes() for path in blobs.iterdir()}
    opdef.save(changed(snapshot / "m.onnx"), snapshot / "m.onnx")
    assert {path: path.read_bytes() for path in blobs.iterdir()} == before
    assert factor(snapshot / "m.onnx") == 16


def test_a_restored_backup_never_meets_new_weights(tmp_path):
    path = save_external(tmp_path / "m.onnx", "m.onnx.data")
    elsewhere = path.read_bytes()
    shutil.copy(path, tmp_path / "m.onnx.bak")
    opdef.save(changed(path), path)
    (tmp_path / "m.onnx.bak").replace(path)
    assert factor(path) == 15
    for _ in range(2):
        opdef.save(changed(path), path)
    path.write_bytes(elsewhere)
    with pytest.raises(InputError, match="is missing"):
        opdef.load(path)


def test_the_path_holds_a_whole_model_after_each_rename(tmp_path, monkeypatch):
    path, seen, replace = save_external(tmp_path / "m.onnx"), [], Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: (replace(*paths), seen.append(factor(path))))
    opdef.save(changed(path), path)
    assert seen == [15, 16]


def test_a_private_models_data_stays_private(tmp_path):
    (path := save_external(tmp_path / "m.onnx")).chmod(0o640)
    opdef.save(changed(path), path)
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o640] * 2


def test_staged_files_can_be_checked_and_then_kept_or_dropped(tmp_path):
    model = changed(save_external(tmp_path / "m.onnx"))
    with stage(model, tmp_path / "a" / "b" / "out.onnx") as staged:
        assert factor(staged.path) == 16
    assert names(tmp_path) == ["m.onnx", "weights.bin"]
    with stage(model, tmp_path / "m.onnx") as staged:
        inode = staged.path.stat().st_ino
        assert (factor(staged.path), factor(tmp_path / "m.onnx")) == (16, 15)
        path = staged.commit()
    assert (factor(path), path.stat().st_ino, len(names(tmp_path))) == (16, inode, 2)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("location", "gone.bin", "'gone.bin' is missing"),
        ("location", "../outside.bin", "outside the model's folder"),
        ("location", "..\\outside.bin", "outside the model's folder"),
        ("location", "{folder}/outside.bin", "outside the model's folder"),
        ("location", "link.bin", "outside the model's folder"),
        ("location", "linked/outside.bin", "outside the model's folder"),
        ("location", "pipe", "'pipe' is missing"),
        ("location", "", "not a file name"),
        ("offset", "99999999999", "past the end of 'weights.bin'"),
        ("offset", "-1", "not a number"),
        ("length", "16", "its shape needs 8192 bytes"),
    ],
)
def test_bad_external_data_is_refused_at_load(tmp_path, key, value, cause):
    (folder := tmp_path / "model").mkdir()
    proto = onnx.load(path := save_external(folder / "m.onnx"), load_external_data=False)
    shutil.copy(folder / "weights.bin", tmp_path / "outside.bin")
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    (folder / "linked").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe")
    (entry,) = (entry for entry in proto.graph.initializer[0].external_data if entry.key == key)
    entry.value = value.format(folder=tmp_path)
    path.write_bytes(proto.SerializeToString())
    with pytest.raises(InputError, match=rf"m\.onnx: tensor 'w': .*{cause}"):
        opdef.load(path)


def test_a_proto_whose_external_data_is_not_loaded_is_refused(tmp_path):
    with pytest.raises(InputError, match="load the model by its path"):
        opdef.load(onnx.load(save_external(tmp_path / "m.onnx"), load_external_data=False))


@pytest.mark.parametrize("split_from", [1, 1 << 30])
def test_every_truncation_is_refused(tmp_path, monkeypatch, split_from):
    monkeypatch.setattr(storage, "_MIN_SPLIT_BYTES", split_from)
    data, path = parse(TEXT).SerializeToString(), tmp_path / "m.onnx"
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match=r"m\.onnx: .*truncated"):
            opdef.load(path)


def test_standard_ops_need_their_opset():
    proto = spread_model()
    del proto.opset_import[0]
    with pytest.raises(InputError, match=r"Constant 'k'.*imports no opset for its domain 'ai\.onnx'"):
        opdef.load(proto)


@given(st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_damaged_file_is_refused_or_can_be_written_back(tmp_path_factory, damage):
    text = """g (float[N, 2] x, bool c) => (float[N, 2] y) <float[2] w = {1, 2}> {
        y = If<then_branch = a () => (p) { p = Add(x, w) },
               else_branch = b () => (q) { q = Elu<alpha = 2.0>(x) }>(c) }"""
    data = bytearray(parse(text).SerializeToString())
    for place, byte in damage:
        data[place % len(data)] = byte
    (path := tmp_path_factory.getbasetemp() / "damaged.onnx").write_bytes(data)
    with suppress(InputError):
        model = opdef.load(path)
        assert len(opdef.load(opdef.save(model, path)).output_names) == len(model.output_names)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{ y = Neg(t) }", "Neg 'y' reads 't', which nothing defines"),
        ("{ t = Neg(x) }", "returns 'y', which nothing defines"),
        ("{ y = Neg(x)  y = Abs(x) }", "'y' is defined twice"),
        ("{ y = Neg(t)  t = Neg(y) }", "depends on its own output"),
        ("<float[1000000000000] w = {1}> { y = Neg(w) }", "tensor 'w'"),
    ],
)
def test_an_ill_formed_graph_is_refused(body, cause):
    with pytest.raises(InputError, match=cause):
        opdef.load(parse(f"g (float[2] x) => (float[2] y) {body}"))


def nested_text(depth):
    opening = "".join(f"y{i} = If<then_branch = g{i} () => (float[2] y{i + 1}) {{\n" for i in range(depth))
    closing = "}, else_branch = e () => (float[2] n) { n = Abs(x) }>(c)\n" * depth
    return f"{HEADER}g (float[2] x, bool c) => (float[2] y0) {{ {opening} y{depth} = Neg(x) {closing} }}"


@needs_onnxruntime("1.32", "takes 2^30 steps to load")
def test_nesting_works_up_to_the_limit(tmp_path):
    (tmp_path / "m.onnxtxt").write_text(nested_text(30))
    model = opdef.optimize(opdef.load(tmp_path / "m.onnxtxt"), verify=False).model
    result = opdef.run(
        opdef.load(opdef.save(model, tmp_path / "m.onnx")), {"x": np.float32([1, 2]), "c": True}
    )
    assert result["y0"].tolist() == [-1, -2]


@pytest.mark.parametrize("depth", [31, 35, 1000])
@pytest.mark.parametrize("form", ["text", "binary", "proto"])
def test_deeper_nesting_is_refused(tmp_path, form, depth):
    source = parse("g (bool c) => () {}")
    graph = source.graph
    for _ in range(depth):
        graph = (
            graph.node.add(op_type="If").attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        )
        graph.name = "g"
    if form == "text":
        (source := tmp_path / "m.onnxtxt").write_text(nested_text(depth))
    elif form == "binary":
        (tmp_path / "m.onnx").write_bytes(source.SerializeToString())
        source = tmp_path / "m.onnx"
    with pytest.raises(InputError, match="deeper than the limit of 30"):
        opdef.load(source)


@pytest.mark.parametrize(
    "data",
    [
        "\ufeff" + HEADER + TEXT,
        (HEADER + TEXT).replace("\n", "\r\n"),
        (HEADER + TEXT).replace("\n", "\r").replace(" ", "\t"),
    ],
)
def test_text_as_editors_save_it(tmp_path, data):
    (tmp_path / "a b.onnxtxt").write_bytes(data.encode())
    assert opdef.run(opdef.load(tmp_path / "a b.onnxtxt"), {"x": np.float32([1, 2])})["y"].tolist() == [
        -1,
        -2,
    ]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ((HEADER + TEXT.replace("Neg(x)", "Neg(x")).encode(), r"line 5, column 1: Expected character \)"),
        ((HEADER + TEXT).encode("gbk"), "line 3: the text is not UTF-8"),
        ((HEADER + TEXT).encode("utf-16"), "not UTF-8"),
        ((HEADER + TEXT.replace("[2]", f"[{10**30}]")).encode(), ""),
        (b"", "the file is empty"),
    ],
)
def test_bad_text_names_the_place(tmp_path, data, cause):
    (tmp_path / "m.onnxtxt").write_bytes(data)
    with pytest.raises(InputError, match=rf"m\.onnxtxt: .*{cause}"):
        opdef.load(tmp_path / "m.onnxtxt")
