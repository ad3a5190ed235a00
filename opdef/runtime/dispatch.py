"""The table of kernels, and the check that each answers for every def item of its op."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from opdef.errors import InputError
from opdef.infermeta.binding import Function, signature
from opdef.registry import PADDLE, Op, current_registry

F = TypeVar("F", bound=Function)

# The parameter through which a kernel gets what InferMeta found for its first output.
OUT = "out"
# The one through which it gets the tensor array that a legacy op writes into without listing it as an input.
OVERWRITTEN = "overwritten"
# And the node's op version or opset, and the names of the outputs that the node has.
OP_VERSION, OUTPUT_SLOTS = "op_version", "output_slots"


class Kernel(NamedTuple):
    function: Function
    ignores: tuple[str, ...]
    only: tuple[tuple[str, Any], ...]
    infer: Function | None


BUILT_IN: dict[tuple[str, str], Kernel] = {}  # filled by importing each dialect's `ops`
_REGISTERED: dict[tuple[str, str], Kernel] = {}


def kernel(
    *types: str,
    domain: str = PADDLE,
    ignores: Iterable[str] = (),
    only: Mapping[str, Any] | None = None,
    infer: Function | None = None,
) -> Callable[[F], F]:
    """Register a function as the kernel of these ops, in place of any that they have.

    Its parameters are named after the op's def inputs and attributes, as they are spelt or in snake case.
    It returns an array, or a tuple in the order of the op's outputs. Each other def item must be in
    `ignores`, if it cannot change the result, or in `only`, with the one value that the kernel supports
    (None: absent). `infer` is an InferMeta function with parameters named likewise; by default, the op's own.

    Raises InputError naming each def item that is left out.
    """

    from opdef.infermeta.table import INFERMETA

    def register(function: F) -> F:
        names = (ignores,) if isinstance(ignores, str) else tuple(ignores)
        entries = {}
        for type_ in types:
            op = current_registry().op(domain, type_)
            if op is None:
                raise InputError(
                    f"op {type_!r} has no OpDef in domain {domain!r}; add its folder to the registry first"
                )
            own = infer or INFERMETA.get((domain, type_))
            entry = Kernel(function, names, tuple((only or {}).items()), own)
            if fault := mismatch(entry, at_version(op, None)):
                raise InputError(f"{type_}: {fault}")
            entries[domain, type_] = entry
        _REGISTERED.update(entries)
        return function

    return register


def built_in(types: str, ignores: str = "", **only: Any) -> Callable[[F], F]:
    """`kernel` for opdef's own Paddle ops, with names split at spaces. Each is checked on use, not here."""
    from opdef.infermeta.table import INFERMETA, qualified

    def register(function: F) -> F:
        for key in map(qualified, types.split()):
            BUILT_IN[key] = Kernel(function, tuple(ignores.split()), tuple(only.items()), INFERMETA.get(key))
        return function

    return register


def registered_kernels() -> Mapping[tuple[str, str], Kernel]:
    return dict(_REGISTERED)


def replace_registered(kernels: Mapping[tuple[str, str], Kernel]) -> None:
    """Make these the user's kernels, as a child process does with its host's."""
    _REGISTERED.clear()
    _REGISTERED.update(kernels)


def find_kernel(domain: str, type_: str) -> Kernel | None:
    return _REGISTERED.get((domain, type_)) or BUILT_IN.get((domain, type_))


@lru_cache(maxsize=4096)
def at_version(op: Op, version: int | None) -> Op:
    """The op with one schema: that of `version`, plus the items that later versions added.

    So one kernel serves every version. It gets that version's defaults, and the default of a later item.
    """
    if len(op.schemas) == 1:
        return op
    own = op.schema(version) or op.schemas[-1]
    covered = {name for kind, name in own.items if kind != "outputs"}
    later = {
        key: item._replace(optional=True)
        for key, item in op.schemas[-1].items.items()
        if key[1] not in covered and key[0] != "outputs"
    }
    schema = own._replace(since=0, items={**own.items, **later})
    return replace(op, schemas=(schema,), def_items=tuple(key for key in op.def_items if key in schema.items))


def mismatch(entry: Kernel, op: Op) -> str:
    """How the kernel's parameters differ from the op's def items; empty if they agree."""
    return _mismatch(entry.function, entry.infer, (*entry.ignores, *(name for name, _ in entry.only)), op)


@lru_cache(maxsize=4096)
def _mismatch(function: Function, infer: Function | None, listed: tuple[str, ...], op: Op) -> str:
    own = signature(function, op)
    parameters = own.parameters
    unmatched = [name for name in own.unmatched if name not in (OVERWRITTEN, OP_VERSION, OUTPUT_SLOTS)]
    if infer is not None:
        unmatched += signature(infer, op).unmatched
        if OUT in own.unmatched:
            # An attribute that only decides the result's shape or dtype reaches the kernel through `out`.
            unmatched.remove(OUT)
            parameters += tuple(p for p in signature(infer, op).parameters if p.item.kind == "attrs")
    covered = {parameter.item.key for parameter in parameters}
    covered.update(("inputs", slot) for parameter in parameters for slot in parameter.slots)
    left_out = [
        f"{'input' if kind == 'inputs' else 'attribute'} {name}"
        for kind, name in op.def_items
        if kind != "outputs" and (kind, name) not in covered and name not in listed and name not in op.inert
    ]
    faults = []
    if left_out:
        faults.append(f"its kernel leaves out def {', '.join(left_out)}")
    if unmatched:
        faults.append(
            f"its kernel takes {', '.join(dict.fromkeys(unmatched))}, which its OpDef does not have in def"
        )
    return "; ".join(faults)
