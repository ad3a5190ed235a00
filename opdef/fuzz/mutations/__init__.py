"""Listing the mutations of a graph, and making one."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator

from opdef.fuzz.case import Edit, Mutation, Rejected
from opdef.fuzz.mutant import Mutant, Site, result, sites, sites_of
from opdef.fuzz.mutations import items, structure, tensors  # noqa: F401 (each registers its mutators)
from opdef.fuzz.mutations.mutator import COMMON, Mutator
from opdef.fuzz.mutations.repair import repair_graph
from opdef.graph.meta import Array

_ONLY_SHRINKING = (Edit.CUT, Edit.KEEP_ALONE, Edit.UNFETCH)
GROWING = tuple(edit for edit in Edit if edit not in _ONLY_SHRINKING)

# Names under which different ops hold the same thing.
_ALIASES = {"data_layout": "data_format", "y_scale": "x_scale", "y_zero_point": "x_zero_point"}


def mutations(mutant: Mutant, edits: Collection[Edit] = GROWING) -> Iterator[Mutation]:
    """Every single mutation of these kinds."""
    by_scope: dict[str, list[tuple[Edit, Mutator]]] = defaultdict(list)
    for edit, mutator in (COMMON | dict(mutant.adapter.mutators)).items():
        if edit in edits:
            by_scope[mutator.scope].append((edit, mutator))
    for edit, mutator in by_scope["graph"]:
        yield from (Mutation(edit, value) for value in mutator.offer(mutant))
    places = list(sites(mutant))
    like: dict[Hashable, list[Site]] = defaultdict(list)
    for site in places:
        like[_role(site)].append(site)
    leaders = {id(group[0]) for group in like.values() if len(group) > 1}
    for site in places:
        side = site.item.kind if site.item else None
        where = (result(site.node).name, site.node.type, side, site.name, site.at)
        for edit, mutator in by_scope[side or "node"]:
            if (mutator.nested or site.graph is mutant.model.graph) and (values := mutator.offer(site)):
                yield from (Mutation(edit, value, *where) for value in values)
                if mutator.together and id(site) in leaders:
                    yield from (Mutation(edit, value, *where, together=True) for value in values)


def mutated(parent: Mutant, mutation: Mutation) -> Mutant:
    mutant = parent.copy()
    mutator = mutant.adapter.mutators.get(mutation.edit) or COMMON[mutation.edit]
    if mutator.scope == "graph":
        mutator.apply(mutant, mutation.value)
    else:
        site = _locate(mutant, mutation)
        role = _role(site)
        for place in [one for one in sites(mutant) if _role(one) == role] if mutation.together else [site]:
            mutator.apply(place, mutation.value)
    repair_graph(mutant)
    return mutant


def _locate(mutant: Mutant, mutation: Mutation) -> Site:
    wanted = (mutation.side, mutation.item) if mutation.side else None
    for node in mutant.model.graph.walk():
        if node.type == mutation.op and node.output_values and result(node).name == mutation.node:
            for site in sites_of(mutant, node):
                if (site.item.key if site.item else None) == wanted and site.at == mutation.at:
                    return site
    raise Rejected(f"there is no place for: {mutation}")


def _role(site: Site) -> Hashable:
    """Equal for the items, or nodes, that a pattern may need to keep equal."""
    if site.item is None:
        return site.node.has("quantize", "dequantize") or site.node.type
    const = site.value.const if site.value else None
    setting = repr(site.setting) if const is None else (const.dtype.kind, const.shape, _content(const))
    return site.item.kind, _ALIASES.get(site.name, site.name), setting


def _content(data: Array) -> Hashable:
    return repr(data.tolist()) if data.dtype.hasobject else data.tobytes()
