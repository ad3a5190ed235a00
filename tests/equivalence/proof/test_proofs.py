"""Pairs that must be proved, and pairs that only look as if they could be."""

import pytest

import opdef
from opdef.equivalence.proof import prove
from support.mutants import refutation
from support.shared import SHARED, needs_shared
from support.text_models import model
from support.versions import skip_if_unparsable


def ints(*numbers):
    return f"Constant<value_ints = {list(numbers)}>()"


def pair(inputs, weights, before, after, opset=17):
    header = f"({inputs}) => (float y) <{weights or 'float unused = {0}'}>"
    protos = [model(f"{header} {{ {body} }}", opset).to_proto() for body in (before, after)]
    for proto in protos:
        proto.graph.output[0].type.tensor_type.ClearField("shape")
    return [opdef.load(proto) for proto in protos]


X, ROWS, IMAGE = "float[n,6] x", "float[n,2] x", "float[n,1,h,4] x"
FILTER = "float[2,1,1,1] w = {2, 3}"
BRANCHES = (
    "y = If(c) <then_branch = t () => (float[n,6] p) {{ {} }}, else_branch = e () => (float[n,6] q) {{ {} }}>"
)
LOOP = """y = Loop(turns, , x) <body = b (int64 i, bool c, float[n,6] v) => (bool d, float[n,6] o) {{
    d = Identity(c) {} }}>"""
NOISE = "RandomUniformLike(x)"
TENTH = "float a = {10}, float b = {0.1}, int64 z = {0}, int64[1,1] i = {0}, int64 turns = {1}"


def ahead_of(rest):
    """Two roundings of `t`, ahead of the same nodes."""
    return X, TENTH, f"t = Div(x, a) {rest}", f"t = Mul(x, b) {rest}"


