import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opdef.errors import InputError
from opdef.gate import validate
from support.cpp_passes import CONV_ATTRIBUTES, RELU, chain, conv_pass, drr_pass, legacy_pass
from support.opdef_files import bundled_text, damaged, write
from support.shared import SHARED, needs_shared
from support.text_models import cli

BATCH_NORM = chain(
    ["X", "Scale", "Bias", "Mean", "Variance", "MomentumTensor"], ["Y", "MeanOut", "VarianceOut"], ["epsilon"]
)
GELU = 'const auto &act = pat.Op(paddle::dialect::GeluOp::name()); pat.Tensor("y") = act(pat.Tensor("x"));'


@pytest.fixture
def check(tmp_path):
    def run(code, *paths):
        return validate(paths, guards=write(tmp_path, "pass.cc", code))

    return run


def brief(findings):
    return [(finding.rule, finding.op, finding.item) for finding in findings]


def test_a_left_out_item_is_reported_and_its_remedy_mends_it(check):
    findings = check(legacy_pass("scale", RELU + chain(attrs=["scale", "bias"])))
    assert [(f.rule, f.item, f.line, f.column) for f in findings] == [
        ("guard-missing-item", item, 2, 3) for item in ("ScaleTensor", "BiasTensor", "bias_after_scale")
    ]
    assert all(finding.message.startswith("my_pass ") for finding in findings)
    remedies = "".join(finding.message.rpartition("add ")[2] for finding in findings)
    assert check(legacy_pass("scale", RELU + chain(attrs=["scale", "bias"]) + remedies)) == []


def test_what_a_left_out_attribute_does_depends_on_the_frameworks_own_file(check, tmp_path):
    rules = {f.item: f.rule for f in check(legacy_pass("batch_norm", BATCH_NORM))}
    assert (rules["data_layout"], rules["is_test"]) == ("guard-missing-item", "guard-ignores-item")

    blocks = [
        f'  attrs {{\n    name: "{n}"\n    type: {t}\n  }}\n'
        for n, t in (("data_layout", "STRING"), ("momentum", "FLOAT"))
    ]
    text = bundled_text("batch_norm").replace(blocks[0], "").replace(blocks[1], "")
    write(
        tmp_path / "paddle/fluid/operators/compat",
        "batch_norm.pbtxt",
        text.replace("extra {\n", "extra {\n" + "".join(blocks)),
    )
    findings = check(legacy_pass("batch_norm", BATCH_NORM))
    assert {f.item for f in findings[:2]} == {"data_layout", "is_test"}
    assert {f.rule for f in findings[:2]} == {"guard-ignores-item"}
    assert {f.item for f in findings[2:]} == {"use_global_stats", "trainable_statistics"}


@needs_shared
def test_with_paddles_own_files_a_silent_guard_ignores_data_layout(check):
    first, *_ = findings = check(legacy_pass("batch_norm", BATCH_NORM), SHARED / "paddle/compat")
    assert first.rule == "guard-ignores-item"
    assert ("guard-ignores-item", "batch_norm", "data_layout") in brief(findings)


@pytest.mark.parametrize(
    ("calls", "rule", "words"),
    [
        ('\n.AddInput("x").End()', "guard-unknown-item", "skips every node; did you mean 'X'"),
        ('\n.AddAttr("X").IsOptional().End()', "guard-unknown-item", "another release.* use AddInput"),
        ('\n.AddInput("X").End()', "duplicate-item", "twice"),
    ],
)
def test_a_wrong_name_is_reported_at_its_call(check, calls, rule, words):
    (finding,) = check(legacy_pass("relu", RELU + '.AddAttr("use_mkldnn").End()' + calls))
    assert (finding.rule, finding.line, finding.column) == (rule, 3, 2)
    assert re.search(words, finding.message)


def test_a_second_guard_of_an_op_replaces_the_first_unless_they_are_alternatives(check):
    short, whole = 'AddOpCompat(OpCompat("relu"));', f'AddOpCompat(OpCompat("relu")){RELU};'
    assert [(f.rule, f.line) for f in check(f"P::P() {{ {short}\n{whole} }}")] == [("duplicate-item", 1)]
    findings = check(f"P::P() {{ if (a) {short} else {whole} }}")
    assert [finding.item for finding in findings] == ["X", "Out"]
    assert "skips every node" in findings[0].message


