"""A case that is known to be valid: its files, its inputs and its true outputs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from opdef.errors import UnsupportedError
from opdef.fuzz.feeds import input_sets
from opdef.fuzz.oracles import Arrays, Oracle, in_opdef, in_paddle
from opdef.fuzz.specimen import Rejected, Specimen, result
from opdef.fuzz.spelling import added_feeds, respell
from opdef.fuzz.stored import Stored
from opdef.graph import MetaTensor, Model
from opdef.graph.conformance import model_violations
from opdef.graph.meta import Array
from opdef.infermeta import infer_model


class Run(NamedTuple):
    feeds: Arrays
    outputs: Arrays


def store(model: Model, format: str) -> Stored:
    """The files, with the types of all values as an exporter would declare them."""
    if model.dialect == "paddle":
        infer_model(model)
        for node in model.graph.walk():
            for value in node.output_values:
                if value.meta.dtype is None:  # a side output that is not inferred; PIR must declare it
                    value.meta = MetaTensor(None, result(node).meta.dtype)
        return Stored.of(model, format)
    import onnx

    from opdef.graph.onnx import to_proto

    proto = to_proto(model)
    needed = onnx.helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
    proto.ir_version = max(proto.ir_version, needed)
    return Stored.of_proto(onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True))


class Subject:
    """Raises, with Rejected or whatever the oracle throws, unless the graph is valid and runs."""

    def __init__(self, specimen: Specimen, format: str, oracle: Oracle, seed: int) -> None:
        self.specimen, self.format, self.oracle = specimen, format, oracle
        self.model = specimen.finished()
        if not self.model.graph.outputs or not (self.model.graph.inputs or specimen.is_onnx):
            raise Rejected("the graph has no outputs or no inputs")
        if not specimen.is_onnx and (violations := list(model_violations(self.model))):
            raise Rejected(violations[0][1].message)
        self.stored = store(self.model, format)
        self.runner = oracle(self.stored)
        self.runs = self._runs(input_sets(specimen, self.model, seed))
        if specimen.is_onnx:
            self._finish_onnx()

    def run_variant(self, model: Model, feeds: Arrays) -> list[Array]:
        return list(self.oracle(store(model, self.format)).run(feeds).values())

    def _runs(self, sets: list[dict[str, Array]]) -> list[Run]:
        runs, failure = [], None
        for feeds in sets:
            try:
                runs.append(Run(feeds, self.runner.run(feeds)))
            except Exception as error:  # a set that the graph cannot take
                failure = error
        if not runs:
            raise Rejected(str(failure))
        if not all(isinstance(array, np.ndarray) for array in runs[0].outputs.values()):
            raise Rejected("an output is not a tensor")
        return runs

    def _finish_onnx(self) -> None:
        import onnx

        proto = self.stored.proto()
        for info in proto.graph.output:
            shapes = {run.outputs[info.name].shape for run in self.runs}
            declared = info.type.tensor_type
            if not declared.HasField("shape"):
                # The checker wants at least a rank, which inference cannot always give.
                declared.shape.SetInParent()
                for _ in next(iter(shapes)):
                    declared.shape.dim.add()
            if not all(_fits(shape, declared.shape.dim) for shape in shapes):
                raise Rejected(f"onnx and onnxruntime disagree on the shape of {info.name}")
        respell(proto, self.specimen.spellings)
        onnx.checker.check_model(proto, full_check=True)
        self.stored = Stored.of_proto(proto)
        if self.specimen.spellings:
            self.runner = self.oracle(self.stored)
            sets = [{**added_feeds(run.feeds), **run.feeds} for run in self.runs]
            self.runs = self._runs([self.runner.taken(feeds) for feeds in sets])

    @cached_property
    def may_be_random(self) -> bool:
        return any(node.op is None or node.op.random for node in self.model.graph.walk())

    def is_defined(self, run: Run) -> bool:
        """Paddle reads past its arrays on some ill-formed graphs, so our executor must not contradict it."""
        if self.oracle is not in_paddle:
            return True
        try:
            ours = in_opdef(self.stored).run(run.feeds)
        except UnsupportedError:
            return True
        except ValueError:
            return False
        return self.may_be_random or all(
            mine.size == theirs.size and np.allclose(mine.ravel(), theirs.ravel(), 1e-3, 1e-3, equal_nan=True)
            for mine, theirs in zip(ours.values(), run.outputs.values(), strict=True)
        )


def _fits(shape: tuple[int, ...], dims: Sequence[Any]) -> bool:
    pairs = zip(dims, shape, strict=False)
    return len(dims) == len(shape) and all(
        d.dim_value == size for d, size in pairs if d.HasField("dim_value")
    )
