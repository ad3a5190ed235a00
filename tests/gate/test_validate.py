import csv
import re
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opdef.errors import InputError
from opdef.gate import validate
from opdef.registry import current_registry, use_registry
from support.opdef_files import (
    COMPAT,
    DATA,
    OWN_OPS,
    bundled_text,
    damaged,
    gist,
    meaning,
    respell,
    spellings,
    write,
)  # fmt: skip
from support.shared import SHARED, needs_shared

FILES = sorted(path for path in COMPAT.glob("*/*.pbtxt") if "  attrs {" in path.read_text())
MENDABLE = ["missing-item", "duplicate-item", "in both", "type-mismatch", "unknown-def-item", "empty block"]
FAULTS = [*MENDABLE, "stale-extra", "unknown-op", "file-name", "misspelt field"]


def errors(findings):
    return [finding for finding in findings if finding.severity == "error"]


@st.composite
def planted(draw, faults=FAULTS):
    """A bundled file with one fault: (dialect, file name, text, rule, item, line)."""
    path, fault = draw(st.sampled_from(FILES)), draw(st.sampled_from(faults))
    name, lines = path.name, path.read_text().splitlines()
    if "extra {" not in lines:
        lines += ["extra {", "}"]
    blocks = [i for i, line in enumerate(lines) if line == "  attrs {" and '"is_test"' not in lines[i + 1]]
    blocks = [i for i in blocks if '"mkldnn_data_type"' not in lines[i + 1]]
    if not blocks:
        fault = "unknown-def-item"
    at = draw(st.sampled_from(blocks or [0]))
    block, item = lines[at : at + 4], lines[at + 1].strip()[7:-1]
    new = ["  attrs {", '    name: "planted"', "    type: INT", "  }"]
    rule = fault
    if fault == "missing-item":
        lines[at : at + 4], line = [], 2
    elif fault == "duplicate-item":
        lines[at:at], line = block, at + 6
    elif fault == "in both":
        rule, line = "duplicate-item", len(lines) + 1
        lines[-1:-1] = block
    elif fault == "type-mismatch":
        lines[at + 2], line = "    type: BLOCKS" if "BLOCKS" not in block[2] else "    type: INT", at + 3
    elif fault == "unknown-def-item":
        lines[2:2], item, line = new, "planted", 4
    elif fault == "stale-extra":
        item, line = "planted", len(lines) + 1
        lines[-1:-1] = new
    elif fault == "empty block":
        rule, item, line = "parse-error", None, len(lines)
        lines[-1:-1] = ["  inputs {", "  }"]
    elif fault == "unknown-op":
        name, lines[0], item, line = "planted.pbtxt", 'type: "planted"', None, 1
    elif fault == "file-name":
        name, item, line = path.stem + draw(st.sampled_from([".pdtxt", ".PBTXT", "_old.pbtxt"])), None, 1
    else:
        lines[at], rule, item, line = "  atrs {", "parse-error", None, at + 1
    return path.parent.name, name, "\n".join(lines) + "\n", rule, item, line


def test_every_bundled_op_has_a_clean_file():
    assert validate(require_all=True) == []
    counts = {name: len(list((COMPAT / name).glob("*.pbtxt"))) for name in ("paddle", "onnx", "onnxruntime")}
    assert counts == {"paddle": 747, "onnx": 235, "onnxruntime": 150}


@settings(max_examples=max(150, settings().max_examples))
@given(planted())
def test_a_planted_fault_gets_its_rule_and_line(tmp_path_factory, case):
    dialect, name, text, rule, item, line = case
    path = write(tmp_path_factory.mktemp("with space"), name, text)
    assert [(f.rule, f.item, f.line, f.path) for f in validate(path.parent, dialect)] == [
        (rule, item, line, str(path))
    ]


@settings(max_examples=max(100, settings().max_examples))
@given(planted(), spellings)
def test_any_spelling_gives_the_same_findings(tmp_path_factory, case, chosen):
    dialect, name, text, *_ = case
    plain = validate(write(tmp_path_factory.mktemp("plain"), name, text), dialect)
    path = write(tmp_path_factory.mktemp("spelt"), name, respell(text, chosen))
    (finding,) = validate(path, dialect, ignore=["unportable-text"])
    assert (finding.rule, finding.item, finding.message) == (plain[0].rule, plain[0].item, plain[0].message)
    there = path.read_text("utf-8-sig").splitlines()[finding.line - 1][finding.column - 1 :]
    assert re.match(r"name|type|def|inputs|atrs|[{<]", there)


