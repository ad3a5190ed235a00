"""Mutants of a model, and the judge of a proof about one: an engine that runs both."""

import itertools

import numpy as np

import opdef
from opdef.equivalence.proof import prove
from opdef.errors import OpdefError
from opdef.graph import MetaTensor, Node, Value
from opdef.graph.ir import Weight
from opdef.registry import current_registry
from opdef.runtime.engine import find_engine

# Ops that can stand in for each other.
FAMILIES = [
    "Add Sub Mul Div Max Min", "Greater GreaterOrEqual Less LessOrEqual Equal", "Squeeze Unsqueeze",
    "Relu Neg Sigmoid Sqrt Reciprocal Abs Floor HardSwish", "Tanh Erf Log Identity Softmax LogSoftmax",
    "ReduceMean ReduceMax ReduceMin", "AveragePool MaxPool", "Conv ConvTranspose", "MatMul Gemm Mul",
    "Expand Tile Reshape",
    "elementwise_add elementwise_sub elementwise_mul elementwise_div", "reduce_mean reduce_sum reduce_max",
    "relu relu6 tanh sigmoid swish hard_swish hard_sigmoid sqrt square assign", "conv2d depthwise_conv2d",
]  # fmt: skip
INTEGERS = [-3, -2, -1, -1, 0, 0, 0, 1, 1, 2, 3, 4, 6, 7, 11]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 6.0, 1e-8, 1e9, np.inf, np.nan]


def _other(rng, value, choices=()):
    """Another value for an attribute or an element, often an illegal one."""
    if isinstance(value, list):
        edited = list(value)
        at, move = rng.randrange(len(value) or 1), rng.random()
        if move < 0.6 and value:
            edited[at] = _other(rng, value[at])
        elif move < 0.8:
            rng.shuffle(edited)
        else:
            edited[at : at + 1] = rng.choice([[], [*value[at : at + 1], *value[:1]], [0]])
        return edited
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return rng.choice([*INTEGERS, value + 1, value - 1])
    if isinstance(value, float):
        return rng.choice([*FLOATS, -value, value * 2, value * 1.002, value * (1 + 2e-7)])
    return rng.choice([*choices, "other"]) if isinstance(value, str) else value


def _rewire(node, old, new):
    node.inputs = {
        slot: tuple(new if one is old else one for one in held) for slot, held in node.inputs.items()
    }
    del old.users[node]
    new.users[node] = None


def _visible(model, node):
    earlier = itertools.takewhile(lambda one: one is not node, node.graph)
    return [*model.graph.inputs, *(value for one in earlier for value in one.output_values if value.users)]


def attribute(rng, model, node):
    item = rng.choice([item for item in node.op.schema(node.version).items.values() if item.kind == "attrs"])
    blank = {"INTS": [1, 1], "INT": 1, "LONG": 1, "FLOAT": 1.0}.get(item.type)
    value = node.attrs.get(item.name, blank if item.default is None else item.default)
    if item.name in node.attrs and rng.random() < 0.15:
        del node.attrs[item.name]
    elif value is not None and item.name not in node.blocks:
        legal = node.op.legal.get(item.name)
        node.attrs[item.name] = _other(rng, value, legal.choices if legal else ())


def constant(rng, model, node):
    old = rng.choice([value for value in node.input_values if value.is_const])
    array, move = old.const.copy(), rng.random()
    if move < 0.55 and array.size:
        at = rng.randrange(array.size)
        array.flat[at] = _other(rng, array.flat[at].item())
    elif move < 0.7 and array.ndim == 1:
        array = np.array(_other(rng, array.tolist()), array.dtype)
    elif move < 0.8:
        array = (array * rng.choice([0, -1, 2])).astype(array.dtype)
    elif move < 0.95:
        array = rng.choice(
            [array[None], array[..., None], array.T, array.reshape(-1), array.squeeze()]
        ).copy()
    else:
        array = array.astype(rng.choice([np.int32, np.int64, np.float32, np.float64]))
    new = Value(f"mutant{rng.getrandbits(32)}", MetaTensor.of(array), Weight(array))
    model.graph.weights[new] = None
    _rewire(node, old, new)


def op(rng, model, node):
    other = rng.choice(rng.choice([names for names in map(str.split, FAMILIES) if node.type in names]))
    schema = current_registry().op(node.domain, other).schema(node.version)
    if schema is None:
        raise ValueError
    node.type = other
    node.inputs = dict(zip(schema.names("inputs"), node.inputs.values(), strict=False))
    node.outputs = dict(zip(schema.names("outputs"), node.outputs.values(), strict=False))
    node.attrs = {name: value for name, value in node.attrs.items() if ("attrs", name) in schema.items}
    node.origin = None


def swap(rng, model, node):
    first, second = rng.sample(list(node.inputs), 2)
    node.inputs = node.inputs | {first: node.inputs[second], second: node.inputs[first]}


def operand(rng, model, node):
    _rewire(node, rng.choice(node.input_values), rng.choice(_visible(model, node)))


def bypass(rng, model, node):
    user = rng.choice([user for user in node.output_values[0].users if user is not user.graph.result])
    _rewire(user, node.output_values[0], rng.choice(node.input_values))


