"""What the prober needs of ONNX."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np
import onnx

from opdef.fuzz.adapter import Adapter
from opdef.fuzz.case import Arrays, Rejected
from opdef.fuzz.mutant import Mutant
from opdef.fuzz.onnx import encoding, models, patterns
from opdef.fuzz.onnx.mutations import COMMON_OPSETS, MUTATORS, OLDEST_OPSET
from opdef.fuzz.onnx.node_tests import NodeTest, node_tests
from opdef.fuzz.onnx.repair import REPAIRS
from opdef.fuzz.onnx.support import newest_opset, runs
from opdef.fuzz.seeds.sketch import Sketch
from opdef.fuzz.stored import Stored
from opdef.graph import Graph, Model, Node, Value
from opdef.graph.onnx import from_proto, to_proto
from opdef.graph.onnx.tensors import type_code
from opdef.registry import ONNX, Op

USUAL_OPSET = 18

_patterns, _models = cache(lambda: dict(patterns.graphs())), cache(lambda: dict(models.graphs()))


class OnnxAdapter(Adapter):
    dtypes = ("float64", "int32", "int64", "float16", "int8", "uint8", "bfloat16", "object")
    arithmetic: ClassVar = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "**": "Pow"}
    dtype_attributes = ("to", "dtype", "output_dtype", "output_datatype")
    words: ClassVar = {"activations": ("LeakyRelu", "HardSigmoid", "Relu", "Tanh"), "activation": ("Relu",)}
    repairs = REPAIRS
    mutators = MUTATORS

    def patterns(self) -> Mapping[str, Sketch]:
        return _patterns()

    def models(self) -> Mapping[str, Sketch]:
        return _models()

    def examples(self, op: Op) -> Mapping[str, Callable[[], Mutant]]:
        def build(test: NodeTest) -> Mutant:
            proto, inputs = test.model(op)
            return Mutant.of(self, from_proto(proto), inputs)

        return {test.name: partial(build, test) for test in node_tests(op.domain, op.type)}

    def may_run(self, op: Op) -> bool:
        """The side effects that onnxruntime's CPU kernels have are writes to their own buffers."""
        return runs(op)

    def versions(self, ops: Sequence[Op], hints: Iterable[float] = ()) -> list[int | None]:
        ops, newest = [op for op in ops if op.domain == ONNX], newest_opset()
        hinted = [hint for hint in hints if isinstance(hint, int) and OLDEST_OPSET <= hint <= newest]
        found = dict.fromkeys([USUAL_OPSET, *hinted, *COMMON_OPSETS[::-1], newest])
        schemas = {version: [op.schema(version) for op in ops] for version in found if version <= newest}
        return [
            version for version, some in schemas.items() if all(one and not one.deprecated for one in some)
        ]

    def new_node(self, op: Op, version: int | None) -> Node:
        ends = [schema.since - 1 for schema in op.schemas if schema.deprecated]
        own = version if op.domain == ONNX else min(op.newest, newest_opset(op.domain), *ends)
        return Node(op.domain, op.type, {}, {}, version=own)

    def new_model(self, version: int | None) -> Model:
        return Model(Graph(), self.modes[0].format, [], {ONNX: version or USUAL_OPSET})

    def dtype_code(self, dtype: np.dtype[Any]) -> int:
        return type_code(dtype)

    def cast(self, mutant: Mutant, value: Value, dtype: str, before: Node | None = None) -> Value:
        return mutant.add_op("Cast", value, before=before, to=type_code(np.dtype(dtype)))

    def store(self, model: Model, format: str) -> Stored:
        proto = to_proto(model)
        needed = onnx.helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
        proto.ir_version = max(proto.ir_version, needed)
        with _rejecting():
            return Stored.of_proto(onnx.shape_inference.infer_shapes(proto, True, strict_mode=True), format)

    def encode(self, stored: Stored, mutant: Mutant, outputs: Arrays) -> Stored:
        proto = stored.proto()
        for info in proto.graph.output:
            declared, array = info.type.tensor_type, outputs[info.name]
            # The checker wants a type and a rank, which inference cannot always give.
            declared.elem_type = declared.elem_type or type_code(array.dtype)
            if not declared.HasField("shape"):
                declared.shape.SetInParent()
                declared.shape.dim.extend(onnx.TensorShapeProto.Dimension() for _ in array.shape)
            sizes = [dim.dim_value if dim.HasField("dim_value") else None for dim in declared.shape.dim]
            if len(sizes) != array.ndim or any(
                a not in (None, b) for a, b in zip(sizes, array.shape, strict=True)
            ):
                raise Rejected(f"onnx and onnxruntime disagree on the shape of {info.name}")
        encoding.encode(proto, mutant.encodings)
        encoded = Stored.of_proto(proto, stored.format)
        self.check(encoded)
        return encoded

    def encoded_feeds(self, feeds: Arrays) -> Arrays:
        return {**encoding.added_feeds(feeds), **feeds}

    def check(self, stored: Stored) -> None:
        with _rejecting():
            onnx.checker.check_model(stored.files[stored.name], full_check=True)

    def as_text(self, stored: Stored) -> str | None:
        return str(onnx.printer.to_text(stored.proto()))

    def reference(self, stored: Stored, feeds: Arrays) -> tuple[str, Arrays] | None:
        from onnx.reference import ReferenceEvaluator

        try:
            evaluator = ReferenceEvaluator(stored.proto())
            outputs: Any = evaluator.run(None, dict(feeds))
        except Exception:  # it has no one error for an op or a form that it lacks
            return None
        return "onnx's reference evaluator", dict(zip(evaluator.output_names, outputs, strict=True))


@contextmanager
def _rejecting() -> Iterator[None]:
    """Around onnx's native checks, which raise what their C++ throws."""
    try:
        yield
    except (
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
        ValueError,
        RuntimeError,
        IndexError,
    ) as error:
        raise Rejected(str(error)) from None


ADAPTER = OnnxAdapter
