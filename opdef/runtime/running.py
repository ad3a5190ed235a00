"""Running and timing a model in one call."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from opdef.errors import InputError, UnsupportedError
from opdef.graph import Model, Node, load
from opdef.graph.dialect import dialect_of
from opdef.graph.meta import Array
from opdef.registry import current_registry
from opdef.runtime.dispatch import registered_kernels
from opdef.runtime.engine import MAX_ITERATIONS, Engine, Session, choose_engine, find_engine

# Each model's last session, with all that went into it. Loading a graph can take longer than running it.
_LAST: WeakKeyDictionary[Model, tuple[list[object], Session]] = WeakKeyDictionary()


def run(
    model: Model,
    inputs: Mapping[str, Any] | None = None,
    *,
    device: str = "cpu",
    max_iterations: int = MAX_ITERATIONS,
    values: Iterable[str] = (),
    engine: str | None = None,
    provider: str | None = None,
) -> dict[str, Array]:
    """The model's outputs by name, followed by the root graph's values that `values` names.

    `engine` is "opdef", "onnxruntime" or "paddle". By default it is opdef's own, unless that lacks a kernel
    and another is installed, or a `provider` is given.

    Raises InputError for inputs that don't fit, or once the loops have made `max_iterations` turns in all,
    and UnsupportedError naming every op that cannot be run.
    """
    if not isinstance(model, Model):
        raise InputError(f"run takes a Model, such as opdef.load gives; not a {type(model).__name__}")
    values = tuple(values)
    options = (device, max_iterations, values, engine, provider)
    state = [options, current_registry(), registered_kernels(), *_contents(model)]
    earlier, session = _LAST.get(model, (None, None))
    if session is None or not _is_same(earlier, state):
        with engine_for_run(model, engine, device=device, provider=provider) as chosen:
            # The session gets a twin of the Model object, or it would keep its own key alive.
            session = chosen.load(replace(model), values=values, max_iterations=max_iterations)
        _LAST[model] = state, session
    return session.run(inputs or {})


@contextmanager
def engine_for_run(model: Model, name: str | None, **options: Any) -> Iterator[Engine]:
    """The engine for `run`, to load the model inside the block. `options` are the fields of `Engine`.

    If it only stands in for the default engine and fails too, the error says what the default one lacks.
    """
    chosen = choose_engine(model, name=name, timeout=float("inf"), **options)
    try:
        yield chosen
    except InputError as error:
        default = find_engine(dialect_of(model))
        if name or chosen.provider or chosen.name == default.name:
            raise
        try:
            default.load(model).close()
        except UnsupportedError as lacking:
            cause = str(error).removeprefix(f"{model.path}: ")
            message = f"{lacking}; the {chosen.name} engine cannot run it either: {cause}"
            raise UnsupportedError(message) from None
        raise


def latency(
    source: Model | Path,
    inputs: Mapping[str, Any],
    *,
    engine: str | None = None,
    seconds: float = 1.0,
    **options: Any,
) -> float:
    """The median seconds of one run, in the engine that such models ship on and under its default settings.

    It measures for about `seconds`. Where that engine is not installed, opdef's own is timed.
    `options` are the fields of `Engine`.
    """
    model = source if isinstance(source, Model) else load(source)
    dialect = dialect_of(model)
    options.setdefault("isolated", True)
    chosen = find_engine(dialect, engine or dialect.oracle, **options)
    if engine is None and not chosen.is_installed():
        chosen = find_engine(dialect, **options)
    with chosen.configured(optimize=chosen.has_passes).load(model, from_file=model is not source) as session:
        return session.latency(inputs, seconds=seconds)


def has_kernel(node: Node, model: Model) -> bool | None:
    """Whether the engine that such models ship on runs this node at its dtypes. None if it cannot tell."""
    dialect = dialect_of(model)
    try:
        return find_engine(dialect, dialect.oracle, isolated=True, threads=1).has_kernel(node, model)
    except UnsupportedError:  # no child process can be started
        return None


def _is_same(earlier: object, state: object) -> bool:
    try:
        return earlier == state
    except ValueError:  # two different arrays, as attributes, have no truth value for ==
        return False


def _contents(model: Model) -> list[object]:
    """All that an edit of the model could change."""
    contents: list[object] = [model.path, model.origin, dict(model.versions), *model.output_names]
    for graph in model.graph.graphs():
        contents += [(value, value.name, value.meta) for value in graph.inputs]
        contents += [graph.outputs, *((value, value.weight, value.overridable) for value in graph.weights)]
        for node in graph:
            attrs = {
                name: value.copy() if type(value) is list else value for name, value in node.attrs.items()
            }
            names = [value.name for value in node.output_values]
            slots = dict(node.inputs), dict(node.outputs), dict(node.blocks)
            contents.append((node, node.domain, node.type, node.version, slots, names, attrs))
    return contents
