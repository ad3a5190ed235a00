"""Paddle's old file layouts, and replacing a graph and its weights together."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from opdef.errors import InputError
from opdef.graph import Weight, load, save
from opdef.graph.io import stage
from opdef.graph.paddle import params
from opdef.proto.program_pb2 import ProgramDesc
from support.paddle_models import legacy_model, op, to_pir
from support.paddle_oracle import import_paddle, run_in_paddle

X = {"x": np.float32([1, 2])}
WEIGHTS = {"a": np.float32([3, 4]), "b": np.float32([5, 6])}
LAYOUTS = [("__model__", "__params__"), ("model", "params"), ("__model__", "params"), ("__model__", None)]


@pytest.fixture
def modern(tmp_path):
    """y = a x + b"""
    ops = [op("elementwise_mul", {"X": "x", "Y": "a"}, "t"), op("elementwise_add", {"X": "t", "Y": "b"}, "y")]
    return legacy_model(tmp_path, ops, X, WEIGHTS)


def old_layout(modern, graph="__model__", weights=None):
    (folder := modern.parent / "old").mkdir()
    shutil.copy(modern, folder / graph)
    if weights:
        shutil.copy(modern.with_suffix(".pdiparams"), folder / weights)
    for name, array in () if weights else WEIGHTS.items():
        (folder / name).write_bytes(b"".join(params.chunks({name: Weight(array)})))
    return folder / graph


def in_paddle(graph, weights):
    inference = import_paddle().inference
    config = inference.Config()
    if weights:
        config.set_model(str(graph), str(graph.with_name(weights)))
    else:
        config.set_model(str(graph.parent))
    config.enable_new_ir(False)
    config.enable_new_executor(False)
    config.disable_glog_info()
    config.switch_ir_optim(False)
    predictor = inference.create_predictor(config)
    predictor.get_input_handle("x").copy_from_cpu(X["x"])
    predictor.run()
    return predictor.get_output_handle("y").copy_to_cpu().tolist()


def doubled(path):
    model = load(path)
    for value in model.graph.weights:
        value.weight = Weight(2 * value.const)
    return model


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize(("graph", "weights"), LAYOUTS)
def test_an_old_layout_is_read_and_keeps_its_form_in_place(modern, tmp_path, graph, weights):
    path = old_layout(modern, graph, weights)
    assert in_paddle(path, weights) == [8, 14]
    assert run_in_paddle(save(load(path.parent), tmp_path / "new"), X)["y"].tolist() == [8, 14]
    assert names(tmp_path / "new") == ["model.pdiparams", "model.pdmodel"]
    count = len(names(path.parent))
    for target, expected in ((path, [16, 28]), (path.parent, [32, 56])):
        with stage(doubled(path), target) as staged:
            assert in_paddle(staged.path, weights) == expected
            assert staged.commit() == path
        assert (in_paddle(path, weights), len(names(path.parent))) == (expected, count)


def test_the_name_of_the_output_can_ask_for_the_old_layout(modern, tmp_path):
    assert in_paddle(save(load(modern), tmp_path / "out" / "__model__"), "__params__") == [8, 14]


def test_a_backup_of_a_graph_keeps_its_own_weight_files(modern):
    path = old_layout(modern)
    backup = shutil.copy(path, f"{path}.bak")
    save(doubled(path), path)
    shutil.move(backup, path)
    assert in_paddle(path, None) == [8, 14]


@pytest.mark.parametrize("name", ["../a", "{outside}", "link"])
def test_a_weights_file_outside_the_folder_is_refused(modern, name):
    path = old_layout(modern)
    outside = (path.parent / "a").rename(path.parent.parent / "a")
    (path.parent / "link").symlink_to(outside)
    name, program = name.format(outside=outside), ProgramDesc.FromString(path.read_bytes())
    next(var for var in program.blocks[0].vars if var.name == "a").name = name
    next(slot for slot in program.blocks[0].ops[1].inputs if slot.parameter == "Y").arguments[0] = name
    path.write_bytes(program.SerializeToString())
    with pytest.raises(InputError, match=r"__model__: weight .* leads outside the model's folder"):
        load(path)


def test_an_absent_or_damaged_weights_file_is_named(modern):
    path = old_layout(modern)
    path.with_name("b").write_bytes(path.with_name("b").read_bytes()[:-1])
    with pytest.raises(InputError, match=r"old/b: weight 'b'.*truncated"):
        load(path)
    path.with_name("b").unlink()
    with pytest.raises(InputError, match="'b' is missing"):
        load(path)
    path.with_name("a").unlink()
    assert len(load(path).missing_weights) == 2


@pytest.mark.parametrize("form", [Path, to_pir])
def test_a_restored_graph_does_not_load_the_new_weights(modern, form):
    path, graphs = form(modern), []
    for expected in ([16, 28], [32, 56]):
        graphs.append(path.read_bytes())
        save(doubled(path), path)
        assert [y.tolist() for y in run_in_paddle(path, X).values()] == [expected]
        assert len(load(path).graph.weights) == 2
    for graph in graphs:
        path.write_bytes(graph)
        with pytest.raises(InputError, match="another model's file"):
            load(path)
        with pytest.raises(Exception, match=r"(?i)partial"):
            run_in_paddle(path, X)


def test_a_kill_between_the_renames_leaves_no_graph_and_says_where_it_is(modern, monkeypatch):
    replace, errors = Path.replace, []

    def watched(source, target):
        replace(source, target)
        try:
            load(modern)
        except InputError as error:
            kept = Path(str(error).rpartition("earlier files are in ")[2])
            errors.append(run_in_paddle(kept, X)["y"].tolist())

    monkeypatch.setattr(Path, "replace", watched)
    save(doubled(modern), modern)
    assert errors == [[8, 14]]


@pytest.mark.parametrize("suffix", [".pdmodel", ".json"])
def test_a_model_that_had_a_weights_file_keeps_one(modern, tmp_path, suffix):
    model = load(modern)
    model.graph.outputs = model.graph.inputs
    for node in list(model.graph):
        model.graph.remove(node)
    model.graph.weights.clear()
    path = save(model, tmp_path / f"out{suffix}")
    assert path.with_suffix(".pdiparams").exists()
    assert run_in_paddle(path, X)["y"].tolist() == [1, 2]
    assert not load(path).graph.weights
