"""One node bound to its kernel. A call infers the shapes of the outputs, and then runs the kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from opdef.errors import InputError
from opdef.graph.ir import Node, Value
from opdef.graph.meta import Array, MetaTensor
from opdef.infermeta.binding import Binding, by_output, signature
from opdef.infermeta.support import obstacles
from opdef.kernels.arrays import namespace
from opdef.registry import Op
from opdef.runtime.dispatch import OP_VERSION, OUT, OUTPUT_SLOTS, Kernel, at_version, mismatch

# None stands for a value that a branch which did not run would have set.
Frame = dict[Value, Any]


@dataclass(frozen=True)
class TensorArray:
    """A list of tensors, held in one value. InferMeta sees it as a tensor of which nothing is known."""

    items: tuple[Array, ...] = ()
    shape = dtype = None


def refusals(node: Node, op: Op, kernel: Kernel) -> list[str]:
    """Why this kernel might compute something other than what the node means."""
    found = obstacles(node, op)
    op = at_version(op, node.version)
    if fault := mismatch(kernel, op):
        found.append(fault)
    for name, supported in kernel.only:
        if name in node.inputs:
            found.append(f"input {name} is not supported")
        elif (value := node.attrs.get(name, _default(op, name, supported))) != supported:
            found.append(f"{name} is {value!r}, and only {supported!r} is supported")
    return found


def _default(op: Op, name: str, otherwise: Any) -> Any:
    item = op.schemas[-1].items.get(("attrs", name))
    return otherwise if item is None or item.default is None else item.default


class Call:
    def __init__(self, node: Node, op: Op, kernel: Kernel, xp: ModuleType) -> None:
        op = at_version(op, node.version)
        self.node, self.op, self.kernel, self.xp = node, op, kernel, xp
        self.inputs, self.outputs = node.input_values, node.output_values
        self.binding = Binding(kernel.function, op, node)
        self.infer = Binding(kernel.infer, op, node) if kernel.infer else None
        self.special = signature(kernel.function, op).unmatched  # the parameters that are not def items
        self.takes_out = OUT in self.special
        facts = {
            OP_VERSION: op.newest if node.version is None else node.version,
            OUTPUT_SLOTS: (*node.outputs,),
        }
        self.binding.fixed |= {name: fact for name, fact in facts.items() if name in self.special}
        self.fetch: Callable[[Value, Any], Any] | None = None  # turns what a value holds into an argument
        self.has_one_output = len(self.outputs) == 1 and op.schemas[-1].names("outputs")[0] in node.outputs
        # The shapes and dtypes of the last run, and what InferMeta made of them.
        self.inferred: tuple[object, Any, list[MetaTensor | None]] = (None, None, [None] * len(self.outputs))

    def __call__(self, frame: Frame) -> list[Any]:
        """The node's outputs; None for one that the kernel does not compute."""
        first, metas = self._metas(frame)
        fetch = self.fetch
        tensor = (lambda value: fetch(value, frame[value])) if fetch else frame.__getitem__
        arguments = self.binding.arguments(tensor, frame.__getitem__)
        if self.takes_out:
            arguments[OUT] = first
        results = self.kernel.function(**arguments)
        if self.has_one_output and not isinstance(results, tuple | list):
            return [self._conform(results, metas[0])]
        return list(map(self._conform, by_output(self.op, self.node, results), metas))

    def _metas(self, frame: Frame) -> tuple[Any, list[MetaTensor | None]]:
        if self.fetch and not self.infer:  # its inputs may be sequences
            return self.inferred[1:]
        try:
            types = [(frame[value].shape, frame[value].dtype) for value in self.inputs]
        except AttributeError:
            unset = next(value for value in self.inputs if frame[value] is None)
            raise InputError(f"it reads {unset.name!r}, which nothing has set in this run") from None
        seen, first, metas = self.inferred
        if self.infer and self.kernel.infer and (types != seen or self.infer.run_time):
            arguments = self.infer.arguments(lambda value: MetaTensor.of(frame[value]), frame.__getitem__)
            results = self.kernel.infer(**arguments)
            first = results[0] if isinstance(results, tuple) else results
            metas = by_output(self.op, self.node, results)
            self.inferred = (types, first, metas)
        return first, metas

    def _conform(self, result: Any, meta: MetaTensor | None) -> Any:
        if result is None or isinstance(result, TensorArray):
            return result
        # A dialect that fetches its operands keeps on the host what the device cannot hold.
        array = (namespace(result) if self.fetch else self.xp).asarray(result, meta.dtype if meta else None)
        if meta and array.shape != meta.shape and meta.conflicts(MetaTensor.of(array)):
            raise InputError(f"its kernel gave {MetaTensor.of(array)}, but InferMeta expects {meta}")
        return array