IDENTICAL = {
    "operands swap": (X, "", "t = Abs(x) y = Add(t, x)", "t = Abs(x) y = Add(x, t)"),
    "a reshape that holds on an empty batch": (
        X,
        "",
        f"s = {ints(0, 2, 3)} y = Reshape(x, s)",
        f"s = {ints(-1, 2, 3)} y = Reshape(x, s)",
    ),
    "the one dynamic size of a reshape becomes -1": (
        X + ", float[m] z",
        "",
        f"a = {ints(2)} k = Shape(z) s = Concat<axis = 0>(a, k) y = Reshape<allowzero = 1>(x, s)",
        f"s = {ints(2, -1)} y = Reshape(x, s)",
    ),
    "transposes cancel": (X, "", "t = Transpose(x) u = Transpose(t) y = Neg(u)", "y = Neg(x)"),
    "a negated condition": (
        X + ", bool k",
        "",
        "c = Not(k) " + BRANCHES.format("p = Neg(x)", "q = Abs(x)"),
        "c = Identity(k) " + BRANCHES.format("p = Abs(x)", "q = Neg(x)"),
    ),
    "a size keeps its name when another output is left out": (
        "float[n] x",
        "",
        'u, "", v = Unique(x) s = Shape(v) y = Cast<to = 1>(s)',
        "u, i, v = Unique(x) s = Shape(v) y = Cast<to = 1>(s)",
    ),
    "a piece of a dynamic axis": (
        X,
        "int64 i = {1}",
        "s = SplitToSequence<keepdims = 0>(x) y = SequenceAt(s, i)",
        "y = Gather(x, i)",
    ),
    "a piece that may be short": (
        X,
        "int64 i = {1}, int64 k = {3}",
        "s = SplitToSequence(x, k) y = SequenceAt(s, i)",
        f"a = {ints(3)} b = {ints(6)} y = Slice(x, a, b)",
    ),
    "listed pieces of a dynamic axis": (
        X,
        "int64 i = {1}, int64[2] k = {1, 3}",
        "s = SplitToSequence(x, k) y = SequenceAt(s, i)",
        "p, y = Split(x, k)",
    ),
    "a table is stored transposed": (
        "int64[n] x",
        "float[3,2] a = {1, 2, 3, 4, 5, 6}, float[2,3] b = {1, 3, 5, 2, 4, 6}",
        "y = Gather(a, x)",
        "t = Gather<axis = 1>(b, x) y = Transpose(t)",
    ),
}
REAL = {
    "a gain is folded into a filter": (
        IMAGE,
        FILTER + ", float[2,1,1] k = {0.1, 7}, float[2,1,1,1] v = {0.2, 21}",
        "t = Conv(x, w) y = Mul(t, k)",
        "y = Conv(x, v)",
    ),
    "a gain is folded into weights that fix a dynamic size": (
        "float[3,n] x",
        "float[2,1] w = {2, 3}, float k = {4}, float[2,1] v = {8, 12}",
        "t = MatMul(x, w) y = Mul(t, k)",
        "y = MatMul(x, v)",
    ),
    "a divisor becomes a gain": ahead_of("y = Tanh(t)"),
    "gains merge in a loop": (
        X,
        "int64 turns = {3}, float a = {2}, float b = {3}, float k = {6}",
        LOOP.format("t = Mul(v, a) o = Mul(t, b)"),
        LOOP.format("o = Mul(v, k)"),
    ),
    "sibling layers merge": (
        ROWS,
        "float[2,1] a = {1, 2}, float[2,1] b = {3, 5}, float[2,2] w = {1, 3, 2, 5}",
        "p = MatMul(x, a) q = MatMul(x, b) y = Sub(p, q)",
        "t = MatMul(x, w) p, q = Split<axis = 1>(t) y = Sub(p, q)",
    ),
    "a transpose moves past a reduction": (
        "float[n,2,3] x",
        "",
        "t = Transpose<perm = [2, 0, 1]>(x) r = Tanh(t) y = ReduceMean<axes = [2]>(r)",
        "r = Tanh(x) m = ReduceMean<axes = [1]>(r) y = Transpose<perm = [2, 0, 1]>(m)",
    ),
}
OPEN = {
    "a reshape that fails on an empty batch": (
        "empty",
        X,
        "",
        f"s = {ints(0, 2, 3)} y = Reshape(x, s)",
        f"s = {ints(0, 2, -1)} y = Reshape(x, s)",
    ),
    "a reshape that fixes the batch": (
        "failure",
        X,
        "",
        "y = Neg(x)",
        f"s = {ints(2, 6)} t = Reshape(x, s) y = Neg(x)",
    ),
    "constant axes that are no vector": (
        "structure",
        X,
        "float[1] k = {2}, int64 z = {0}",
        "y = Mul(x, k)",
        "t = Squeeze(k, z) y = Mul(x, t)",
    ),
    "keepdims of 2": ("structure", X, "", "y = ReduceMean(x)", "y = ReduceMean<keepdims = 2>(x)"),
    "a bad perm": ("structure", X, "", "y = Identity(x)", "y = Transpose<perm = [0, 0]>(x)"),
    "an int32 Gemm": (
        "structure",
        "int32[2,2] x",
        "",
        "t = MatMul(x, x) y = Cast<to = 1>(t)",
        "t = Gemm(x, x) y = Cast<to = 1>(t)",
    ),
    "an offset that rounds": (
        "structure",
        X,
        "float k = {12582912}",
        "t = Add(x, k) y = Sub(t, k)",
        "y = Identity(x)",
    ),
    "an absorbed offset": (
        "structure",
        X,
        "float a = {1}, float e = {1e-8}",
        "t = Add(x, a) y = Add(t, e)",
        "y = Add(x, a)",
    ),
    "gains that overflow": (
        "structure",
        X,
        "float a = {1e37}, float b = {1e-37}",
        "t = Mul(x, a) y = Mul(t, b)",
        "y = Identity(x)",
    ),
    "rounding ahead of a step": (
        "rounding",
        X,
        "float a = {10}, float b = {0.1}",
        "t = Div(x, a) y = Floor(t)",
        "t = Mul(x, b) y = Floor(t)",
    ),
    "the sign of a zero divisor": (
        "rounding",
        X,
        "float z = {0}",
        "t = Add(x, z) y = Reciprocal(t)",
        "y = Reciprocal(x)",
    ),
    "a weight moves by one unit": (
        "constant",
        IMAGE,
        FILTER + ", float[2,1,1,1] v = {2.0000002, 3}",
        "y = Conv(x, w)",
        "y = Conv(x, v)",
    ),
    "a mask ahead of LogSoftmax": (
        "structure",
        ROWS,
        "float[2] m = {0, -1e9}",
        "t = Add(x, m) s = Softmax(t) y = Log(s)",
        "t = Add(x, m) y = LogSoftmax(t)",
    ),
    "two draws become one": (
        "structure",
        X,
        "",
        f"a = {NOISE} b = {NOISE} y = Sub(a, b)",
        f"a = {NOISE} y = Sub(a, a)",
    ),
    "a draw leaves its loop": (
        "structure",
        X,
        "int64 turns = {3}",
        LOOP.format(f"r = {NOISE} o = Add(v, r)"),
        f"r = {NOISE} " + LOOP.format("o = Add(v, r)"),
    ),
}
# In onnxruntime, the two models of each pair give other results on some input, or the second fails.
FALSE = {
    "a maximum ahead of a step": ahead_of("m = ReduceMax(t) y = Floor(m)"),
    "a mean of one element ahead of a step": ahead_of(
        f"s = {ints(0)} u = Unsqueeze(t, s) m = ReduceMean<axes = [0]>(u) y = Floor(m)"
    ),
    "a pooling ahead of a step": ahead_of(
        f"s = {ints(0)} u = Unsqueeze(t, s) m = MaxPool<kernel_shape = [2]>(u) y = Floor(m)"
    ),
    "a nearest resize ahead of a step": ahead_of(
        "k = Constant<value_floats = [1.0, 2.0]>() m = Resize(t, , k) y = Floor(m)"
    ),
    "a batch norm lists outputs without names, and so trains": (
        ROWS,
        "float[2] s = {1, 2}",
        "y = BatchNormalization(x, s, s, s, s)",
        'y, "", "", "", "" = BatchNormalization(x, s, s, s, s)',
        12,
    ),
    "a batch norm of given statistics stops training": (
        ROWS + ", float[2] s",
        "",
        'y, "", "", "", "" = BatchNormalization(x, s, s, s, s)',
        "y = BatchNormalization(x, s, s, s, s)",
        12,
    ),
    "a scatter ahead of a step": ahead_of("m = ScatterND(t, i, t) y = Floor(m)"),
    "a sequence ahead of a step": ahead_of(
        "e = SequenceEmpty() s = SequenceInsert(e, t, z) m = SequenceAt(s, z) y = Floor(m)"
    ),
    "a maximum ahead of a step in a loop": ahead_of(
        LOOP.format("m = ReduceMax(v) f = Floor(m) o = Add(x, f)").replace(", x) <", ", t) <")
    ),
    "the scales of a resize": ("float[1] x, float[n] v", *ahead_of("y = Resize(v, , t)")[1:]),
    "a divisor moves by three units": (
        X,
        "float a = {3}, float b = {3.0000007}",
        "y = Div(x, a)",
        "y = Div(x, b)",
    ),
    "gains underflow and grow back in steps": (
        X,
        "float a = {1e-24}, float b = {1e12}",
        "p = Mul(x, a) q = Mul(p, a) r = Mul(q, b) s = Mul(r, b) t = Mul(s, b) y = Mul(t, b)",
        "y = Identity(x)",
    ),
    "offsets cancel in steps": (
        X,
        "float a = {1e6}, float b = {996000}, float c = {3984}, float d = {15}, float e = {1.4}",
        "p = Add(x, a) q = Sub(p, b) r = Sub(q, c) y = Sub(r, d)",
        "y = Add(x, e)",
    ),
    "an offset ahead of an infinite weight": (
        "float[n,1] x",
        "float[1,1] w = {inf}, float a = {1}, float b = {2}",
        "t = Add(x, a) y = MatMul(t, w)",
        "t = Add(x, b) y = MatMul(t, w)",
    ),
    "a bound of -0.0": (X, "float a = {-0.0}, float b = {0}", "y = Clip(x, a)", "y = Clip(x, b)"),
    "padding with -0.0": (
        "float[n] x",
        "",
        "y = Pad<pads = [1, 0], value = -0.0>(x)",
        "y = Pad<pads = [1, 0]>(x)",
        10,
    ),
    "the size of another output": (
        "float[n] x",
        "",
        'u, "", v = Unique(x) s = Shape(v) y = Cast<to = 1>(s)',
        "u, i, v = Unique(x) s = Shape(i) y = Cast<to = 1>(s)",
    ),
    "-1 beside a literal 0": (
        "float[n,m] x",
        "",
        f"a = Shape<end = 1>(x) r = {ints(-1)} s = Concat<axis = 0>(a, r) y = Reshape<allowzero = 1>(x, s)",
        "y = Identity(x)",
    ),
    "an infinite beta with nothing to sum": (
        "float[2,n] x, float[n,2] w",
        "",
        "y = Gemm<beta = inf>(x, w)",
        "y = MatMul(x, w)",
    ),
    "a branch that never runs cannot be loaded": (
        X,
        "bool c = {1}, int64 k = {2}",
        "y = Neg(x)",
        BRANCHES.format("p = Neg(x)", "q = Mul(x, k)"),
    ),
    "a slice becomes a piece that may not exist": (
        X,
        "int64 i = {1}, int64 k = {3}",
        f"a = {ints(3)} b = {ints(6)} y = Slice(x, a, b)",
        "s = SplitToSequence(x, k) y = SequenceAt(s, i)",
    ),
    "a slice becomes a split that fixes the size": (
        X,
        "int64[2] k = {1, 3}",
        "y = Neg(x)",
        "p, q = Split(x, k) y = Neg(x)",
    ),
}


