"""The literals in a rule's own code, which are the likeliest values to get past its tests.

This is what fuzzers call a dictionary.
"""

from collections.abc import Iterator
from types import CodeType
from typing import Any

MAX_HINTS = 24
_MAX_DEPTH = 2  # of calls to follow


def hints_in(*functions: Any) -> tuple[Any, ...]:
    """Numbers, and tuples of integers, from the functions and the helpers of their module that they call."""
    found = {repr(hint): hint for function in functions for hint in _in_function(function, _MAX_DEPTH)}
    return tuple(found.values())[:MAX_HINTS]


def _in_function(function: Any, depth: int) -> Iterator[Any]:
    function = getattr(function, "__func__", function)
    if not isinstance(code := getattr(function, "__code__", None), CodeType):
        return
    things = [*_mentioned(code, function.__globals__), *(function.__defaults__ or ())]
    things += [cell.cell_contents for cell in function.__closure__ or () if _is_filled(cell)]
    for thing in things:
        if type(thing) in (int, float) and abs(thing) < 1e18:
            yield thing
        elif isinstance(thing, tuple | list) and thing and all(type(one) in (int, float) for one in thing):
            yield from [tuple(thing)] if all(type(one) is int for one in thing) else thing
        elif depth and getattr(thing, "__globals__", None) is function.__globals__:
            yield from _in_function(thing, depth - 1)


def _is_filled(cell: Any) -> bool:
    return bool(cell != type(cell)())


def _mentioned(code: CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    for constant in code.co_consts:
        yield from _mentioned(constant, namespace) if isinstance(constant, CodeType) else [constant]
    yield from (namespace[name] for name in code.co_names if name in namespace)
