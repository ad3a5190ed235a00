import shutil

import onnx
import pytest

from opdef.errors import InputError, UnsupportedError
from opdef.graph import load, node_from_proto, save
from support.shared import ROOT

DATA = ROOT / "tests/data/paddle_formats"
RELU = '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Relu(x) }'


@pytest.mark.parametrize("stem", ["model", "inference", "my net.v2"])
@pytest.mark.parametrize("source", ["cond.legacy/model.pdmodel", "cond.pir/model.json"])
def test_a_folder_may_use_any_stem(tmp_path, stem, source):
    source = DATA / source
    for suffix in (source.suffix, ".pdiparams"):
        shutil.copy(source.with_suffix(suffix), tmp_path / f"{stem}{suffix}")
    (tmp_path / "config.json").write_text("{}")
    model = load(tmp_path)
    assert (model.path.name, model.missing_weights) == (f"{stem}{source.suffix}", [])


def test_a_path_that_names_no_one_model(tmp_path):
    with pytest.raises(InputError, match="no such file or folder"):
        load(tmp_path / "absent.pdmodel")
    with pytest.raises(InputError, match=r"holds no \.pdmodel"):
        load(tmp_path)
    with pytest.raises(InputError, match="not a model; expected"):
        load(DATA / "cond.pir/model.pdiparams")
    with pytest.raises(InputError, match="cannot load a bytes"):
        load(b"model")
    for name in ("a.onnx", "b.pdmodel"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=r"more than one model \(a.onnx, b.pdmodel\)"):
        load(tmp_path)


def test_the_suffix_picks_the_format(tmp_path):
    pir, relu = load(DATA / "cond.pir"), load(onnx.parser.parse_model(RELU))
    assert save(pir, tmp_path / "new") == tmp_path / "new/model.json"
    assert save(pir, f"{tmp_path}/v1.0/") == tmp_path / "v1.0/model.json"
    assert load(save(pir, tmp_path / "a.pdmodel")).format == "pdmodel"
    assert load(save(relu, tmp_path / "onnx")).path.name == "model.onnx"
    for model, name in ((pir, "b.onnx"), (relu, "b.json")):
        with pytest.raises(UnsupportedError, match="does not convert between Paddle and ONNX"):
            save(model, tmp_path / name)
    with pytest.raises(InputError, match=r"no format has the suffix \.txt"):
        save(pir, tmp_path / "b.txt")


def test_a_node_from_an_onnx_message():
    node = node_from_proto(onnx.helper.make_node("Relu", ["x"], ["y"]), 17)
    assert (node.domain, node.type, list(node.inputs)) == ("ai.onnx", "Relu", ["X"])
    with pytest.raises(InputError, match="not a str"):
        node_from_proto("Relu")
