import sys
import tracemalloc
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import opdef
from opdef.errors import InputError, MissingDependencyError, OpdefError, UnsupportedError
from opdef.graph import MetaTensor, Weight
from opdef.infermeta import infer_model
from opdef.runtime import dispatch, evaluate, kernel
from support.op_cases import FAMILIES, f, i32
from support.paddle_models import legacy_model, op, to_pir, when, while_
from support.paddle_oracle import run_in_paddle

X = np.array([[-1, 2, -3], [4, -5, 6]], np.float32)


@pytest.fixture
def build(tmp_path):
    def model(*ops, inputs=None, **options):
        return opdef.load(legacy_model(tmp_path, list(ops), inputs or {"x": ((-1, 3), "float32")}, **options))

    return model


@pytest.fixture(autouse=True)
def forget_kernels(monkeypatch):
    monkeypatch.setattr(dispatch, "_REGISTERED", {})


def first(model):
    return next(iter(model.graph))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"z": X}, r"no input named 'z'; input 'x' is missing; the model takes 'x' float32\[\?, 3\]"),
        ({"x": X.T}, r"input 'x' has the wrong shape: it is float32\[3, 2\]"),
        ({"x": X[0]}, "input 'x' has the wrong shape"),
        ({"x": X.astype(float)}, "input 'x' has the wrong dtype: it is float64"),
        ({"x": [[1], [2, 3]]}, "input 'x' is not an array"),
    ],
)
def test_inputs_that_do_not_fit(build, inputs, message):
    with pytest.raises(InputError, match=f"model.pdmodel: .*{message}"):
        opdef.run(build(op("relu", "x", "y")), inputs)


def test_sizes_that_the_file_leaves_unchecked_are_hints(build):
    model = build(op("matmul_v2", {"X": "x", "Y": "w"}, "y"), inputs={"x": X[:1]}, weights={"w": X.T})
    model.graph.inputs[0].origin.need_check_feed = False
    np.testing.assert_array_equal(opdef.run(model, {"x": X})["y"], X @ X.T)
    infer_model(model)
    assert model.graph.outputs[0].meta == MetaTensor((None, 2), "float32")
    with pytest.raises(InputError, match=r"input 'x' has another shape.*matmul_v2 'y'"):
        opdef.run(model, {"x": X.T})


def test_outputs_share_no_memory_and_inner_values_can_be_read(build):
    model = build(op("reshape2", "x", "flat", shape=[-1]), op("assign", "flat", "y"))
    results = opdef.run(model, {"x": X.astype(">f4")}, values=["flat"])
    assert results["y"].tolist() == results["flat"].tolist() == X.ravel().tolist()
    assert not np.shares_memory(opdef.run(model, {"x": X})["y"], X)
    with pytest.raises(InputError, match="no value named 'nope'"):
        opdef.run(model, {"x": X}, values=["nope"])


def test_every_op_without_a_kernel_is_named(build):
    model = build(op("digamma", "x", "a"), op("lgamma", "a", "b"), op("digamma", "b", "y"))
    with pytest.raises(UnsupportedError, match=r"no kernel for digamma, lgamma$"):
        opdef.run(model, {"x": X}, engine="opdef")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda node: node.attrs.update(mystery=1), "no attribute 'mystery'"),
        (lambda node: node.inputs.update(Extra=node.inputs["X"]), "no input 'Extra'"),
        (lambda node: node.attrs.update(Scale_x=2.0), "Scale_x is 2.0, and only 1.0"),
        (lambda node: node.attrs.update(head_number=2), "head_number is 2, and only 1"),
        (lambda node: node.attrs.update(transpose_X="no"), "'transpose_X' is 'no', but must be BOOLEAN"),
        (lambda node: node.attrs.update(transpose_Y=False), "must be equal, but are 3 and 2"),
        (lambda node: node.inputs.pop("Y"), "input Y is missing"),
        (lambda node: setattr(node, "version", 99), "version 99"),
    ],
)
def test_a_node_that_may_mean_something_else_is_refused(build, edit, message):
    model = build(op("matmul", {"X": "x", "Y": "x"}, "y", transpose_Y=True, use_mkldnn=True))
    np.testing.assert_array_equal(opdef.run(model, {"x": X})["y"], X @ X.T)
    edit(first(model))
    with pytest.raises(OpdefError, match=f"matmul 'y': .*{message}"):
        opdef.run(model, {"x": X}, engine="opdef")


