"""x / sqrt(mean(x ** 2) + epsilon) * weight becomes RMSNormalization, which opset 23 added."""

from opdef.rewrite import ANY, PRIVATE, Const, Number, OneOf, OpCompat, Same, Tensor, Where, rule

x = Same("x", Tensor(dtype="float32"))
square = OpCompat("Pow", inputs={"X": x, "Y": Const(rank=0) & OneOf(2)}, outputs={"Z": PRIVATE})
last_axis = {"axes": OneOf([-1]), "keepdims": OneOf(1), "noop_with_empty_axes": ANY}
mean = OpCompat("ReduceMean", inputs={"data": square["Z"]}, attrs=last_axis, outputs={"reduced": PRIVATE})
epsilon = Const(rank=0) & Number(above=0)
add = OpCompat(
    "Add", inputs={"A": mean["reduced"], "B": epsilon}, outputs={"C": PRIVATE}, commutes=("A", "B")
)
root = OpCompat("Sqrt", inputs={"X": add["C"]}, outputs={"Y": PRIVATE})
div = OpCompat("Div", inputs={"A": x, "B": root["Y"]}, outputs={"C": PRIVATE})
mul = OpCompat("Mul", inputs={"A": div["C"], "B": Const(rank=1)}, outputs={"C": ANY}, commutes=("A", "B"))


def weight_fits(m):
    return m[mul].const("B").shape == (m[x].meta.shape or ())[-1:]


@rule(mul, Where("the weight is as long as the last axis", weight_fits), rounds=True)
def fuse_rms_norm(m, new):
    inputs = {"X": m[x], "scale": m[mul].input("B")}
    return new.op("RMSNormalization", inputs, {"axis": -1, "epsilon": m[add].attr("B")})