def repeat(rng, model, node):
    """Apply the op twice."""
    old, new = node.input_values[0], Value(f"mutant{rng.getrandbits(32)}")
    outputs = {next(iter(node.outputs)): (new,)}
    blocks = {name: block.copy() for name, block in node.blocks.items() if not node.blocks}
    twin = Node(
        node.domain, node.type, node.inputs, outputs, dict(node.attrs), blocks=blocks, version=node.version
    )
    node.graph.add(twin, node)
    _rewire(node, old, new)


def mutant(rng, model):
    """A copy with one or two changes."""
    copy, changes = model.copy(), rng.choice([1, 1, 2])
    for _ in range(50):
        try:
            change = rng.choice(
                [attribute, attribute, constant, constant, constant, op, swap, operand, bypass, repeat]
            )
            with np.errstate(all="ignore"):
                change(
                    rng,
                    copy,
                    rng.choice([node for node in copy.graph.walk() if not node.blocks or change is operand]),
                )
        except (IndexError, ValueError, OverflowError):  # the change does not suit this node
            continue
        if not (changes := changes - 1):
            break
    return copy


def input_sets(model, seed):
    """Inputs with each dynamic size large, 1 and 0 in turn. The elements include 0, 1 and ties."""
    rng = np.random.default_rng(seed)
    keys = {
        value: [dim or (value.name, at) for at, dim in enumerate(value.meta.shape)]
        for value in model.graph.inputs
    }
    names = list(dict.fromkeys(key for row in keys.values() for key in row if not isinstance(key, int)))
    plain = dict(zip(names, itertools.cycle([4, 5, 4])))
    plans = [plain, dict.fromkeys(names, 2), dict.fromkeys(names, 0), dict.fromkeys(names, 6)]
    plans += [plain | {name: size} for name in names for size in (0, 1)]
    for plan in plans:
        shapes = {value: [plan.get(key, key) for key in row] for value, row in keys.items()}
        yield {
            value.name: np.where(
                rng.random(shape) < 0.2, rng.integers(-1, 3, shape), rng.normal(0, 1.5, shape)
            ).astype(value.meta.dtype)
            for value, shape in shapes.items()
        }


def reference(model):
    """Some mutants make onnxruntime abort, so it runs in a child process."""
    is_onnx = model.dialect == "onnx"
    return find_engine(model.dialect, "onnxruntime" if is_onnx else "opdef", threads=1, isolated=is_onnx)


def loses_a_captured_cast(model, feeds):
    """onnxruntime removes a pair of casts even if a nested graph reads its result, and then fails."""
    try:
        reference(model).load(model).run(feeds)
    except OpdefError as error:
        lost = str(error).rpartition("Missing Input: ")[2].strip()
        return any(node.type == "Cast" and node.output_values[0].name == lost for node in model.graph.walk())
    return False


def results(model, inputs, values=()):
    """The outputs and named values for each set of inputs; None for a set that the model refuses."""
    try:
        session = reference(model).load(model, values=values)
    except OpdefError:
        return [None] * len(inputs)
    found = []
    for feeds in inputs:
        try:
            found.append(session.run(feeds))
        except OpdefError:
            found.append(None)
    return found


def difference(a, b, exact):
    """How two arrays differ, or None. Over the reals, only elements of moderate size are compared."""
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return f"{a.dtype}{list(a.shape)} against {b.dtype}{list(b.shape)}"
    if a.dtype.kind != "f":
        return None if np.array_equal(a, b) else "other elements"
    share = 3e-2 if a.dtype == np.float16 else 1e-5 if exact else 5e-4
    a, b = a.astype(np.float64), b.astype(np.float64)
    scale = max(np.abs(a[np.isfinite(a)]).max(initial=0), 1)
    wrong = ~np.isclose(a, b, rtol=share, atol=share * scale, equal_nan=True)
    return f"{a[wrong][0]} against {b[wrong][0]}" if wrong.any() else None


def refutation(before, after, proof, seed, inner=False):
    """What a run shows to be wrong with a proof, or None. With `inner`, its matched values count too."""
    inputs = list(input_sets(before, seed))
    pairs = [
        (one.name, other.name)
        for one, other in proof.matched
        if inner and one.producer and other.producer and one.users and other.users
    ]
    first = results(before, inputs, {one for one, _ in pairs} - set(before.output_names))
    if not any(first):
        return None
    second = results(after, inputs, {other for _, other in pairs} - set(after.output_names))
    for feeds, one, other in zip(inputs, first, second, strict=True):
        shapes = {name: array.shape for name, array in feeds.items()}
        if one and not other:
            if loses_a_captured_cast(after, feeds):
                continue
            return f"AFTER fails on {shapes}"
        for a, b in [*zip(before.output_names, after.output_names, strict=True), *pairs] if one else ():
            if found := difference(one[a], other[b], proof.basis == "identical" and (a, b) not in pairs):
                return f"{a} and {b} on {shapes}: {found}"
    return None


def trials(rng, model, count):
    """Pairs with their proofs: the model and its optimised form, then mutants of either."""
    optimised = opdef.optimize(model, verify=False).model
    yield model, optimised, prove(model, optimised)
    for _ in range(count):
        one, other = rng.choice([(model, model), (model, optimised), (model, optimised), (optimised, model)])
        pair = (one, mutant(rng, other))[:: rng.choice([1, 1, 1, -1])]
        yield *pair, prove(*pair, regions=rng.random() < 0.1)
