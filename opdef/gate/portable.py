"""Finding and mending text that Python's protobuf reads but Paddle does not.

Paddle pastes each file into a C++ raw string, and reads that with C++ protobuf.
"""

import re
import unicodedata
from collections.abc import Iterator

from opdef.gate.rules import MakePortable, Problem
from opdef.registry import PADDLE
from opdef.registry.opdef_file import TOKEN
from opdef.registry.schema import History

_ODD_SPACE = r"[^\S \t\n\r\v\f]"
_SUSPECT = re.compile(rf'{_ODD_SPACE}|\r(?!\n)|\)"')
_PIECE = re.compile(rf"(?P<space>{_ODD_SPACE})|{TOKEN}")


def check_text(text: str, has_mark: bool, op: History) -> Iterator[Problem]:
    """The first place of each cause."""
    if op.domain != PADDLE:
        return
    causes = (
        {"Paddle cannot read a file that starts with a byte order mark; remove it": 0} if has_mark else {}
    )
    for piece in _PIECE.finditer(text) if _SUSPECT.search(text) else ():
        if piece["space"]:
            name = f"U+{ord(piece[0]):04X} ({unicodedata.name(piece[0], 'control character').lower()})"
            causes.setdefault(f"Paddle cannot read {name}; use a plain space", piece.start())
        elif piece[0][0] == "#":
            if re.fullmatch(r"\r[^\n]", text[piece.end() : piece.end() + 2]):
                cause = (
                    "this comment ends with CR alone, so Paddle skips the lines after it; end lines with LF"
                )
                causes.setdefault(cause, piece.start())
            if ')"' in piece[0]:
                cause = (
                    ')" ends the C++ string that Paddle pastes this file into; put a space between the two'
                )
                causes.setdefault(cause, piece.start() + piece[0].index(')"'))
    for cause, offset in causes.items():
        yield Problem("unportable-text", cause, at=offset, edit=MakePortable())


def made_portable(text: str) -> str:
    def plain(piece: re.Match[str]) -> str:
        return " " if piece["space"] else piece[0].replace(')"', ') "') if piece[0][0] == "#" else piece[0]

    return re.sub(r"\r(?!\n)", "\n", _PIECE.sub(plain, text))