@pytest.mark.parametrize(
    ("basis", "name"), [*(("identical", n) for n in IDENTICAL), *(("real arithmetic", n) for n in REAL)]
)
def test_a_right_rewrite_is_proved(basis, name):
    before, after = pair(*(IDENTICAL | REAL)[name])
    proof = prove(before, after)
    assert (proof.regions, proof.basis) == ((), basis)
    assert refutation(before, after, proof, 0) is None


@pytest.mark.parametrize("name", OPEN)
def test_a_doubtful_rewrite_stays_open(name):
    cause, *case = OPEN[name]
    assert cause in [region.cause for region in prove(*pair(*case)).regions]


@pytest.mark.parametrize("name", FALSE)
def test_a_wrong_rewrite_is_not_proved(name):
    regions = prove(*pair(*FALSE[name])).regions
    assert regions
    assert "limit" not in [region.cause for region in regions]


def test_a_value_whose_type_is_read_can_also_be_an_operand():
    casts = [f"y = CastLike<saturate = 0>({name}, {name})" for name in "xz"]
    assert not prove(*pair(X + ", float[n,6] z", "", *casts, 19)).proved


@pytest.mark.parametrize("values", [("1", "1.0"), ("[0, 1]", "[0.0, 1.0]")])
def test_the_type_of_an_unknown_attribute_counts(values):
    assert not prove(*pair(X, "", *(f"y = custom.Thing<k = {one}>(x)" for one in values))).proved


