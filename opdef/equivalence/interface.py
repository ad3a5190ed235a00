"""Whether a caller of the first model can call the second in the same way."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from opdef.difftest.compare import compare
from opdef.difftest.noise import NUDGE
from opdef.equivalence.walks import named_outputs, named_results, upstream
from opdef.errors import InputError
from opdef.graph import MetaTensor, Model, Value
from opdef.graph.dialect import dialect_of
from opdef.graph.ir import reads
from opdef.infermeta.sizes import Sizes
from opdef.registry.text import first_few


class Change(NamedTuple):
    # A "narrower" interface serves some of the old calls, and a new "precision" serves them after a cast.
    kind: Literal["broken", "narrower", "precision"]
    message: str
    narrowing: str = ""  # the same, as a condition


def changes(before: Model, after: Model) -> list[Change]:
    """The worst first."""
    found = [*_inputs(before, after), *_outputs(before, after)]
    return sorted(found, key=lambda change: change.kind != "broken")


def _inputs(before: Model, after: Model) -> Iterator[Change]:
    olds, news = ({value.name: value for value in model.graph.inputs} for model in (before, after))
    lost = [value for name, value in olds.items() if name not in news]
    needed = _read_by(before, after.output_names) if lost else set()
    frozen = _named([value.name for value in lost if value.overridable]) + " frozen"
    for value in lost:
        message = f"the second has lost the input '{value.name}'"
        if value.overridable:
            yield Change("narrower", message, frozen)
        else:
            yield Change("broken" if value in needed else "narrower", message, f"'{value.name}' is not read")
    yield from (Change("broken", f"the second has gained the input '{n}'") for n in news if n not in olds)
    required = {name for name, value in olds.items() if name in news and not value.overridable}
    if [name for name in olds if name in required] != [name for name in news if name in required]:
        yield Change("broken", "the inputs are in another order")
    tied: dict[str, Any] = {}  # for each name of a size in the second, what the first has there
    for name in [name for name in olds if name in news]:
        old, new = olds[name].meta, news[name].meta
        message = f"input '{name}' is {new}, not {old}"
        pairs = list(zip(old.shape or (), new.shape or (), strict=False))
        fixed = any(isinstance(now, int) and not isinstance(was, int) for was, now in pairs)
        joined = [
            tied.setdefault(now, was or (name, axis)) != (was or (name, axis))
            for axis, (was, now) in enumerate(pairs)
            if isinstance(now, str) and not isinstance(was, int)
        ]
        if old.conflicts(new):
            yield Change("precision" if _only_precision(old, new) else "broken", message)
        if fixed or any(joined) or (old.shape is None and new.shape is not None):
            yield Change("narrower", message, f"'{name}' is {new}")
        if (default := olds[name].weight) and not _same_default(default, news[name].weight):
            kept = news[name].weight is not None and _only_precision(old, new)
            yield Change("precision" if kept else "broken", f"input '{name}' has another default")


def _same_default(old: Any, new: Any) -> bool:
    if new is None or old is new or old.digest == new.digest:
        return new is not None
    return not compare(old.array, new.array).absolute


def _outputs(before: Model, after: Model) -> Iterator[Change]:
    olds, news = (dict(zip(m.output_names, m.declared_outputs(), strict=True)) for m in (before, after))
    inner = named_results(before) if news.keys() - olds.keys() else {}
    kept = f"only {_named(list(news))} kept"
    is_part = bool(news) and all(name in olds or name in inner for name in news)
    for verb, names, others in (("lost", olds, news), ("gained", news, olds)):
        for name in [name for name in names if name not in others]:
            yield Change(
                "narrower" if is_part else "broken", f"the second has {verb} the output '{name}'", kept
            )
    if olds.keys() == news.keys() and before.output_names != after.output_names:
        yield Change("broken", "the outputs are in another order")
    for name in [name for name in olds if name in news]:
        old, new = olds[name], news[name]
        if MetaTensor(None, old.dtype).conflicts(new):
            kind: Any = "precision" if _only_precision(MetaTensor(None, old.dtype), new) else "broken"
            yield Change(kind, f"output '{name}' is {new}, not {old}")


def _named(names: list[str]) -> str:
    """The subject of a sentence, with its verb."""
    listed = first_few([f"'{name}'" for name in names], 3)
    return f"{listed} {'is' if len(names) == 1 else 'are'}"


def _only_precision(old: MetaTensor, new: MetaTensor) -> bool:
    are_floats = all(meta.dtype is not None and meta.dtype.name in NUDGE for meta in (old, new))
    return are_floats and old.dtype != new.dtype and not MetaTensor(old.shape).conflicts(new)


def _read_by(model: Model, outputs: list[str]) -> set[Value]:
    named = named_results(model)
    kept = [named[name] for name in outputs if name in named]
    return {*kept, *(value for node in upstream(kept) for value in reads(node))}


def narrowed(before: Model, after: Model) -> Model:
    """The first model, cut down to the second's narrower interface."""
    model, news = before.copy(), {value.name: value for value in after.graph.inputs}
    graph, named = model.graph, named_results(model)
    if model.output_names != after.output_names:
        graph.outputs, model.output_names = [named[n] for n in after.output_names], list(after.output_names)
        live = upstream(graph.outputs)
        for node in reversed(list(graph)):
            if node not in live and not (node.op and node.op.side_effects):
                graph.remove(node)
    for value in graph.inputs:
        if value.name in news and (shape := news[value.name].meta.shape) is not None:
            dialect_of(model).fix_input(value, MetaTensor(shape, value.meta.dtype).refined(value.meta))
        elif value.name not in news and value.weight:
            value.overridable, value.meta = False, MetaTensor.of(value.weight.array)
    graph.inputs = [value for value in graph.inputs if value.name in news]
    return model