def test_a_guard_of_an_unknown_op_is_reported(check):
    (finding,) = check(legacy_pass("rellu", RELU))
    assert finding.rule == "unknown-op"
    assert "did you mean 'relu'" in finding.message


SPELLINGS = {
    "comments": lambda code: code.replace(
        ".End()", '.End() /* .AddAttr("groups"); */ // 说明 AddOpCompat(\n'
    ),
    "lambdas": lambda code: code.replace(
        '("strides")',
        '("strides").IsNumMatch<int>([&](int v) -> bool { o.AddAttr("groups"); return v < 2; })',
    ),
    "templates": lambda code: code.replace('("paddings")', '("paddings").IsType<std::vector<int>>()'),
    "strings": lambda code: code.replace('("data_format")', '("data_" "format").IsStringIn({");", R"(")"})'),
    "directives": lambda code: code.replace(
        '("dilations")', '("dilations")\n#ifdef A\n.IsNumEQ(1)\n#endif\n'
    ),
    "qualified": lambda code: code.replace(
        'AddOpCompat(OpCompat("conv2d"))', 'this->AddOpCompat(ir::OpCompat{"conv2d"})'
    ),
    "tabs": lambda code: code.replace("  ", "\t"),
    "crlf": lambda code: code.replace("\n", "\r\n"),
}


@given(st.sets(st.sampled_from(list(SPELLINGS))), st.sampled_from(["utf-8", "utf-8-sig", "gbk", "utf-16"]))
def test_any_spelling_of_a_chain_gives_the_same_finding(tmp_path_factory, chosen, encoding):
    code = conv_pass("my_pass").replace('.AddAttr("groups").End()', "")
    for name, change in SPELLINGS.items():
        code = change(code) if name in chosen else code
    (finding,) = validate(guards=write(tmp_path_factory.mktemp("a b"), "pass.h", code.encode(encoding)))
    assert (finding.rule, finding.item, finding.line) == ("guard-missing-item", "groups", 2)


@pytest.mark.parametrize(
    "body",
    [
        f"for (auto op : ops) AddOpCompat(OpCompat(op)){RELU};",
        f'for (auto name : names) AddOpCompat(OpCompat("relu")){RELU}.AddAttr(name).End();',
        f"#define GUARD(op) AddOpCompat(OpCompat(op)){RELU}\nGUARD(relu);",
        f'auto &guard = AddOpCompat(OpCompat("relu")){RELU}; guard.AddAttr("a");',
        f'AddMore(AddOpCompat(OpCompat("relu")){RELU});',
        'AddOpCompat(OpCompat("relu")).TENSOR_INPUT("X");',
        'AddOpCompat(OpCompat("relu")) COMMON_ITEMS;',
        'OpCompat guard("relu"); AddOpCompat(std::move(guard));',
        f'AddOpCompat(OpCompat("relu")){RELU}\n#ifdef A\n.AddAttr("a").End()\n#endif\n;',
        'AddOpCompat(OpCompat("relu")).AddInput("X"',
        'AddOpCompat(OpCompat("relu")).AddInput("\\x58");',
    ],
)
def test_a_guard_that_cannot_be_read_is_reported_with_its_place(check, body):
    findings = check(f"P::P() {{\n{body}\n}}\n")
    assert [finding.rule for finding in findings] == ["guard-unreadable"]
    assert 2 <= findings[0].line <= 2 + body.count("\n")


def test_the_declaration_of_the_method_is_no_guard(check):
    code = "class P { OpCompat& AddOpCompat(OpCompat&& c); };\n"
    code += "OpCompat& P::AddOpCompat(OpCompat&& c) { return c; }"
    assert check(code) == []


def test_a_pattern_must_bind_the_def_attributes_of_what_it_replaces(check):
    (finding,) = check(drr_pass(GELU))
    assert (*brief([finding])[0], finding.severity, finding.line) == (
        "pattern-ignores-item", "gelu", "approximate", "warning", 5
    )  # fmt: skip
    assert "my_pir_pass" in finding.message
    for table in ('{{"approximate", pat.Attr("a")}}', '{{{"approximate", pat.Attr("a")}}}'):
        assert check(drr_pass(GELU.replace("name()", f"name(), {table}"))) == []
    # The result reads the op's output, so the op stays.
    assert check(drr_pass(GELU, 'res.Tensor("z") = res.Op("pd_op.relu")(res.Tensor("y"));')) == []
    assert check(drr_pass(GELU, 'res.Tensor("y") = res.Op("pd_op.relu")(res.Tensor("x"));')) == [finding]


