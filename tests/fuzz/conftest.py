import pytest

from support.faulty_passes import LEAK


@pytest.fixture(scope="session")
def leak(tmp_path_factory):
    """A starting graph for the functions of `support.faulty_passes`."""
    path = tmp_path_factory.mktemp("start 图") / "leak.onnxtxt"
    path.write_text(LEAK)
    return path
