"""A whole dialect of three ops, added from outside opdef. A `.toy` file lists its nodes in JSON."""

import json
from pathlib import Path

import numpy as np

from opdef import UnsupportedError
from opdef.dialects import Dialect, UnaryOp, register_dialect
from opdef.graph import Graph, MetaTensor, Model, Node, Value
from opdef.registry import current_registry, use_registry
from opdef.runtime import kernel

HERE = Path(__file__).parent
REGISTRY = current_registry().layered(opdefs=[HERE], schemas=[HERE / "schemas.json"])


class Toy(Dialect):
    name, title = "toy", "Toy"
    formats = {".toy": "toy"}  # noqa: RUF012
    copy_op = UnaryOp("toy", "same", "x", "y")

    def owns(self, domain):
        return domain == "toy"

    def read(self, path):
        document = json.loads(path.read_text())
        values = {
            name: Value(name, MetaTensor(shape, "float32")) for name, shape in document["inputs"].items()
        }
        graph = Graph(values.values())
        for result, op, operand, attrs in document["nodes"]:
            values[result] = Value(result)
            graph.add(Node("toy", op, {"x": (values[operand],)}, {"y": (values[result],)}, attrs))
        graph.outputs = [values[name] for name in document["outputs"].values()]
        return Model(graph, "toy", list(document["outputs"]))

    def write(self, model, path):
        graph = model.graph
        if graph.weights:
            raise UnsupportedError("a .toy file holds no weights")
        document = {
            "inputs": {value.name: value.meta.shape for value in graph.inputs},
            "nodes": [[n.outputs["y"][0].name, n.type, n.inputs["x"][0].name, n.attrs] for n in graph],
            "outputs": {
                name: value.name for name, value in zip(model.output_names, graph.outputs, strict=True)
            },
        }
        path.write_text(json.dumps(document))

    def infer_node(self, node, model):
        return [node.inputs["x"][0].meta]


register_dialect(Toy())

with use_registry(REGISTRY):

    @kernel("same", domain="toy")
    def same(x):
        return x

    @kernel("times", domain="toy")
    def times(x, factor):
        return x * np.float32(factor)

    @kernel("at_least", domain="toy")
    def at_least(x, floor):
        return np.maximum(x, np.float32(floor))
