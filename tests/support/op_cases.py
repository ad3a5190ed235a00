"""Single Paddle ops over their def items, by family. Paddle itself supplies the expected values."""

from itertools import product
from typing import NamedTuple

import numpy as np

from support.paddle_models import Var, op

RNG = np.random.default_rng(0)
BOTH = (False, True)
# Optional outputs that Paddle writes all the same.
UNREAD = {"batch_norm": "ReserveSpace", "rnn": "DropoutState"}


class Case(NamedTuple):
    type: str
    inputs: dict  # an array or a list of arrays, by slot
    outputs: dict  # how many tensors each slot has
    attrs: dict  # an array is an attribute that arrives as a tensor

    def spec(self, prefix):
        """The op, its input arrays by name, and its outputs' names."""
        arrays, slots, attrs = {}, {}, dict(self.attrs)
        for slot, given in self.inputs.items():
            named = {
                f"{prefix}{slot}{i}": a for i, a in enumerate(given if isinstance(given, list) else [given])
            }
            arrays |= named
            slots[slot] = list(named)
        for name, value in self.attrs.items():
            if isinstance(value, np.ndarray):
                arrays[f"{prefix}attr_{name}"], attrs[name] = value, Var(f"{prefix}attr_{name}")
        outputs = {slot: [f"{prefix}out_{slot}{i}" for i in range(n)] for slot, n in self.outputs.items()}
        unread = {UNREAD[self.type]: f"{prefix}unread"} if self.type in UNREAD else {}
        fetched = [name for names in outputs.values() for name in names]
        return op(self.type, slots, outputs | unread, **attrs), arrays, fetched

    def __str__(self):
        def shown(a):
            if isinstance(a, list):
                return [*map(shown, a)]
            return a.tolist() if a.size < 4 and a.dtype.kind == "i" else f"{a.dtype}{list(a.shape)}"

        return f"{self.type} { ({slot: shown(a) for slot, a in self.inputs.items()}) } {self.attrs}"


def case(type, inputs, outputs="Out", /, **attrs):
    inputs = inputs if isinstance(inputs, dict) else {"X": inputs}
    return Case(
        type, inputs, dict.fromkeys(outputs.split(), 1) if isinstance(outputs, str) else outputs, attrs
    )


def f(*shape, dtype="float32"):
    return np.asarray(RNG.standard_normal(shape) * 2, dtype)


def positive(*shape):
    return np.asarray(RNG.uniform(0.1, 3, shape), "float32")


def ints(*shape, low=-9, high=10, dtype="int64"):
    return np.asarray(RNG.integers(low, high, shape), dtype)


def bools(*shape):
    return np.asarray(RNG.random(shape) > 0.4)


def i32(*values):
    return np.array(values, "int32")


def f32(*values):
    return np.array(values, "float32")


def each(*values):
    return [i32(value) for value in values]


def activations():
    plain = """
    abs acos acosh asin asinh assign atan atanh ceil cos cosh erf exp expm1 floor log log10 log1p log2
    logsigmoid reciprocal relu relu6 round rsqrt sigmoid sign silu sin sinh softsign sqrt square swish tan
    tanh tanh_shrink trunc hard_swish isfinite_v2 isinf_v2 isnan_v2 logical_not share_data gelu softplus mish
    selu
    """
    edges = f32(0, 0.5, -0.5, 1.5, 2.5, -2.5, 1e-4, 7, -7, 30, -30, 200, -200)
    for name in plain.split():
        yield from (case(name, x) for x in (f(3, 4), f(), f(5, dtype="float64"), edges))
    for name in (
        "abs",
        "exp",
        "expm1",
        "log",
        "log2",
        "sign",
        "square",
        "bitwise_not",
        "logical_not",
        "round",
        "trunc",
    ):
        yield from (case(name, ints(6, dtype=dtype)) for dtype in ("int32", "int64"))
    for name, attrs in [
        ("brelu", {"t_min": -1.0, "t_max": 0.7}),
        ("celu", {"alpha": 0.3}),
        ("elu", {"alpha": 0.3}),
        ("elu", {"alpha": -0.3}),
        ("gelu", {"approximate": True}),
        ("hard_shrink", {"threshold": 1.5}),
        ("hard_sigmoid", {"slope": 0.3, "offset": 0.1}),
        ("hard_swish", {"threshold": 4.0, "scale": 5.0, "offset": 1.0}),
        ("leaky_relu", {}),
        ("leaky_relu", {"alpha": 1.7}),
        ("logit", {"eps": 0.1}),
        ("logit", {"eps": 0.0}),
        ("mish", {"threshold": 1.0}),
        ("mish", {"threshold": -1.0}),
        ("round", {"decimals": 1}),
        ("selu", {"scale": 1.5, "alpha": 0.5}),
        ("softplus", {"beta": 2.0, "threshold": 1.0}),
        ("softplus", {"beta": -0.5}),
        ("softshrink", {"lambda": 1.5}),
        ("stanh", {"scale_a": 0.3, "scale_b": 2.0}),
        ("thresholded_relu", {"threshold": 0.5, "value": -1.0}),
        ("clip", {"min": -1.0, "max": 0.5}),
        *(("pow", {"factor": factor}) for factor in (0.0, 0.5, 2.0, 3.0, -1.0, 1.7)),
    ]:
        yield from (case(name, x, **attrs) for x in (f(3, 4), edges))
    yield case("clip", {"X": f(9), "Min": f32(-0.3), "Max": f32(2)}, min=0.0, max=1.0)
    yield case("clip", ints(9), min=-2.5, max=3.5)
    yield case("pow", {"X": positive(9), "FactorTensor": f32(1.5)}, factor=2.0)
    yield from (case("pow", ints(9, low=1), factor=factor) for factor in (2.0, 2.5))
    yield from (case("increment", x, step=2.5) for x in (f(1), ints(1)))
    for x, after in product((f(2, 3), f(), ints(5), ints(5, dtype="int32"), f(3, dtype="float64")), BOTH):
        yield case("scale", x, scale=2.5, bias=-1.5, bias_after_scale=after)
    yield case("scale", {"X": f(4), "ScaleTensor": f32(3)}, scale=2.0, bias=1.0)
    for (code, x), target in product([(5, f(7)), (3, ints(7)), (0, bools(7))], (0, 2, 3, 4, 5, 6, 21)):
        yield case("cast", x, in_dtype=code, out_dtype=target)
    for mode in ("downgrade_in_infer", "upscale_in_train"):
        for p, is_test in (0.3, True), (f32(0.25), True), (0.0, False), (1.0, False), (1.0, True):
            yield case("dropout", f(3, 4), dropout_prob=p, is_test=is_test, dropout_implementation=mode)
    for mode, layout, alpha in (
        ("all", "NCHW", f(1)),
        ("channel", "NCHW", f(3)),
        ("channel", "NHWC", f(5)),
        ("element", "NCHW", f(1, 3, 4, 5)),
    ):
        yield case("prelu", {"X": f(2, 3, 4, 5), "Alpha": alpha}, mode=mode, data_format=layout)


