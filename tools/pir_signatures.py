"""Regenerate compat/pir.json and compat/pir.snapshot.json from the installed Paddle. Needs g++.

python tools/pir_signatures.py [FOLDER]
"""

import ctypes
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from opdef.registry import PADDLE, PIR, Item, Kind, Schema, current_registry
from opdef.registry.schema import History
from opdef.registry.snapshot import Snapshot

HERE = Path(__file__).resolve().parent
Facts = dict[str, dict[str, list[list[str]]]]  # kind of record -> op -> records

# Attribute types: Paddle's C++ name -> the kind in a .json, and the nearest OpDef type.
TYPES = {
    "Bool": ("bool", "BOOLEAN"), "Int32": ("i32", "INT"), "Int64": ("i64", "LONG"), "Float": ("f32", "FLOAT"),
    "Double": ("f64", "FLOAT64"), "Str": ("str", "STRING"), "Scalar": ("scalar", "SCALAR"),
    "DataType": ("dtype", "INT"), "Place": ("place", "STRING"), "IntArray": ("intarray", "LONGS"),
    "Array": ("scalar[]", "SCALARS"),
}  # fmt: skip
TYPES |= {f"Array<{name}>": (f"{kind}[]", f"{type}S") for name, (kind, type) in TYPES.items()}
OPDEF_TYPES = dict(TYPES.values())

# Ops that Paddle builds by hand, so that it has no description of them. A "rest" takes all further operands.
BY_HAND: dict[str, dict[str, Any]] = {
    "if": {"inputs": {"cond": "tensor"}, "outputs": {"out": "rest"}},
    "while": {
        "inputs": {"cond": "tensor", "x": "rest"},
        "outputs": {"out": "rest"},
        "legacy": {"type": "while", "names": {"cond": "Condition", "x": "X", "out": "Out"}},
    },
    "select_input": {
        "inputs": {"mask": "tensor", "x": "rest"},
        "outputs": {"out": "tensor"},
        "legacy": {"type": "select_input", "names": {"mask": "Mask", "x": "X", "out": "Out"}},
    },
}

# Counterparts that Paddle's translator handles in code, so that its name table lacks them.
# "fixed" attributes tell apart the PIR ops that share one legacy op.
RANGE = {"names": {"start": "Start", "end": "End", "step": "Step"}}
COUNTERPARTS: dict[str, dict[str, Any]] = {
    "arange": {"type": "range", **RANGE},
    "range_v2": {"type": "range_v2", **RANGE},
    "cast": {"names": {"dtype": "out_dtype"}},
    "embedding": {"names": {"sparse": "is_sparse"}},
    "increment": {"names": {"value": "step"}},
    "one_hot": {"names": {"num_classes": "depth"}, "tensors": {"num_classes": ["depth_tensor"]}},
    "split": {"tensors": {"axis": ["AxisTensor"], "sections": ["SectionsTensorList"]}},
    "split_with_num": {"type": "split", "tensors": {"axis": ["AxisTensor"]}},
    "set_value_with_tensor": {"type": "set_value", "names": {"values": "ValueTensor"}},
    "full_with_tensor": {
        "type": "fill_constant",
        "tensors": {"value": ["ValueTensor"], "shape": ["ShapeTensor", "ShapeTensorList"]},
    },
    "repeat_interleave_with_tensor_index": {
        "type": "repeat_interleave",
        "names": {"repeats": "RepeatsTensor"},
    },
    "tril": {"type": "tril_triu", "fixed": {"lower": True}},
    "triu": {"type": "tril_triu", "fixed": {"lower": False}},
    "unpool": {"fixed": {"unpooling_type": "max"}},
}
# The same name in PIR means something else, or the translator does more than rename.
FALSE_FRIENDS = {
    "feed",
    "fetch",
    "fetch_v2",
    "data",
    "fill",
    "transpose",
    "lookup_table",
    "deformable_conv_v1",
}


def ask_paddle() -> tuple[str, Facts]:
    import paddle

    include = Path(paddle.__file__).parent / "include"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Paddle's headers log through glog, which its wheel leaves out.
        (folder / "glog").mkdir()
        (folder / "glog/logging.h").write_text("#include <iostream>\n#define VLOG(n) if (false) std::cerr\n")
        paths = [f"-I{path}" for path in (folder, include, include / "third_party")]
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-w", *paths, str(HERE / "pir_signatures.cc")]
        subprocess.run([*command, "-o", str(folder / "ops.so")], check=True)
        paddle.pir.register_paddle_dialect()
        ctypes.CDLL(paddle.base.libpaddle.__file__, ctypes.RTLD_GLOBAL)
        ctypes.CDLL(str(folder / "ops.so")).describe_ops(bytes(folder / "ops.tsv"))
        lines = (folder / "ops.tsv").read_text().splitlines()
    facts: Facts = defaultdict(lambda: defaultdict(list))
    for line in lines:
        for noise in ("paddle::dialect::", "pir::", "Attribute"):
            line = line.replace(noise, "")
        kind, op, *fields = line.split("\t")
        facts[kind][op].append(fields)
    return f"paddle {paddle.__version__}", facts


