"""The bodies of a model's local functions, with the input types that all of their calls agree on."""

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from graphlib import CycleError, TopologicalSorter

from opdef.graph import MetaTensor, Model, Node, Value
from opdef.infermeta.dims import join


def bodies(model: Model) -> Iterator[tuple[Model, dict[Value, MetaTensor]]]:
    """Each body with its inputs' types, after the bodies that call it, which by then have been inferred."""
    if not model.functions:
        return
    calls: dict[Model, list[Node]] = defaultdict(list)
    callers: dict[Model, list[Model]] = defaultdict(list)
    for caller in (model, *model.functions.values()):
        for node in map(caller.as_written, caller.graph.walk()):
            if body := model.callee(node):
                calls[body].append(node)
                callers[body].append(caller)
    try:
        order = list(TopologicalSorter(callers).static_order())
    except CycleError:
        return  # no engine loads such a model
    for body in filter(calls.__contains__, order):
        columns = [[node.inputs.get(str(at)) for node in calls[body]] for at in range(len(body.graph.inputs))]
        # A rule would take an input that some call leaves out for a tensor.
        if all(map(all, columns)):
            metas = (
                reduce(join, (_unnamed(given[0].meta) for given in column if given)) for column in columns
            )
            yield body, dict(zip(body.graph.inputs, metas, strict=True))


def _unnamed(meta: MetaTensor) -> MetaTensor:
    return MetaTensor(
        meta.shape and [dim if isinstance(dim, int) else None for dim in meta.shape], meta.dtype
    )