def elementwise():
    placed = [
        ((2, 3, 4), (2, 3, 4), -1), ((2, 3, 4), (4,), -1), ((3, 3, 3), (3,), 0), ((3, 3, 3), (3,), 1),
        ((3,), (3, 3, 3), 1), ((2, 3, 4), (3, 1), 1), ((2, 1, 4), (3, 1), -1), ((2, 3), (), -1), ((), (), -1),
        ((), (2, 3), 0), ((2, 3), (2, 1), 0), ((2, 1, 4), (3,), 1), ((0, 3), (3,), -1),
    ]  # fmt: skip
    for name, (a, b, axis) in product(
        ["add", "sub", "mul", "div", "max", "min", "pow", "mod", "floordiv"], placed
    ):
        yield case(f"elementwise_{name}", {"X": positive(*a), "Y": f(*b)}, axis=axis)
    divisors = np.array([1, -1, 2, -2, 3, -3, 4, -7] * 3)
    for name, dtype in product(
        ["add", "mul", "div", "max", "pow", "mod", "floordiv", "fmax", "fmin"], ("int32", "int64")
    ):
        yield case(f"elementwise_{name}", {"X": ints(24, dtype=dtype) | 1, "Y": divisors.astype(dtype)})
    for name in ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"):
        for a, b, axis in placed[1:5] + placed[7:9]:
            yield case(name, {"X": ints(*a, low=0, high=3), "Y": ints(*b, low=0, high=3)}, axis=axis)
        yield case(
            name, {"X": f32(1, np.nan, np.inf, 2, 1e-9, 1e-7), "Y": f32(1, np.nan, np.inf, 3, 2e-9, 2e-7)}
        )
    for family, name, make in product(("logical", "bitwise"), ("and", "or", "xor"), (bools, ints)):
        yield case(f"{family}_{name}", {"X": make(2, 5), "Y": make(5)})
    for name in ("max", "min", "fmax", "fmin"):
        yield case(f"elementwise_{name}", {"X": f32(np.nan, 1, np.nan), "Y": f32(1, np.nan, np.nan)})
    yield case("atan2", {"X1": f(2, 3), "X2": f(2, 3)})
    yield from (case("equal_all", {"X": i32(1, 2), "Y": y}) for y in (i32(1, 2), i32(1, 3), i32(1)))
    yield case("sum", [f(2, 3), f(2, 3), f(2, 3)])
    yield case("where", {"Condition": bools(2, 3), "X": f(2, 3), "Y": f(2, 3)})
    yield case("masked_fill", {"x": f(2, 3), "mask": bools(3), "value": f()}, "out")