def still_dynamic(dims: dict[str, list[int]], wide: Model, narrow: Model) -> dict[str, list[int]]:
    """The sizes that were asked for, without those that narrowing has fixed at that value."""
    dims, shapes = dict(dims), {value.name: value.meta.shape for value in narrow.graph.inputs}
    for value in wide.graph.inputs:
        pairs = zip(value.meta.shape or (), shapes.get(value.name) or (), strict=False)
        for axis, (was, now) in enumerate(pairs):
            name = was or f"{value.name}.{axis}"
            if isinstance(name, str) and isinstance(now, int) and set(dims.pop(name, ())) - {now}:
                raise InputError(f"the second model fixes size {name!r} at {now}, so no other can be run")
    return dims


def new_promises(before: Model, after: Model) -> dict[str, MetaTensor]:
    """The outputs for which the second declares a rank or a size that the first does not."""
    olds = dict(zip(before.output_names, before.declared_outputs(), strict=True))
    promises = {}
    for name, new in zip(after.output_names, after.declared_outputs(), strict=True):
        was = olds[name].shape if olds[name].rank == new.rank else None
        dims = zip(was or (), new.shape or (), strict=True) if was is not None else ()
        if new.shape is not None and (was is None or any(isinstance(b, int) and a != b for a, b in dims)):
            promises[name] = new
    return promises


def are_kept(promises: Mapping[str, MetaTensor], model: Model) -> bool:
    """Whether the model's symbolic shapes show that these declarations hold at every size."""
    sizes, named = Sizes(model), named_outputs(model)
    for name, declared in promises.items():
        shape = sizes[named[name]].shape
        if shape is None or len(shape) != declared.rank:
            return False
        pairs = zip(declared.shape or (), shape, strict=True)
        if any(isinstance(dim, int) and dim != size for dim, size in pairs):
            return False
    return True


def broken_promise(promises: Mapping[str, MetaTensor], outputs: Mapping[str, Any]) -> tuple[str, str] | None:
    """The first output that does not have its declared shape, and a message."""
    for name, declared in promises.items():
        output = outputs.get(name)
        if isinstance(output, np.ndarray) and MetaTensor(output.shape).conflicts(declared):
            return name, f"the second declares output '{name}' as {declared}, but it is {list(output.shape)}"
    return None