@pytest.mark.parametrize(
    "steps",
    ["c = Cast<to = 6>(s) m = Mul(c, k)", "a = Mul(s, s) b = Mul(a, a) m = Mul(b, b)"],
)
def test_that_sizes_do_not_overflow_is_a_stated_assumption(steps):
    body = f"s = Shape(x) {steps} y = Cast<to = 1>(m)"
    proof = prove(*pair(X, "int32 k = {8388608}", body, body))
    assert "no integer that is computed from sizes overflows" in proof.assumptions


def test_draws_and_unknown_ops_are_stated_assumptions():
    body = f"a = {NOISE} y = custom.Thing<k = 1>(a)"
    proof = prove(*pair(X, "", body, body))
    assert proof.proved
    assert ["random" in proof.assumptions[0], "Thing" in proof.assumptions[1]] == [True, True]
    assert not prove(*pair(X, "", body, body.replace("k = 1", "k = 2"))).proved


def test_sizes_of_one_name_are_a_stated_assumption():
    proof = prove(*pair(X + ", float[n,6] z", "", "y = Add(x, z)", "y = Add(z, x)"))
    assert proof.assumptions == ("sizes of one name are equal (n)",)


def test_a_local_function_equals_its_body():
    import onnx

    called = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 17, "local" : 1]>
        g (float[n,6] x) => (float[n,6] y) { y = local.F<slope = 0.5>(x) }
        <domain: "local", opset_import: ["" : 17]>
        F <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""")
    spelt = "(float[n,6] x) => (float[n,6] y) {{ y = LeakyRelu<alpha = {}>(x) }}"
    assert [prove(opdef.load(called), model(spelt.format(alpha))).proved for alpha in (0.5, 0.25)] == [
        True,
        False,
    ]


def test_a_long_chain_needs_no_recursion():
    def chain(last):
        steps = " ".join(f"v{i + 1} = {('Tanh', 'Neg')[i % 2]}(v{i})" for i in range(3000))
        return model(f"(float[n] v0) => (float[n] y) {{ {steps} y = {last}(v3000) }}")

    (region,) = prove(chain("Abs"), chain("Relu")).regions
    assert (len(region.before), len(region.after)) == (1, 1)


def shared(*patterns):
    return [
        pytest.param(path, id=str(path.relative_to(SHARED)))
        for one in patterns
        for path in sorted(SHARED.glob(one))
    ]


@needs_shared
@pytest.mark.parametrize(
    "path", shared("onnx/cases/*__plain*", "onnx/exported/*/*.onnx", "paddle/models/*/model.*[ln]")
)
def test_our_own_result_is_proved(path):
    before = opdef.load(path)
    assert prove(before, opdef.optimize(before, verify=False).model).regions == ()


@needs_shared
@pytest.mark.parametrize("path", shared("paddle/models/*.pir/model.json"))
def test_the_two_paddle_formats_are_proved_equal(path):
    legacy = path.parent.with_suffix(".legacy") / "model.pdmodel"
    assert prove(opdef.load(path), opdef.load(legacy)).regions == ()


@needs_shared
@pytest.mark.parametrize("folder", shared("faults/different/*"))
def test_only_faults_of_the_interface_or_of_loading_get_past_the_prover(folder):
    skip_if_unparsable(*folder.glob("*.onnxtxt"))
    before, after = (opdef.load(next(folder.glob(f"{side}.*"))) for side in ("before", "after"))
    assert prove(before, after).proved == (
        folder.name in ("duplicate_node_name", "input_order", "output_dim_fixed")
    )