def signature(facts: Facts, op: str) -> dict[str, Any]:
    def form(type: str, optional: str, mutable: str = "0") -> str:
        base = TYPES[type][0] if mutable == "1" else "list" if type.startswith("VectorType") else "tensor"
        return base + "?" * int(optional)

    found = {
        "inputs": {name: form(*rest) for name, *rest in facts["input"][op]},
        "attrs": {name: TYPES[type][0] for name, type in facts["attr"][op]},
        "outputs": {name: form(*rest) for name, *rest in facts["output"][op]},
        "inplace": dict(facts["view"][op] + facts["inplace"][op]),  # type: ignore[arg-type]
    }
    if op == "full_with_tensor":
        found["inputs"]["value"] = "scalar"
    if op in ("arange", "range_v2"):
        found["inputs"] = dict.fromkeys(found["inputs"], "tensor")
    return found


def counterpart(facts: Facts, op: str, found: dict[str, Any], type: str) -> dict[str, Any] | None:
    """How an op is spelt in the legacy format. None if a tensor that it needs has no place there."""
    given = COUNTERPARTS.get(op, {})
    legacy = current_registry().op(PADDLE, type)
    if legacy is None:
        return None
    schema = legacy.schemas[-1]
    spelling = {"x": "X", "out": "Out"} | dict(facts["name"][type]) | given.get("names", {})  # type: ignore[arg-type]
    names, tensors = {}, {}
    kind: Kind
    for kind in ("inputs", "attrs", "outputs"):
        for name, form in found[kind].items():
            mutable = kind == "inputs" and form.rstrip("?") in ("scalar", "intarray")
            where = "attrs" if mutable else kind
            known = {n for k, n in schema.items if k == where} | set(schema.hints if where == "attrs" else ())
            old = next((n for n in (spelling.get(name), name) if n in known), None)
            if old is None and (mutable or (kind != "attrs" and not form.endswith("?"))):
                return None
            if old is not None and where != "attrs" and schema.items[where, old].variadic != ("list" in form):
                return None
            if old is not None:
                names[name] = old
            slots = [slot for item, slot in facts["tensor"][type] if item == name]
            slots = [s for s in given.get("tensors", {}).get(name, slots) if ("inputs", s) in schema.items]
            if mutable and slots:
                tensors[name] = {"list" if schema.items["inputs", s].variadic else "tensor": s for s in slots}
    return pruned({"type": type, "names": names, "tensors": tensors, "fixed": given.get("fixed")})


def pruned(record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if value}


def table(facts: Facts) -> dict[str, dict[str, Any]]:
    types = sorted(type for domain, type in current_registry().names() if domain == PADDLE)
    renamed = {type: facts["op"][type][0][0] for type in types if facts["op"][type]}
    legacy_types = {type: type for type in types if type not in renamed and type not in FALSE_FRIENDS}
    legacy_types |= {op: type for type, op in renamed.items() if type not in FALSE_FRIENDS}
    legacy_types |= {op: given["type"] for op, given in COUNTERPARTS.items() if "type" in given}
    ops = dict(BY_HAND)
    for op in {*facts["input"], *facts["attr"], *facts["output"]} - ops.keys():
        found = signature(facts, op)
        if op in legacy_types:
            found["legacy"] = counterpart(facts, op, found, legacy_types[op])
        ops[op] = pruned(found)
    return dict(sorted(ops.items()))


def history(op: str, found: dict[str, Any]) -> History:
    items = []
    kind: Kind
    for kind in ("inputs", "outputs"):
        for name, form in found.get(kind, {}).items():
            base = form.rstrip("?")
            mutable = base in OPDEF_TYPES  # an attribute if it is constant, and else an input
            optional = mutable or base != form or base == "rest"
            items.append(Item(kind, name, "", optional, base in ("list", "rest", "intarray")))
            if mutable:
                items.append(Item("attrs", name, OPDEF_TYPES[base], optional=True))
    attrs = {name: OPDEF_TYPES[form] for name, form in found.get("attrs", {}).items() if form != "place"}
    if op == "if":
        attrs = {"then": "BLOCK", "else": "BLOCK"}
    items += [Item("attrs", name, type) for name, type in attrs.items()]
    return History(PIR, op, (Schema(0, {item.key: item for item in items}, {}),), 0)


def main(folder: Path) -> None:
    source, facts = ask_paddle()
    ops = table(facts)
    lines = ",\n".join(
        f"{json.dumps(op)}:{json.dumps(found, separators=(',', ':'))}" for op, found in ops.items()
    )
    head = json.dumps({"format": "opdef-pir-signatures", "version": 1, "source": source})[:-1]
    (folder / "pir.json").write_text(f'{head}, "ops": {{\n{lines}\n}}}}\n')
    # The ops that the reader may leave in the domain "pir".
    own = [
        history(op, found)
        for op, found in ops.items()
        if ("legacy" not in found or op in ("arange", "range_v2")) and "_grad" not in op
        if not (op.endswith("_") and op[:-1] in ops)
    ]
    (folder / "pir.snapshot.json").write_bytes(Snapshot(f"{source} PIR", own).encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else HERE.parent / "compat")