def test_a_pattern_speaks_in_pir_names(check):
    code = """pat.Op("pd_op.matmul", {{"transpose_x", pat.Attr("x")}});
        pat.Op(dialect::Add_Op::name()); pat.Op(dialect::FullOp::name());"""
    findings = check(drr_pass(code))
    assert [(f.op, f.item) for f in findings] == [("matmul_v2", "trans_y"), ("fill_constant", "value")]
    assert '{"transpose_y", pat.Attr("transpose_y")}' in findings[0].message


def test_a_pattern_is_read_once_for_each_way_that_it_is_created(check):
    source = """std::unordered_map<std::string, paddle::drr::Attribute> attrs;
        if (act_ == paddle::dialect::GeluOp::name()) { attrs.emplace("approximate", pat.Attr("a")); }
        else if (act_ == "pd_op.hardsigmoid") { attrs["slope"] = pat.Attr("s"); }
        pat.Op(act_, attrs);"""
    created = """std::vector<std::string> acts = {"gelu", "hardsigmoid", "relu", "mish"};
        for (const auto &act : acts) ps.Add(drr::Create<Rule>(context, "pd_op." + act));"""
    members = "explicit Rule(const std::string &act) : act_(act) {} std::string act_;"
    assert [(f.op, f.item) for f in check(drr_pass(source, "", members, created))] == [
        ("hard_sigmoid", "offset"),
        ("mish", "threshold"),
    ]


def test_only_the_branch_that_an_instance_takes_is_read(check):
    source = 'pat.Op(level_ > 0 ? "pd_op.gelu" : "pd_op.mish");'
    members = "explicit Rule(int level) : level_(level) {} const int level_;"
    created = "ps.Add(drr::Create<Rule>(context, 0));"
    assert [finding.op for finding in check(drr_pass(source, "", members, created))] == ["mish"]


BIND = 'attrs.emplace("approximate", pat.Attr("a"));'
WITH_TABLE = 'std::map<std::string, Attribute> attrs; %s pat.Op("pd_op.gelu", attrs);'


@pytest.mark.parametrize(
    "source",
    [
        "pat.Op(ChooseOp());",
        'pat.Op("pd_op.gelu", Attributes());',
        "AddActivation(&pat);",
        "AddBoth(pat, pat.ResultPattern());",
        "ADD_ACTIVATION;",
        'Elsewhere().Op("pd_op.gelu");',
        WITH_TABLE % f"if (Ask()) {BIND}",
        WITH_TABLE % f"switch (Ask()) {{ case 1: {BIND} }}",
    ],
)
def test_a_pattern_that_cannot_be_read_is_reported(check, source):
    findings = check(drr_pass(source + ' pat.Op("pd_op.relu");'))
    assert [(f.rule, f.line) for f in findings] == [("pattern-unreadable", 5)]


def test_an_attribute_that_both_branches_bind_is_bound(check):
    assert check(drr_pass(WITH_TABLE % f"if (Ask()) {BIND} else {BIND}")) == []


def test_a_rule_in_which_no_op_is_found_is_reported(check):
    elsewhere = "struct Rule : DrrPatternBase { void operator()(DrrPatternContext *c) const { Build(c); } };"
    assert check("struct Base { virtual void operator()(DrrPatternContext *c) const = 0; };") == []
    for code in (drr_pass(""), elsewhere):
        assert [finding.rule for finding in check(code)] == ["pattern-unreadable"]