def reductions():
    choices = [([1], False), ([-1, 0], False), ([], False), ([1], True), ([0, 1, 2], False)]
    for name, (dim, every), keep in product(
        ["sum", "mean", "max", "min", "prod", "amax", "amin", "all", "any"], choices, BOTH
    ):
        x = bools(2, 3, 2) if name in ("all", "any") else f(2, 3, 4)
        if every and name in ("amax", "amin"):  # with fewer axes, Paddle leaves the result unfilled
            dim = [0, 1, 2]
        yield case(f"reduce_{name}", x, dim=dim, keep_dim=keep, reduce_all=every)
    for name, x in product(
        ("sum", "mean", "max", "prod"), (f(), f(5), ints(3, 2), ints(3, 2, dtype="int32"))
    ):
        yield case(f"reduce_{name}", x, dim=[0] if x.ndim else [])
    yield from (case("reduce_sum", f(3, 4), dim=[1], in_dtype=5, out_dtype=code) for code in (2, 6))
    yield case("reduce_mean", f(3, 4), dim=[1], in_dtype=5, out_dtype=6)
    yield case("reduce_sum", f(2, 3, 4), dim=i32(0, 2))
    yield case("reduce_sum", f(0, 3), dim=[0])
    yield from (case(name, bools(3, 2), dim=[0]) for name in ("reduce_sum", "reduce_mean"))
    yield case("mean", f(3, 4))
    for keep, whole, axis in product(BOTH, BOTH, (0, -1)):
        yield case("logsumexp", f(3, 4), axis=[axis], keepdim=keep, reduce_all=whole)
        for name in ("arg_max", "arg_min"):
            yield case(
                name, ints(3, 6, low=0, high=3), axis=axis, keepdims=keep, flatten=whole, dtype=2 + keep
            )
        for order in (0.0, 1.0, 2.0, 2.5, np.inf, -np.inf):
            yield case("p_norm", f(3, 4), porder=order, axis=axis, keepdim=keep, asvector=whole)
    for exclusive, reverse, axis in product(BOTH, BOTH, (0, -1)):
        yield case("cumsum", f(3, 4), axis=axis, exclusive=exclusive, reverse=reverse)
        yield case("cumprod", f(3, 4), dim=axis, exclusive=exclusive, reverse=reverse)
    yield from (case("cumsum", x, flatten=True) for x in (f(2, 3), f(), ints(2, 3, dtype="int32")))
    for axis, down in product((0, -1), BOTH):
        yield case("top_k_v2", f(4, 5), "Out Indices", k=3, axis=axis, largest=down)
        yield case("argsort", ints(4, 9, high=-6), "Out Indices", axis=axis, descending=down, stable=True)
    yield case("top_k_v2", {"X": f(4, 5), "K": i32(2)}, "Out Indices", k=1)


def layout():
    x = f(2, 3, 4)
    for name, shape in product(("reshape", "reshape2"), ([0, -1], [4, 0, 2], [24], [-1, 1, 0])):
        yield case(name, x, shape=shape)
    yield case("reshape2", f(1, 1), shape=[])
    yield from (case("reshape2", f(0, 3), shape=shape) for shape in ([0, 3], [3, 0], [-1, 3], [0, 0]))
    yield case("reshape2", {"X": x, "Shape": i32(4, -1)}, shape=[6, 4])
    yield case("reshape2", {"X": x, "ShapeTensor": each(0, -1, 2)}, shape=[-1, -1, 2])
    yield case("reshape2", {"X": x, "Shape": i32(4, 6), "ShapeTensor": each(3, 8)}, shape=[6, 4])
    yield from (
        case(name, x, axis=axis) for name in ("transpose", "transpose2") for axis in ([2, 0, 1], [-1, 1, 0])
    )
    yield from (case("flatten2", x, axis=axis) for axis in range(4))
    for start, stop in (0, -1), (1, 2), (1, 1), (-3, -2):
        yield case("flatten_contiguous_range", x, start_axis=start, stop_axis=stop)
    yield case("flatten_contiguous_range", f(), start_axis=0, stop_axis=-1)
    yield from (
        case("squeeze2", f(1, 3, 1, 1), axes=axes) for axes in ([], [0], [1], [-1, 0], [2, 2], i32(2))
    )
    yield case("squeeze2", f(1, 1), axes=[])
    yield from (case("unsqueeze2", x, axes=axes) for axes in ([0], [-1], [3, 0], [1, 1], [-1, -2], [0, 2, 5]))
    yield case("unsqueeze2", {"X": x, "AxesTensor": i32(0, 2)})
    yield case("unsqueeze2", {"X": x, "AxesTensorList": each(2, 0)})
    yield from (case("concat", [f(2, 3), f(2, 1), f(2, 0)], axis=axis) for axis in (1, -1))
    yield case("concat", {"X": [f(2, 3), f(2, 3)], "AxisTensor": i32(1)}, axis=0)
    yield from (case("stack", [f(2, 3), f(2, 3)], "Y", axis=axis) for axis in (0, 2, -1, -3))
    yield case("stack", [ints(), ints()], "Y")
    yield case("split", x, {"Out": 2}, num=2, axis=2)
    yield case("split", x, {"Out": 3}, sections=[1, -1, 1], axis=2)
    yield case(
        "split",
        {"X": x, "AxisTensor": i32(1), "SectionsTensorList": each(2, 1)},
        {"Out": 2},
        sections=[-1, -1],
    )
    yield case("unbind", x, {"Out": 3}, axis=1)
    yield case("unstack", x, {"Y": 4}, axis=-1, num=4)
    yield from (case("expand_v2", f(3, 1), shape=shape) for shape in ([3, 4], [-1, 2], [2, -1, -1], [3, 0]))
    yield case("expand_v2", {"X": f(3, 1), "Shape": i32(2, 3, 2)})
    yield case("expand_v2", {"X": f(3, 1), "expand_shapes_tensor": each(3, 5)}, shape=[-1, -1])
    yield case("expand_as_v2", f(3, 1), target_shape=[2, 3, 4])
    yield case("expand_as_v2", {"X": f(3, 1), "Y": x}, target_shape=[2, 3, 4])
    yield case("expand", f(3, 2), expand_times=[2, 3])
    yield from (case("tile", f(3, 2), repeat_times=times) for times in ([2], [2, 1, 3], [1, 1]))
    yield case("tile", {"X": f(3, 2), "RepeatTimes": i32(2, 2)})
    yield case("tile", {"X": f(3, 2), "repeat_times_tensor": each(1, 3)}, repeat_times=[-1, -1])
    yield case("meshgrid", [f(2), f(3), f(1)], {"Out": 3})
    yield from (case("flip", x, axis=axis) for axis in ([0], [-1, 1]))
    yield from (case("roll", x, shifts=s, axis=a) for s, a in (([5], []), ([1, -6], [0, -1])))
    yield case("roll", {"X": x, "ShiftsTensor": np.array([2])}, axis=[1])
    yield from (case("tril_triu", x, diagonal=d, lower=lower) for d in (-1, 0, 2) for lower in BOTH)
    yield from (case("pad", x, paddings=[0, 1, 2, 0, 1, 3], pad_value=value) for value in (1.5, f32(2)))
    for mode, order in product(("constant", "reflect", "replicate", "circular"), ("NCDHW", "NDHWC")):
        yield case(
            "pad3d", f(1, 3, 3, 4, 5), paddings=[1, 2, 0, 2, 1, 0], mode=mode, value=0.5, data_format=order
        )
    yield case("pad3d", {"X": f(1, 1, 2, 2, 2), "Paddings": i32(1, 0, 0, 2, 0, 1)}, paddings=[0] * 6)
    for order in ("NCHW", "NHWC"):
        yield case("pixel_shuffle", f(2, 8, 3, 12), upscale_factor=2, data_format=order)
        yield case("pixel_unshuffle", f(2, 6, 3, 9), downscale_factor=3, data_format=order)
        yield case("channel_shuffle", f(2, 6, 2, 9), groups=3, data_format=order)
    yield case("shuffle_channel", f(2, 6, 2, 2), group=2)


