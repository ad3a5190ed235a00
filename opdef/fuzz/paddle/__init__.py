"""What the prober needs of Paddle."""

from collections.abc import Mapping
from functools import cache, cached_property
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from opdef.difftest.compare import compare
from opdef.errors import InputError, UnsupportedError
from opdef.fuzz.adapter import Adapter
from opdef.fuzz.case import Arrays, Edit, Rejected
from opdef.fuzz.mutant import Site, result
from opdef.fuzz.mutations.mutator import Mutators, when
from opdef.fuzz.paddle import models, patterns
from opdef.fuzz.paddle.repair import REPAIRS
from opdef.fuzz.seeds.sketch import Sketch
from opdef.fuzz.stored import Stored
from opdef.graph import MetaTensor, Model, Node
from opdef.graph.conformance import is_random, model_violations
from opdef.graph.paddle.dtypes import dtype_code
from opdef.infermeta.table import INFERMETA
from opdef.registry import PADDLE, Op
from opdef.runtime.engine import find_engine

_AGREEMENT = 1e-3  # between Paddle and opdef's executor

_patterns, _models = cache(lambda: dict(patterns.graphs())), cache(lambda: dict(models.graphs()))

MUTATORS = Mutators()


def _may_be_tensor(site: Site) -> bool:
    is_number = bool(site.item and site.item.type in ("FLOAT", "INT", "INTS", "LONGS", "SCALAR"))
    return is_number and site.setting not in (None, [])


@MUTATORS.add(Edit.AS_TENSOR, "attrs", when(_may_be_tensor))
def _attribute_as_tensor(site: Site, _: None) -> None:
    if site.setting is None:
        raise Rejected(f"{site.name} is absent")
    data = np.atleast_1d(site.node.attrs.pop(site.name))
    data = data.astype(np.float32) if data.dtype.kind == "f" else data
    site.replace(site.mutant.add_input(site.name, data, held=True))


class PaddleAdapter(Adapter):
    dtypes = ("float64", "int32", "int64")
    index_dtype = "int32"
    number_shape = (1,)
    arithmetic: ClassVar = {
        "+": "elementwise_add",
        "-": "elementwise_sub",
        "*": "elementwise_mul",
        "/": "elementwise_div",
        "**": "elementwise_pow",
    }
    dtype_attributes = ("dtype", "out_dtype")
    side_outputs = False  # Paddle leaves some unset at inference
    oracle_tries = 3  # each takes some hundredths of a second
    repairs = REPAIRS
    mutators = MUTATORS

    def patterns(self) -> Mapping[str, Sketch]:
        return _patterns()

    def models(self) -> Mapping[str, Sketch]:
        return _models()

    @cached_property
    def _in_paddle(self) -> bool:
        return self.oracle.name == self.dialect.oracle

    @cached_property
    def _runnable(self) -> set[str]:
        if not self._in_paddle:
            return {type for _, type in INFERMETA}
        self.oracle.preload()
        kernels = import_module("paddle").base.core._get_all_register_op_kernels()
        return {type for type, forms in kernels.items() if any("Place(cpu)" in form for form in forms)}

    def may_run(self, op: Op) -> bool:
        return op.domain == PADDLE and not op.side_effects and op.type in self._runnable

    def new_node(self, op: Op, version: int | None) -> Node:
        """Paddle's files spell out every default, and its passes rely on that."""
        items = [item for item in op.schemas[-1].items.values() if item.key in op.def_items]
        attrs = {
            item.name: item.default for item in items if item.kind == "attrs" and item.default is not None
        }
        return Node(op.domain, op.type, {}, {}, attrs)

    def dtype_code(self, dtype: np.dtype[Any]) -> int:
        return dtype_code(dtype)

    def store(self, model: Model, format: str) -> Stored:
        if not model.graph.inputs:
            raise Rejected("the graph has no inputs")
        for _, violation in model_violations(model):
            raise Rejected(violation.message)
        self.dialect.infer_model(model)
        for node in model.graph.walk():
            for value in node.output_values:
                if value.meta.dtype is None:  # it is not inferred, but a file must declare it
                    known = (one.meta.dtype for one in (result(node), *node.input_values))
                    value.meta = MetaTensor(None, next((one for one in known if one is not None), np.float32))
        return Stored.of(model, format)

    def is_defined(self, stored: Stored, feeds: Arrays, outputs: Arrays) -> bool:
        """Paddle reads past its arrays on some ill-formed graphs, so our executor must not contradict it."""
        if not self._in_paddle:
            return True
        model = stored.load()
        try:
            ours = find_engine(self.dialect).load(model).run(feeds)
        except UnsupportedError:
            return True
        except InputError:
            return False
        return any(map(is_random, model.graph.walk())) or all(
            mine.size == theirs.size
            and compare(theirs.ravel(), mine.ravel().astype(theirs.dtype), tolerance=_AGREEMENT).ok
            for mine, theirs in zip(ours.values(), outputs.values(), strict=True)
        )


ADAPTER = PaddleAdapter
