"""The kernels that quantised models and detectors need, against Paddle."""

import sys
from itertools import product

import numpy as np
import pytest

import opdef
from opdef.errors import OpdefError
from support import cuda_shim
from support.op_cases import BOTH, case, f32, i32
from support.paddle_models import legacy_model, to_pir
from support.paddle_oracle import run_in_paddle

RNG = np.random.default_rng(0)
IMAGES = RNG.standard_normal((3, 2, 9, 11)).astype("float32")
# Inside, beyond each edge, thinner than a pixel, on halves, and wholly outside.
BOXES = np.float32(
    [
        [1, 2, 7, 8],
        [-4, -3, 5, 4],
        [6, 5, 25, 30],
        [3.2, 3.1, 3.4, 3.6],
        [0.5, 2.5, 8.5, 6.5],
        [40, 40, 50, 60],
    ]
)


def quantisation():
    x = np.concatenate([RNG.standard_normal(15) * 2, [0.5, -0.5, 1.5, 2.5, -2.5, 0, 300, -300, 127]])
    x = x.astype("float32").reshape(2, 3, 4)
    scales = [(-1, f32(127)), (-1, f32(1.7)), (-1, f32(0)), (0, f32(2, 0.3)), (1, f32(1, 127, 0.5))]
    for (axis, scale), qmax, round_type, observer in product(scales, (127, 7), (0, 1), BOTH):
        attrs = {"quant_axis": axis, "qmax": qmax, "round_type": round_type, "only_observer": observer}
        operands = {"Scale": scale, "ZeroPoint": np.full_like(scale, 3)}
        yield case("quantize_linear", {"X": x, **operands}, "Y", qmin=-3, bit_length=6, **attrs)
        for levels in (x, x.clip(-128, 127).astype("int8")):
            yield case("dequantize_linear", {"X": levels, **operands}, "Y", qmin=-3, bit_length=6, **attrs)


def regions():
    for dtype, (height, width), scale in product(
        ("float32", "float64"), ((1, 1), (2, 3), (7, 7)), (1.0, 0.25)
    ):
        operands = {"X": IMAGES.astype(dtype), "ROIs": BOXES.astype(dtype), "RoisNum": i32(4, 0, 2)}
        attrs = {"pooled_height": height, "pooled_width": width, "spatial_scale": scale}
        yield case("roi_pool", operands, "Out Argmax", **attrs)
        for ratio, aligned in product((-1, 2), BOTH):
            yield case("roi_align", operands, sampling_ratio=ratio, aligned=aligned, **attrs)
    yield case("roi_align", {"X": IMAGES, "ROIs": BOXES[:0], "RoisNum": i32(0, 0, 0)})


def model_of(folder, cases):
    ops, inputs, origins = [], {}, {}
    for index, one in enumerate(cases):
        spec, arrays, outputs = one.spec(f"c{index}_")
        ops.append(spec)
        inputs |= arrays
        origins |= dict.fromkeys(outputs, one)
    return legacy_model(folder, ops, inputs, outputs=list(origins)), inputs, list(origins.values())


@pytest.mark.parametrize("family", [quantisation, regions])
def test_kernels_match_paddle(tmp_path, monkeypatch, family):
    legacy, inputs, cases = model_of(tmp_path, family())
    expected = run_in_paddle(legacy, inputs).values()
    monkeypatch.setitem(sys.modules, "cupy", cuda_shim)
    for path, device in ((legacy, "cpu"), (to_pir(legacy), "cpu"), (legacy, "cuda")):
        results = opdef.run(opdef.load(path), inputs, engine="opdef", device=device).values()
        for ours, theirs, one in zip(results, expected, cases, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-5, 1e-5, err_msg=str(one), strict=True)


@pytest.mark.parametrize(
    ("one", "cause"),
    [
        (case("roi_align", {"X": IMAGES, "ROIs": BOXES, "RoisNum": i32(1, 1, 1)}), "share 6 boxes among 3"),
        (
            case("roi_align", {"X": IMAGES, "ROIs": BOXES * 1e9, "RoisNum": i32(6, 0, 0)}),
            "more than .* samples",
        ),
        (case("roi_pool", {"X": IMAGES, "ROIs": BOXES}), "no RoisNum"),
        (case("quantize_linear", {"X": IMAGES, "Scale": f32(1), "ZeroPoint": f32(0)}, "Y"), "1 values for 3"),
        (
            case("quantize_linear", {"X": f32(1), "Scale": f32(1), "ZeroPoint": f32(0)}, "Y", is_test=False),
            "only True is supported",
        ),
    ],
)
def test_what_they_cannot_run_is_named(tmp_path, one, cause):
    path, inputs, _ = model_of(tmp_path, [one])
    with pytest.raises(OpdefError, match=cause):
        opdef.run(opdef.load(path), inputs, engine="opdef")
