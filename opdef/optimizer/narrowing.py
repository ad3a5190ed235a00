"""Narrowing a model's interface before it is optimised: fixed sizes, frozen weights and fewer outputs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from numbers import Integral
from typing import Any

from opdef.errors import InputError, OpdefError
from opdef.graph import MetaTensor, Model, Value
from opdef.graph.dialect import dialect_of
from opdef.graph.ir import reads
from opdef.infermeta import infer_model, infer_node
from opdef.infermeta.dims import unknown
from opdef.infermeta.size_names import contradicted, forget, size_names
from opdef.infermeta.sizes import Sizes
from opdef.infermeta.support import sizes_are_hints
from opdef.registry.text import did_you_mean
from opdef.runtime.errors import Aborted

MAX_CHOICES = 20
# How many sets of inputs may show that a model runs, and what each may take.
TRIALS, TRIAL_SECONDS, TRIAL_BYTES = 3, 5.0, 1 << 30


def with_fixed_sizes(model: Model, shapes: Mapping[str, Sequence[int]], dims: Mapping[str, int]) -> Model:
    """A size that `shapes` fixes is fixed in the other inputs that have its name too."""
    model = model.copy()
    inputs = {value.name: value for value in model.graph.inputs}
    implied: dict[str, set[int]] = defaultdict(set)
    for name, shape in shapes.items():
        if name not in inputs:
            raise _unknown(model, "input", name, inputs)
        if inputs[name].meta.dtype is None:
            raise InputError(f"{_place(model)}input {name!r} is not a tensor, so it has no shape to fix")
        for dim, size in _checked(model, inputs[name], shape, dims):
            implied[dim].add(size)
    for name, size in dims.items():
        if name not in size_names(model):
            advice = "" if size_names(model) else "; use --set-shape"
            raise _unknown(model, "named size", name, size_names(model), advice)
        if not _is_size(size):
            raise InputError(f"the size {name!r} must be a whole number, 0 or more, not {size!r}")
    sizes: dict[Any, int] = {dim: min(found) for dim, found in implied.items() if len(found) == 1}
    sizes |= dims
    for name, value in inputs.items():
        declared = value.meta.shape
        fixed = shapes.get(name, declared and [sizes.get(dim, dim) for dim in declared])
        if fixed is not None and (name in shapes or tuple(fixed) != declared):
            dialect_of(model).fix_input(value, MetaTensor(tuple(fixed), value.meta.dtype))
    return model


def without_example_sizes(model: Model) -> Model:
    """Some files declare input sizes that callers need not keep to, so other sizes narrow nothing away."""
    if not any(map(sizes_are_hints, model.graph.inputs)):
        return model
    model = model.copy()
    for value in filter(sizes_are_hints, model.graph.inputs):
        value.meta = MetaTensor(unknown(value.meta.rank), value.meta.dtype)
    return model


def _checked(
    model: Model, value: Value, shape: Sequence[int], dims: Mapping[str, int]
) -> list[tuple[str, int]]:
    """The named sizes that this shape fixes."""
    if not isinstance(shape, Sequence) or not all(map(_is_size, shape)):
        raise InputError(f"the shape of {value.name!r} must list whole numbers, 0 or more, not {shape!r}")
    declared = value.meta.shape
    if declared is None:
        return []
    wanted = [None if sizes_are_hints(value) else dims.get(str(dim), dim) for dim in declared]
    if MetaTensor(wanted).conflicts(MetaTensor(tuple(shape))):
        shown = MetaTensor(wanted, value.meta.dtype)
        raise InputError(
            f"{_place(model)}the shape {list(shape)} does not fit input {value.name!r}, which is {shown}"
        )
    return [(dim, size) for dim, size in zip(declared, shape, strict=True) if isinstance(dim, str)]


def _is_size(size: object) -> bool:
    return isinstance(size, Integral) and 0 <= int(size) < 1 << 63


def fix_output_sizes(model: Model) -> None:
    """Note the outputs' sizes that only symbolic shapes show to be fixed, as behind a computed Reshape."""
    sizes = Sizes(model)
    for value in model.graph.outputs:
        if value.meta.size is None and (shape := sizes[value].shape) is not None:
            known = MetaTensor([size if isinstance(size, int) else None for size in shape], value.meta.dtype)
            if not known.conflicts(value.meta):
                value.meta = value.meta.refined(known)


