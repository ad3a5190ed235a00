"""Follows the strings, booleans and tables with which C++ code sets a pattern up.

A value is a str, bool or int, a list (a map is a list of pairs), `OneOf` or `UNKNOWN`. Where a condition is
unknown both branches run, so a table holds what either would add. A map's entry that only
one of them adds is a `Maybe`.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import eq, ge, gt, le, lt, ne
from typing import Any

from tree_sitter import Node

from opdef.gate.cpp.source import Unreadable, last_name, parts, string_value, text

MAX_STEPS = 200_000  # for one rule
MAX_LENGTH = 1000  # of a string or a `OneOf`

_COMPARISONS = {"==": eq, "!=": ne, "<": lt, "<=": le, ">": gt, ">=": ge}
# Types for which `T x{value}` is that value, and not a table of one.
_SINGLE = re.compile(r"\b(auto|string|bool|int|SourcePattern|ResultPattern|Op|Tensor)$")

UNKNOWN: Any = object()
Scope = dict[str, Any]


@dataclass(frozen=True)
class OneOf:
    values: tuple[Any, ...]


class Maybe(list[Any]):
    """A key and its value, which the map may or may not hold."""


def choices(value: Any) -> tuple[Any, ...]:
    return value.values if isinstance(value, OneOf) else (value,)


def either(values: Iterable[Any]) -> Any:
    found: list[Any] = []
    for value in (choice for given in values for choice in choices(given)):
        if not any(value is other or (isinstance(value, str | int) and value == other) for other in found):
            found.append(value)
        if len(found) > MAX_LENGTH:
            return UNKNOWN
    return found[0] if len(found) == 1 else OneOf(tuple(found)) if found else UNKNOWN


class Interpreter:
    """A subclass gives meaning to the calls that it knows."""

    def __init__(self) -> None:
        self.steps = 0

    def call(self, node: Node, name: str, receiver: Any, arguments: list[Any], scope: Scope) -> Any:
        """`receiver` is None unless the call is to a method."""
        if isinstance(receiver, OneOf):
            return either(
                [Interpreter.call(self, node, name, one, arguments, scope) for one in receiver.values]
            )
        if isinstance(receiver, list):
            if name in ("emplace", "try_emplace", "emplace_back", "insert", "insert_or_assign", "push_back"):
                entry = arguments[0] if len(arguments) == 1 else arguments
                is_table = isinstance(entry, list) and all(isinstance(row, list) for row in entry)
                receiver += entry if is_table and name == "insert" else [entry]
            elif name == "at" and arguments:
                return _lookup(receiver, arguments[0])
        elif name in ("string", "move", "ref", "cref") and len(arguments) == 1:
            return arguments[0]
        elif name in ("make_pair", "pair"):
            return arguments
        return UNKNOWN

    def assign(self, target: Node, value: Any, scope: Scope) -> None:
        if target.type == "subscript_expression":
            table, key = self._subscript(target, scope)
            for one in choices(table):
                if isinstance(one, list):
                    one.append([key, value])
        elif target.type == "identifier" or text(target).startswith("this->"):
            scope[last_name(target)] = value

    def run(self, node: Node | None, scope: Scope) -> Any:
        """Run a statement, or give the value of an expression."""
        if node is None:
            return UNKNOWN
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise Unreadable(node.start_byte, f"following it takes more than {MAX_STEPS:,} steps")
        field = node.child_by_field_name
        match node.type:
            case "identifier" | "qualified_identifier":
                return scope.get(last_name(node), UNKNOWN)
            case "string_literal" | "raw_string_literal" | "concatenated_string":
                return UNKNOWN if (value := string_value(node)) is None else value
            case "true" | "false":
                return node.type == "true"
            case "number_literal":
                return int(text(node)) if re.fullmatch(r"\d{1,9}", text(node)) else UNKNOWN
            case "initializer_list" | "argument_list":
                return [self.run(part, scope) for part in parts(node)]
            case "compound_literal_expression" | "condition_clause":
                return self.run(field("value"), scope)
            case "parenthesized_expression" | "pointer_expression":
                return self.run(parts(node)[-1], scope)
            case "field_expression":
                return self._member(node, scope)
            case "subscript_expression":
                return _lookup(*self._subscript(node, scope))
            case "call_expression":
                function = field("function")
                is_method = function is not None and function.type == "field_expression"
                receiver = self.run(function.children[0], scope) if function and is_method else None
                arguments = [self.run(part, scope) for part in parts(field("arguments"))]
                return self.call(node, last_name(function), receiver, arguments, scope)
            case "unary_expression":
                value = self.run(field("argument"), scope)
                return not value if text(field("operator")) == "!" and isinstance(value, int) else UNKNOWN
            case "binary_expression":
                operands = self.run(field("left"), scope), self.run(field("right"), scope)
                return _binary(text(field("operator")), *operands)
            case "conditional_expression" | "if_statement":
                return self._branch(node, scope)
            case "preproc_if" | "preproc_ifdef" | "preproc_elif" | "case_statement":
                otherwise = field("alternative")
                self._both([part for part in parts(node) if part != otherwise], [otherwise], scope)
            case "assignment_expression":
                value = self.run(field("right"), scope)
                self.assign(node.children[0], value if text(field("operator")) == "=" else UNKNOWN, scope)
            case "update_expression":
                self.assign(parts(node)[0], UNKNOWN, scope)
            case "declaration" | "field_declaration":
                self._declare(node, scope)
            case "for_range_loop":
                self._each(node, scope)
            case "for_statement" | "while_statement":
                # The body runs once, with the counter unknown.
                for name in ("initializer", "update", "body"):
                    self.run(field(name), scope)
            case "lambda_expression" | "function_definition" | "class_specifier" | "struct_specifier":
                pass
            case _:
                for part in parts(node):
                    self.run(part, scope)
        return UNKNOWN

    def _member(self, node: Node, scope: Scope) -> Any:
        name = last_name(node)
        if node.children[0].type == "this":
            return scope.get(name, UNKNOWN)
        pair = self.run(node.children[0], scope)
        is_pair = isinstance(pair, list) and len(pair) == 2 and name in ("first", "second")
        return pair[name == "second"] if is_pair else UNKNOWN

    def _subscript(self, node: Node, scope: Scope) -> tuple[Any, Any]:
        indices = parts(node.child_by_field_name("indices"))
        return self.run(node.children[0], scope), self.run(indices[0] if indices else None, scope)

    def _declare(self, node: Node, scope: Scope) -> None:
        is_single = _SINGLE.search(text(node.child_by_field_name("type")))
        for declarator in node.children_by_field_name("declarator"):
            initial = declarator.child_by_field_name("value") or node.child_by_field_name("default_value")
            if initial is None:
                is_table = node.type == "declaration" and re.search(r"(?i)map|vector", text(node))
                value = [] if is_table else OneOf(()) if node.type == "declaration" else UNKNOWN
            else:
                value = self.run(initial, scope)
                if initial.type == "argument_list":
                    value = value[0] if len(value) == 1 else UNKNOWN
                elif initial.type == "initializer_list" and len(value) == 1 and is_single:
                    value = value[0]
            scope[last_name(declarator)] = value

    def _branch(self, node: Node, scope: Scope) -> Any:
        condition = self.run(node.child_by_field_name("condition"), scope)
        branches = node.child_by_field_name("consequence"), node.child_by_field_name("alternative")
        if isinstance(condition, int):
            return self.run(branches[not condition], scope)
        return self._both(branches[:1], branches[1:], scope)

    def _both(self, first: Sequence[Node | None], second: Sequence[Node | None], scope: Scope) -> Any:
        """Run two alternatives, and leave in `scope` what either would."""
        other = dict(scope)
        values = (value for given in scope.values() for value in choices(given))
        tables = list({id(table): table for table in values if isinstance(table, list)}.values())
        starts = list(map(len, tables))
        results = [self.run(node, scope) for node in first]
        middles = list(map(len, tables))
        results += [self.run(node, other) for node in second]
        for table, start, middle in zip(tables, starts, middles, strict=True):
            _mark_one_sided(table, start, middle)
        for name, value in other.items():
            if scope.setdefault(name, value) is not value:
                scope[name] = either((scope[name], value))
        return either(results)

    def _each(self, node: Node, scope: Scope) -> None:
        values = self.run(node.child_by_field_name("right"), scope)
        names = re.findall(r"\w+", text(node.child_by_field_name("declarator")))
        tables = [table if isinstance(table, list) else [UNKNOWN] for table in choices(values)]
        for value in [value for table in tables for value in table] or [UNKNOWN]:
            scope.update(dict.fromkeys(names, UNKNOWN))
            with suppress(TypeError):
                scope.update(zip(names, value if len(names) > 1 else [value], strict=False))
            self.run(node.child_by_field_name("body"), scope)


def _mark_one_sided(table: list[Any], start: int, middle: int) -> None:
    """One branch added `table[start:middle]`, and the other the rest."""

    def sure(rows: list[Any]) -> set[str]:
        return {row[0] for row in rows if type(row) is list and row and isinstance(row[0], str)}

    both = sure(table[start:middle]) & sure(table[middle:])
    table[start:] = [Maybe(row) if sure([row]) - both else row for row in table[start:]]


def _lookup(table: Any, key: Any) -> Any:
    if not isinstance(table, list):
        return UNKNOWN
    if isinstance(key, str):
        return either(row[1] for row in table if isinstance(row, list) and len(row) == 2 and row[0] == key)
    if isinstance(key, int):
        return table[key] if key < len(table) else UNKNOWN
    return UNKNOWN if any(isinstance(row, list) for row in table) else either(table)


def _binary(operator: str, left: Any, right: Any) -> Any:
    known = [value for value in (left, right) if isinstance(value, str | int)]
    if operator in ("||", "&&"):
        decisive = operator == "||"
        if any(bool(value) == decisive for value in known):
            return decisive
        return not decisive if len(known) == 2 else UNKNOWN
    if len(known) == 2 and operator in _COMPARISONS and isinstance(left, str) == isinstance(right, str):
        return _COMPARISONS[operator](left, right)
    if operator == "+" and isinstance(left, str) and isinstance(right, str):
        return left + right if len(left + right) <= MAX_LENGTH else UNKNOWN
    return UNKNOWN
