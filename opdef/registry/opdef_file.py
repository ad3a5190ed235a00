"""Reading one `<op>.pbtxt`."""

import os
import re
from pathlib import Path

from google.protobuf import text_format

from opdef.proto.op_def_pb2 import OpDef
from opdef.registry.schema import KINDS, Key
from opdef.registry.text import FileError, read_text

SUFFIX = ".pbtxt"
MAX_BYTES = 256 << 10  # the largest bundled file has 3 KiB

# `.PBTXT`, `.pdtxt`, `.pbtext`, `.prototxt`, `.pbtxt.txt`: files that their authors think are being read.
_NEAR_SUFFIX = re.compile(
    r"\.(p\w{0,5}te?x?t|pbt\w{0,3}|[bd]p?txt|te?xtp(b|roto))(\.txt)?\s*$", re.IGNORECASE
)


def opdef_files(folder: Path) -> list[Path]:
    """The OpDef files in and below a folder, with those whose suffix is nearly right. Hidden folders are left out."""

    def refuse(error: OSError) -> None:
        raise FileError(Path(error.filename), f"cannot read: {error.strerror}")

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        base = Path(parent)
        found += [base / name for name in sorted(names) if _NEAR_SUFFIX.search(name)]
    return found


def read_opdef(path: Path) -> OpDef:
    """A complete OpDef, or a FileError. The gate says more about a bad file."""
    message = parse_opdef(read_text(path, MAX_BYTES), path)
    if missing := message.FindInitializationErrors():
        raise FileError(path, f"required field {missing[0]} is missing; `opdef validate` gives the place")
    return message


def parse_opdef(text: str, path: Path) -> OpDef:
    """The message, which may lack required fields."""
    try:
        return text_format.Parse(text, OpDef())
    except text_format.ParseError as error:
        # Drop the place, and the copy of the whole line, that protobuf puts before the cause.
        cause = re.sub(r"^\d+(:\d+)? : ('.*': )?", "", str(error), flags=re.DOTALL)
        raise FileError(path, cause[:200], error.GetLine() or 1, error.GetColumn() or 1) from None
    except ValueError as error:
        raise FileError(path, str(error)[:200], 1, 1) from None


def keys(section: OpDef.Desc) -> list[Key]:
    """The items of `def` or `extra`, in the file's order within each kind."""
    return [(kind, item.name) for kind in KINDS for item in getattr(section, kind)]
