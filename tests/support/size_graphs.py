"""Random graphs of shape arithmetic and of the ops that it steers, with every size dynamic."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support.paddle_models import op

LARGEST = 2**63 - 1


class Builder:
    """Tensors are (name, rank). Sizes are the names of int64 tensors of one element."""

    def __init__(self, random):
        self.random, self.nodes, self.constants = random, [], {}
        self.inputs = {"x": random.randint(1, 4), "y": random.randint(1, 4)}
        self.tensors = list(self.inputs.items())

    def grow(self, count):
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        for _ in range(count):
            tensor = self.random.choice(self.tensors[-2:])
            if made := self.random.choice(steps)(*tensor):
                self.tensors.append(made)
        return self

    def constant(self, value, dtype=np.int64):
        self.constants[name := f"c{len(self.constants)}"] = np.array(value, dtype)
        return name

    def size(self, low=-3, depth=2):
        choose = self.random.choice
        kind = choose(["number", "dim", "dim", "sum"][: 3 + (depth > 0)])
        name, rank = choose(self.tensors)
        if kind == "number" or not rank:
            return self.constant([self.random.randint(low, 4)])
        return self.dim(name, self.random.randrange(rank)) if kind == "dim" else self.combine(depth - 1)

    def target(self, name, rank):
        """The sizes of a reshape that often fits."""
        choose = self.random.choice
        sizes = [choose([self.dim(name, at)] * 3 + [self.constant([0]), self.size(0)]) for at in range(rank)]
        if self.random.random() < 0.4:
            self.random.shuffle(sizes)
        for extra in [[1]] * choose([0, 0, 1]) + [[-1]] * choose([0, 1, 1]):
            at = self.random.randint(0, len(sizes))
            sizes[at : at + choose([0, 1, 2]) * (extra == [-1])] = [self.constant(extra)]
        return sizes or [self.constant([1])]

    def numbers(self, count, low, high):
        return [self.random.randint(low, high) for _ in range(count)]


class Onnx(Builder):
    def add(self, type, *inputs, outputs=1, **attrs):
        names = [f"v{len(self.nodes)}_{at}" for at in range(outputs)]
        self.nodes.append(helper.make_node(type, inputs, names, **attrs))
        return names[-1]

    def proto(self):
        inputs = [helper.make_tensor_value_info(name, 1, [None] * rank) for name, rank in self.inputs.items()]
        outputs = [onnx.ValueInfoProto(name=name) for node in self.nodes for name in node.output]
        weights = [numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        graph = helper.make_graph(self.nodes, "g", inputs, outputs, weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 19)])

    def dim(self, name, axis):
        return self.add("Gather", self.add("Shape", name), self.constant([axis]))

    def listed(self, sizes):
        return self.add("Concat", *sizes, axis=0)

    def combine(self, depth):
        kind = self.random.choice(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Cast", "Where", "Neg"])
        a, b = self.size(depth=depth), self.size(depth=depth)
        if kind == "Cast":
            large = self.add("Mul", a, self.constant([self.random.choice([1, 100, 2**30])]))
            narrow = self.add("Cast", large, to=self.random.choice([2, 3, 6, 9]))
            return self.add("Clip", self.add("Cast", narrow, to=7), self.constant(-5), self.constant(5))
        if kind == "Where":
            test = self.add(self.random.choice(["Equal", "Less", "GreaterOrEqual"]), a, b)
            return self.add("Where", test, self.size(depth=0), b)
        if kind in ("Div", "Mod"):
            divisors = [self.constant([n]) for n in (2, 3, -2)]
            b = self.random.choice([*divisors, self.add("Max", b, self.constant([1]))])
        return self.add(kind, a) if kind == "Neg" else self.add(kind, a, b)

    def step_reshape(self, x, rank):
        sizes = self.target(x, rank)
        return self.add("Reshape", x, self.listed(sizes), allowzero=self.random.randint(0, 1)), len(sizes)

    def step_slice(self, x, rank):
        far = [self.constant([n]) for n in (LARGEST, -LARGEST, 2**31 - 1, 0)]
        start, end = (self.random.choice([self.size(), self.size(), self.random.choice(far)]) for _ in "se")
        axis, step = self.random.randrange(-rank, rank), self.random.choice([1, 1, 1, 2, 3, -1, -2])
        return self.add("Slice", x, start, end, self.constant([axis]), self.constant([step])), rank

    def step_broadcast(self, x, rank):
        y, other = self.random.choice(self.tensors)
        return self.add("Add", x, y), max(rank, other)

    def step_expand(self, x, rank):
        sizes = [self.size(0) for _ in range(self.random.randint(1, 2))]
        return self.add("Expand", x, self.listed(sizes)), max(rank, len(sizes))

    def step_concat(self, x, rank):
        y = self.random.choice([name for name, other in self.tensors if other == rank])
        return self.add("Concat", x, y, axis=self.random.randrange(rank)), rank

    def step_split(self, x, rank):
        count = self.random.randint(2, 3)
        return self.add("Split", x, outputs=count, num_outputs=count, axis=self.random.randrange(rank)), rank

    def step_pad(self, x, rank):
        pads, axes = self.listed([self.size(-1), self.size(-1)]), self.constant([self.random.randrange(rank)])
        return self.add("Pad", x, pads, "", axes), rank

    def step_tile(self, x, rank):
        repeats = [self.constant([1])] * rank
        repeats[self.random.randrange(rank)] = self.add("Min", self.size(0, 0), self.constant([3]))
        return self.add("Tile", x, self.listed(repeats)), rank

    def step_range(self, x, rank):
        start, stop = (self.add("Squeeze", self.size()) for _ in "ss")
        numbers = self.add("Range", start, stop, self.constant(self.random.choice([1, 1, 2, -1, -3])))
        moved = self.add(self.random.choice(["Add", "Sub", "Mul"]), numbers, self.size())
        return self.add("Cast", moved, to=1), 1

    def step_flatten(self, x, rank):
        return self.add("Flatten", x, axis=self.random.randint(-rank, rank)), 2

    def step_reduce(self, x, rank):
        kind, axes = self.random.choice(["ReduceSum", "ReduceMax"]), self.numbers(1, -rank, rank - 1)
        if self.random.random() < 0.3:
            return self.add("Cast", self.add("ArgMax", x, axis=axes[0]), to=1), rank
        return self.add(kind, x, self.constant(axes)), rank

    def step_matmul(self, x, rank):
        y, other = self.random.choice(self.tensors)
        return min(rank, other) > 1 and (self.add("MatMul", x, y), max(rank, other))

    def step_resize(self, x, rank):
        scales = [self.random.choice([1, 2, 0.5, 1.5, 0.7]) for _ in range(rank)]
        return self.add("Resize", x, "", self.constant(scales, np.float32)), rank

    def step_window(self, x, rank):
        kind = self.random.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
        line = self.add("Reshape", x, self.constant([1, 1, -1]))
        [taps], [stride] = self.numbers(1, 1, 4), self.numbers(1, 1, 3)
        attrs = {"kernel_shape": [taps], "strides": [stride], "dilations": self.numbers(1, 1, 2)}
        mode = self.random.choice([None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER"])
        attrs |= {"auto_pad": mode} if mode else {"pads": self.numbers(2, 0, taps - 1)}
        if "Pool" in kind:
            return self.add(kind, line, ceil_mode=self.random.randint(0, 1), **attrs), 3
        return self.add(kind, line, self.constant(np.ones((1, 1, taps)), np.float32), **attrs), 3

    def step_branch(self, x, rank):
        def body(type, *inputs, **attrs):
            name = f"b{len(self.nodes)}{type}"
            node = helper.make_node(type, inputs, [name], **attrs)
            return helper.make_graph([node], name, [], [helper.make_tensor_value_info(name, 1, None)])

        test = self.add("Less", self.size(), self.size())
        return self.add(
            "If", test, then_branch=body("Concat", x, x, axis=0), else_branch=body("Neg", x)
        ), rank

    def step_loop(self, x, rank):
        turns, n = self.size(0, 0), len(self.nodes)
        grown = self.random.choice([f"Concat<axis=0>(a{n}, {x})", f"Neg(a{n})", f"Transpose(a{n})"])
        body = onnx.parser.parse_graph(
            f"b (int64 i{n}, bool c{n}_, float[] a{n}) => (bool d{n}, float[] b{n}, float[] s{n})"
            f"{{ d{n} = Identity(c{n}_) b{n} = {grown} s{n} = Abs({x}) }}"
        )
        self.add("Loop", turns, "", x, outputs=2, body=body)
        return self.nodes[-1].output[0], rank


class Paddle(Builder):
    def add(self, type, inputs, slot="Out", **attrs):
        self.nodes.append(op(type, inputs, {slot: (name := f"v{len(self.nodes)}")}, **attrs))
        return name

    def constant(self, value, dtype=np.int32):
        return super().constant(value, dtype)

    def dim(self, name, axis):
        shape = self.add("shape", {"Input": name})
        return self.add("slice", {"Input": shape}, axes=[0], starts=[axis], ends=[axis + 1])

    def combine(self, depth):
        kind = self.random.choice(["add", "sub", "mul", "floordiv", "mod", "min", "max", "scale"])
        a, b = self.size(depth=depth), self.size(depth=depth)
        if kind == "scale":
            return self.add("scale", a, scale=2.0, bias=-1.0, bias_after_scale=self.random.random() < 0.5)
        b = self.constant([self.random.choice([2, 3, -2])]) if kind in ("floordiv", "mod") else b
        return self.add(f"elementwise_{kind}", {"X": a, "Y": b})

    def step_reshape(self, x, rank):
        sizes = self.target(x, rank)
        return self.add("reshape2", {"X": x, "ShapeTensor": sizes}, shape=[-1] * len(sizes)), len(sizes)

    def step_slice(self, x, rank):
        inputs = {"Input": x, "StartsTensorList": self.size(), "EndsTensorList": self.size()}
        attrs = {"axes": [self.random.randrange(rank)], "starts": [-1], "ends": [-1], "infer_flags": [-1]}
        step = self.random.choice([None, None, 1, 2, -1, -2])
        if step is None:
            return self.add("slice", inputs, **attrs), rank
        return self.add("strided_slice", inputs, strides=[step], **attrs), rank

    def step_broadcast(self, x, rank):
        y, other = self.random.choice(self.tensors)
        return self.add("elementwise_add", {"X": x, "Y": y}), max(rank, other)

    def step_expand(self, x, rank):
        sizes = [
            self.size(0),
            *(self.random.choice([self.constant([-1]), self.size(0)]) for _ in range(rank)),
        ]
        inputs = {"X": x, "expand_shapes_tensor": sizes}
        return rank < 4 and (self.add("expand_v2", inputs, shape=[1] + [-1] * rank), rank + 1)

    def step_concat(self, x, rank):
        y = self.random.choice([name for name, other in self.tensors if other == rank])
        return self.add("concat", [x, y], axis=self.random.randrange(rank)), rank

    def step_tile(self, x, rank):
        return self.add("tile", {"X": x, "repeat_times_tensor": self.size(1, 0)}, repeat_times=[-1]), rank

    def step_reduce(self, x, rank):
        return self.add("reduce_sum", x, dim=self.numbers(1, -rank, rank - 1), keep_dim=True), rank

    def step_window(self, x, rank):
        kind = self.random.choice(["conv2d", "conv2d_transpose", "pool2d", "nearest_interp_v2"])
        line = self.add("reshape2", x, shape=[1, 1, 1, -1])
        if "interp" in kind:
            scale = [1.0, self.random.choice([2.0, 0.5, 1.5, 0.7])]
            return self.add(kind, line, scale=scale, interp_method="nearest"), 4
        [taps], algorithm = (
            self.numbers(1, 1, 4),
            self.random.choice(["EXPLICIT", "EXPLICIT", "SAME", "VALID"]),
        )
        attrs = {"strides": [1, self.random.randint(1, 3)], "paddings": [0, 0, *self.numbers(2, 0, taps - 1)]}
        attrs |= {"padding_algorithm": algorithm}
        if kind == "pool2d":
            ceil_mode = self.random.random() < 0.5
            return self.add(kind, line, ksize=[1, taps], pooling_type="max", ceil_mode=ceil_mode, **attrs), 4
        inputs = {"Input": line, "Filter": self.constant(np.ones((1, 1, 1, taps)), np.float32)}
        return self.add(kind, inputs, "Output", dilations=[1, self.random.randint(1, 2)], **attrs), 4


def feeds(builder, random):
    """Sizes of 0 and 1 are common, and so are sizes that the two inputs share."""
    pool = random.choices([0, 1, 1, 2, 3, 4, 6, 7], k=random.randint(1, 3))
    return {name: np.ones(random.choices(pool, k=rank), np.float32) for name, rank in builder.inputs.items()}