def check_sizes_fit(original: Model, narrowed: Model) -> None:
    """Raise InputError at the first node that the fixed sizes make ill-formed. Some show only once folded."""
    if (fault := _first_fault(narrowed)) and not _first_fault(original):
        raise _cannot_take(narrowed, fault)


def check_sizes_run(original: Model, narrowed: Model) -> None:
    """Raise InputError if the engine runs the model at other sizes, but not at the only ones that are left.

    Shapes alone do not show an index past the end, as when a mask is shorter than the cache and the tokens.
    """
    if any(value.meta.size is None for value in narrowed.graph.inputs):
        return
    try:
        fault = _engine_fault(narrowed)
        if fault is None or _engine_fault(original):
            return
    except OpdefError:  # a missing kernel, or a lack of time or memory, says nothing about the sizes
        return
    raise _cannot_take(narrowed, f"{fault}; if it runs on real inputs, give them with --inputs")


def _engine_fault(model: Model) -> str | None:
    """Why the first set of generated inputs fails, if they all do."""
    from opdef.difftest.inputs import InputGenerator
    from opdef.runtime.engine import find_engine

    dialect, faults = dialect_of(model), []
    engine = find_engine(dialect, dialect.oracle, isolated=True, timeout=TRIAL_SECONDS, memory=TRIAL_BYTES)
    with engine.load(model) as session:
        for inputs in islice(InputGenerator(model).sets(), TRIALS):
            try:
                session.run(inputs.arrays)
                return None
            except Aborted:
                raise
            except InputError as error:
                faults.append(str(error).removeprefix(_place(model)))
    return faults[0] if faults else None


def _cannot_take(model: Model, fault: str) -> InputError:
    inputs = ", ".join(f"{value.name} {value.meta}" for value in model.graph.inputs[:MAX_CHOICES])
    return InputError(f"{_place(model)}the model cannot take {inputs}: {fault}")


def _first_fault(model: Model) -> str | None:
    model = model.copy()
    infer_model(model)
    for node in model.graph:
        try:
            infer_node(node, model)
        except InputError as error:
            place = f"{node.type} {node.label!r}: "
            return place + str(error).removeprefix(place)
    return None


def frozen(model: Model) -> Model:
    """The weights that the file also lists as inputs become constants."""
    model = model.copy()
    for value in model.graph.inputs:
        if value.overridable and value.weight:
            value.overridable, value.meta = False, MetaTensor.of(value.weight.array)
    model.graph.inputs = [value for value in model.graph.inputs if value.weight is None]
    return model


def cut(model: Model, names: str | Sequence[str]) -> Model:
    """The model with these tensors as its outputs, and without the nodes and inputs that they don't need."""
    model = model.copy()
    infer_model(model)
    graph = model.graph
    known = {value.name: value for node in graph for value in node.output_values}
    known |= dict(zip(model.output_names, graph.outputs, strict=True))
    if isinstance(names, str):
        names = [names] if names in known else [name.strip() for name in names.split(",") if name.strip()]
    if not names:
        raise InputError(f"no output is named; the outputs are {', '.join(model.output_names)}")
    for name in names:
        if name not in known:
            advice = did_you_mean(name, known) or "; a tensor inside the graph may be named too"
            raise _unknown(model, "output", name, model.output_names, advice)
    model.output_names = list(dict.fromkeys(names))
    graph.outputs = [known[name] for name in model.output_names]
    needed = set(graph.outputs)
    for node in reversed(list(graph)):
        if any(value in needed or value.pinned for value in node.output_values):
            needed.update(reads(node))
        else:
            graph.remove(node)
    graph.inputs = [value for value in graph.inputs if value in needed]
    graph.weights = {value: None for value in graph.weights if value in needed or not value.overridable}
    return model


def without_broken_names(model: Model, input_sets: Iterable[Mapping[str, Any]]) -> tuple[Model, list[str]]:
    """The model less each size name that stands for two sizes in one set of inputs, and a note on each."""
    if broken := contradicted(model, input_sets):
        model = model.copy()
        forget(model, broken)
    return model, [
        f"the given inputs have different sizes named {name!r}, so that name was dropped" for name in broken
    ]


def _unknown(model: Model, kind: str, name: str, choices: Iterable[str], advice: str = "") -> InputError:
    known = list(choices)
    listed = ", ".join(known[:MAX_CHOICES]) + (", ..." if len(known) > MAX_CHOICES else "")
    return InputError(f"{_place(model)}there is no {kind} {name!r}; it has {listed or 'none'}{advice}")


def _place(model: Model) -> str:
    return f"{model.path}: " if model.path else ""
