"""One parsed C++ file, and the few questions that the readers ask of its syntax tree."""

import codecs
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

_REGISTRATION = re.compile(rb"\bREGISTER_(?:IR_)?PASS\s*\(\s*(\w+)\s*,\s*(?:\w*::)*(\w+)")
# An `#if` between the calls of a chain that chooses only among constraints. The grammar has no place for it.
_CONDITIONAL_CONSTRAINTS = re.compile(
    rb"(?m)^[ \t]*+#[ \t]*+if.*+\n"
    rb"(?:[ \t]*+(?:\.Is(?!.*Add)[^;\n]*+|//.*+|#[ \t]*+el.*+)?\n)*+[ \t]*+#[ \t]*+endif"
)
# The macro in `class IR_API Name : Base`. With it, the grammar takes the class for a function.
_EXPORT_MACRO = re.compile(
    rb"\b((?:class|struct)[ \t]++)([A-Z][A-Z\d_]*+)(?=\s++(?!final\b)\w++\s*+(?:final\b|:(?!:)|\{))"
)
CLASSES = ("class_specifier", "struct_specifier")
ALIASES = ("alias_declaration", "type_definition")


class Place(NamedTuple):
    path: str
    line: int
    column: int


class Unreadable(Exception):
    """The code at `offset` does something that only a compiler could follow."""

    def __init__(self, offset: int, cause: str) -> None:
        super().__init__(cause)
        self.offset = offset


@cache
def _language() -> Language:
    return Language(tree_sitter_cpp.language())


def normalised(data: bytes) -> bytes:
    """With no byte order mark, and LF line ends. Comments may be in any encoding."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def _without_directives(code: bytes) -> bytes:
    return re.sub(rb"(?m)^[ \t]*#.*", lambda line: b" " * len(line[0]), code)


class Source:
    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self.data = path, data
        code = _CONDITIONAL_CONSTRAINTS.sub(lambda group: _without_directives(group[0]), data)
        code = _EXPORT_MACRO.sub(lambda head: head[1] + b" " * len(head[2]), code)
        self.root = Parser(_language()).parse(code).root_node
        self._line_starts = [0, *(end.end() for end in re.finditer(b"\n", data))]

    def place(self, offset: int) -> Place:
        line = bisect_right(self._line_starts, offset)
        before = self.data[self._line_starts[line - 1] : offset].decode(errors="replace")
        return Place(str(self.path), line, len(before) + 1)

    def occurrences(self, word: str) -> Iterator[tuple[int, Node]]:
        """Each use of an identifier outside comments and strings, with the smallest node that holds it."""
        for found in re.finditer(rb"\b%s\b" % re.escape(word.encode()), self.data):
            node = self.root.descendant_for_byte_range(*found.span())
            if node and node.type not in ("comment", "string_content", "raw_string_content"):
                yield found.start(), node

    def aliased(self, name: str) -> list[Node]:
        """The types that a `using` or `typedef` of this file gives that name."""
        declared = (node.parent for _, node in self.occurrences(name) if node.parent)
        aliases = (one for one in declared if one.type in ALIASES and alias_name(one) == name)
        return [type for alias in aliases if (type := alias.child_by_field_name("type"))]

    def pass_of(self, class_name: str | None) -> str:
        """The name under which the pass that is, or uses, this class is registered. Else the file's name."""
        if class_name in self._registered:
            return self._registered[class_name]
        users = (enclosing_class(node) for _, node in self.occurrences(class_name)) if class_name else ()
        names = [self._registered[user] for user in users if user in self._registered]
        names = names or list(self._registered.values())
        return names[0] if len(set(names)) == 1 else self.path.stem

    @cached_property
    def _registered(self) -> dict[str, str]:
        """Pass names by class."""
        return {found[2].decode(): found[1].decode() for found in _REGISTRATION.finditer(self.data)}


def text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def parts(node: Node | None) -> list[Node]:
    """The children that carry meaning: no punctuation, and no comments."""
    return [child for child in node.named_children if child.type != "comment"] if node else []


def ancestors(node: Node) -> Iterator[Node]:
    while node.parent:
        node = node.parent
        yield node


def last_name(node: Node | None) -> str:
    """`Create` for `drr::Create<T>` and `ps.Create`, and `x` for the declarator `const &x`."""
    while node and node.named_child_count:
        fields = (node.child_by_field_name(field) for field in ("name", "field", "declarator", "type"))
        node = next(filter(None, fields), None) or node.named_children[-1]
    return text(node)


def alias_name(alias: Node) -> str:
    return text(alias.child_by_field_name("name") or alias.child_by_field_name("declarator"))


def template_arguments(node: Node | None) -> list[Node]:
    """Those of the last name in `a::B<X, Y>` or `a.f<X, Y>`."""
    while node and not node.type.startswith("template_"):
        node = node.child_by_field_name("name") or node.child_by_field_name("field")
    return parts(node and node.child_by_field_name("arguments"))


def string_value(node: Node) -> str | None:
    """None unless the node is a string literal with no escapes."""
    if node.type in ("string_literal", "raw_string_literal"):
        if any(part.type == "escape_sequence" for part in node.named_children):
            return None
        return "".join(text(part) for part in node.named_children if part.type != "raw_string_delimiter")
    if node.type == "concatenated_string":
        pieces = list(map(string_value, parts(node)))
        return None if None in pieces else "".join(filter(None, pieces))
    return None


def enclosing_class(node: Node) -> str | None:
    """The class in whose body, or in whose method, the node stands."""
    for outer in ancestors(node):
        if outer.type in CLASSES:
            return last_name(outer.child_by_field_name("name"))
        if outer.type == "function_definition" and (owner := owner_of(outer)):
            return owner
    return None


def owner_of(function: Node) -> str | None:
    """`A`, for a function that is defined as `A::f`."""
    head = text(function.child_by_field_name("declarator")).partition("(")[0]
    scopes = re.findall(r"(\w+)\s*(?:<[^<>]*>\s*)?::", head)
    return scopes[-1] if scopes else None
