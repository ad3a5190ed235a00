"""Example graphs for an op, from the node tests of the installed onnx."""

import pkgutil
import runpy
import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, helper, numpy_helper

from opdef.fuzz.onnx.support import newest_kernel
from opdef.graph.meta import Array
from opdef.graph.onnx.signature import ir_domain
from opdef.graph.onnx.tensors import type_code
from opdef.registry import ONNX, Op

MAX_ELEMENTS = 4096
MAX_EXAMPLES = 12  # of one op

_PACKAGE = "onnx.backend.test.case.node"
_BASE = "onnx.backend.test.case.base.Base"
# These take seconds to compute their expected outputs. Their ops get seeds from their schemas.
_SLOW = ("lppool", "maxpool", "imagedecoder")


class NodeTest(NamedTuple):
    name: str
    node: NodeProto
    inputs: Sequence[Array]

    @property
    def features(self) -> set[tuple[Any, ...]]:
        """What the test shows that another of its op may not."""
        words = {(one.name, one.s, np.sign(one.i)) for one in self.node.attribute}
        slots = {("input", at) for at, name in enumerate(self.node.input) if name}
        kinds = {("kind", at, one.dtype.kind) for at, one in enumerate(self.inputs[:1])}
        return {(), *words, *slots, *kinds}

    def model(self, op: Op) -> tuple[ModelProto, dict[str, Array]]:
        """The graph and its input. The other operands become constants, which is how passes meet them."""
        data = dict(zip(filter(None, self.node.input), self.inputs, strict=False))
        fed = dict(list(data.items())[:1])
        inputs = [
            helper.make_tensor_value_info(name, type_code(one.dtype), one.shape) for name, one in fed.items()
        ]
        weights = [numpy_helper.from_array(one, name) for name, one in data.items() if name not in fed]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.node.output if name]
        last = op.schemas[-1]
        opset = max(min(last.since, newest_kernel(op)), 18 if op.domain == ONNX else 1)
        opsets = {"": 18, self.node.domain: last.since - 1 if last.deprecated else opset}
        model = helper.make_model_gen_version(
            helper.make_graph([self.node], "graph", inputs, outputs, weights),
            opset_imports=[helper.make_opsetid(*one) for one in opsets.items()],
        )
        return model, fed


@cache
def node_tests(domain: str, type: str) -> list[NodeTest]:
    """A few small tests that together use each attribute, string, sign of an integer and input."""
    module = _modules().get(type.lower())
    tests = [
        one for one in _collected(module) if (ir_domain(one.node.domain), one.node.op_type) == (domain, type)
    ]
    chosen: list[NodeTest] = []
    seen: set[tuple[Any, ...]] = set()
    while tests and len(chosen) < MAX_EXAMPLES:
        best = max(
            tests,
            key=lambda test: (len(test.features - seen), min(test.inputs[0].size, 24) if test.inputs else 0),
        )
        if best.features <= seen:
            break
        chosen.append(best)
        seen |= best.features
    return chosen


@cache
def _modules() -> dict[str, str]:
    """By the name of the op that each is for, in lower case."""
    from onnx.backend.test.case import node

    folders = {
        _PACKAGE: node.__path__[0],
        f"{_PACKAGE}.ai_onnx_ml": str(Path(node.__path__[0], "ai_onnx_ml")),
    }
    found = {
        module.name.replace("_", ""): f"{package}.{module.name}"
        for package, folder in folders.items()
        for module in pkgutil.iter_modules([folder])
    }
    return {op: module for op, module in found.items() if op not in _SLOW}


def _collected(module: str | None) -> list[NodeTest]:
    """A test module hands each test to `expect` as it is run."""
    tests: list[NodeTest] = []

    def expect(node: NodeProto, inputs: Sequence[Any], outputs: Sequence[Any], name: str, **_: Any) -> None:
        if not all(isinstance(one, np.ndarray | np.generic) for one in (*inputs, *outputs)):
            return
        arrays = [np.array(one, object if one.dtype.kind == "U" else None) for one in inputs]
        is_plain = all(one.dtype.isbuiltin == 1 and one.size <= MAX_ELEMENTS for one in arrays)
        is_plain &= all(one.dtype.isbuiltin != 2 for one in outputs)
        if is_plain and not any(one.type == AttributeProto.SPARSE_TENSOR for one in node.attribute):
            tests.append(
                NodeTest(name.removeprefix("test_"), NodeProto.FromString(node.SerializeToString()), arrays)
            )

    if module:
        # With a plain base class, the exports do not run by themselves, nor have their source read.
        with (
            mock.patch(f"{_PACKAGE}.expect", expect),
            mock.patch(_BASE, object),
            warnings.catch_warnings(action="ignore"),
        ):
            classes = [one for one in runpy.run_module(module).values() if isinstance(one, type)]
            for export in [
                getattr(one, name) for one in classes for name in vars(one) if name.startswith("export")
            ]:
                np.random.seed(0)  # as onnx does, since the tests draw from NumPy's global generator
                export()
    return tests
