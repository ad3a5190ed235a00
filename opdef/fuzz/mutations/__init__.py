"""Listing the variations of a graph, and making one."""

from collections.abc import Iterator

from opdef.fuzz.case import Variation
from opdef.fuzz.mutations import items, structure, tensors  # noqa: F401 (each registers its kinds)
from opdef.fuzz.mutations.fit import fit
from opdef.fuzz.mutations.kind import KINDS
from opdef.fuzz.specimen import Rejected, Site, Specimen, result, sites, sites_of

# Names under which different ops hold the same thing.
_ALIASES = {"data_layout": "data_format"}


def variations(specimen: Specimen, *, shrinking: bool = False) -> Iterator[Variation]:
    """Every single variation or, when `shrinking`, those that only make the graph smaller."""
    kinds = {name: kind for name, kind in KINDS.items() if kind.only_shrinks == shrinking}
    if shrinking:
        kinds |= {name: KINDS[name] for name in ("removed", "left out")}
    for name, kind in kinds.items():
        if kind.scope == "graph":
            yield from (Variation(name, value) for value in kind.offer(specimen))
    places = list(sites(specimen))
    for site in places:
        side = site.item.kind if site.item else None
        where = (result(site.node).name, site.node.type, side, site.name, site.at)
        for name, kind in kinds.items():
            if kind.scope == (side or "node") and (values := kind.offer(site)):
                yield from (Variation(name, value, *where) for value in values)
                if kind.together and len(like := _like(site, places)) > 1 and like[0] is site:
                    yield from (Variation(name, value, *where, together=True) for value in values)


def vary(specimen: Specimen, variation: Variation) -> None:
    kind = KINDS[variation.kind]
    if kind.scope == "graph":
        kind.change(specimen, variation.value)
    else:
        site = _locate(specimen, variation)
        for place in _like(site, list(sites(specimen))) if variation.together else [site]:
            kind.change(place, variation.value)
    fit(specimen)


def _locate(specimen: Specimen, variation: Variation) -> Site:
    wanted = (variation.side, variation.item) if variation.side else None
    for node in specimen.model.graph:
        if node.type == variation.op and node.output_values and result(node).name == variation.node:
            for site in sites_of(specimen, node):
                if (site.item.key if site.item else None) == wanted and site.at == variation.at:
                    return site
    raise Rejected(f"there is no place for: {variation}")


def _like(site: Site, places: list[Site]) -> list[Site]:
    """The items that a pattern may need to keep equal to this one."""

    def role(place: Site) -> tuple[str, str]:
        return (place.item.kind if place.item else "", _ALIASES.get(place.name, place.name))

    return [
        place for place in places if role(place) == role(site) and repr(place.setting) == repr(site.setting)
    ]
