import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opdef
from support.onnx_rewrites import Optimised, graph


@given(
    opset=st.sampled_from([11, 13, 18]),
    x=st.sampled_from(["2,10", "N,10", "2,W"]),
    split=st.sampled_from([None, 1, 4, [3, 0, 7]]),
    keep=st.integers(0, 1),
    axis=st.sampled_from([1, -1]),
    positions=st.lists(st.integers(-3, 2), min_size=1, max_size=3),
)
def test_the_pieces_of_a_split_sequence_never_change(opset, x, split, keep, axis, positions):
    attrs = f"axis = {axis}" + (f", keepdims = {keep}" if split is None else "")
    body = f"s = SplitToSequence<{attrs}>(x{'' if split is None else ', k'}) "
    body += " ".join(f"t{n} = SequenceAt(s, i{n}) y{n} = Neg(t{n})" for n in range(len(positions)))
    constants = {f"i{n}": position for n, position in enumerate(positions)}
    result = Optimised(graph(f"float[{x}] x", body, opset=opset, k=split or 0, **constants), sizes={"W": 10})
    if "W" not in x or min(positions) >= 0:
        assert "SplitToSequence" not in result.ops
        assert result.ops.count("Split") <= 1


def test_a_sequence_that_is_also_read_at_a_run_time_position_stays():
    body = "s = SplitToSequence(x) y = SequenceAt(s, first) n = Cast<to = 7>(flag) y2 = SequenceAt(s, n)"
    assert "Split" not in Optimised(graph("float[2,3] x, bool flag", body, first=0)).ops


@pytest.mark.parametrize(
    ("use", "ops"),
    [("SequenceAt(c, last)", ["Exp"]), ("ConcatFromSequence<axis = -1>(c)", ["Exp", "Concat"])],
)
def test_a_sequence_that_is_built_and_then_read_goes(use, ops):
    body = f"e = Exp(x) a = SequenceEmpty() b = SequenceInsert(a, x) c = SequenceInsert(b, e) y = {use}"
    assert Optimised(graph("float[2,3] x", body, last=-1)).ops == ops


def test_a_row_of_strings_stays_whole():
    body = "s = SplitToSequence<keepdims = 0>(x) y = SequenceAt(s, second)"
    result = opdef.optimize(graph("string[2,2] x", body, second=1), verify=False).model
    assert opdef.run(result, {"x": np.array([["a", "b"], ["c", "d"]])})["y"].tolist() == ["c", "d"]
