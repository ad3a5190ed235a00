"""Runs single ops in the installed Paddle, inside a worker process. No program is built, so no pass runs."""

import re
import signal
from functools import cache
from typing import Any

import numpy as np

from opdef.graph.meta import Array
from opdef.graph.paddle.legacy.attributes import encode
from opdef.proto.op_def_pb2 import OpDef
from opdef.proto.program_pb2 import OpDesc
from opdef.runtime.paddle_engine import import_paddle
from opdef.validator.audit.call import Call, tensor

SECONDS = 5  # for one op on tensors of a few hundred elements

Outputs = dict[str, list[Array | None]]  # by slot; None where the op wrote no dense tensor

_tensor = cache(tensor)


class Engine:
    def __init__(self, _announce: object) -> None:
        import_paddle()
        import paddle

        # Memory that a kernel leaves unwritten must read the same in every run.
        paddle.set_flags({"FLAGS_alloc_fill_value": 0})
        paddle.disable_signal_handler()
        self._version: str = paddle.__version__
        self._core = paddle.base.core
        self._place = self._core.CPUPlace()
        self._kept: list[Any] = []

    def version(self) -> str:
        return f"paddle {self._version}"

    def run(self, call: Call, types: dict[str, str], fetch: list[str], keep: bool) -> Outputs:
        """`types` names each attribute's type. `keep` holds the memory, so later runs get other addresses."""
        signal.alarm(SECONDS)
        scope, desc = self._core.Scope(), OpDesc(type=call.op)
        if keep:
            self._kept.append(scope)
        for (kind, name), value in call.items.items():
            if kind == "attrs":
                code = OpDef.AttrType.Value(types[name]) if name in types else None
                desc.attrs.append(encode(name, value, code))
            elif kind == "inputs":
                names = [self._feed(scope, f"{name}.in{index}", spec) for index, spec in enumerate(value)]
                desc.inputs.add(parameter=name, arguments=names)
            else:
                # Paddle wants MeanOut to be the variable Mean, and param_out to be param.
                source = re.sub("(_out|Out)$", "", name)
                stem = (
                    f"{source}.in" if source != name and ("inputs", source) in call.items else f"{name}.out"
                )
                slot = desc.outputs.add(parameter=name, arguments=[f"{stem}{i}" for i in range(value)])
                for variable in slot.arguments:
                    scope.var(variable).get_tensor()
        self._core.default_cpu_generator().manual_seed(0)  # so a random op draws the same numbers each time
        self._execute(desc, scope)
        return {
            slot.parameter: [self._fetch(scope, name) for name in slot.arguments]
            for slot in desc.outputs
            if slot.parameter in fetch
        }

    def _execute(self, desc: OpDesc, scope: Any) -> None:
        self._core.Operator.create(desc.SerializeToString()).run(scope, self._place)

    def _feed(self, scope: Any, name: str, spec: str) -> str:
        array, is_sequences = _tensor(spec, name)
        held = scope.var(name).get_tensor()
        held.set(array, self._place)
        if is_sequences:
            held.set_lod([[0, len(array) // 2, len(array)]])
        return name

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
