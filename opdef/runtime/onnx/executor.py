"""opdef's executor for ONNX graphs: the kernels in the table, with onnxruntime for all between them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from onnx import TypeProto, helper

from opdef.errors import UnsupportedError
from opdef.graph.conformance import violations
from opdef.graph.ir import Graph, Model, Node, Value, reads
from opdef.graph.meta import MetaTensor
from opdef.graph.onnx.tensors import type_of
from opdef.infermeta.enforce import enforce
from opdef.kernels.arrays import on_gpu
from opdef.registry import ONNX
from opdef.runtime import executor
from opdef.runtime.devices import to_host, upload
from opdef.runtime.dispatch import BUILT_IN, at_version, registered_kernels
from opdef.runtime.engine import Session
from opdef.runtime.onnx import ops  # noqa: F401 (registers the built-in kernels)
from opdef.runtime.onnx.extract import extract_typed, parse_type
from opdef.runtime.onnx.feeds import check_named_dimensions, checked_feeds
from opdef.runtime.onnx.onnxruntime import OnnxRuntime, is_unknown, refuse_unknown_ops
from opdef.runtime.planner import Compute, Plan, Planner, Run, Stage, is_true
from opdef.runtime.steps import Call, Frame


class _Planner(Planner):
    def __init__(self, model: Model, xp: ModuleType, max_iterations: int) -> None:
        super().__init__(model, xp, max_iterations)
        self._user_kernels = registered_kernels().keys()
        self._types = {value: value.origin.type for value in model.graph.inputs if value.origin is not None}
        refuse_unknown_ops(_unrunnable(model))

    def stages(self, graph: Graph) -> list[Stage]:
        """The nodes in an order that can run: each of ours alone, and the others in the fewest stretches."""
        ready: dict[Value, int] = {}  # the first stretch that can read each value
        theirs: dict[int, list[Node]] = defaultdict(list)
        ours: dict[int, list[Node]] = defaultdict(list)  # by the stretch that they precede
        late: set[Value] = set()  # the results of a stretch, which our nodes can read only after it
        for node in graph:
            is_ours = self._is_ours(node)
            level = max((ready.get(v, 0) + (is_ours and v in late) for v in reads(node)), default=0)
            (ours if is_ours else theirs)[level].append(node)
            ready.update(dict.fromkeys(node.output_values, level))
            late.update(() if is_ours else node.output_values)
        stages = []
        for level in sorted({*theirs, *ours}):
            stages += [Stage([node], reads(node)) for node in ours[level]]
            made = {value for node in theirs[level] for value in node.output_values}
            read = dict.fromkeys(value for node in theirs[level] for value in reads(node))
            stages.append(Stage(theirs[level], [v for v in read if v not in made and not v.is_const], True))
        return stages

    def stretch(self, stage: Stage, outputs: list[Value]) -> Compute:
        sessions: list[Session] = []

        def open_session(frame: Frame) -> None:
            types = {v: self._types[v] if v in self._types else _type(v, frame[v]) for v in stage.reads}
            part = extract_typed(self.model, stage.nodes, types, outputs)
            sessions.append(OnnxRuntime().load(part, max_iterations=self.max_iterations))
            self._types.update({value: parse_type(sessions[0].output_types[value.name]) for value in outputs})

        def compute(run: Run) -> list[Any]:
            if not sessions:  # only now is it known what a kernel before it returns
                open_session(run.frame)
            held = ((value.name, run.frame[value]) for value in stage.reads)
            feeds = {name: to_host(data) if on_gpu(data) else data for name, data in held if data is not None}
            results = sessions[0].run(feeds, seconds=run.seconds_left())
            return [results[value.name] for value in outputs]

        if all(value in self._types for value in stage.reads):
            open_session({})
        return compute

    def control_flow(self, node: Node, bodies: dict[str, Plan]) -> Compute | None:
        if not node.blocks:
            return None
        runner = _CONTROL_FLOW.get((node.domain, node.type, *sorted(bodies)))
        if runner is None:
            self.refuse(node, ["your own kernels run inside If and Loop only"])
            return lambda run: []
        return partial(runner, node, bodies)

    def call(self, node: Node) -> Call | None:
        if (node.domain, node.type) in self._user_kernels:
            call = super().call(node)
        else:  # a built-in kernel checks its attributes itself
            assert node.op
            call = Call(node, node.op, BUILT_IN[node.domain, node.type], self.xp)
        if call:
            call.fetch = partial(self._operand, node)
        return call

    def _operand(self, node: Node, value: Value, data: Any) -> Any:
        """An input as the kernel gets it: of a dtype that the op takes, and on the device if it can be."""
        assert node.op
        slot = next(slot for slot, values in node.inputs.items() if value in values)
        allowed = at_version(node.op, node.version).schemas[-1].items["inputs", slot].dtypes
        dtype = getattr(data, "dtype", None)
        if allowed and "bool" not in allowed and "string" not in allowed:
            fits = dtype is not None and dtype.name in allowed
            enforce(fits, f"its input is {dtype or 'not a tensor'}, and it takes {', '.join(allowed)}")
        if isinstance(data, np.ndarray):
            data = data.view()
            data.flags.writeable = False
        # CuPy has neither strings nor the small floating types.
        is_plain = dtype is not None and dtype.isbuiltin == 1 and dtype.kind != "O"
        return upload(self.xp, data, value.name) if is_plain else data

    def _is_ours(self, node: Node) -> bool:
        if node.blocks:
            inner = (one for block in node.blocks.values() for one in block.walk())
            return any((one.domain, one.type) in self._user_kernels for one in inner)
        return (node.domain, node.type) in self._user_kernels or has_built_in(node)


class Executor(executor.Executor):
    planner = _Planner

    def __init__(self, model: Model, **options: Any) -> None:
        kernels = registered_kernels()
        inner = (node for function in model.functions.values() for node in function.graph.walk())
        if any((node.domain, node.type) in kernels for node in inner):
            model = model.inlined()  # or onnxruntime would run those nodes
        super().__init__(model, **options)

    def _checked(self, feeds: Mapping[str, Any]) -> list[Any]:
        fed = checked_feeds(self._inputs, feeds)
        check_named_dimensions(self._inputs, fed)
        # One that was left out has its default, or is an empty optional.
        return [fed.get(value.name, value.weight and value.weight.array) for value in self._inputs]

    def _place(self, value: Value, data: Any) -> Any:
        return data  # most are for onnxruntime, so each is uploaded when a kernel reads it

    def _returned(self, name: str, result: Any) -> Any:
        return to_host(result) if hasattr(result, "dtype") else result


class OpdefEngine(executor.OpdefEngine):
    executor = Executor

    def lacks(self, model: Model) -> bool:
        return bool(_unrunnable(model))

    def evaluate(self, model: Model, nodes: Sequence[Node], outputs: Sequence[Value]) -> list[Any]:
        from opdef.runtime.onnx.constants import evaluate

        return evaluate(self, model, nodes, outputs)


def has_built_in(node: Node) -> bool:
    """Whether we have a kernel, and the registry accounts for all of the node. Others go to onnxruntime."""
    if (node.domain, node.type) not in BUILT_IN or len(node.input_values) != 1:
        return False
    return not any(one.rule.startswith("unknown-") or one.kind == "outputs" for one in violations(node))


def _unrunnable(model: Model) -> list[Node]:
    kernels = registered_kernels()
    return [
        node for node in model.graph.walk() if (node.domain, node.type) not in kernels and is_unknown(node)
    ]


def _type(value: Value, data: Any) -> TypeProto:
    if hasattr(data, "dtype"):
        return type_of(MetaTensor(None, data.dtype))
    if value.origin is not None and value.origin.type.WhichOneof("value"):
        declared: TypeProto = value.origin.type
        return declared
    if isinstance(data, list) and data:
        return helper.make_sequence_type_proto(_type(value, data[0]))
    raise UnsupportedError(f"the type of {value.name!r} is not declared, and it holds no tensor")


def _if(node: Node, bodies: dict[str, Plan], run: Run) -> list[Any]:
    branch = "then_branch" if is_true(run.frame[node.input_values[0]]) else "else_branch"
    return bodies[branch].run(run, ())


def _loop(node: Node, bodies: dict[str, Plan], run: Run) -> list[Any]:
    most, condition = (
        run.frame[node.inputs[slot][0]] if slot in node.inputs else None for slot in ("M", "cond")
    )
    carried = [run.frame[value] for value in node.inputs.get("v_initial", ())]
    scans = node.blocks["body"].outputs[1 + len(carried) :]
    rows: list[list[Any]] = []
    condition = np.array(True) if condition is None else condition
    while (most is None or len(rows) < most.item()) and is_true(condition):
        run.turn()
        condition, *results = bodies["body"].run(run, [np.array(len(rows), np.int64), condition, *carried])
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    if not rows:
        shapes = ([d if isinstance(d, int) else 0 for d in value.meta.shape or ()] for value in scans)
        return [*carried, *(np.empty((0, *s), v.meta.dtype) for v, s in zip(scans, shapes, strict=True))]
    return [*carried, *(np.stack(list(map(to_host, column))) for column in zip(*rows, strict=True))]


_CONTROL_FLOW = {(ONNX, "If", "else_branch", "then_branch"): _if, (ONNX, "Loop", "body"): _loop}
