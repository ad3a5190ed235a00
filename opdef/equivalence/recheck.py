"""Asking cheaply whether another model shows a fault that `verify` has found, so as to blame a rewrite."""

from collections.abc import Callable

from opdef.equivalence.results import Verification
from opdef.equivalence.side import Side
from opdef.equivalence.verification import verify
from opdef.graph import Model


def rechecker(before: Model | Side, found: Verification) -> Callable[[Model], bool]:
    """A function that tells whether a model differs from `before` on the inputs of `found`.

    It generates no inputs and tests no region, so it costs about one proof and one run of each model.
    """
    side = Side.of(before)

    def differs(model: Model) -> bool:
        only = found.inputs is not None
        result = verify(side, model, found.inputs, only_inputs=only, allow_narrowing=bool(found.narrowed))
        return result.status == "differ"

    return differs
