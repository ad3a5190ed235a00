"""Runs single ops in the installed Paddle, inside a worker process. No program is built, so no pass runs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import Any

import numpy as np

from opdef.audit.call import Call, tensor
from opdef.graph.meta import Array
from opdef.graph.paddle.legacy.attributes import encode
from opdef.proto.op_def_pb2 import OpDef
from opdef.proto.program_pb2 import OpDesc
from opdef.runtime.paddle.native import PaddleError, import_paddle
from opdef.runtime.sandbox import Announce

SECONDS = 5  # for one op on tensors of a few hundred elements

Outputs = dict[str, list[Array | None]]  # by slot; None where the op wrote nothing

_tensor = cache(tensor)


@contextmanager
def _refusals() -> Iterator[None]:
    """Paddle reports a call that it refuses with most of Python's exception types."""
    try:
        yield
    except PaddleError:
        raise
    except Exception as error:
        raise PaddleError(f"{type(error).__name__}: {error}") from None


class Harness:
    def __init__(self, announce: Announce) -> None:
        import_paddle()
        import paddle

        paddle.disable_signal_handler()  # it spends long on a stack trace that nobody reads
        self._announce = announce
        self._version: str = paddle.__version__
        self._core = paddle.base.core
        self._place = self._core.CPUPlace()
        self._runs = count()
        self._kept: list[Any] = []

    def version(self) -> str:
        return f"paddle {self._version}"

    def run(self, call: Call, types: dict[str, str], fetch: list[str], keep: bool) -> Outputs:
        """`types` names attributes' types. `keep` holds the memory, so later runs get other addresses."""
        self._announce(call.op, SECONDS)
        scope = self._core.Scope()
        if keep:
            self._kept.append(scope)
        desc = self._describe(call, types, scope)
        self._core.default_cpu_generator().manual_seed(0)  # so a random op draws the same numbers each time
        self._execute(desc, scope)
        slots = {slot.parameter: slot.arguments for slot in desc.outputs}
        with _refusals():  # an output may be no dense tensor
            return {slot: [self._fetch(scope, name) for name in slots[slot]] for slot in fetch}

    def _describe(self, call: Call, types: dict[str, str], scope: Any) -> OpDesc:
        """The op, whose variables are made in `scope`."""
        desc = OpDesc(type=call.op)
        run = next(self._runs)  # oneDNN caches a kernel, with its attributes, under its variables' names
        for (kind, name), value in call.items.items():
            if kind == "attrs":
                code = OpDef.AttrType.Value(types[name]) if name in types else None
                desc.attrs.append(encode(name, value, code))
            elif kind == "inputs":
                variables = [f"{run}.in.{name}.{index}" for index in range(len(value))]
                desc.inputs.add(parameter=name, arguments=variables)
                for index, spec in enumerate(value):
                    self._feed(scope.var(variables[index]).get_tensor(), *_tensor(spec, f"{name}{index}"))
            else:
                # Paddle wants MeanOut to be the variable Mean, and param_out to be param.
                source = re.sub("(_out|Out)$", "", name)
                stem = (
                    f"in.{source}" if source != name and ("inputs", source) in call.items else f"out.{name}"
                )
                variables = [f"{run}.{stem}.{index}" for index in range(value)]
                desc.outputs.add(parameter=name, arguments=variables)
                for variable in variables:
                    scope.var(variable).get_tensor()
        return desc

    def _execute(self, desc: OpDesc, scope: Any) -> None:
        serialized = desc.SerializeToString()
        with _refusals():
            self._core.Operator.create(serialized).run(scope, self._place)

    def _feed(self, held: Any, array: Array, is_sequences: bool) -> None:
        held.set(array, self._place)
        if is_sequences:
            held.set_lod([[0, len(array) // 2, len(array)]])

    def _fetch(self, scope: Any, name: str) -> Array | None:
        held = scope.var(name).get_tensor()
        if not held._is_initialized():
            return None
        if held._layout() == "ONEDNN":  # a blocked layout, which the fetch op undoes
            scope.var("fetch").get_fetch_list()
            desc = OpDesc(type="fetch", attrs=[encode("col", 0, OpDef.INT)])
            desc.inputs.add(parameter="X", arguments=[name])
            desc.outputs.add(parameter="Out", arguments=["fetch"])
            self._execute(desc, scope)
            held = self._core.get_fetch_variable(scope, "fetch", 0)
        return np.array(held)
