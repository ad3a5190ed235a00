"""Checks guards and patterns against the OpDefs. What each fault does follows Paddle's `OpCompat::Judge`:

- An attribute that a guard leaves out must have its default, unless it is extra or framework-wide.
- An input or output that a guard leaves out must be empty.
- An item that a guard names must be present, unless it is marked optional.
"""

from collections.abc import Iterator

from opdef.gate.cpp.guards import ADD_METHODS, CppGuard, Mention
from opdef.gate.cpp.index import PassIndex, PatternOp
from opdef.gate.cpp.pir_names import pir_attribute
from opdef.gate.definitions import Definition, Definitions
from opdef.gate.findings import RULES, Finding
from opdef.gate.render import quote
from opdef.registry import KINDS, PADDLE, Item, Key
from opdef.registry.schema import NOUNS, describe
from opdef.registry.text import did_you_mean

_EQUALS = {"BOOLEAN": "IsBoolEQ", "STRING": "IsStringEQ", "INT": "IsNumEQ", "FLOAT": "IsNumEQ"}
# A pattern reads a constant for its value. How that is stored follows from the op that uses it.
_STORAGE = {(op, name) for op in ("fill_constant", "full_int_array") for name in ("dtype", "shape")}


def check_passes(index: PassIndex, definitions: Definitions) -> list[Finding]:
    findings: list[Finding] = []
    # Paddle keeps one guard for each op of a pass: the last to be added.
    last = {(guard.place.path, guard.block, guard.op): guard for guard in index.guards}
    for guard in index.guards:
        if (later := last[guard.place.path, guard.block, guard.op]) is not guard:
            text = f"{guard.pass_name} guards {guard.op} again on line {later.place.line}, "
            text += "so Paddle drops this guard; merge the two"
            findings.append(Finding.of("duplicate-item", guard.op, None, guard.place, text))
        elif definition := definitions.get(PADDLE, guard.op):
            findings += [*_left_out(guard, definition), *_named_wrongly(guard, definition)]
        else:
            remedy = did_you_mean(guard.op, definitions.types(PADDLE)) or "; give its schema with --schemas"
            text = f"{guard.pass_name} guards op {guard.op!r}, which has no schema{remedy}"
            findings.append(Finding.of("unknown-op", guard.op, None, guard.place, text))
    for pattern in index.patterns:
        if definition := definitions.get(PADDLE, pattern.op.type):
            findings += _unbound(pattern, definition)
    for rule, place, cause in index.gaps:
        remedy = RULES[rule].remedy.removesuffix(".")
        text = f"this {rule.partition('-')[0]} was not checked: {cause}; {remedy[0].lower()}{remedy[1:]}"
        findings.append(Finding.of(rule, None, None, place, text))
    # One place in a pattern may be read several times, for an op and its in-place form.
    return sorted(dict.fromkeys(findings), key=lambda finding: (finding.path, finding.line))


def _left_out(guard: CppGuard, definition: Definition) -> Iterator[Finding]:
    named, reasons = {mention.key for mention in guard.mentions}, definition.reasons()
    for key, item in definition.op.items().items():
        if key in named or not definition.matters(key):
            continue
        subject = f"{describe(key)} of {guard.op}"
        if key[0] == "attrs" and (key in definition.filed_extra or key[1] in definition.facts.framework_wide):
            why = "files it as extra" if key in definition.filed_extra else "exempts it for every op"
            text = f"{guard.pass_name} can give wrong numbers: {subject} {reasons.get(key, 'is def')}, but "
            text += f"the guard leaves it out and Paddle {why}; add {_chain(item, default=False)}"
            yield Finding.of("guard-ignores-item", guard.op, key, guard.place, text)
            continue
        if key[0] != "attrs" and item.optional:
            effect, remedy = "a node that has it", f"once the pass handles it, add {_chain(item)}"
        elif key[0] != "attrs":
            effect, remedy = "every node, as the op requires it", f"add {_chain(item)}"
        elif item.optional:
            effect, remedy = "a node where it is not the default", f"add {_chain(item)}"
        else:
            effect, remedy = "every node, as it has no default", f"add {_chain(item, default=False)}"
        text = f"{guard.pass_name} leaves out {subject}, so Paddle skips {effect}; {remedy}"
        yield Finding.of("guard-missing-item", guard.op, key, guard.place, text)


def _chain(item: Item, default: bool = True) -> str:
    """The calls that name an item. VALUE is for the author to choose."""
    if item.kind != "attrs":
        checks = ".IsTensor()" * (not item.variadic) + ".IsOptional()" * item.optional
    elif default:
        checks = ".IsOptional().IsLeftDefault()"
    else:
        checks = f".{_EQUALS[item.type]}(VALUE)" if item.type in _EQUALS else ".IsType<TYPE>()"
        checks = ".IsLeftDefault()" if item.optional and item.type not in _EQUALS else checks
    return f".{ADD_METHODS[item.kind]}({quote(item.name)}){checks}.End()"


def _named_wrongly(guard: CppGuard, definition: Definition) -> Iterator[Finding]:
    op, facts = definition.op, definition.facts
    # Nodes carry these although the schema does not list them.
    carried = {*op.schemas[-1].hints, *facts.framework_wide, *facts.annotations, *facts.inert(op.type)}
    seen: set[Key] = set()
    for mention in guard.mentions:
        key = mention.key
        if key in seen:
            text = f"{guard.pass_name} names {describe(key)} of {op.type} twice, so Paddle throws; remove one"
            yield Finding.of("duplicate-item", op.type, key, mention.place, text)
        elif key not in op.items() and not (key[0] == "attrs" and key[1] in carried):
            text = f"{guard.pass_name} names {describe(key)}, which {op.type} does not have, "
            yield Finding.of(
                "guard-unknown-item", op.type, key, mention.place, text + _effect(mention, definition)
            )
        seen.add(key)


def _effect(mention: Mention, definition: Definition) -> str:
    (kind, name), items = mention.key, definition.op.items()
    effect = (
        "so the call matters only for models of another release"
        if mention.optional
        else "so Paddle skips every node"
    )
    if other := next((other for other in KINDS if (other, name) in items), None):
        return f"{effect}; it is an {NOUNS[other]}, so use {ADD_METHODS[other]}"
    return effect + (did_you_mean(name, (known for of, known in items if of == kind)) or "; remove the call")


def _unbound(pattern: PatternOp, definition: Definition) -> Iterator[Finding]:
    matched = pattern.matched
    if not matched.replaced or matched.bound is None:
        return
    for key in definition.op.items():
        if key[0] != "attrs" or not definition.matters(key):
            continue
        name = pir_attribute(pattern.op, key[1])
        if name is None or name in matched.bound or (pattern.op.type, key[1]) in _STORAGE:
            continue
        subject = describe(("attrs", name)) + f" ({key[1]} in the OpDef)" * (name != key[1])
        text = (
            f"{matched.pattern} of {pattern.pass_name} replaces {pattern.op.type} whatever its {subject} is; "
        )
        text += f"bind it with {{{quote(name)}, pat.Attr({quote(name)})}}, then check it or pass it on"
        yield Finding.of("pattern-ignores-item", pattern.op.type, key, pattern.place, text)