def indexing():
    x = f(4, 5, 6)
    for start, end in (1, 3), (-3, -1), (0, 2**31 - 1), (-99, 2), (3, 1), (7, 9), (2, -99):
        yield case("slice", {"Input": x}, axes=[1], starts=[start], ends=[end])
    for start, end, flag in (1, 2, 1), (-1, 2**31 - 1, 1), (-2, -1, 1), (-1, 0, -1):
        yield case(
            "slice",
            {"Input": x},
            axes=[2, 0],
            starts=[start, 1],
            ends=[end, 3],
            decrease_axis=[2],
            infer_flags=[flag, 1],
        )
    yield case("slice", {"Input": f(3)}, axes=[0], starts=[1], ends=[2], decrease_axis=[0])
    yield case(
        "slice",
        {"Input": x, "StartsTensor": i32(1, 2), "EndsTensorList": each(3, -1)},
        axes=[0, 2],
        starts=[-1, -1],
        ends=[-1, -1],
        infer_flags=[-1, -1],
    )
    spans = [
        (0, 6, 2),
        (1, 99, 3),
        (4, 0, -1),
        (-1, -7, -2),
        (5, -1, -1),
        (99, -99, -1),
        (-2, 1, -3),
        (2, 2, 1),
        (4, 1, 1),
        (1, 4, -1),
        (-1, -(2**31), -1),
        (-99, 4, 2),
    ]
    for start, end, step in spans:
        yield case(
            "strided_slice",
            {"Input": x},
            axes=[2],
            starts=[start],
            ends=[end],
            strides=[step],
            infer_flags=[1],
        )
        yield case(
            "set_value",
            {"Input": x},
            axes=[2],
            starts=[start],
            ends=[end],
            steps=[step],
            values=[7.0],
            shape=[1],
        )
    yield case(
        "strided_slice",
        {"Input": x},
        axes=[0, 1],
        starts=[1, 0],
        ends=[2, 5],
        strides=[1, 2],
        decrease_axis=[0],
        infer_flags=[1, 1],
    )
    yield case(
        "strided_slice",
        {"Input": f(3)},
        axes=[0],
        starts=[1],
        ends=[2],
        strides=[1],
        decrease_axis=[0],
        infer_flags=[1],
    )
    yield case(
        "strided_slice",
        {"Input": x, "StartsTensorList": each(0), "EndsTensor": i32(5), "StridesTensor": i32(2)},
        axes=[1],
        starts=[-1],
        ends=[-1],
        strides=[-1],
        infer_flags=[-1],
    )
    one = {"axes": [1], "starts": [2], "ends": [3], "steps": [1]}
    for value, attrs in [
        (f(4, 6), {"decrease_axes": [1]}),
        (f(6), {"decrease_axes": [1]}),
        (f(4, 1), {"decrease_axes": [1]}),
        (f(4, 1, 6), {}),
        (f(), {}),
        (f(1, 4, 6), {"decrease_axes": [1], "none_axes": [0]}),
        (f(4, 1, 6), {"decrease_axes": [1], "none_axes": [2]}),
        (f(4, 1, 1, 6), {"none_axes": [1]}),
        (f(4, 6, 1), {"decrease_axes": [1], "none_axes": [3]}),
    ]:
        yield case("set_value", {"Input": x, "ValueTensor": value}, **one, **attrs)
    yield case(
        "set_value",
        {
            "Input": x,
            "ValueTensor": f(6),
            "StartsTensorList": each(1),
            "EndsTensorList": each(5),
            "StepsTensorList": each(2),
        },
        axes=[1],
    )
    yield case(
        "set_value",
        {"Input": ints(2, 3)},
        dtype=3,
        axes=[0],
        starts=[1],
        ends=[2],
        steps=[1],
        values=[1, 2, 3],
        shape=[3],
    )
    for index, axis in product((i32(3, 0, 0), np.array(2), np.array([[1], [2]]), i32(-1)), (0, 1, -1)):
        yield case("gather", {"X": x, "Index": index}, axis=axis)
    yield case("gather", {"X": x, "Index": i32(1, 2), "Axis": i32(2)})
    yield from (case("index_select", {"X": x, "Index": i32(3, 0, -1)}, dim=dim) for dim in (0, -1))
    yield from (
        case("gather_nd", {"X": x, "Index": ints(*s, low=-3, high=4)})
        for s in ((2, 3), (2, 3, 1), (2,), (3,))
    )
    for shape in (4, 2, 6), (2, 7, 3):
        yield case("take_along_axis", {"Input": x, "Index": ints(*shape, low=-5, high=5)}, "Result", Axis=1)
    yield case("masked_select", {"X": x, "Mask": bools(4, 5, 6)}, "Y")
    yield case("where_index", {"Condition": bools(3, 4)})
    for padding in (-1, 2):
        yield case("lookup_table_v2", {"Ids": ints(3, 4, low=0, high=4), "W": f(4, 3)}, padding_idx=padding)
        yield case("lookup_table", {"Ids": ints(9, 1, low=0, high=4), "W": f(4, 3)}, padding_idx=padding)
    yield from (case("one_hot_v2", ints(*s, low=0, high=4), depth=4) for s in ((2, 3), (), (3, 1)))
    yield case("one_hot_v2", {"X": i32(0, 2), "depth_tensor": i32(5)})
    yield case("one_hot_v2", i32(0, 2), depth=3, dtype=3)


