"""Which ops each `OpRewritePattern` handles. Its logic is free-form C++, so only the ops are read."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from opdef.gate.cpp.drr import Matched
from opdef.gate.cpp.pir_names import op_of_class
from opdef.gate.cpp.source import (
    ALIASES,
    CLASSES,
    Source,
    Unreadable,
    alias_name,
    ancestors,
    enclosing_class,
    last_name,
    parts,
    template_arguments,
    text,
)


def read_rewrite_patterns(source: Source) -> Iterator[Matched | Unreadable]:
    """The op in a pattern's base class, and those that it looks for with `dyn_cast` or `isa`."""
    patterns = set()
    for base in ("OpRewritePattern", "RewritePattern"):
        for offset, node in source.occurrences(base):
            if node.type == "preproc_arg" and base == "OpRewritePattern":
                yield from _from_macro(source, offset, node)
                continue
            for pattern in _subclasses(source, node):
                patterns.add(pattern)
                for argument in template_arguments(node.parent)[:1]:
                    roots = list(_resolved(source, argument, set()))
                    yield from (Matched(pattern, op, at, None, False) for op, at in roots)
                    if not roots:
                        yield Unreadable(offset, f"this file does not say which op {text(argument)} is")
    for test in ("dyn_cast", "isa") if patterns else ():
        for offset, node in source.occurrences(test):
            arguments = template_arguments(node.parent)
            if arguments and (owner := enclosing_class(node)) in patterns:
                ops = filter(None, map(op_of_class, map(text, arguments)))
                yield from (Matched(str(owner), op, offset, None, False) for op in ops)


def _subclasses(source: Source, base: Node) -> list[str]:
    """The classes that derive from this use of a type, directly or through an alias of it."""

    def user(node: Node) -> Node:
        wrappers = ("template_type", "qualified_identifier", "type_descriptor")
        return next((outer for outer in ancestors(node) if outer.type not in wrappers), node)

    uses = [base]
    if user(base).type in ALIASES:
        uses = [node for _, node in source.occurrences(alias_name(user(base)))]
    return [name for use in uses if user(use).type == "base_class_clause" and (name := enclosing_class(use))]


def _template_of(argument: Node) -> tuple[str, int] | None:
    """If the type is a template parameter: the class or function that has it, and its position."""
    for outer in (outer for outer in ancestors(argument) if outer.type == "template_declaration"):
        names = [last_name(part) for part in parts(outer.child_by_field_name("parameters"))]
        if text(argument) in names:
            declared = parts(outer)[-1]
            name = declared.child_by_field_name("name" if declared.type in CLASSES else "declarator")
            return last_name(name), names.index(text(argument))
    return None


def _resolved(source: Source, argument: Node, seen: set[tuple[str, int]]) -> Iterator[tuple[str, int]]:
    """The ops that a type stands for, each with the place that names it."""
    template = _template_of(argument)
    if template is None:
        name = text(argument)
        if name.isidentifier() and (name, -1) not in seen and (types := source.aliased(name)):
            for type in types:
                yield from _resolved(source, type, seen | {(name, -1)})
        elif op := op_of_class(name):
            yield op, argument.start_byte
    elif template not in seen:
        seen.add(template)
        for _, use in source.occurrences(template[0]):
            for given in template_arguments(use.parent)[template[1] : template[1] + 1]:
                yield from _resolved(source, given, seen)


def _from_macro(source: Source, offset: int, body: Node) -> Iterator[Matched | Unreadable]:
    """A macro that declares a pattern for the op in one of its arguments."""
    macro = body.parent or body
    name = text(macro.child_by_field_name("name"))
    parameters = [text(part) for part in parts(macro.child_by_field_name("parameters"))]
    root = re.search(r"OpRewritePattern\s*<\s*(\w+)\s*>", text(body))
    if not root or root[1] not in parameters:
        yield Unreadable(offset, "a macro builds it")
        return
    for at, _ in source.occurrences(name):
        if given := re.match(rb"\w+\s*\(([^()]*)\)", source.data[at : at + 1000]):
            arguments = dict(zip(parameters, given[1].decode(errors="replace").split(","), strict=False))
            if op := op_of_class(arguments.get(root[1], "")):
                yield Matched(name, op, at, None, False)
