"""Random imperative Paddle programs, random edits of their IR, and the arithmetic that both mean."""

import numpy as np

from opdef.graph import MetaTensor, Node, Value, Weight
from support.paddle_models import legacy_model, op, when, while_

INPUTS = {"x": np.array([0.5, -1.5], "float32"), "z": np.array([2.0, 0.25], "float32")}
DATA = MetaTensor((2,), "float32")


def random_program(folder, rng, *, state=False):
    """Ops overwrite variables at random, in loops and branches too. `state` lets them hit a weight."""
    counter = iter(range(1000))

    def fill(name, value):
        return op("fill_constant", {}, name, shape=[1], value=float(value), dtype=5)

    def block(names, depth):
        names, ops = list(names), []
        for _ in range(rng.randint(2, 5)):
            n, kind = next(counter), rng.random()
            if kind < 0.2 and depth < 2:
                test = op("less_than", {"X": f"i{n}", "Y": f"n{n}"}, f"go{n}")
                body = [*block(names, depth + 1)[0], op("increment", f"i{n}", f"i{n}"), test]
                ops += [fill(f"i{n}", 0), fill(f"n{n}", rng.randint(0, 3)), test, while_(f"go{n}", body)]
            elif kind < 0.35 and depth < 2:
                test = op("less_than", {"X": f"i{n}", "Y": f"n{n}"}, f"go{n}")
                ops += [fill(f"i{n}", 0), fill(f"n{n}", rng.randint(0, 1)), test]
                ops.append(when(f"go{n}", block(names, depth + 1)[0]))
            else:
                a, b = rng.choice([*names, "x", "w"]), rng.choice([*names, "z", "w"])
                target = rng.choice([*names, f"t{n}", *(["w"] if state else [])])
                ops.append(
                    rng.choice(
                        [
                            op("assign", a, target),
                            op("scale", a, target, scale=0.5, bias=float(n)),
                            op("elementwise_sub", {"X": a, "Y": b}, target),
                        ]
                    )
                )
                names += [target] if target not in (*names, "w") else []
        return ops, names

    ops, names = block(["a", "b"], 0)
    start = [op("scale", "x", "a", scale=3.0), op("elementwise_sub", {"X": "z", "Y": "w"}, "b")]
    return legacy_model(folder, start + ops, INPUTS, {"w": np.array([7, -3], "float32")}, names)


def edit_at_random(model, rng):
    """Point some uses at other values that are in scope. The result is legal SSA with a new meaning."""
    counter = iter(range(1000))
    data = {*model.graph.inputs, *model.graph.weights}

    def choose(graph, user, value, visible):
        if value not in data or rng.random() > 0.3:
            return value
        kind = rng.random()
        new = rng.choice(visible)
        if kind < 0.15:
            new = Value(f"new_weight_{next(counter)}", DATA, Weight(np.array([rng.random(), 1], "float32")))
            graph.weights[new] = None
        elif kind < 0.3:
            source, new = new, Value(f"new_value_{next(counter)}", DATA)
            graph.add(Node("paddle", "scale", {"X": (source,)}, {"Out": (new,)}, {"bias": 1.0}), before=user)
        data.add(new)
        return new

    def visit(graph, visible):
        visible = visible + [value for value in graph.inputs if value in data]
        for node in [*graph, graph.result]:
            before = node.input_values
            carried = [value in data for value in node.inputs.get("X", node.inputs.get("x", ()))]
            node.inputs = {
                s: tuple(choose(graph, node, v, visible) for v in vs) for s, vs in node.inputs.items()
            }
            for value in before:
                value.users.pop(node, None)
            for value in node.input_values:
                value.users[node] = None
            for body in node.blocks.values():
                data.update(value for value, is_data in zip(body.inputs, carried, strict=False) if is_data)
                visit(body, visible)
                made = body.outputs[1:] if node.type == "while" else body.outputs
                data.update(out for out, value in zip(node.output_values, made, strict=True) if value in data)
            if not node.blocks and any(value in data for value in node.input_values):
                data.update(node.output_values)
            visible = visible + [value for value in node.output_values if value in data]

    visit(model.graph, list(model.graph.weights))


def interpret(model):
    """The outputs for INPUTS, by the IR's rules alone."""
    values = {value: INPUTS[value.name] for value in model.graph.inputs}

    def run(graph, arguments=None):
        values.update({value: value.weight.array for value in graph.weights})
        values.update(zip(graph.inputs, arguments, strict=True) if arguments else ())
        for node in graph:
            given = {slot: [values[value] for value in group] for slot, group in node.inputs.items()}
            values.update(zip(node.output_values, compute(node, given), strict=True))
        return [values[value] for value in graph.outputs]

    def compute(node, given):
        attrs, x = node.attrs, given.get("X", [])
        match node.type:
            case "while":
                (going,) = given["Condition"]
                while going:
                    going, *x = run(node.blocks["sub_block"], x)
                return x
            case "conditional_block":
                earlier = given.get("Input", [])
                unset = [None] * (len(node.output_values) - len(earlier))
                return run(node.blocks["sub_block"]) if given["Cond"][0] else earlier + unset
            case "if":
                return run(node.blocks["then" if given["cond"][0] else "else"])
            case "fill_constant":
                return [np.full(attrs["shape"], attrs["value"], "float32")]
            case "scale":
                return [x[0] * attrs.get("scale", 1.0) + attrs["bias"]]
            case "increment":
                return [x[0] + attrs["step"]]
            case "assign":
                return x
        return [{"elementwise_sub": np.subtract, "less_than": np.less}[node.type](x[0], given["Y"][0])]

    return dict(zip(model.output_names, run(model.graph), strict=True))