@settings(max_examples=max(100, settings().max_examples))
@given(planted(MENDABLE), spellings)
def test_fix_mends_any_spelling_and_keeps_its_comments(tmp_path_factory, case, chosen):
    dialect, name, text, *_ = case
    before = respell(text, chosen)
    path = write(tmp_path_factory.mktemp("fix"), name, before)
    assert validate(path, dialect, fix=True) == []
    after = path.read_bytes().decode()
    assert re.findall("#[^\r\n]*", after) == re.findall("#[^\r\n]*", before)
    assert after.startswith("\ufeff") == ("bom" in chosen and dialect != "paddle")
    assert "\r\n" not in before or after.count("\r\n") == after.count("\n")
    original, mended = meaning(COMPAT / dialect / name), meaning(path)
    for section in ("def", "extra"):
        assert sorted(map(str, getattr(mended, section).attrs)) == sorted(
            map(str, getattr(original, section).attrs)
        )
    validate(path, dialect, fix=True)
    assert path.read_bytes().decode() == after


@given(st.data(), spellings)
def test_a_damaged_file_gives_findings_and_fix_makes_it_no_worse(tmp_path_factory, data, chosen):
    content = data.draw(damaged(respell(bundled_text("dropout"), chosen).encode()))
    path = write(tmp_path_factory.mktemp("damaged"), "dropout.pbtxt", content)
    before = validate(path)
    assert all(
        1 <= f.line <= content.count(b"\n") + content.count(b"\r") + 1 and f.column >= 1 for f in before
    )
    assert all(len(f.message) < 1000 or f.item for f in before)
    try:
        current_registry().layered([path.parent]).find("dropout")
    except InputError:
        assert errors(before)
    after = validate(path, fix=True)
    mended = path.read_bytes()
    assert len(errors(after)) <= len(errors(before))
    assert validate(path, fix=True) == after
    assert path.read_bytes() == mended


@needs_shared
def test_paddles_own_files_have_the_known_errors_and_fix_mends_them(tmp_path):
    source = SHARED / "paddle/compat"
    with (DATA / "compat-findings.tsv").open() as table:
        expected = [tuple(row[:4]) for row in csv.reader(table, delimiter="\t")][1:]
    found = [(f.op, f.rule, f.kind, f.item) for f in errors(validate(source, "paddle"))]
    assert sorted(found) == sorted(expected)

    copy = shutil.copytree(source, tmp_path / "compat", copy_function=shutil.copyfile)
    copy.chmod(0o755)
    assert errors(validate(copy, "paddle", fix=True)) == []
    for path in source.iterdir():
        assert re.findall("#.*", (copy / path.name).read_text()) == re.findall("#.*", path.read_text())


@needs_shared
def test_the_specs_finished_file_is_clean_and_its_template_is_mended(tmp_path):
    spec = next((SHARED / "specs").glob("003*")).read_text()
    finished, template = re.findall(r'(?ms)^type: "while".*?^extra \{.*?^\}', spec)
    assert validate(write(tmp_path, "while.pbtxt", finished)) == []
    path = write(tmp_path, "while.pbtxt", template)
    assert [f.rule for f in validate(path)].count("parse-error") == 3
    assert validate(path, fix=True) == []


def test_fix_writes_blocks_in_the_files_own_style(tmp_path):
    text = (
        'type: "scale"\ndef {\n\tinputs {\n\t\tname: "X"\n\t} # the data\n'
        '\tinputs {\n\t\tname: "Gone" # why\n\t}\n'
        '\toutputs { name: "Out" }\n\tattrs { name: "scale" type: INT }\n\tattrs { name: "bias" }\n}\n'
        'extra {\n\tattrs { name: "scale" type: FLOAT }\n}\n'
    )
    path = write(tmp_path, "scale.pbtxt", text)
    assert validate(path, fix=True) == []
    assert path.read_text() == (
        'type: "scale"\ndef {\n\tinputs {\n\t\tname: "X"\n\t} # the data\n\t\t# why\n'
        '\tinputs {\n\t\tname: "ScaleTensor"\n\t}\n\tinputs {\n\t\tname: "BiasTensor"\n\t}\n'
        '\toutputs { name: "Out" }\n\tattrs { name: "scale" type: FLOAT }\n'
        '\tattrs { name: "bias" type: FLOAT }\n'
        '\tattrs {\n\t\tname: "bias_after_scale"\n\t\ttype: BOOLEAN\n\t}\n}\nextra {\n}\n'
    )


