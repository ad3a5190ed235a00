import shutil

import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opdef.errors import InputError
from opdef.gate import validate
from opdef.gate.sources import load_source
from support.opdef_files import COMPAT, DATA, damaged, gist, write
from support.shared import SHARED, needs_shared

YAML = DATA / "paddle_yaml"
VERSIONS = {"paddle": "3.3.1", "onnx": onnx.__version__, "onnxruntime": onnxruntime.__version__}


@pytest.mark.parametrize("dialect", VERSIONS)
def test_a_bundled_snapshot_equals_its_installed_framework(dialect):
    source = load_source(dialect).source
    if source != f"{dialect} {VERSIONS[dialect]}":
        pytest.skip(f"the snapshot is of {source}, but {VERSIONS[dialect]} is installed")
    assert load_source(f"installed:{dialect}").encode() == (COMPAT / f"{dialect}.snapshot.json").read_bytes()


def test_the_paddle_files_pass_against_the_installed_paddle():
    assert validate(against="installed:paddle", require_all=True) == []


def test_yaml_gives_the_op_protos_that_paddle_builds(tmp_path):
    checkout = tmp_path / "Paddle"
    shutil.copytree(YAML, checkout / "paddle/phi/ops/yaml")
    ours, paddles = load_source(checkout), load_source("paddle")
    names = {type for _, type in ours.names()}
    assert {"conv2d", "arg_max", "sgd", "matmul_v2", "sparse_reshape", "while", "cast"} <= names
    for op in ours:
        assert list(op.items().values()) == list(paddles.get("paddle", op.type).items().values())
    hints = ours.get("paddle", "conv2d").schemas[0].hints
    assert hints == {"use_addto": False, "workspace_size_MB": None, "Scale_weights": [1.0]}


@needs_shared
def test_paddles_real_yaml_differs_from_the_release_only_where_the_op_has_changed():
    ours, release = load_source(SHARED / "paddle/yaml"), load_source("paddle")
    common = [op for op in ours if release.get(op.domain, op.type)]
    assert len(common) > 690
    assert {op.type for op in common if op.items() != release.get(op.domain, op.type).items()} == {
        "add_group_norm_silu", "group_norm_silu_xpu", "logsumexp", "memory_efficient_attention", "rms_norm",
        "weight_dequantize",
    }  # fmt: skip


def test_an_item_added_to_the_pir_form_of_an_op_that_cpp_declares_is_seen(tmp_path):
    folder = shutil.copytree(YAML, tmp_path / "yaml")
    text = "- op : add\n  args : (Tensor x, Tensor y, float alpha = 1.0f / 4)\n  output : Tensor(out)\n"
    write(folder / "inconsistent", "static_ops.yaml", text)
    with (folder / "op_compat.yaml").open("a") as compat:
        compat.write("- op : add (elementwise_add)\n  inputs : {x : X}\n- op : add\n  inputs : {y : Y}\n")
    assert gist(validate(COMPAT / "paddle/elementwise_add.pbtxt", folder)) == [
        ("missing-item", "attrs", "alpha")
    ]
    assert load_source(folder).get("paddle", "elementwise_add").items()["attrs", "alpha"].default == 0.25


def test_the_gate_catches_an_attribute_added_to_the_yaml(tmp_path):
    shutil.copy(YAML / "op_compat.yaml", tmp_path)
    text = (YAML / "ops.yaml").read_text().replace("(Tensor x)", "(Tensor x, float cap = 6.0f)")
    source = write(tmp_path, "ops.yaml", "\ufeff" + text.replace("\n", "\r\n"))
    assert gist(validate(COMPAT / "paddle/relu.pbtxt", source)) == [("missing-item", "attrs", "cap")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- op : a\n  args : [", r"ops.yaml:\d+:\d+: bad YAML"),
        ("- " * 100_000, "nests past"),
        ("", "declares no op"),
        ("# only a comment\n[]", "declares no op"),
        ("op : a", "expected a list"),
        ("- op : a\n  args : (Tensor x, quad y)", "op a: the type 'quad' is unknown"),
    ],
    ids=range(6),
)
def test_bad_yaml_is_refused_with_its_cause(tmp_path, text, cause):
    write(tmp_path, "op_compat.yaml", "- op : a")
    with pytest.raises(InputError, match=cause):
        load_source(write(tmp_path, "ops.yaml", text))


def test_an_empty_op_compat_is_refused_as_it_would_rename_every_item(tmp_path):
    write(tmp_path, "op_compat.yaml", "")
    with pytest.raises(InputError, match=r"op_compat\.yaml: the file names no op"):
        load_source(shutil.copy(YAML / "ops.yaml", tmp_path))


@given(st.sampled_from(["ops.yaml", "op_compat.yaml"]), st.data())
def test_damaged_yaml_loads_or_is_refused(tmp_path_factory, name, data):
    folder = shutil.copytree(YAML, tmp_path_factory.mktemp("yaml") / "copy")
    write(folder, name, data.draw(damaged((YAML / name).read_bytes())))
    try:
        encoded = load_source(folder).encode()
    except InputError as error:
        assert str(folder) in str(error)
    else:
        assert load_source(write(folder, "again.json", encoded)).encode() == encoded
