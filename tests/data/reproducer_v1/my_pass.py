from opdef.rewrite import ANY, OpCompat, Tensor, rule


@rule(OpCompat("LeakyRelu", inputs={"X": Tensor()}, attrs={"alpha": ANY}, outputs={"Y": ANY}))
def leaky_to_relu(m, new):
    return new.op("Relu", {"X": m.root.input("X")})
