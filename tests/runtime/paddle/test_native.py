import numpy as np
import pytest

from opdef.runtime.paddle.native import PaddleError, PaddleSession
from support.paddle_models import legacy_model, op, to_pir

pytest.importorskip("paddle")

X = {"x": np.array([[1.0, -2.0]], np.float32)}


@pytest.fixture
def legacy(tmp_path):
    return legacy_model(tmp_path, [op("relu", "x", "y")], X, {}, ["y"])


@pytest.mark.parametrize("convert", [lambda path: path, to_pir], ids=["legacy", "pir"])
def test_only_the_chosen_passes_run(legacy, convert):
    path, folding = convert(legacy), "constant_folding_pass"

    def ran(*passes, **options):
        session = PaddleSession(path, *passes, **options)
        assert [array.tolist() for array in session.run(X).values()] == [[[1.0, 0.0]]]
        return [name for name in session.ran if "shadow" not in name]

    assert ran() == []
    assert ran([folding]) == [folding]
    assert set(ran(None)) - set(ran(None, without=[folding])) == {folding}
    assert "onednn_placement_pass" in set(ran(None, onednn=True)) - set(ran(None))


def test_a_failure_is_one_line(tmp_path):
    with pytest.raises(PaddleError, match=r"^[^\n]*absent\.pdmodel[^\n]*$"):
        PaddleSession(tmp_path / "absent.pdmodel")
