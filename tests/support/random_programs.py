"""Small random ONNX models, made of the runs of ops that optimisers rewrite."""

import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper

END = 2**63 - 1


class Program:
    """A chain of steps. `shape` is that of the latest value: a name for a dynamic size, None if unknown."""

    def __init__(self, rng):
        self.rng, self.nodes, self.weights, self.count = rng, [], [], 0
        self.opset = rng.choice([13, 17, 18, 20])
        self.dtype = rng.choice([np.float32] * 8 + [np.float64, np.float16])
        rank = rng.choice([2, 2, 3, 3, 4, 4])
        self.shape = [rng.choice([1, 2, 3, 4, 6]) for _ in range(rank)]
        for axis, name in (0, "n"), (rng.randrange(rank), "m"):
            if rng.random() < 0.55:
                self.shape[axis] = name
        self.code = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        self.inputs = [helper.make_tensor_value_info("x", self.code, self.shape)]
        self.x, self.earlier = "x", []

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def op(self, type, *inputs, outputs=1, **attrs):
        names = [self.name() for _ in range(outputs)]
        operands = [one if isinstance(one, str) else self.const(one) for one in inputs]
        self.nodes.append(helper.make_node(type, operands, names, **attrs))
        return names[0] if outputs == 1 else names

    def const(self, data):
        array = np.asarray(data)
        with np.errstate(over="ignore"):
            array = array.astype(self.dtype) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, self.name()))
        return self.weights[-1].name

    def numbers(self, *shape):
        values = [self.rng.choice([-1, 1]) * self.rng.uniform(0.3, 2) for _ in range(math.prod(shape))]
        return np.reshape(values, shape)

    def axis(self, fixed=False):
        return self.rng.choice([i for i, size in enumerate(self.shape) if not fixed or isinstance(size, int)])

    def size(self, axis):
        return self.op("Gather", self.op("Shape", self.x), [axis])

    def mean(self, x, axes, type="ReduceMean", **attrs):
        as_input = self.opset >= 18 or type == "ReduceSum"
        return self.op(type, x, axes, **attrs) if as_input else self.op(type, x, axes=axes, **attrs)

    def block(self, inputs, build):
        outer, self.nodes = (self.nodes, self.x), []
        outputs = [helper.make_empty_tensor_value_info(name) for name in build()]
        graph = helper.make_graph(self.nodes, self.name(), inputs, outputs)
        self.nodes, self.x = outer
        return graph

    def proto(self):
        outputs = [helper.make_tensor_value_info(self.x, self.code, None)]
        graph = helper.make_graph(self.nodes, "g", self.inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)


def arithmetic(p):
    axis = p.axis()
    along = [p.shape[axis], *[1] * (len(p.shape) - 1 - axis)] if isinstance(p.shape[axis], int) else []
    constant = p.rng.choice([p.numbers(), p.numbers(*along), 0.0, 1.0, 2.0, 1e-8, 1e7])
    return p.op(
        p.rng.choice(["Add", "Sub", "Mul", "Div"]), *p.rng.choice([(p.x, constant)] * 3 + [(constant, p.x)])
    )


def unary(p):
    return p.op(p.rng.choice(["Relu", "Neg", "Tanh", "Sigmoid", "Identity", "Abs", "Floor", "Dropout"]), p.x)


def singular(p):
    return p.op(p.rng.choice(["Log", "Sqrt", "Reciprocal"]), p.op("Add", p.op("Mul", p.x, p.x), 1e-8))


def clip(p):
    return p.op("Clip", p.x, p.rng.choice([-1.0, 0.0, 0.5]), p.rng.choice([0.5, 1.0, 6.0]))


def select(p):
    test = p.op(p.rng.choice(["Greater", "Less", "Equal", "GreaterOrEqual"]), p.x, p.rng.choice([0.0, 1.0]))
    return p.op("Where", p.op("Not", test) if p.rng.random() < 0.3 else test, p.x, 0.5)


def casts(p):
    through = p.rng.choice([TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BOOL])
    return p.op("Cast", p.op("Cast", p.x, to=through), to=p.code)


def join(p):
    other = p.rng.choice([name for name, shape in p.earlier if shape == p.shape] + [p.x])
    return p.op(p.rng.choice(["Add", "Mul", "Sub", "Max"]), p.x, other)


