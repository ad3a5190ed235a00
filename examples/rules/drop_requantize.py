"""Dequantising, then quantising with the same scale and zero point, gives the integers back."""

from opdef.rewrite import ANY, DEFAULT, Const, Number, OpCompat, Tensor, Where, rule

scale = Const(rank=0, dtype="float32") & Number(at_least=1e-30, at_most=1e30)
zero = Const(rank=0, dtype=("int8", "uint8"))
whole = {"axis": ANY, "block_size": DEFAULT, "output_dtype": DEFAULT}  # one scale serves every axis
dequantize = OpCompat(
    "DequantizeLinear", inputs={"x": Tensor(), "x_scale": scale, "x_zero_point": zero},
    attrs=whole, outputs={"y": ANY},
)  # fmt: skip
quantize = OpCompat(
    "QuantizeLinear", inputs={"x": dequantize["y"], "y_scale": scale, "y_zero_point": zero},
    attrs=whole | {"saturate": ANY, "precision": DEFAULT}, outputs={"y": ANY},
)  # fmt: skip


def same(item):
    return Where(
        f"both have one {item}", lambda m: m[dequantize].attr(f"x_{item}") == m.root.attr(f"y_{item}")
    )


@rule(quantize, same("scale"), same("zero_point"))
def drop_requantize(m, new):
    return m[dequantize].input("x")  # refused if its dtype is not the result's