def test_a_later_run_that_fails_is_not_tried_again(build):
    calls = []

    @kernel("relu")
    def fails_once(x):
        calls.append(x)
        if len(calls) == 2:
            raise ValueError("the second call")
        return x

    model = build(op("relu", "x", "y"))
    opdef.run(model, {"x": X})
    with pytest.raises(InputError, match="the second call"):
        opdef.run(model, {"x": X})


def test_an_op_that_paddle_lacks_too_is_named(build):
    pytest.importorskip("paddle")
    with pytest.raises(UnsupportedError, match="no kernel for shift; the paddle engine cannot run it either"):
        opdef.run(build(op("shift", "x", "y")), {"x": X})


def test_edits_between_runs_are_seen(build):
    model = build(
        op("flip", "w", "a", axis=[0]), op("sum", ["a", "x"], "y"), weights={"w": X}, inputs={"x": X}
    )
    np.testing.assert_array_equal(opdef.run(model, {"x": X})["y"], X[::-1] + X)
    first(model).attrs["axis"][0] = 1
    np.testing.assert_array_equal(opdef.run(model, {"x": X})["y"], X[:, ::-1] + X)
    next(iter(model.graph.weights)).weight = Weight(X * 0)
    np.testing.assert_array_equal(opdef.run(model, {"x": X})["y"], X)


@pytest.mark.parametrize(
    ("spec", "numbers", "message"),
    [
        (op("gather", {"X": "x", "Index": "n"}, "y"), [0, 7], r"gather 'y': indices must be in \[-2, 2\)"),
        (op("reshape2", {"X": "x", "Shape": "n"}, "y"), [4, -1], "reshape2 'y': .* cannot take the shape"),
        (
            op("elementwise_div", {"X": "n", "Y": "n"}, "y"),
            [1, 0],
            "elementwise_div 'y': integer division by zero",
        ),
        (op("fill_constant", {"ShapeTensor": "n"}, "y"), [2**30, 2**30], "fill_constant 'y': out of memory"),
    ],
)
def test_a_failure_in_a_kernel_names_the_node(build, spec, numbers, message):
    inputs = {"x": X, "n": i32(*numbers)}
    with pytest.raises(InputError, match=message):
        opdef.run(build(spec, inputs=inputs), inputs)


def test_damaged_attributes_never_give_a_traceback(tmp_path):
    rng = np.random.default_rng(0)
    cases = {case.type: case for cases in FAMILIES.values() for case in cases if case.attrs}
    refused = 0
    for case in cases.values():
        spec, arrays, outputs = case.spec("")
        model = opdef.load(legacy_model(tmp_path, [spec], arrays, outputs=outputs))
        node = first(model)
        for name, value in list(node.attrs.items()):
            if name in case.attrs:
                node.attrs[name] = (
                    rng.integers(-3, 9, rng.integers(4)).tolist() if isinstance(value, list) else -7
                )
                infer_model(model)
                try:
                    opdef.run(model, arrays, engine="opdef")
                except OpdefError as error:
                    refused += 1
                    assert case.type in str(error)
                node.attrs[name] = value
    assert refused > 100


def test_values_are_freed_after_their_last_use(build):
    x = f(100_000, 3)
    model = build(*(op("tanh", f"t{i}" if i else "x", f"t{i + 1}") for i in range(30)))
    opdef.run(model, {"x": X})
    tracemalloc.start()
    opdef.run(model, {"x": x})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * x.nbytes


def doubling_loop(build):
    """Doubles the rows of x for as long as i < n."""
    test = op("less_than", {"X": "i", "Y": "n"}, "go")
    body = [
        op("concat", ["rows", "rows"], "both"),
        op("assign", "both", "rows"),
        op("increment", "i", "i"),
        test,
    ]
    ops = (
        op("fill_constant", {}, "i", shape=[1], dtype=2),
        op("assign", "x", "rows"),
        test,
        while_("go", body),
    )
    return build(*ops, inputs={"x": X[:1], "n": i32(0)}, outputs=["rows"])


@pytest.mark.parametrize("turns", [0, 1, 3])
def test_a_loop_may_change_the_shape_that_it_carries(build, turns):
    model = doubling_loop(build)
    rows = opdef.run(model, {"x": X[:1], "n": i32(turns)}, max_iterations=turns)["rows"]
    np.testing.assert_array_equal(rows, np.tile(X[0], (2**turns, 1)))
    infer_model(model)
    assert model.graph.outputs[0].meta == MetaTensor((None, 3), "float32")