@pytest.mark.parametrize(
    "source",
    [
        '\n#if A\nstd::string op = "pd_op.gelu";\n#else\nstd::string op = "pd_op.mish";\n#endif\npat.Op(op);',
        'std::string op; switch (k) { case 1: op = "pd_op.gelu"; break; '
        'default: op = "pd_op.mish"; } pat.Op(op);',
        'std::vector<std::string> ops = {"gelu"};\n#if A\nops = {"mish"};\n#endif\n'
        'for (auto op : ops) pat.Op("pd_op." + op);',
    ],
)
def test_every_alternative_of_a_directive_or_switch_is_read(check, source):
    assert sorted(finding.op for finding in check(drr_pass(source))) == ["gelu", "mish"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("class Rule", "class IR_API Rule"),
        ("class Rule", "struct TEST_API Rule final"),
        ("pat = ctx->SourcePattern()", "pat{ctx->SourcePattern()}"),
    ],
)
def test_any_spelling_of_a_pattern_gives_the_same_finding(check, old, new):
    expected = check(drr_pass(GELU))
    assert check(drr_pass(GELU).replace(old, new)) == expected != []


def test_a_pir_op_that_keeps_its_old_names_is_checked(check):
    assert ("pattern-ignores-item", "rnn", "is_bidirec") in brief(check(drr_pass('pat.Op("pd_op.rnn");')))


def test_a_rewrite_pattern_whose_op_is_not_known_is_reported(check):
    assert [f.rule for f in check("class R : public OpRewritePattern<Target> {};")] == ["pattern-unreadable"]


def test_endless_and_deep_code_is_refused(check):
    loops = "std::vector<int> v = {1, 2, 3, 4, 5, 6, 7, 8, 9};" + "for (auto i : v) " * 12 + "f();"
    for source in (loops, "f(" + "{" * 3000 + "}" * 3000 + ");"):
        assert [finding.rule for finding in check(drr_pass(source))] == ["pattern-unreadable"]


@given(damaged((conv_pass("a") + drr_pass(GELU)).encode()))
def test_damaged_code_gives_findings_and_no_traceback(tmp_path_factory, code):
    findings = validate(guards=write(tmp_path_factory.mktemp("damaged"), "pass.cc", code))
    assert all(1 <= f.line <= code.count(b"\n") + code.count(b"\r") + 1 for f in findings)


def test_show_and_diff_name_the_frameworks_passes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bound = ", ".join(f'{{"{name}", pat.Attr("{name}")}}' for name in CONV_ATTRIBUTES)
    write(tmp_path / "passes", "a.cc", conv_pass("a_pass") + legacy_pass("relu", RELU, "a_pass"))
    write(tmp_path / "passes", "b.cc", drr_pass(f"pat.Op(dialect::Conv2dOp::name(), {{{bound}}});"))
    code = """class Root : public pir::OpRewritePattern<paddle::dialect::Conv2dOp> {};
        class Inner : public OpRewritePattern<ReluOp> { void f() { x->dyn_cast<dialect::Conv2dOp>(); } };
        template <typename T> class Any : public pir::OpRewritePattern<T> {};
        using ForConv = Any<paddle::dialect::Conv2dOp>;
        #define PATTERN(Name, Type) class Name : public pir::OpRewritePattern<Type> {};
        PATTERN(Made, paddle::dialect::Conv2dOp)
        using Target = paddle::dialect::Conv2dOp; class IR_API Aliased : public OpRewritePattern<Target> {};
        typedef pir::OpRewritePattern<dialect::Conv2dOp> Base; class Derived : public Base {};"""
    write(tmp_path / "passes", "c.cuh", code)
    expected = {("a_pass", "passes/a.cc", 2), ("my_pir_pass", "passes/b.cc", 5)}
    expected |= {("c", "passes/c.cuh", line) for line in (1, 2, 4, 6, 7, 8)}

    shown = json.loads(cli("show", "conv2d", "--guards", "passes", "--format", "json").stdout)
    assert {(use["name"], use["path"], use["line"]) for use in shown["framework_passes"]} == expected
    write(tmp_path / "old", "conv2d.pbtxt", bundled_text("conv2d"))
    write(
        tmp_path / "new",
        "conv2d.pbtxt",
        bundled_text("conv2d").replace("def {", 'def { attrs { name: "gain" type: INT }'),
    )
    text = cli("diff", "old", "new", "--guards", "passes").stdout
    assert set(re.findall(r"touches (\S+):(\d+): (\w+)", text)) == {
        (p, str(at), name) for name, p, at in expected
    }


def test_unusable_paths_are_refused(tmp_path):
    with pytest.raises(InputError, match="no such file or folder"):
        validate(guards=tmp_path / "absent")
    with pytest.raises(InputError, match=r"holds no C\+\+ file"):
        validate(guards=tmp_path)
