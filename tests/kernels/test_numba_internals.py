"""The parts of Numba that `kernels/cpu` uses and Numba does not promise to keep.

`benchmarks/numba_internals.py` measures what each gains. If a test here fails, Numba has changed.
"""

import numpy as np
import pytest

numba = pytest.importorskip("numba", reason="needs the `fast` extra")


def first_element(function, what, **options):
    try:
        return numba.njit(function, **options)(np.float32([7, 8]))
    except Exception as error:
        pytest.fail(
            f"Numba {numba.__version__} has changed {what}; adapt kernels/cpu: {error}", pytrace=False
        )


def test_reference_counts_can_be_turned_off():
    assert first_element(lambda x: x[0], "its option _nrt", _nrt=False) == 7


def test_an_intrinsic_can_reach_an_arrays_memory():
    @numba.extending.intrinsic
    def load(_, array):
        def emit(context, builder, signature, values):
            assert (
                context.get_dummy_value() is not None and str(context.get_data_type(array.dtype)) == "float"
            )
            return builder.load(context.make_array(array)(context, builder, values[0]).data)

        return array.dtype(array), emit

    assert first_element(lambda x: load(x), "make_array, get_data_type or get_dummy_value") == 7
