"""Reading Paddle's declarative rewrite rules (DRR): the ops that each matches, binds and replaces.

A rule is a C++ class whose `operator()` builds a source pattern, to be matched, and a result pattern, to put
in its place. The reader runs that method in the interpreter, and notes each `Op` and `Tensor` that it builds.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tree_sitter import Node

from opdef.gate.cpp.interpreter import UNKNOWN, Interpreter, Maybe, Scope, choices, either
from opdef.gate.cpp.pir_names import op_of_class
from opdef.gate.cpp.source import (
    Source,
    Unreadable,
    ancestors,
    enclosing_class,
    last_name,
    owner_of,
    parts,
    template_arguments,
    text,
)

SOURCE, RESULT = object(), object()  # the two halves of a rule
_ADDS_OP = re.compile(r"(\.|->)\s*Op\s*\(")
_RULE_HEAD = re.compile(r"[^{;(]*\boperator\s*\(\s*\)\s*\([^{;]*DrrPatternContext[^{;]*\{")
_MACRO = re.compile(r"[A-Z][A-Z\d_]+\b")


class Matched(NamedTuple):
    """One op of a source pattern."""

    pattern: str  # the C++ class
    name: str  # such as "pd_op.conv2d"
    offset: int
    bound: frozenset[str] | None  # None if the attributes could not be read
    replaced: bool


@dataclass(eq=False)
class _Op:
    half: object
    node: Node
    names: Any
    bound: frozenset[str] | None


@dataclass(eq=False)
class _Tensor:
    name: Any  # UNKNOWN if it has none


@dataclass(eq=False)
class _Call:
    op: _Op
    inputs: list[_Tensor]
    outputs: list[_Tensor] = field(default_factory=list)


def read_drr(source: Source) -> Iterator[Matched | Unreadable]:
    """Each rule is read once for each `Create<Rule>(...)` of the file, with those arguments."""
    rules: dict[int, Node] = {}
    for offset, node in source.occurrences("SourcePattern"):
        if node.type == "preproc_arg":
            yield Unreadable(offset, "a macro builds it")
        elif node.type == "field_identifier" and node.parent and node.parent.type == "field_expression":
            if function := _function_around(node):
                rules[function.start_byte] = function
            else:
                yield Unreadable(offset, "the code around it does not parse")
    for offset, node in source.occurrences("DrrPatternContext"):
        code = text(_function_around(node))
        if _RULE_HEAD.match(code) and "SourcePattern" not in code:
            yield Unreadable(offset, "its source pattern is built elsewhere")
    if not rules:
        return
    reader = _Reader(source)
    for function in rules.values():
        try:
            yield from reader.read(function)
        except Unreadable as error:
            yield error
        except RecursionError:
            yield Unreadable(function.start_byte, "it nests too deeply")


def _function_around(node: Node) -> Node | None:
    return next((outer for outer in ancestors(node) if outer.type == "function_definition"), None)


class _Reader(Interpreter):
    def __init__(self, source: Source) -> None:
        super().__init__()
        self._source = source
        self._globals: Scope | None = None
        self._created: dict[str, list[list[Any]]] = {}  # the arguments of each instance, by class
        self._ops: list[_Op] = []
        self._calls: list[_Call] = []
        self._forwarded: list[_Tensor] = []  # what the result passes on with `Assign`
        self._doubts: list[Unreadable] = []  # places that may add an op which was not seen

    def read(self, function: Node) -> Iterator[Matched | Unreadable]:
        rule = enclosing_class(function.children[-1]) or last_name(function.child_by_field_name("declarator"))
        self.steps = 0
        outside = self._prepare()
        instances: list[list[Any] | None] = [*self._created.get(rule, ())]
        unnamed = "the op's name is not known from this file"
        if not instances:
            unnamed += f", which has no Create<{rule}>"
        for arguments in instances or [None]:
            self._ops, self._calls, self._forwarded, self._doubts = [], [], [], []
            self.run(function.child_by_field_name("body"), self._instance(rule, arguments, dict(outside)))
            yield from self._doubts
            kept = self._kept()
            ops = [op for op in self._ops if op.half is SOURCE]
            if not ops and not self._doubts:
                yield Unreadable(function.start_byte, "no op of its source pattern was found")
            for op in ops:
                calls = [call for call in self._calls if call.op is op]
                replaced = not calls or not kept.issuperset(calls)
                for name in choices(op.names):
                    if isinstance(name, str):
                        yield Matched(rule, name, op.node.start_byte, op.bound, replaced)
                    else:
                        yield Unreadable(op.node.start_byte, unnamed)
                if op.bound is None and any(isinstance(name, str) for name in choices(op.names)):
                    yield Unreadable(op.node.start_byte, "the op's attributes are not known from this file")

    def _prepare(self) -> Scope:
        """Run the file's own declarations, and the functions that create its rules."""
        if self._globals is None:
            self._globals = {}
            self.run(self._source.root, self._globals)
            creators = filter(
                None, (_function_around(node) for _, node in self._source.occurrences("Create"))
            )
            for function in {function.start_byte: function for function in creators}.values():
                scope = self._instance(enclosing_class(function.children[-1]), None, dict(self._globals))
                self.run(function.child_by_field_name("body"), scope)
        return self._globals

    def _instance(self, name: str | None, arguments: list[Any] | None, scope: Scope) -> Scope:
        """`scope` with the members of a class, as its constructor leaves them."""
        constructors = []
        for _, node in self._source.occurrences(name) if name else ():
            if node.parent and (body := node.parent.child_by_field_name("body")):
                for member in parts(body):
                    if member.type == "field_declaration":
                        self.run(member, scope)
            function = _function_around(node)
            declarator = function and function.child_by_field_name("declarator")
            if function and last_name(declarator) == name and function not in constructors:
                constructors.append(function)
        for function in constructors:
            declarator = function.child_by_field_name("declarator")
            parameters = parts(declarator and declarator.child_by_field_name("parameters"))
            if len(arguments or ()) > len(parameters) or owner_of(function) not in (None, name):
                continue
            for index, parameter in enumerate(parameters):
                default = self.run(parameter.child_by_field_name("default_value"), scope)
                value = UNKNOWN if arguments is None else [*arguments, *[default] * (index + 1)][index]
                scope[last_name(parameter.child_by_field_name("declarator"))] = value
            for initializers in (part for part in parts(function) if part.type == "field_initializer_list"):
                for member in parts(initializers):
                    values = self.run(member.children[-1], scope)
                    is_one = isinstance(values, list) and len(values) == 1
                    scope[last_name(member.children[0])] = values[0] if is_one else values
            self.run(function.child_by_field_name("body"), scope)
            break
        return scope

    def run(self, node: Node | None, scope: Scope) -> Any:
        if node and node.is_error and _ADDS_OP.search(text(node)):
            self._doubts.append(
                Unreadable(node.start_byte, "a directive, a macro or a syntax error interrupts it")
            )
        elif node and node.type == "expression_statement" and _MACRO.match(text(node)):
            self._check_macro(node)
        elif node and node.type == "lambda_expression" and _ADDS_OP.search(text(node)):
            # It builds part of the pattern, unlike a constraint.
            declarator = node.child_by_field_name("declarator")
            parameters = parts(declarator and declarator.child_by_field_name("parameters"))
            inner = scope | {
                last_name(part.child_by_field_name("declarator")): UNKNOWN for part in parameters
            }
            return super().run(node.child_by_field_name("body"), inner)
        return super().run(node, scope)

    def _check_macro(self, statement: Node) -> None:
        """Macros are not expanded. One that stands alone, or whose text has an op, may add ops."""
        name = re.split(r"\W", text(statement))[0]
        macros = (node.parent for _, node in self._source.occurrences(name) if node.parent)
        has_op = any(m.type.startswith("preproc_") and _ADDS_OP.search(text(m)) for m in macros)
        if has_op or text(statement).rstrip("; ") == name:
            self._doubts.append(Unreadable(statement.start_byte, f"the macro {name} may build a part of it"))

    def call(self, node: Node, name: str, receiver: Any, arguments: list[Any], scope: Scope) -> Any:
        function = node.children[0]
        if name in ("SourcePattern", "ResultPattern"):
            return SOURCE if name == "SourcePattern" else RESULT
        if receiver is SOURCE or receiver is RESULT:
            if name == "Op" and arguments:
                self._ops.append(_Op(receiver, node, arguments[0], _keys(arguments[1:])))
                return self._ops[-1]
            return _Tensor(arguments[0]) if name == "Tensor" and arguments else UNKNOWN
        if name == "Op" and receiver is not None and arguments:
            self._doubts.append(
                Unreadable(node.start_byte, "the pattern that this op belongs to is not known")
            )
        elif name == "Assign" and isinstance(receiver, _Tensor):
            self._forwarded += _tensors(arguments)
        elif name == "name" and len(scopes := text(function).split("::")) > 1:
            return op_of_class("::".join(scopes[:-1])) or UNKNOWN
        elif name == "Create" and (classes := template_arguments(function)):
            self._created.setdefault(last_name(classes[0]), []).append(arguments[1:])
        elif receiver is None and (
            ops := [f for f in choices(self.run(function, scope)) if isinstance(f, _Op)]
        ):
            return either(self._apply(op, arguments) for op in ops)
        if any(argument is SOURCE for argument in arguments):
            if name in ("move", "ref"):
                return SOURCE
            self._doubts.append(Unreadable(node.start_byte, f"{name} may build a part of it elsewhere"))
        if receiver is None and name not in ("move", "make_pair", "pair"):
            for table in (argument for argument in arguments if isinstance(argument, list)):
                table.append(UNKNOWN)  # the function may add to it
        return super().call(node, name, receiver, arguments, scope)

    def assign(self, target: Node, value: Any, scope: Scope) -> None:
        if target.type == "call_expression" and isinstance(named := self.run(target, scope), _Tensor):
            for tensor in _tensors(value):
                tensor.name = named.name
        else:
            super().assign(target, value, scope)

    def _apply(self, op: _Op, arguments: list[Any]) -> _Tensor:
        """`op(a, b)` returns its one result, and `op({a, b}, {c})` names its results."""
        if len(arguments) == 2 and all(isinstance(argument, list) for argument in arguments):
            self._calls.append(_Call(op, _tensors(arguments[0]), _tensors(arguments[1])))
            return _Tensor(UNKNOWN)
        self._calls.append(_Call(op, _tensors(arguments), [_Tensor(UNKNOWN)]))
        return self._calls[-1].outputs[0]

    def _kept(self) -> set[_Call]:
        """The source ops that stay in the graph, since the result reads what they compute."""

        def identity(tensor: _Tensor) -> object:
            return tensor.name if isinstance(tensor.name, str) else tensor

        result = [call for call in self._calls if call.op.half is RESULT]
        read = {identity(t) for t in (*self._forwarded, *(t for call in result for t in call.inputs))}
        pending = list(read - {identity(tensor) for call in result for tensor in call.outputs})
        producers: dict[object, list[_Call]] = {}
        for call in (call for call in self._calls if call.op.half is SOURCE):
            for tensor in call.outputs:
                producers.setdefault(identity(tensor), []).append(call)
        kept = set()
        while pending:
            for call in producers.pop(pending.pop(), ()):
                kept.add(call)
                pending += map(identity, call.inputs)
        return kept


def _tensors(value: Any) -> list[_Tensor]:
    members = value if isinstance(value, list) else [value]
    return [tensor for member in members for tensor in choices(member) if isinstance(tensor, _Tensor)]


def _keys(tables: list[Any]) -> frozenset[str] | None:
    """The names in `{{"axis", pat.Attr("axis")}, ...}`. None if they depend on what is not known."""
    found = set()
    for table in (choice for given in tables for choice in choices(given)):
        if isinstance(table, list) and len(table) == 1 and isinstance(table[0], list):
            table = table[0] if all(isinstance(row, list) for row in table[0]) else table  # doubled braces
        if not isinstance(table, list) or not all(isinstance(row, list) and row for row in table):
            return None
        if not all(isinstance(row[0], str) for row in table):
            return None
        found.add(frozenset(row[0] for row in table))
        found.add(frozenset(row[0] for row in table if not isinstance(row, Maybe)))
    return None if len(found) > 1 else next(iter(found), frozenset())