def test_an_endless_loop_stops_at_the_limit(build):
    ops = op("fill_constant", {}, "go", shape=[1], dtype=0, value=1.0), op("assign", "x", "y")
    model = build(*ops, while_("go", [op("tanh", "y", "y"), op("assign", "go", "go")]), outputs=["y"])
    with pytest.raises(InputError, match=r"while .*limit of 50 loop iterations$"):
        opdef.run(model, {"x": X}, max_iterations=50)


@pytest.mark.parametrize("taken", [False, True])
def test_a_branch_that_does_not_run_leaves_the_earlier_value(build, taken):
    inputs = {"x": X, "go": np.array([taken])}
    model = build(op("relu", "x", "y"), when("go", [op("exp", "y", "y")]), inputs=inputs, outputs=["y"])
    np.testing.assert_allclose(opdef.run(model, inputs)["y"], run_in_paddle(model.path, inputs)["y"], 1e-6)


def test_reading_what_a_skipped_branch_would_have_set(build):
    inputs = {"x": X, "go": np.array([False])}
    model = build(when("go", [op("exp", "x", "e")], "e"), op("relu", "e", "y"), inputs=inputs)
    with pytest.raises(InputError, match=r"relu 'y': it reads '.*', which nothing has set"):
        opdef.run(model, inputs)


def test_an_op_that_only_pir_has(build):
    path = to_pir(build(op("share_data", "x", "y")).path)
    np.testing.assert_array_equal(opdef.run(opdef.load(path), {"x": X})["y"], X)


def test_evaluate_gives_none_for_an_output_that_holds_no_data(build):
    model = build(op("transpose2", "w", "y", axis=[1, 0]), weights={"w": X})
    node = first(model)
    results = dict(zip(node.outputs, evaluate(node, model), strict=True))
    np.testing.assert_array_equal(results["Out"], X.T)
    assert results["XShape"] is None


def test_a_kernel_must_answer_for_each_def_item():
    with pytest.raises(InputError, match="leaves out def input Scale, input Bias, attribute begin_norm_axis"):
        kernel("layer_norm")(lambda X, epsilon: X)
    with pytest.raises(InputError, match="takes use_cudnn, which its OpDef does not have in def"):
        kernel("relu")(lambda X, use_cudnn: X)
    with pytest.raises(InputError, match="'nonesuch' has no OpDef"):
        kernel("nonesuch")(lambda X: X)


def test_a_kernel_gets_defaults_and_tensor_attributes_as_numbers(build):
    inputs = {"x": X, "s": np.float32([3])}
    model = build(op("scale", {"X": "x", "ScaleTensor": "s"}, "y"), inputs=inputs)
    del first(model).attrs["bias"]
    seen = []

    @kernel("scale", only={"bias_after_scale": True})
    def scale(X, scale, bias):
        seen.append((scale, bias))
        return X

    opdef.run(model, inputs)
    assert seen == [(3.0, 0.0)]


def test_a_kernel_cannot_write_into_an_input_or_contradict_infermeta(build):
    model = build(op("relu", "x", "y"))
    kernel("relu")(lambda x: np.maximum(x, 0, out=x))
    with pytest.raises(InputError, match=r"relu 'y': .*read-only"):
        opdef.run(model, {"x": X})
    kernel("relu")(lambda x: x[0])
    with pytest.raises(
        InputError, match=r"its kernel gave float32\[3\], but InferMeta expects float32\[2, 3\]"
    ):
        opdef.run(model, {"x": X})


def test_cuda_without_cupy_or_a_gpu(build, monkeypatch):
    model = build(op("relu", "x", "y"))
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(MissingDependencyError, match="pip install cupy-cuda12x"):
        opdef.run(model, {"x": X}, device="cuda")
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(is_available=lambda: False))
    with pytest.raises(UnsupportedError, match="no CUDA device"):
        opdef.run(model, {"x": X}, device="cuda")
    monkeypatch.setitem(sys.modules, "cupy", Mock(**{"is_available.side_effect": RuntimeError("no driver")}))
    with pytest.raises(UnsupportedError, match=r"no CUDA device \(no driver\)"):
        opdef.run(model, {"x": X}, device="cuda")