def creation():
    for dtype, value in (5, 1.5), (3, 7), (3, 2.7), (0, 1.0), (6, 0.1), (2, -3.0), (4, 0.3):
        yield case("fill_constant", {}, shape=[2, 1], dtype=dtype, value=value)
        yield case("fill_any_like", f(2, 3), dtype=dtype, value=value)
    for dtype, text in (
        (5, "2.5"),
        (5, "inf"),
        (5, "-inf"),
        (5, "nan"),
        (3, "9007199254740993"),
        (3, "3.0"),
        (6, "0.1"),
        (0, "1"),
        (5, "1e-05"),
    ):
        yield case("fill_constant", {}, shape=[], dtype=dtype, value=9.0, str_value=text)
    yield case("fill_constant", {"ValueTensor": f32(4), "ShapeTensor": i32(2, 3)}, value=1.0)
    yield case("fill_constant", {"ShapeTensorList": each(2, 0)}, shape=[-1, -1], value=1.0)
    yield case("fill_any_like", ints(2), value=3.0)
    yield case(
        "fill_constant_batch_size_like",
        {"Input": f(2, 5)},
        shape=[3, -1],
        input_dim_idx=1,
        output_dim_idx=1,
        value=2.0,
    )
    for dtype, values in (5, [1.5, 2.0]), (3, [2**40, -1]), (0, [True, False]), (6, [0.1, 0.2]):
        yield case("assign_value", {}, shape=[2, 1], dtype=dtype, values=values)
    yield from (case("eye", {}, num_rows=3, num_columns=n, dtype=2) for n in (-1, 2))
    for bounds in (
        each(1, 8, 3),
        each(5, -2, -2),
        each(2, 2, 1),
        [f32(0), f32(1), f32(0.1)],
        [f32(0.5), f32(2), f32(0.25)],
    ):
        yield case("range", dict(zip(("Start", "End", "Step"), bounds, strict=True)))
    for dtype, count in product((5, 2), (1, 7)):
        yield case("linspace", {"Start": f32(-4), "Stop": f32(9), "Num": i32(count)}, dtype=dtype)
    for x in f(2, 3), f():
        yield from (
            case("shape", {"Input": x}),
            case("shape64", {"input": x}, "out"),
            case("size", {"Input": x}),
        )


def linalg():
    shapes = [
        ((3, 3), (3, 3)),
        ((2, 3, 3), (3, 3)),
        ((3, 3), (2, 3, 3)),
        ((3,), (3,)),
        ((3,), (2, 3, 3)),
        ((2, 3, 3), (3,)),
    ]
    for (a, b), left, right in product(shapes, BOTH, BOTH):
        yield case("matmul_v2", {"X": f(*a), "Y": f(*b)}, trans_x=left, trans_y=right)
        yield case("matmul", {"X": f(*a), "Y": f(*b)}, transpose_X=left, transpose_Y=right, alpha=0.5)
    yield case("matmul_v2", {"X": f(2, 1, 3, 4), "Y": f(3, 5, 4)}, trans_y=True)
    yield case("matmul_v2", {"X": ints(2, 3), "Y": ints(3, 4)})
    yield case("bmm", {"X": f(2, 3, 4), "Y": f(2, 4, 5)})
    yield case("mv", {"X": f(3, 4), "Vec": f(4)})
    yield from (case("dot", {"X": f(*s), "Y": f(*s)}) for s in ((4,), (2, 4)))
    yield case("mul", {"X": f(2, 3, 4), "Y": f(12, 5)})
    yield case("mul", {"X": f(2, 3, 4), "Y": f(2, 2, 5, 2)}, x_num_col_dims=2, y_num_col_dims=2)
    yield case("fc", {"Input": f(2, 3, 4), "W": f(12, 5)})
    yield case(
        "fc", {"Input": f(2, 3, 4), "W": f(4, 5), "Bias": f(5)}, in_num_col_dims=2, activation_type="relu"
    )
    for flag in BOTH:
        yield case(
            "linear_v2", {"input": f(2, 3, 4), "weight": f(4, 4), "bias": f(4)}, "out", transpose_weight=flag
        )
    yield case("addmm", {"Input": f(1, 5), "X": f(3, 4), "Y": f(4, 5)}, Alpha=0.5, Beta=2.0)
    yield from (case("trace", {"Input": x}, offset=1, axis1=-1, axis2=0) for x in (f(3, 4), f(3, 2, 4)))
    yield case("einsum", {"Operands": [f(2, 3, 4), f(4, 5)]}, "Out", equation="bij,jk->bki")