def test_fix_leaves_a_file_whose_name_and_type_disagree(tmp_path):
    path = write(tmp_path, "conv3d.pbtxt", bundled_text("relu").replace("relu", "conv2d"))
    before = path.read_bytes()
    assert "file-name" in {f.rule for f in validate(path, fix=True)}
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"# nothing\n", "empty"),
        ('type: "relu" # 算子'.encode("gbk"), "not UTF-8"),
        ('type: "relu"'.encode("utf-16"), "not UTF-8"),
        ('type: "relu"'.encode("utf-16-le"), "not UTF-8"),
        (b"#" * (2**20 + 1), "size limit"),
        (b"def {" * 100_000, "nesting limit"),
        ('type："relu"'.encode(), "not ASCII punctuation"),  # noqa: RUF001
        (b'type: "relu" def { input { name: "X" } }', "did you mean 'inputs'"),
        (b'type: "relu" def { attrs { name: "a" type: FLOT } }', "did you mean 'FLOAT'"),
        (b'type: "relu" def {', "left open; add }"),
    ],
    ids=range(11),
)
def test_an_unusable_file_is_a_finding_and_the_others_are_still_checked(tmp_path, content, cause):
    write(tmp_path, "relu.pbtxt", content)
    write(tmp_path, "tanh.pbtxt", bundled_text("tanh").replace('"X"', '"x"'))
    first, *rest = validate(tmp_path)
    assert first.rule == "parse-error"
    assert cause in first.message
    assert gist(rest) == [("missing-item", "inputs", "X"), ("unknown-def-item", "inputs", "x")]
    assert "did you mean 'X'" in rest[-1].message


@pytest.mark.parametrize(
    "name", ["relu.pdtxt", "relu.PBTXT", "relu.pbtxt.txt", "relu.txt", "relu", "Relu.pbtxt"]
)
def test_a_near_miss_name_is_reported(tmp_path, name):
    write(tmp_path, name, bundled_text("relu"))
    write(tmp_path, "CMakeLists.txt", "add_subdirectory(x)\n")
    write(tmp_path, "README.md", bundled_text("relu"))
    assert gist(validate(tmp_path)) == [("file-name", "", "")]


def test_filing_a_known_trap_as_extra_is_a_warning(tmp_path):
    block = '  attrs {\n    name: "data_layout"\n    type: STRING\n  }\n'
    text = bundled_text("batch_norm").replace(block, "").replace("extra {\n", "extra {\n" + block)
    (finding,) = validate(write(tmp_path, "batch_norm.pbtxt", text))
    assert (finding.rule, finding.severity, finding.item) == ("unsafe-extra", "warning", "data_layout")
    assert validate(tmp_path, ignore=["unsafe-extra"]) == []


def test_require_all_follows_the_exemptions(tmp_path):
    path = write(tmp_path, "relu.pbtxt", bundled_text("relu"))
    write(tmp_path, "tanh.pbtxt", bundled_text("tanh"))
    missing = {f.op for f in validate(path, require_all=True)}
    assert len(missing) == 745
    assert not missing & {"relu", "tanh", "fusion_gru"}
    write(tmp_path, "facts.toml", 'version = 1\nexempt = ["abs"]')
    fewer = {f.op for f in validate(tmp_path, require_all=True, exempt=["*_xpu"])}
    assert missing - fewer == {"abs"} | {op for op in missing if op.endswith("_xpu")}


def test_fix_with_require_all_generates_the_bundled_files(tmp_path):
    assert validate(tmp_path, "onnxruntime", require_all=True, fix=True) == []
    for path in (COMPAT / "onnxruntime").iterdir():
        assert (tmp_path / path.name).read_text() == path.read_text()


def test_a_name_that_two_domains_share_goes_by_its_folder(tmp_path):
    for folder, other in (("a", "onnx"), ("b", "onnxruntime")):
        write(tmp_path / folder, "Attention.pbtxt", bundled_text("Attention", other))
    write(tmp_path / "b", "FusedConv.pbtxt", bundled_text("FusedConv", "onnxruntime"))
    write(tmp_path / "com.microsoft", "Gelu.pbtxt", bundled_text("Gelu", "onnxruntime"))
    assert validate(tmp_path) == []


def test_own_ops_need_files_but_the_bundled_ones_do_not(tmp_path):
    write(tmp_path, "relu.pbtxt", bundled_text("relu"))
    with use_registry(current_registry().layered(schemas=[OWN_OPS])):
        assert [f.op for f in validate(tmp_path, require_all=True)] == ["Blur", "mix"]


def test_unusable_paths_are_refused(tmp_path):
    with pytest.raises(InputError, match="no such file or folder"):
        validate(tmp_path / "absent")
    with pytest.raises(InputError, match="holds no OpDef file"):
        validate(tmp_path)
    with pytest.raises(InputError, match="name the files"):
        validate(fix=True)
    with pytest.raises(InputError, match="did you mean 'paddle'"):
        validate(against="padle")
