"""The choice of back end, and Numba under threads, forks and a read-only install."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opdef.errors import InputError
from opdef.nn import functional as F
from opdef.nn import use_backend
from support.backends import assert_same

PRELUDE = """
import os, sys, threading
import numpy as np
from opdef.nn import functional as F, use_backend
big = np.arange(2**22, dtype=np.float32).reshape(1, 4, 1024, 1024)
def works():
    return np.array_equal(F.pixel_unshuffle(big, 2)[0, 1], big[0, 0, ::2, 1::2])
"""


def run(code, **variables):
    environment = {**os.environ, "OPDEF_BACKEND": "", **variables}
    subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(code)], env=environment, check=True, timeout=120
    )


@pytest.fixture
def numba():
    return pytest.importorskip("numba", reason="needs the `fast` extra")


def test_numba_loads_once_it_pays_and_survives_a_fork_and_the_main_threads_end(numba):
    run(
        """
        F.fractional_max_pool2d(big[..., :64, :64], 40, return_mask=True)
        with use_backend("numpy"):
            assert works()
        assert "numba" not in sys.modules
        assert works() and "numba" in sys.modules and threading.active_count() == 2
        if hasattr(os, "fork"):
            if not (child := os.fork()):
                os._exit(0 if works() else 1)
            assert os.waitpid(child, 0)[1] == 0
        def late():
            threading.main_thread().join()
            os._exit(0 if works() else 1)
        threading.excepthook = lambda error: os._exit(1)
        threading.Thread(target=late).start()
        """,
        NUMBA_NUM_THREADS="2",
    )


def test_without_numba_numpy_serves_unless_numba_is_demanded():
    run(
        """
        sys.modules["numba"] = None
        assert works()
        os.environ["OPDEF_BACKEND"] = "numba"
        try:
            works()
        except ImportError as error:
            sys.exit("pip install numba" not in str(error))
        sys.exit(1)
        """
    )


def test_numba_runs_where_it_cannot_write_its_cache(numba, monkeypatch):
    from numba.core import caching

    from opdef.kernels.cpu import engine, gradient

    def refuse(locator):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    out = np.empty((1, 2, 1))
    engine.kernel(gradient._add_in_place.__wrapped__)(0, 1, np.ones((1, 2, 1), int), np.ones((1, 2, 1)), out)
    assert out.ravel().tolist() == [0, 2]


def test_several_threads_share_the_pool(numba):
    x = np.random.default_rng(0).random((1, 5, 400, 400), np.float32)

    def both_ways(backend):
        with use_backend(backend, threads=3):
            out, mask = F.fractional_max_pool2d(x, 283, 2, None, True, rule="torch", seed=1)
            return out, mask, F.fractional_max_pool2d_grad(x, mask, out), F.pixel_unshuffle(x, 8)

    with ThreadPoolExecutor(4) as callers:
        expected, *runs = callers.map(both_ways, ["numpy", "numba", "numba", "numba"])
    for results in runs:
        for result, wanted in zip(results, expected, strict=True):
            assert_same(result, wanted)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_an_unseeded_child_does_not_repeat_its_parents_draws():
    run(
        """
        from opdef.kernels.randomness import generator
        state = generator().bit_generator.state
        if not (child := os.fork()):
            os._exit(generator().bit_generator.state == state)
        assert os.waitpid(child, 0)[1] == 0
        """
    )


def test_bad_choices_are_named(monkeypatch):
    with pytest.raises(InputError, match="but got 'cuda'"), use_backend("cuda"):
        pass
    with (
        pytest.raises(InputError, match="threads must be a positive integer, but got 0"),
        use_backend(threads=0),
    ):
        pass
    monkeypatch.setenv("OPDEF_BACKEND", "fast")
    with pytest.raises(InputError, match="OPDEF_BACKEND must be one of auto, numpy, numba, but got 'fast'"):
        F.pixel_unshuffle(np.zeros((1, 1, 2, 2)), 2)
