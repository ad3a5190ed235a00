"""From the names in a PIR pass to those in OpDef files: `Add_Op` is `pd_op.add_`, or elementwise_add."""

import re
from functools import cache
from typing import NamedTuple

from opdef.registry import PADDLE, bundled

_DIALECTS = ("pd_op", "onednn_op")


class Counterpart(NamedTuple):
    type: str  # of the OpDef
    attributes: dict[str, str]  # the PIR attribute that stands for each of the OpDef's


def op_of_class(cpp_name: str) -> str | None:
    """None if the class is not an op's."""
    *scopes, name = re.findall(r"\w+", cpp_name) or [""]
    if not re.fullmatch(r"[A-Z]\w*Op", name):
        return None
    stem = name.removesuffix("Op")
    spelt = _by_letters().get(stem.lower()) or re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", stem).lower()
    is_other = "cinn" in scopes or (scopes and "dialect" not in scopes)
    return f"{scopes[0] if is_other else 'onednn_op' if 'onednn' in scopes else 'pd_op'}.{spelt}"


@cache
def _by_letters() -> dict[str, str]:
    return {name.replace("_", "") + "_" * name.endswith("_"): name for name in bundled.pir_signatures()}


def counterpart(pir_name: str) -> Counterpart | None:
    """None for an op of another dialect, or one that only PIR has."""
    dialect, _, name = pir_name.partition(".")
    if dialect not in _DIALECTS:
        return None
    forms = [bundled.pir_signatures().get(form) for form in (name, name.removesuffix("_"))]
    if not any(forms):
        return Counterpart(name.removesuffix("_"), {})  # newer than the table, or one of oneDNN's own
    for form in forms:
        if form and "legacy" in form:
            names = form["legacy"]["names"]
            attributes = {names[attr]: attr for attr in form.get("attrs", ()) if attr in names}
            return Counterpart(form["legacy"]["type"], attributes)
    if bundled.snapshot("paddle").get(PADDLE, name):  # the table gives no renaming, as for `rnn`
        return Counterpart(name, {attr: attr for attr in (forms[0] or {}).get("attrs", ())})
    return None


def pir_attribute(op: Counterpart, name: str) -> str | None:
    """What a pattern calls an OpDef's attribute. None if PIR has it as an operand, or not at all."""
    if name in op.attributes:
        return op.attributes[name]
    released = bundled.snapshot("paddle").get(PADDLE, op.type)
    # An attribute that is newer than the table comes from the YAML, which gives it to both forms.
    return None if released and ("attrs", name) in released.items() else name
