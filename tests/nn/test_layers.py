import copy

import numpy as np
import pytest

from opdef import nn
from opdef.nn import functional as F
from support.backends import assert_same

X = np.random.default_rng(0).normal(size=(1, 4, 12, 12))


def test_layers_call_their_functions():
    out, mask = nn.FractionalMaxPool2D(5, 2, 0.3, True)(X)
    assert_same(out, F.fractional_max_pool2d(X, 5, 2, 0.3))
    assert_same(np.take_along_axis(X.reshape(1, 4, 1, -1), mask, 3), out)
    options = {"output_ratio": 0.5, "kernel_size": 2, "random_samples": [[[0.1, 0.5, 0.9]]]}
    assert_same(
        nn.FractionalMaxPool3D(**options).forward(X[None]), F.fractional_max_pool3d(X[None], **options)
    )
    assert_same(nn.PixelUnshuffle(2, "NHWC")(X), F.pixel_unshuffle(X, 2, "NHWC"))
    assert_same(nn.PixelShuffle(2)(X), F.pixel_shuffle(X, 2))


def test_a_seeded_layer_draws_anew_on_each_call_and_repeats_as_a_whole():
    layer = nn.FractionalMaxPool2D(7, seed=5)
    runs = [[twin(X).tobytes() for _ in range(8)] for twin in (copy.deepcopy(layer), layer)]
    assert runs[0] == runs[1] and len(set(runs[0])) > 1


@pytest.mark.parametrize(
    ("layer", "text"),
    [
        (nn.FractionalMaxPool2D(3), "output_size=3, return_mask=False"),
        (
            nn.FractionalMaxPool3D([2, 3, 3], 2, 0.5),
            "output_size=[2, 3, 3], return_mask=False, kernel_size=2, random_u=0.5",
        ),
        (
            nn.FractionalMaxPool2D(output_ratio=0.5, rule="ceil"),
            "output_ratio=0.5, return_mask=False, rule=ceil",
        ),
        (nn.PixelUnshuffle(2), "downscale_factor=2"),
        (nn.PixelUnshuffle(2, "NHWC", "stem"), "downscale_factor=2, data_format=NHWC, name=stem"),
        (nn.PixelShuffle(3), "upscale_factor=3"),
    ],
)
def test_repr(layer, text):
    assert layer.extra_repr() == text and repr(layer) == f"{type(layer).__name__}({text})"


@pytest.mark.parametrize(
    ("layer", "arguments", "name"),
    [
        (nn.PixelUnshuffle, (3.33,), "downscale_factor"),
        (nn.PixelUnshuffle, (-1,), "downscale_factor"),
        (nn.PixelUnshuffle, (3, "MEOW"), "data_format"),
        (nn.PixelShuffle, (0,), "upscale_factor"),
        (nn.FractionalMaxPool2D, (0,), "output_size"),
        (nn.FractionalMaxPool3D, (2, (2, 2)), "kernel_size"),
        (nn.FractionalMaxPool3D, (2, None, 1.0), "random_u"),
    ],
)
def test_bad_arguments_are_refused_when_the_layer_is_made(layer, arguments, name):
    with pytest.raises(ValueError, match=name):
        layer(*arguments)


def test_the_layers_also_have_pytorchs_spelling():
    assert nn.FractionalMaxPool2d(2, random_u=0.3)(np.ones((1, 1, 4, 4))).shape == (1, 1, 2, 2)
    assert nn.FractionalMaxPool3d(2, random_u=0.3)(np.ones((1, 1, 4, 4, 4))).shape == (1, 1, 2, 2, 2)
