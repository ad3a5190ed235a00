"""OpDef files for the gate's tests: copies of bundled ones, every legal spelling, and random damage."""

import re
from pathlib import Path

from google.protobuf import text_format
from hypothesis import strategies as st

from opdef import compat
from opdef.proto.op_def_pb2 import OpDef

COMPAT = Path(compat.__file__).parent
DATA = Path(__file__).parents[1] / "data"
OWN_OPS = DATA / "snapshots/version1.json"


def bundled_text(op, dialect="paddle"):
    return (COMPAT / dialect / f"{op}.pbtxt").read_text()


def write(folder, name, content):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def gist(findings):
    return sorted((f.rule, f.kind or "", f.item or "") for f in findings)


def meaning(path):
    """The message, by protobuf's own parser."""
    return text_format.Parse(path.read_text("utf-8-sig"), OpDef())


def _as_lists(text):
    def section(found):
        blocks = re.findall(r"(?ms)^  (\w+) (\{.*?^  \})", found[2])
        lists = {kind: ",\n  ".join(body for k, body in blocks if k == kind) for kind, _ in blocks}
        return found[1] + "".join(f"  {kind}: [{bodies}]\n" for kind, bodies in lists.items()) + "}"

    return re.sub(r"(?ms)^(\w+ \{\n)(.*?)^\}", section, text)


# Each takes a file in the generated layout, or the result of those before it.
SPELLINGS = {
    "lists": _as_lists,
    "separators": lambda text: re.sub(r"(?m)^(  \}|    \w+: .*)$", r"\1;", text),
    "colons": lambda text: re.sub(r"(\w) \{", r"\1: {", text),
    "angles": lambda text: text.replace("{", "<").replace("}", ">"),
    "split strings": lambda text: re.sub(r'name: "(\w)', r'name: "\1" "', text),
    "single quotes": lambda text: text.replace('"', "'"),
    "tabs": lambda text: text.replace("  ", "\t"),
    "one line": lambda text: " ".join(text.split()),
    "comments": lambda text: '# 算子 { "def" <\n' + text.replace("\n", " # 必需 } it's\n"),
    "no last newline": lambda text: text.rstrip("\n"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
}

spellings = st.sets(st.sampled_from(list(SPELLINGS)))


def respell(text, chosen):
    for name, change in SPELLINGS.items():
        text = change(text) if name in chosen else text
    return text


_PIECES = [
    *(bytes([mark]) for mark in b'{}<>[]:;,"\'#\\\n\r\t \0\xff-.0&*'),
    *b"def extra attrs inputs type name INT null true NaN 1e999 [] {} \\u \\777 \\ud800".split(),
    b"9" * 5000, b"[" * 3000, b"{" * 3000, "\uff1a中\u2028".encode(),
]  # fmt: skip


@st.composite
def damaged(draw, data):
    """`data` after a few cuts, copies and insertions, most of them at the edges of tokens."""
    for _ in range(draw(st.integers(1, 3))):
        tokens = re.findall(rb'(?s)"[^"\n]*"|\w+|.', data) or [b""]
        if draw(st.integers(0, 4)) == 0:
            tokens = [bytes([byte]) for byte in data] or [b""]
        start = draw(st.integers(0, len(tokens) - 1))
        end = start + draw(st.sampled_from([0, 1, 1, 1, 2, 9, 30, len(tokens)]))
        source = draw(st.integers(0, len(tokens) - 1))
        copied = [b"", tokens[source], b"".join(tokens[source : source + 30])]
        tokens[start:end] = [draw(st.sampled_from(copied) | st.sampled_from(_PIECES))]
        data = b"".join(tokens)
    return data
