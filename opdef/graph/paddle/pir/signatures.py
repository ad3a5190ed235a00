"""The names of each PIR op's operands and results, and its legacy counterpart, from `compat/pir.json`."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

from opdef.registry.bundled import pir_signatures

PREFIX = "1."  # of Paddle's operator dialect
MUTABLE = ("scalar", "intarray")  # operands that stand for an attribute

# In-place ops that only put a result where another operand was, with the op that computes that result.
_OVERWRITERS = {"assign_out_": "assign", "assign_value_": "assign_value", "full_": "full"}
# Legacy ops that need an input which PIR may omit: that input, and the legacy op that does without it.
WITHOUT = {"deformable_conv": ("Mask", "deformable_conv_v1")}


@dataclass(frozen=True)
class Legacy:
    type: str
    names: dict[str, str] = field(default_factory=dict)
    # For a mutable operand, the legacy inputs that take it as one "tensor" and as a "list".
    tensors: dict[str, dict[str, str]] = field(default_factory=dict)
    # Legacy attributes that the choice of this op implies.
    fixed: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Signature:
    """An operand or result is a "tensor", a "list", the "rest", or mutable. "?" marks an optional one."""

    name: str
    inputs: dict[str, str] = field(default_factory=dict)
    attrs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    inplace: dict[str, str] = field(default_factory=dict)  # result -> the operand that it overwrites
    legacy: Legacy | None = None

    def fits(self, operands: int, results: int) -> bool:
        return all(
            count >= len(forms) - 1 if "rest" in forms.values() else count == len(forms)
            for count, forms in ((operands, self.inputs), (results, self.outputs))
        )


@cache
def _decoded(name: str) -> Signature:
    record = dict(pir_signatures()[name])
    if "legacy" in record:
        record["legacy"] = Legacy(**record["legacy"])
    return Signature(name, **record)


def signature(name: str) -> Signature | None:
    return _decoded(name) if name in pir_signatures() else None


def out_of_place(found: Signature) -> Signature:
    """The form of an op that overwrites nothing, if it has one."""
    if found.legacy:
        return found
    return signature(_OVERWRITERS.get(found.name, found.name.removesuffix("_"))) or found


@cache
def _by_legacy_type() -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name, record in pir_signatures().items():
        if "legacy" in record:
            names.setdefault(record["legacy"]["type"], []).append(name)
    variants = {variant: names[type] for type, (_, variant) in WITHOUT.items()}
    return names | variants | {"transpose": names["transpose2"]}


def counterparts(legacy_type: str) -> list[Signature]:
    """The PIR ops that may stand for a legacy op, the plainest first."""
    return [_decoded(name) for name in _by_legacy_type().get(legacy_type, ())]
