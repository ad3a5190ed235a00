"""Models as `paddle.jit.save` exports them, and tensor arrays in the legacy format."""

import numpy as np
import pytest

import opdef
from opdef.errors import InputError, UnsupportedError
from support.paddle_models import legacy_model, op, while_
from support.paddle_oracle import import_paddle, run_in_paddle

paddle = import_paddle()
X = np.random.default_rng(0).standard_normal((3, 2, 4), np.float32)


class Lists(paddle.nn.Layer):
    def forward(self, x):
        # With a `for` loop here, the exporter of Paddle 3.3 reads freed memory and sometimes crashes.
        rows, i = [], paddle.zeros([], "int64")
        while i < paddle.shape(x)[0]:
            rows.append(x[i] * 2)
            rows.append(x[i] + 1)
            rows.append(x[i])
            rows.pop()
            i = i + 1
        return paddle.stack(rows, 1), paddle.concat(rows), rows[1]


def assert_close(found, expected):
    assert list(found) == list(expected)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], 1e-5, 1e-6, strict=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [Lists, lambda: paddle.nn.LSTM(4, 2), lambda: paddle.nn.RNN(paddle.nn.GRUCell(4, 2))],
    ids=["lists", "a parameter that is not stored", "a cell in a loop"],
)
def test_an_export_runs_and_survives_optimising(tmp_path, make):
    paddle.seed(0)
    layer, spec = make(), [paddle.static.InputSpec([None, 2, 4], "float32", "x")]
    layer.eval()
    paddle.jit.save(paddle.jit.to_static(layer, input_spec=spec, full_graph=True), str(tmp_path / "model"))
    model, expected = opdef.load(tmp_path), run_in_paddle(tmp_path, {"x": X})
    assert_close(opdef.run(model, {"x": X}, engine="opdef"), expected)
    optimised = opdef.optimize(model).model
    optimised.graph.outputs[0].name += "_edited"
    assert_close(run_in_paddle(opdef.save(optimised, tmp_path / "out"), {"x": X}), expected)


def test_tensor_arrays_in_the_legacy_format(tmp_path):
    def count(name, value):
        return op("fill_constant", {}, name, shape=[1], dtype=3, value=value)

    test = op("less_than", {"X": "i", "Y": "three"}, "go")
    body = [
        op("read_from_array", {"X": "rows", "I": "i"}, "last"),
        op("tanh", "last", "next"),
        op("increment", "i", "i"),
        op("write_to_array", {"X": "next", "I": "i"}, "rows"),
        test,
    ]
    ops = [count("i", 0), count("three", 3), op("write_to_array", {"X": "x", "I": "i"}, "rows"), test]
    ops += [while_("go", body), op("lod_array_length", "rows", "length")]
    ops += [op("tensor_array_to_tensor", "rows", "all", axis=1, use_stack=True)]
    ops += [op("read_from_array", {"X": "rows", "I": "n"}, "picked")]
    inputs = {"x": X, "n": np.array([2])}
    path = legacy_model(tmp_path, ops, inputs, outputs=["length", "all", "picked"])
    model = opdef.load(path)
    assert_close(opdef.run(model, inputs, engine="opdef"), run_in_paddle(path, inputs))
    with pytest.raises(InputError, match="'picked': index 4 is outside an array of 4"):
        opdef.run(model, inputs | {"n": np.array([4])})
    with pytest.raises(UnsupportedError, match="uses tensor arrays"):
        opdef.save(model, tmp_path / "other.json")
