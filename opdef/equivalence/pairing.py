"""Which tensors of two models should be equal."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from opdef.graph import Model, Node, Value
from opdef.graph.conformance import is_random
from opdef.graph.ir import reads

# Past these, an even spread of the intermediate tensors is compared.
MAX_PAIRS = 4000
MAX_PAIRED_ELEMENTS = 1 << 27

# Ops whose result jumps, so that rounding in an input can flip a few elements by a whole step.
_STEP_OPS = {
    "ArgMax", "ArgMin", "Cast", "Ceil", "DynamicQuantizeLinear", "Equal", "Floor", "Greater",
    "GreaterOrEqual", "Hardmax", "Less", "LessOrEqual", "MaxPool", "QuantizeLinear", "Round", "Sign", "TopK",
    "arg_max", "arg_min", "argsort", "cast", "ceil", "equal", "floor", "fractional_max_pool2d",
    "fractional_max_pool3d", "greater_equal", "greater_than", "less_equal", "less_than",
    "max_pool2d_with_index", "quantize_linear", "round", "sign", "top_k_v2",
}  # fmt: skip
_EXACT_OPS = {"Cast", "Constant", "Identity", "assign", "cast"}


@dataclass
class Pairing:
    """Each dict maps a value of the first model to its partner in the second."""

    # Intermediate values, in the order that the first model computes them.
    values: dict[Value, Value] = field(default_factory=dict)
    # Outputs of the same random op, which the second model is handed from the first.
    draws: dict[Value, Value] = field(default_factory=dict)
    # Outputs of the same step op.
    steps: dict[Value, Value] = field(default_factory=dict)
    # Values of the first model that depend on a draw inside a subgraph, which cannot be handed over.
    unrepeatable: set[Value] = field(default_factory=set)
    # A random op whose partner draws differently, and how.
    altered: tuple[Node, str] | None = None


def pair(before: Model, after: Model, by_name: bool) -> Pairing:
    partners = _by_name(before, after) if by_name else _by_surroundings(before, after)
    pairing = Pairing(unrepeatable=_unrepeatable(before))
    _pair_draws(before, after, partners, pairing)
    known = [old for old in partners if old.users and old.meta.dtype is not None]
    for old in known:
        node, twin = old.producer, partners[old].producer
        if node and twin and node.type == twin.type and node.type in _STEP_OPS and _jumps(node):
            pairing.steps[old] = partners[old]
    kept = spread({old: old.meta.size or 0 for old in known})
    chosen = {old: partners[old] for old in kept} | pairing.steps | pairing.values | pairing.draws
    pairing.values = {
        old: chosen[old] for old in _computed(before) if old in chosen and old not in pairing.unrepeatable
    }
    return pairing


def spread(sizes: Mapping[Value, int]) -> list[Value]:
    """As many of these values as the limits allow, evenly spaced."""
    small = {value: size for value, size in sizes.items() if size < MAX_PAIRED_ELEMENTS // 2}
    stride = max(len(small) // MAX_PAIRS, sum(small.values()) // MAX_PAIRED_ELEMENTS) + 1
    return list(small)[::stride]


def _computed(model: Model) -> list[Value]:
    # A branch that is not taken leaves its results undefined.
    nodes = (node for node in model.graph if node.type != "conditional_block")
    return [value for node in nodes for value in node.output_values]


def _by_name(before: Model, after: Model) -> dict[Value, Value]:
    named = {value.name: value for value in _computed(after) if value.users}
    return {old: named[old.name] for old in _computed(before) if old.name in named}


def _by_surroundings(before: Model, after: Model) -> dict[Value, Value]:
    """For files that only number their values: pair those that stand alike in both, in order."""

    def surroundings(value: Value) -> Hashable:
        node = value.producer
        assert node
        weights = tuple(operand.name for operand in node.input_values if operand.weight)
        users = tuple(sorted(user.type for user in value.users))
        return node.type, node.output_values.index(value), value.meta, weights, users

    groups: list[dict[Hashable, list[Value]]] = [defaultdict(list), defaultdict(list)]
    for group, model in zip(groups, (before, after), strict=True):
        for value in _computed(model):
            group[surroundings(value)].append(value)
    alike = ((olds, groups[1][key]) for key, olds in groups[0].items() if len(olds) == len(groups[1][key]))
    return {old: new for olds, news in alike for old, new in zip(olds, news, strict=True)}


def _jumps(node: Node) -> bool:
    """Only from floats. A cast or a pool is a step only where it also gives something coarser."""
    source = next((value.meta.dtype for value in node.input_values), None)
    if source is None or source.kind != "f":
        return False
    if node.type.lower() == "cast" or "pool" in node.type.lower():
        results = (value.meta.dtype for value in node.output_values if value.users)
        return any(dtype is not None and dtype.kind != "f" for dtype in results)
    return True


def draws(node: Node) -> bool:
    return node.op is not None and node.op.random and is_random(node)


def _pair_draws(before: Model, after: Model, partners: dict[Value, Value], pairing: Pairing) -> None:
    """Pair random ops by their outputs, then their settings, then in order. One left over then differs."""
    nodes, unclaimed = _live_draws(before), dict.fromkeys(_live_draws(after))
    twins: dict[Node, Node] = {}

    def claim(node: Node, candidates: Iterable[Node | None]) -> None:
        free = (one for one in candidates if one and one in unclaimed and one.type == node.type)
        if node not in twins and (twin := next(free, None)):
            twins[node] = twin
            del unclaimed[twin]

    for node in nodes:
        claim(node, (partners[value].producer for value in node.output_values if value in partners))
    for node in nodes:
        claim(node, (one for one in unclaimed if not _altered(node, one)))
    for node in nodes:
        claim(node, unclaimed)
    for node, twin in twins.items():
        if change := _altered(node, twin):
            pairing.altered = node, change
        pairing.draws |= {old: new for old, new in _aligned(node.outputs, twin.outputs) if old.users}
        if not node.type.endswith("Like"):
            pairing.values.update(_aligned(node.inputs, twin.inputs))


def _live_draws(model: Model) -> list[Node]:
    random = [node for node in model.graph if draws(node)]
    live = upstream(model.graph.outputs) if random else set()
    return [node for node in random if not live.isdisjoint(node.output_values)]


def upstream(values: Iterable[Value], stop: Container[str] = ()) -> set[Value]:
    """These values and all that feed them, looking no further back than the names in `stop`."""
    found = list(values)
    reached = set(found)
    for value in found:
        if node := value.producer:
            further = {one for one in reads(node) if one.name not in stop} - reached
            reached |= further
            found += further
    return reached


def _aligned(
    olds: dict[str, tuple[Value, ...]], news: dict[str, tuple[Value, ...]]
) -> Iterable[tuple[Value, Value]]:
    return (two for slot in olds for two in zip(olds[slot], news.get(slot, ()), strict=False))


def _altered(node: Node, twin: Node) -> str | None:
    schema = node.op and node.op.schema(node.version)
    assert node.op
    for kind, name in node.op.def_items:
        default = schema.items[kind, name].default if schema and (kind, name) in schema.items else None
        if kind == "attrs" and repr(node.attrs.get(name, default)) != repr(twin.attrs.get(name, default)):
            return f"{name} is {twin.attrs.get(name, default)!r}, not {node.attrs.get(name, default)!r}"
    return None if node.inputs.keys() == twin.inputs.keys() else "it has other inputs"


def _unrepeatable(model: Model) -> set[Value]:
    def draws_inside(node: Node) -> bool:
        return any(draws(inner) for block in node.blocks.values() for inner in block.walk())

    return _downstream(model, draws_inside)


def computed_in(model: Model, dtype: str) -> set[Value]:
    """The values that rest on arithmetic in `dtype`, whatever their own. A cast is no arithmetic."""

    def computes(node: Node) -> bool:
        dtypes = (value.meta.dtype for value in node.output_values)
        return node.type not in _EXACT_OPS and any(
            one is not None and one.type.__name__ == dtype for one in dtypes
        )

    return _downstream(model, computes)


def _downstream(model: Model, is_source: Callable[[Node], bool]) -> set[Value]:
    reached: set[Value] = set()
    for node in model.graph:
        if is_source(node) or (reached and not reached.isdisjoint(reads(node))):
            reached.update(node.output_values)
    return reached