def second_input(p):
    shape = [p.rng.choice([size, size, 1, "k"]) if size else 1 for size in p.shape]
    p.inputs.append(helper.make_tensor_value_info(p.name(), p.code, shape))
    return p.op(p.rng.choice(["Add", "Mul"]), p.x, p.inputs[-1].name)


def transpose(p):
    order = p.rng.sample(range(len(p.shape)), len(p.shape))
    p.shape = [p.shape[axis] for axis in order]
    return p.op("Transpose", p.x, perm=order)


def reshape(p):
    axis, shape = p.axis(), p.shape
    if isinstance(shape[axis], int) and shape[axis] % 2 == 0:
        middle, end = [2, shape[axis] // 2], axis + 1
    else:
        end, pair = axis + 2, shape[axis : axis + 2]
        middle = [math.prod(pair) if all(isinstance(size, int) for size in pair) else -1]
    kept = [[size] if isinstance(size, int) else p.size(at) for at, size in enumerate(shape)]
    front = [[0] if p.rng.random() < 0.4 else part for part in kept[:axis]]
    written = [*middle[:-1], -1] if -1 not in middle and p.rng.random() < 0.3 else middle
    p.shape = [*shape[:axis], *(None if size == -1 else size for size in middle), *shape[end:]]
    return p.op("Reshape", p.x, p.op("Concat", *front, written, *kept[end:], axis=0))


def flatten(p):
    axis = p.axis()
    halves = p.shape[:axis], p.shape[axis:]
    p.shape = [math.prod(half) if all(isinstance(size, int) for size in half) else None for half in halves]
    return p.op("Flatten", p.x, axis=axis)


def squeeze(p):
    if 1 in p.shape and len(p.shape) > 1 and p.rng.random() < 0.6:
        axis = p.shape.index(1)
        del p.shape[axis]
        return p.op("Squeeze", p.x, [axis])
    p.shape.insert(axis := p.axis(), 1)
    return p.op("Unsqueeze", p.x, [axis])


def expand(p):
    target = [3 if size == 1 else 1 for size in p.shape]
    p.shape = [3 if size == 1 else size for size in p.shape]
    return p.op("Expand", p.x, target) if p.rng.random() < 0.6 else p.op("Tile", p.x, target)


def like(p):
    value = numpy_helper.from_array(np.array([p.rng.choice([0, 1, 2])], p.dtype))
    return p.op(p.rng.choice(["Add", "Mul"]), p.x, p.op("ConstantOfShape", p.op("Shape", p.x), value=value))


def positions(p):
    count = p.op("Squeeze", p.size(len(p.shape) - 1), [0])
    return p.op("Add", p.x, p.op("Cast", p.op("Range", 0, count, 1), to=p.code))


def slice_(p):
    axis = p.axis()
    start, end, step = p.rng.choice(
        [(0, END, 1), (1, END, 1), (0, -1, 1), (-2, END, 1), (0, 2, 1), (0, END, 2), (-1, -END, -1)]
    )
    size = p.shape[axis]
    p.shape[axis] = len(range(size)[start:end:step]) if isinstance(size, int) else None
    return p.op("Slice", p.x, [start], [end], [axis], [step])


def gather(p):
    axis, picks = p.axis(), p.rng.choice([[0], [-1], [1, 0], [0, 0, 1]])
    p.shape[axis] = len(picks)
    return p.op("Gather", p.x, picks, axis=axis)


def split(p):
    axis = p.axis(fixed=True)
    parts = p.op("Split", p.x, [1, p.shape[axis] - 1], axis=axis, outputs=2)
    return p.op("Concat", *p.rng.sample(parts, 2), axis=axis)


def concat(p):
    axis = p.axis()
    p.shape[axis] = p.shape[axis] * 2 if isinstance(p.shape[axis], int) else None
    return p.op("Concat", p.x, p.op("Neg", p.x), axis=axis)


def reduce(p):
    axis = p.axis()
    reduced = p.mean(p.x, [axis], p.rng.choice(["ReduceMean", "ReduceSum", "ReduceMax"]), keepdims=0)
    p.shape[axis] = 1
    return p.op("Unsqueeze", reduced, [axis])


def softmax(p):
    y = p.op("Softmax", p.x, axis=p.axis())
    return p.op("Log", y) if p.rng.random() < 0.3 else y


def linear(p):
    depth, p.shape[-1] = int(p.shape[-1]), p.rng.choice([1, 2, 4])
    weights, bias = p.numbers(depth, p.shape[-1]), p.numbers(p.shape[-1])
    if len(p.shape) == 2 and p.rng.random() < 0.5:
        return p.op("Gemm", p.x, weights.T.copy(), bias, transB=1, alpha=p.rng.choice([1.0, 0.5]))
    return p.op("Add", p.op("MatMul", p.x, weights), bias)


def siblings(p):
    depth = int(p.shape[-1])
    return p.op(
        "Mul", *(p.op("Add", p.op("MatMul", p.x, p.numbers(depth, depth)), p.numbers(depth)) for _ in "ab")
    )


def attention(p):
    rank = len(p.shape)
    p.shape[-1] = p.shape[-2]
    keys = p.op("Transpose", p.x, perm=[*range(rank - 2), rank - 1, rank - 2])
    return p.op("Div", p.op("MatMul", p.op("Mul", p.x, 0.5), keys), 4.0)


def window(p):
    count, channels, x = len(p.shape) - 2, int(p.shape[1]), p.x
    kernel, kind = (
        [p.rng.choice([1, 2, 3])] * count,
        p.rng.choice(["Conv", "Conv", "ConvTranspose", "AveragePool", "MaxPool"]),
    )
    if not count:
        raise ValueError
    if p.rng.random() < 0.5:
        x = p.op("Pad", x, ([0, 0] + [1] * count) * 2, -np.inf if kind == "MaxPool" else 0.0)
    p.shape[2:] = [None] * count
    strides = [p.rng.choice([1, 1, 2])] * count
    if kind.endswith("Pool"):
        counted = {"count_include_pad": p.rng.randrange(2)} if kind == "AveragePool" else {}
        return p.op(kind, x, kernel_shape=kernel, strides=strides, **counted)
    groups = p.rng.choice([1, channels])
    return p.op(
        kind,
        x,
        p.numbers(channels, channels // groups, *kernel),
        p.numbers(channels),
        group=groups,
        strides=strides,
    )


def batch_norm(p):
    scale, bias, mean, variance = (p.numbers(int(p.shape[1])) for _ in range(4))
    return p.op("BatchNormalization", p.x, scale, bias, mean, abs(variance))


def layer_norm(p):
    centred = p.op("Sub", p.x, p.mean(p.x, [-1]))
    deviation = p.op("Sqrt", p.op("Add", p.mean(p.op("Pow", centred, 2.0), [-1]), 1e-2))
    return p.op("Mul", p.op("Div", centred, deviation), p.numbers(int(p.shape[-1])))


def gelu(p):
    gate = p.op("Add", p.op("Erf", p.op("Div", p.x, math.sqrt(2))), 1.0)
    return p.op("Mul", p.op("Mul", p.x, gate), 0.5)


def branch(p):
    def body():
        p.x = arithmetic(p)
        return [unary(p)]

    by_data = p.op("Greater", p.op("ReduceMax", p.x, keepdims=0), 1.0)
    test = p.rng.choice([by_data, by_data, p.op("Equal", p.size(0), [2]), p.const(True)])
    return p.op("If", test, then_branch=p.block([], body), else_branch=p.block([], body))


def loop(p):
    names = p.name(), p.name(), p.name()
    kinds = (TensorProto.INT64, []), (TensorProto.BOOL, []), (p.code, None)

    def body():
        p.x = names[2]
        for step in arithmetic, arithmetic, unary:
            p.x = step(p)
        return [p.op("Identity", names[1]), p.x]

    inputs = [helper.make_tensor_value_info(name, *kind) for name, kind in zip(names, kinds, strict=True)]
    return p.op("Loop", 2, True, p.x, body=p.block(inputs, body))


STEPS = [
    *[arithmetic, transpose, reshape, window] * 3, *[linear, squeeze, slice_, unary, join, batch_norm] * 2,
    singular, clip, select, casts, second_input, flatten, expand, like, positions, gather, split, concat,
    reduce, softmax, siblings, attention, layer_norm, gelu, branch, loop,
]  # fmt: skip


def random_program(rng):
    p = Program(rng)
    for _ in range(rng.randint(2, 5)):
        saved = list(p.shape), len(p.nodes), len(p.weights)
        p.earlier.append((p.x, saved[0]))
        try:
            p.x = rng.choice(STEPS)(p)
        except (ValueError, TypeError, IndexError):  # the step does not suit this shape
            p.shape = list(saved[0])
            del p.nodes[saved[1] :], p.weights[saved[2] :]
    p.x = p.op("Identity", p.x)
    return p.proto()
