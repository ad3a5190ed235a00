"""The position of each field in an OpDef file, for placing findings and edits."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from opdef.registry.opdef_file import TOKEN

Span = tuple[int, int]

_TOKEN = re.compile(TOKEN)


class Field(NamedTuple):
    span: Span  # with its separator; for an element of `name: [a, b]`, the element alone
    value: Span
    children: dict[str, list["Field"]]  # by name
    end: int  # where the next field may start, so after the whole list for an element of one
    comma: Span | None = None  # the one after a list's element

    def all(self, name: str) -> list["Field"]:
        return self.children.get(name, [])

    def find(self, name: str) -> "Field | None":
        return next(iter(self.all(name)), None)

    def block(self, section: str, kind: str, position: int) -> "Field":
        return self.children[section][0].children[kind][position]


def tokens(text: str, start: int = 0, end: int | None = None) -> Iterator[re.Match[str]]:
    found = _TOKEN.finditer(text, start, len(text) if end is None else end)
    return (token for token in found if token[0][0] != "#")


def outline(text: str) -> Field:
    """The whole file as one field. The text must have parsed."""
    return Field((0, len(text)), (0, len(text)), _Walker(text).fields(), len(text))


class _Walker:
    def __init__(self, text: str) -> None:
        self._ahead = list(tokens(text))[::-1]
        self._end = 0

    def fields(self) -> dict[str, list[Field]]:
        fields: dict[str, list[Field]] = {}
        while self._ahead and self._peek() not in "}>":
            name, start = self._peek(), self._take()[0]
            self._skip(":")
            if self._skip("["):
                elements = []
                while self._ahead and not self._skip("]"):
                    value, children = self._value()
                    elements.append(Field(value, value, children, 0, self._skip(",")))
                self._skip(",;")
                fields.setdefault(name, []).extend(element._replace(end=self._end) for element in elements)
            else:
                value, children = self._value()
                self._skip(",;")
                fields.setdefault(name, []).append(Field((start, self._end), value, children, self._end))
        return fields

    def _value(self) -> tuple[Span, dict[str, list[Field]]]:
        first, start = self._peek()[0], self._take()[0]
        children = {}
        if first in "{<":
            children = self.fields()
            self._skip("}>")
        while first in "\"'" and self._ahead and self._peek()[0] in "\"'":  # adjacent strings are one
            self._take()
        return (start, self._end), children

    def _peek(self) -> str:
        return self._ahead[-1][0]

    def _take(self) -> Span:
        span = self._ahead.pop().span()
        self._end = span[1]
        return span

    def _skip(self, marks: str) -> Span | None:
        return self._take() if self._ahead and self._peek() in marks else None
