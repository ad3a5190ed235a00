"""Three MatMuls that read one tensor become one wide MatMul and a Split."""

import numpy as np

from opdef.rewrite import ANY, FLOATS, Const, OpCompat, Same, Tensor, rule

x = Same("x", Tensor(dtype=FLOATS))
q, k, v = (OpCompat("MatMul", inputs={"A": x, "B": Const(rank=2)}, outputs={"Y": ANY}) for _ in range(3))


@rule(q, k, v, rounds=True)
def merge_qkv(m, new):
    weights = [m[one].const("B") for one in (q, k, v)]
    merged = new.op("MatMul", {"A": m[x], "B": np.concatenate(weights, axis=1)})
    widths = [weight.shape[1] for weight in weights]
    return new.node("Split", {"input": merged, "split": widths}, {"axis": -1}, {"outputs": 3}).output_values
