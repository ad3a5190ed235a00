"""Layers: a function with its arguments bound, and checked as far as they can be without an input."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from numpy.typing import ArrayLike

from opdef.graph.meta import UNKNOWN
from opdef.infermeta import fractional, unary
from opdef.infermeta.fractional import Ratios, Sizes
from opdef.kernels.arrays import Array
from opdef.kernels.randomness import Seed
from opdef.nn import arguments
from opdef.nn import functional as F


class Layer(ABC):
    @abstractmethod
    def forward(self, x: ArrayLike) -> Any: ...

    @abstractmethod
    def extra_repr(self) -> str:
        """The arguments, as `repr` shows them."""

    def __call__(self, x: ArrayLike) -> Any:
        return self.forward(x)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.extra_repr()})"

    def _listed(self, *always: str, **defaults: object) -> str:
        """The attributes named in `always`, then those that differ from their `defaults`."""
        changed = [name for name, default in defaults.items() if str(getattr(self, name)) != str(default)]
        return ", ".join(f"{name}={getattr(self, name)}" for name in (*always, *changed))


class _FractionalMaxPool(Layer):
    _axes: ClassVar[int]

    def __init__(
        self,
        output_size: Sizes = None,
        kernel_size: Sizes = None,
        random_u: float | None = None,
        return_mask: bool = False,
        name: str | None = None,
        *,
        output_ratio: Ratios = None,
        random_samples: ArrayLike | None = None,
        rule: str = "paddle",
        seed: Seed = None,
    ) -> None:
        fractional.fractional_max_pool(UNKNOWN, self._axes, output_size, kernel_size, random_u, output_ratio)
        self.rule = fractional.window_rule(
            rule, self._axes, kernel_size, random_u, random_samples is not None
        )
        self.output_size, self.output_ratio, self.kernel_size = output_size, output_ratio, kernel_size
        self.random_u, self.random_samples = random_u, random_samples
        self.return_mask, self.name = return_mask, name
        # A seeded layer still draws new windows on every call, from a generator of its own.
        self._generator = None if seed is None else arguments.generator(seed)

    def forward(self, x: ArrayLike) -> Any:
        pool = F.fractional_max_pool2d if self._axes == 2 else F.fractional_max_pool3d
        return pool(
            x,
            self.output_size,
            self.kernel_size,
            self.random_u,
            self.return_mask,
            output_ratio=self.output_ratio,
            random_samples=self.random_samples,
            rule=self.rule,
            seed=self._generator,
        )

    def extra_repr(self) -> str:
        size = "output_size" if self.output_ratio is None else "output_ratio"
        return self._listed(size, "return_mask", kernel_size=None, random_u=None, rule="paddle", name=None)


class FractionalMaxPool2D(_FractionalMaxPool):
    """`functional.fractional_max_pool2d` as a layer."""

    _axes = 2


class FractionalMaxPool3D(_FractionalMaxPool):
    """`functional.fractional_max_pool3d` as a layer."""

    _axes = 3


class PixelUnshuffle(Layer):
    """`functional.pixel_unshuffle` as a layer."""

    def __init__(self, downscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> None:
        unary.pixel_unshuffle(UNKNOWN, downscale_factor, data_format)
        self.downscale_factor, self.data_format, self.name = downscale_factor, data_format, name

    def forward(self, x: ArrayLike) -> Array:
        return F.pixel_unshuffle(x, self.downscale_factor, self.data_format)

    def extra_repr(self) -> str:
        return self._listed("downscale_factor", data_format="NCHW", name=None)


class PixelShuffle(Layer):
    """`functional.pixel_shuffle` as a layer."""

    def __init__(self, upscale_factor: int, data_format: str = "NCHW", name: str | None = None) -> None:
        unary.pixel_shuffle(UNKNOWN, upscale_factor, data_format)
        self.upscale_factor, self.data_format, self.name = upscale_factor, data_format, name

    def forward(self, x: ArrayLike) -> Array:
        return F.pixel_shuffle(x, self.upscale_factor, self.data_format)

    def extra_repr(self) -> str:
        return self._listed("upscale_factor", data_format="NCHW", name=None)