def normalization():
    def batch_norm(x, c, **attrs):
        inputs = {"X": x, "Scale": f(c), "Bias": f(c), "Mean": f(c), "Variance": positive(c)}
        return case("batch_norm", inputs, "Y", epsilon=0.001, **attrs)

    for test, stored, trainable, order in product(BOTH, BOTH, BOTH, ("NCHW", "NHWC")):
        yield batch_norm(
            f(2, 3, 4, 3),
            3,
            is_test=test,
            use_global_stats=stored,
            trainable_statistics=trainable,
            data_layout=order,
        )
    for shape, test in product(((5, 3), (2, 3, 4), (2, 3, 2, 2, 2), (1, 3), (1, 3, 1, 1)), BOTH):
        yield batch_norm(f(*shape), 3, is_test=test)
    for axis, slots in product((1, 2), ((), ("Scale",), ("Bias",), ("Scale", "Bias"))):
        inputs = {"X": f(2, 3, 4)} | {slot: f(12 if axis == 1 else 4) for slot in slots}
        yield case("layer_norm", inputs, "Y Mean Variance", begin_norm_axis=axis, epsilon=1e-3)
    for shape, order, groups in product(((2, 6, 3, 6), (2, 6, 6)), ("NCHW", "NHWC"), (1, 3)):
        yield case(
            "group_norm",
            {"X": f(*shape), "Scale": f(6), "Bias": f(6)},
            "Y Mean Variance",
            groups=groups,
            data_layout=order,
            epsilon=0.01,
        )
        yield case("affine_channel", {"X": f(*shape), "Scale": f(6), "Bias": f(6)}, data_layout=order)
    yield case("affine_channel", {"X": f(2, 3, 3, 3), "Scale": f(3), "Bias": f(3)})
    yield case("instance_norm", {"X": f(2, 3, 4, 5), "Scale": f(3), "Bias": f(3)}, "Y", epsilon=0.01)
    yield case("instance_norm", f(2, 3, 7), "Y")
    for name, axis in product(("softmax", "log_softmax", "norm"), (0, 1, -1)):
        yield case(name, f(2, 3, 4) * 5, axis=axis)
    for name in ("softmax", "log_softmax"):
        yield from (case(name, x) for x in (f(), f32(0, -30, -100, -1e4), f32(0, -np.inf)))


