"""One of the two models that are compared, with what is worked out once about it."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from opdef.errors import InputError, UnsupportedError
from opdef.graph import Model, load
from opdef.graph.meta import Array
from opdef.graph.summary import weight_bytes
from opdef.infermeta import infer_model
from opdef.infermeta.sizes import Sizes

if TYPE_CHECKING:
    from opdef.graph.io import Source

# Models take turns in memory once their weights together are past this many bytes.
MAX_OPEN_BYTES = 48 << 20


class Side:
    """`file` holds the model, and is what an engine is given. Messages call it `name`, if it has one."""

    def __init__(self, model: Model, file: Path | None = None, name: str | None = None) -> None:
        self.declared, self.file, self.name = model, file, name

    @classmethod
    def of(cls, source: Side | Model | Source) -> Side:
        if isinstance(source, Side | Model):
            return source if isinstance(source, Side) else cls(source)
        model = load(source)
        return cls(model, model.path)

    @cached_property
    def model(self) -> Model:
        """A copy to analyse, with local functions inlined."""
        try:
            return self.declared.copy().inlined()
        except UnsupportedError:
            return self.declared.copy()

    @cached_property
    def inferred(self) -> Model:
        """`model`, once its values have their shapes and dtypes."""
        with suppress(InputError):  # the engine judges an ill-formed model, and says more about it
            infer_model(self.model)
        return self.model

    @cached_property
    def settled(self) -> set[str]:
        """The small tensors of integers or truth values that are the same in every run."""
        sizes = Sizes(self.inferred)
        known = ((value.name, sizes[value].values) for value in self.model.graph.values())
        return {
            name for name, held in known if held is not None and all(isinstance(one, int) for one in held)
        }

    @property
    def defaults(self) -> dict[str, Array]:
        """The data of the inputs that a run may leave out."""
        return {value.name: value.weight.array for value in self.model.graph.inputs if value.weight}

    @cached_property
    def weight_bytes(self) -> int:
        return weight_bytes(self.declared)

    @property
    def is_heavy(self) -> bool:
        return 2 * self.weight_bytes > MAX_OPEN_BYTES
