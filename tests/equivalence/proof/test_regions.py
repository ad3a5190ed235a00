"""What is left open is small, and names what differs."""

from opdef.equivalence.proof import prove
from support.text_models import model

WEIGHTS = "<float[2,2] w = {1, 2, 3, 4}, float[2,2] v = {1, 2, 3.5, 4}>"


def graph(body):
    return model(f"(float[n,2] x, bool c) => (float[n,2] y) {WEIGHTS} {{ {body} }}")


def outline(region):
    return [[node.type for node in nodes] for nodes in (region.before, region.after)]


def test_a_region_does_not_blind_what_follows_even_when_every_name_changes():
    before = graph("a = Tanh(x) b = MatMul(a, w) d = Sigmoid(b) e = Abs(d) f = Softmax(e) y = Add(f, x)")
    after = graph("p = Tanh(x) q = MatMul(p, v) r = Sigmoid(q) s = Relu(r) t = Softmax(s) y = Add(x, t)")
    first, second = prove(before, after).regions
    assert [outline(first), outline(second)] == [[["MatMul"], ["MatMul"]], [["Abs"], ["Relu"]]]
    assert [(one.before.name, one.after.name) for one in (*first.inputs, *first.outputs)] == [
        ("a", "p"),
        ("b", "q"),
    ]
    assert first.reason == "'w'[1, 0] is 3.0 before and 3.5 after"


def test_a_name_that_now_means_another_value_is_no_cut():
    before = graph("a = Abs(x) b = Tanh(a) m = ReduceMax<axes = [1]>(b) d = Sub(b, m) y = Softmax(d)")
    after = graph("a = Abs(x) m = Tanh(a) y = Softmax(m)")
    (region,) = prove(before, after).regions
    assert outline(region) == [["ReduceMax", "Sub", "Softmax"], ["Softmax"]]


def test_a_region_in_a_branch_says_where_it_lies_and_can_be_widened():
    body = """y = If(c) <then_branch = t () => (float[n,2] p) {{ p = {}(x) }},
        else_branch = e () => (float[n,2] q) {{ q = Neg(x) }}>"""
    before, after = graph(body.format("Abs")), graph(body.format("Relu"))
    (region,) = prove(before, after).regions
    assert (outline(region), [name for _, name in region.path]) == ([["Abs"], ["Relu"]], ["then_branch"])
    (wider,) = prove(before, after, avoid={region.outputs[0].after}).regions
    assert (outline(wider), wider.path) == ([["If"], ["If"]], ())


def test_a_region_takes_in_the_step_that_its_result_flows_into():
    (region,) = prove(
        *(graph(f"a = {op}(x) b = Neg(a) d = Floor(b) y = Softmax(d)") for op in ("Abs", "Relu"))
    ).regions
    assert outline(region)[1] == ["Relu", "Neg", "Floor"]