def convolution():
    variants = [
        {}, {"strides": [2, 3]}, {"paddings": [1, 2]}, {"paddings": [0, 2, 3, 1], "strides": [2, 1]},
        {"dilations": [2, 3], "paddings": [1, 1]}, {"padding_algorithm": "VALID", "paddings": [2, 2]},
        {"padding_algorithm": "SAME", "strides": [2, 3]}, {"padding_algorithm": "SAME", "dilations": [2, 2]},
    ]  # fmt: skip
    for attrs, order, groups in product(variants, ("NCHW", "NHWC"), (1, 2, 4)):
        x = f(2, 4, 7, 8) if order == "NCHW" else f(2, 7, 8, 4)
        prefix = "depthwise_" * (groups == 4)
        attrs = attrs | {"groups": groups, "data_format": order}
        yield case(f"{prefix}conv2d", {"Input": x, "Filter": f(8, 4 // groups, 3, 2)}, "Output", **attrs)
        yield case(
            f"{prefix}conv2d_transpose", {"Input": x, "Filter": f(4, 4 // groups, 3, 2)}, "Output", **attrs
        )
    for attrs in {}, {"strides": [2, 2]}, {"paddings": [1, 0]}, {"groups": 1, "data_format": "AnyLayout"}:
        yield case("conv2d", {"Input": f(2, 3, 5, 5), "Filter": f(4, 3, 1, 1)}, "Output", **attrs)
    yield case("conv2d", {"Input": f(1, 40, 70, 60) / 9, "Filter": f(2, 40, 3, 3)}, "Output", paddings=[1, 1])
    yield case("conv2d", {"Input": f(1, 1, 2, 2), "Filter": f(1, 1, 3, 3)}, "Output", strides=[2, 2])
    for attrs in (
        {"output_padding": [1, 2]},
        {"output_size": [9, 13]},
        {"output_size": i32(10, 11)},
        {"output_padding": [1, 0], "paddings": [1, 1]},
    ):
        yield case(
            "conv2d_transpose",
            {"Input": f(1, 2, 4, 4), "Filter": f(2, 3, 3, 2)},
            "Output",
            strides=[2, 3],
            **attrs,
        )
    yield case(
        "conv2d_transpose", {"Input": f(1, 2, 4, 4), "Filter": f(2, 3, 2, 2)}, "Output", strides=[2, 2]
    )
    for name, order in (
        ("conv3d", "NCDHW"),
        ("conv3d", "NDHWC"),
        ("conv3d_transpose", "NCHW"),
        ("conv3d_transpose", "NHWC"),
    ):
        attrs = {
            "strides": [1, 2, 1],
            "paddings": [1, 0, 1],
            "dilations": [1, 1, 2],
            "groups": 2,
            "data_format": order,
        }
        yield case(name, {"Input": f(2, 4, 5, 6, 4), "Filter": f(4, 2, 2, 3, 2)}, "Output", **attrs)


def pooling():
    variants = [
        {},
        {"strides": [2, 3]},
        {"paddings": [1, 1], "strides": [2, 2]},
        {"paddings": [0, 2, 1, 0], "strides": [2, 2]},
        {"ceil_mode": True, "strides": [3, 2], "paddings": [1, 0]},
        {"ceil_mode": True, "strides": [2, 2], "paddings": [1, 1]},
        {"padding_algorithm": "SAME", "strides": [2, 2]},
        {"padding_algorithm": "VALID", "paddings": [1, 1]},
        {"padding_algorithm": "SAME", "strides": [3, 3], "ceil_mode": True},
        {"global_pooling": True, "paddings": [1, 1]},
        {"adaptive": True},
        {"adaptive": True, "ksize": [1, 1]},
        {"adaptive": True, "ksize": [11, 4]},
        {"adaptive": True, "global_pooling": True},
        {"ceil_mode": True, "ksize": [1, 1], "strides": [5, 4]},
        {"ksize": [9, 2], "strides": [2, 2]},
        {"ksize": np.array([2, 2])},
    ]
    for attrs, (kind, exclusive), order in product(
        variants, (("max", True), ("avg", True), ("avg", False)), ("NCHW", "NHWC")
    ):
        x = f(2, 3, 8, 7) if order == "NCHW" else f(2, 8, 7, 3)
        yield case(
            "pool2d",
            x,
            **{"ksize": [3, 2]} | attrs,
            pooling_type=kind,
            exclusive=exclusive,
            data_format=order,
        )
    for kind, order, adaptive in product(("max", "avg"), ("NCDHW", "NDHWC"), BOTH):
        yield case(
            "pool3d",
            f(1, 4, 5, 6, 4),
            ksize=[2, 3, 2],
            strides=[1, 2, 2],
            paddings=[1, 0, 1],
            pooling_type=kind,
            data_format=order,
            adaptive=adaptive,
            exclusive=False,
        )
    for attrs in {}, {"paddings": [1, 1]}, {"adaptive": True}, {"global_pooling": True}, {"ceil_mode": True}:
        yield case("max_pool2d_with_index", f(2, 2, 8, 7), "Out Mask", ksize=[3, 2], strides=[2, 2], **attrs)
    yield case("max_pool3d_with_index", f(1, 2, 4, 5, 6), "Out Mask", ksize=[2, 3, 2], strides=[2, 1, 2])
    for kernel, u in product((0, 2), (0.3, 0.8)):
        yield case(
            "fractional_max_pool2d",
            {"x": f(2, 2, 11, 9)},
            "out mask",
            output_size=[4, 5],
            kernel_size=[kernel] * 2,
            random_u=u,
        )
        yield case(
            "fractional_max_pool3d",
            {"x": f(1, 2, 5, 7, 9)},
            "out mask",
            output_size=[2, 3, 4],
            kernel_size=[kernel] * 3,
            random_u=u,
        )


def interpolation():
    sizes = [
        {"out_h": 9, "out_w": 4},
        {"out_h": 1, "out_w": 7},
        {"out_h": 5, "out_w": 7},
        {"scale": [2.0, 2.0]},
        {"scale": [1.7, 0.6]},
        {"scale": [1.1, 2.0]},
        {"scale": [0.3, 1.1]},
    ]
    modes = [
        {"align_corners": True},
        {"align_corners": False, "align_mode": 0},
        {"align_corners": False, "align_mode": 1},
    ]
    for method, mode in product(("nearest", "bilinear", "bicubic"), modes):
        name, attrs, x = f"{method}_interp_v2", mode | {"interp_method": method}, f(1, 2, 5, 7)
        yield from (case(name, x, **size, **attrs) for size in sizes)
        yield case(name, f(1, 5, 7, 2), data_layout="NHWC", **sizes[4], **attrs)
        yield case(name, {"X": x, "OutSize": i32(8, 3)}, **sizes[4], **attrs)
        yield case(name, {"X": x, "SizeTensor": each(8, 3), "OutSize": i32(2, 2)}, **sizes[4], **attrs)
        yield from (
            case(name, {"X": x, "Scale": scale}, **sizes[0], **attrs) for scale in (f32(1.5), f32(0.7, 2.3))
        )
        if method != "bicubic":
            yield from (case(f"{method}_interp", x, **size, **attrs) for size in (*sizes[:2], {"scale": 1.7}))
    for mode, size in product(
        modes, ({"out_d": 5, "out_h": 2, "out_w": 9}, {"scale": [1.5] * 3}, {"scale": [0.35] * 3})
    ):
        yield case("trilinear_interp_v2", f(1, 2, 3, 4, 5), interp_method="trilinear", **size, **mode)
        yield case("nearest_interp_v2", f(1, 2, 3, 4, 5), interp_method="nearest", **size, **mode)
        yield case("linear_interp_v2", f(1, 2, 5), interp_method="linear", **size, **mode)


def recurrent():
    for (mode, gates), both, ragged in product(
        {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}.items(), BOTH, BOTH
    ):
        cells, states = 2 * (1 + both), 2 if mode == "LSTM" else 1
        widths = [3] * (1 + both) + [2 * (1 + both)] * (1 + both)
        weights = [f(gates * 2, each) / 4 for width in widths for each in (width, 2)]
        inputs = {
            "Input": f(4, 3, 3),
            "PreState": [f(cells, 3, 2) for _ in range(states)],
            "WeightList": weights + [f(gates * 2) for _ in weights],
        } | ({"SequenceLength": i32(4, 2, 3)} if ragged else {})
        attrs = {"input_size": 3, "hidden_size": 2, "num_layers": 2, "is_bidirec": both, "is_test": True}
        yield case("rnn", inputs, {"Out": 1, "State": states}, mode=mode, dropout_prob=0.5, **attrs)


def others():
    x = f(2, 6, 5, 4)
    yield from (case("maxout", x, groups=2, axis=axis) for axis in (1, -1))
    yield from (case("diagonal", {"Input": x}, offset=n, axis1=-1, axis2=1) for n in (-2, 0, 3))
    yield case("repeat_interleave", x, Repeats=2, dim=2)  # a negative dim overruns Paddle's buffer
    yield case("repeat_interleave", {"X": x, "RepeatsTensor": i32(2, 1)}, dim=0)
    yield case("lerp", {"X": x, "Y": f(4), "Weight": f(5, 1)})
    yield case("rrelu", x, lower=0.1, upper=0.4, is_test=True)
    yield case("unfold", x, "Y", kernel_sizes=[2, 3], strides=[2, 1], paddings=[1, 0, 2, 3], dilations=[1, 2])
    yield from (
        case("lrn", x, n=3, k=1.5, alpha=0.1, beta=0.6, data_format=order) for order in ("NCHW", "NHWC")
    )
    for accumulate in BOTH:
        inputs = {"x": f(3, 4), "indices": [np.array([0, 2]), np.array([1, -1])], "value": f(2)}
        yield case("index_put", inputs, "out", accumulate=accumulate)


def rarities():
    x = f(2, 3, 5, 6)
    yield case("rint", {"x": f32(0.5, 1.5, -2.5, 0.7)}, "out")
    yield from (case("swiglu", {"x": x} | y, "out") for y in ({}, {"y": f(2, 3, 5, 6)}))
    yield case("elementwise_heaviside", {"X": f32(-1, 0, 2), "Y": f(2, 3)})
    yield case("copysign", {"x": x, "y": f(6)}, "out")
    for name, nan in product(("isclose", "allclose"), BOTH):
        pair = {"Input": f32(1, 100, np.nan, 0), "Other": f32(1.05, 101, np.nan, 0)}
        yield case(name, pair, rtol="0.02", atol="0.1", equal_nan=nan)
    yield case("isclose", pair | {"Rtol": np.array([0.03]), "Atol": np.array([0.0])})
    yield case("broadcast_tensors", [f(3, 1), f(2, 1, 4)], {"Out": 2})
    yield case("pad3d", f(1, 1, 3, 4, 5), paddings=[-1, 2, 1, -2, 0, 0], value=0.5)
    yield case("baddbmm", {"Input": f(2, 1, 5), "X": f(2, 3, 4), "Y": f(2, 4, 5)}, Alpha=0.5, Beta=2.0)
    yield from (case("frobenius_norm", x, dim=[1, -1], keep_dim=keep) for keep in BOTH)
    yield case("index_sample", {"X": f(2, 5), "Index": ints(2, 7, low=0, high=5)})
    for how in ("assign", "add"):
        inputs = {"Input": f(3, 5), "Index": ints(2, 4, low=-5, high=5), "Value": f(3, 4)}
        yield case("put_along_axis", inputs, "Result", Axis=1, Reduce=how)
    for flag in BOTH:
        yield case("scatter", {"X": f(4, 3), "Ids": i32(2, 0, 2), "Updates": f(3, 3)}, overwrite=flag)
    yield case("scatter_nd_add", {"X": x, "Index": ints(7, 2, low=0, high=2), "Updates": f(7, 5, 6)})
    yield from (case("sequence_mask", i32(3, 0, 1), "Y", maxlen=n, out_dtype=5) for n in (-1, 5))
    for order, norm, padding in product(("NCHW", "NHWC"), (1.0, 2.5), (0, 1)):
        window = {"kernel_size": [2, 3], "strides": [2, 2], "paddings": [padding] * 2, "ceil_mode": True}
        inputs = {"x": positive(2, 3, 5, 6)}
        yield case("lp_pool2d", inputs, "out", data_format=order, norm_type=norm, pooling_type="lp", **window)
    pooled = {"X": f(1, 2, 2, 2), "Indices": i32(0, 3, 9, 19, 6, 2, 11, 12).reshape(1, 2, 2, 2)}
    yield case("unpool", pooled, ksize=[2, 2], strides=[2, 2], unpooling_type="max", output_size=[4, 5])
    for aligned in BOTH:
        inputs = {"Theta": f(2, 2, 3)}
        yield case("affine_grid", inputs, "Output", output_shape=[2, 1, 3, 4], align_corners=aligned)
        for mode, padding in product(("bilinear", "nearest"), ("zeros", "border", "reflection")):
            inputs = {"X": x, "Grid": f(2, 4, 7, 2) / 2}
            yield case(
                "grid_sampler", inputs, "Output", mode=mode, padding_mode=padding, align_corners=aligned
            )


FAMILIES = {
    family.__name__: list(family())
    for family in (
        activations, elementwise, reductions, layout, indexing, creation, linalg, normalization, convolution,
        pooling, interpolation, recurrent, others, rarities,
    )
}  # fmt: skip
