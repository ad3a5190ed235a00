"""Reading `AddOpCompat(OpCompat("op")).AddInput("X").IsTensor().End()...` chains."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from opdef.gate.cpp.source import (
    Place,
    Source,
    Unreadable,
    ancestors,
    enclosing_class,
    last_name,
    parts,
    string_value,
    text,
)
from opdef.registry import Key, Kind

ADD_METHODS: dict[Kind, str] = {"inputs": "AddInput", "outputs": "AddOutput", "attrs": "AddAttr"}
_KINDS = {method: kind for kind, method in ADD_METHODS.items()}


class Mention(NamedTuple):
    """One `AddInput`, `AddOutput` or `AddAttr`."""

    key: Key
    place: Place
    optional: bool = False


class CppGuard(NamedTuple):
    op: str
    pass_name: str
    place: Place
    mentions: list[Mention]
    block: int  # the offset of the braces, or the branch, that it stands in


def read_guards(source: Source) -> Iterator[CppGuard | Unreadable]:
    """One result for every use of `AddOpCompat`, but for its own declaration."""
    for offset, node in source.occurrences("AddOpCompat"):
        if _is_declared(node):
            continue
        try:
            yield _guard(source, offset, node)
        except Unreadable as error:
            yield error


def _is_declared(node: Node) -> bool:
    outer = next((outer for outer in ancestors(node) if outer.type != "qualified_identifier"), node)
    if outer.type == "function_declarator":
        return re.match(r"\(\s*(const\s+)?(\w+::)*OpCompat\s*&", text(outer.children[-1])) is not None
    return outer.type == "using_declaration"


def _guard(source: Source, offset: int, name: Node) -> CppGuard:
    if name.type == "preproc_arg":
        raise Unreadable(offset, "a macro builds it")
    call = next((outer for outer in ancestors(name) if outer.type == "call_expression"), None)
    if call is None or last_name(call.child_by_field_name("function")) != "AddOpCompat":
        raise Unreadable(offset, "AddOpCompat is not called here, or the code around it does not parse")
    op = _op_name(call)
    mentions: list[Mention] = []
    while call.parent and call.parent.type == "field_expression":
        access, call = call.parent, call.parent.parent or call.parent
        field = access.child_by_field_name("field") or access
        method = last_name(field)
        if call.type != "call_expression" or any(
            _interrupts(part) for part in (*access.children, *call.children)
        ):
            raise Unreadable(field.start_byte, "a directive, a macro or a syntax error interrupts it")
        if method in _KINDS:
            item = _literal(call, f"the name in {method}")
            mentions.append(Mention((_KINDS[method], item), source.place(field.start_byte)))
        elif method == "IsOptional" and mentions:
            mentions[-1] = mentions[-1]._replace(optional=True)
        elif method != "End" and not re.match(r"Is[A-Z]", method):
            raise Unreadable(field.start_byte, f"{method} is not a method of OpCompat, so it may be a macro")
    statement = call.parent or call
    if statement.type == "cast_expression" and text(statement.child_by_field_name("type")) == "void":
        statement = statement.parent or statement
    if statement.type != "expression_statement" and not statement.is_error:
        raise Unreadable(offset, "its result is kept or passed on, so other code may add to it")
    if statement.is_error or any(map(_interrupts, statement.children)):
        raise Unreadable(call.end_byte, "a directive, a macro or a syntax error interrupts it")
    around = statement.parent
    block = around if around and around.type == "compound_statement" else statement
    pass_name = source.pass_of(enclosing_class(name))
    return CppGuard(op, pass_name, source.place(offset), mentions, block.start_byte)


def _interrupts(node: Node) -> bool:
    return node.is_error or node.is_missing


def _op_name(call: Node) -> str:
    """From `AddOpCompat(OpCompat("op"))`, where braces, a namespace or `std::move` may stand too."""
    for argument in _arguments(call):
        name = last_name(argument.child_by_field_name("function") or argument.child_by_field_name("type"))
        if name == "move":
            return _op_name(argument)
        if name == "OpCompat":
            return _literal(argument, "the op's name")
    raise Unreadable(call.start_byte, "its OpCompat is built elsewhere")


def _arguments(call: Node) -> list[Node]:
    return parts(call.child_by_field_name("arguments") or call.child_by_field_name("value"))


def _literal(call: Node, what: str) -> str:
    arguments = _arguments(call)
    if len(arguments) == 1 and last_name(arguments[0].child_by_field_name("function")) == "string":
        return _literal(arguments[0], what)
    if len(arguments) == 1 and (value := string_value(arguments[0])) is not None:
        return value
    raise Unreadable((arguments or [call])[0].start_byte, f"{what} is not a plain string literal")
