import re
import subprocess
import sys

import pytest
from google.protobuf import text_format

from opdef.proto.op_def_pb2 import OpDef
from support.shared import ROOT, SHARED, needs_shared


def test_bytes_follow_paddles_field_numbers():
    text = """type: "a" def { inputs { name: "X" } outputs { name: "Y" } }
              extra { attrs { name: "k" type: LONGS } }"""
    expected = (
        b"\x0a\x01a" + b"\x12\x0a\x0a\x03\x0a\x01X\x12\x03\x0a\x01Y" + b"\x1a\x07\x1a\x05\x0a\x01k\x10\x0b"
    )
    assert text_format.Parse(text, OpDef()).SerializeToString() == expected


def test_attribute_types_equal_paddles():
    from paddle.base.proto import framework_pb2

    assert OpDef.AttrType.items() == framework_pb2.AttrType.items()


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "proto").glob("*.proto")))
def test_the_generated_module_is_up_to_date(tmp_path, name):
    """The rest of a module's text varies with the generator's version."""
    command = ["-Iopdef/proto=proto", f"--python_out={tmp_path}", f"proto/{name}.proto"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *command], cwd=ROOT, check=True)
    fresh, ours = (
        re.search(r"AddSerializedFile\((.*)\)", (folder / f"proto/{name}_pb2.py").read_text())[1]
        for folder in (tmp_path / "opdef", ROOT)
    )
    assert fresh == ours


@needs_shared
def test_paddles_own_files_survive_text_and_bytes():
    paths = list((SHARED / "paddle/compat").glob("*.pbtxt"))
    assert len(paths) == 69
    for path in paths:
        message = text_format.Parse(path.read_text(), OpDef())
        again = OpDef.FromString(message.SerializeToString())
        assert text_format.Parse(text_format.MessageToString(again), OpDef()) == message
