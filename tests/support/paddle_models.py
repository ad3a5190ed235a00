"""Small Paddle models from op specs, built and saved by Paddle itself and not by our writer.

    path = legacy_model(
        tmp_path,
        [op("conv2d", {"Input": "x", "Filter": "w"}, {"Output": "c"}, strides=[2, 2]), op("relu", "c", "y")],
        inputs={"x": x},  # an array, or (shape, dtype) with -1 for a dynamic dimension
        weights={"w": w},
    )
    pir_path = to_pir(path)

A bare name or list stands for slot X or Out. Paddle fills in default attributes and infers shapes. Required
outputs that a spec leaves out are added. A name that is written twice is one variable.
"""

import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from support.paddle_oracle import import_paddle


class Spec(NamedTuple):
    type: str
    inputs: dict
    outputs: dict
    attrs: dict


class Var(NamedTuple):
    """As an attribute's value: the variable that supplies it at run time."""

    name: str


def op(type, inputs, outputs, /, **attrs):
    def slots(given, default):
        given = given if isinstance(given, dict) else {default: given} if given else {}
        return {slot: [names] if isinstance(names, str) else list(names) for slot, names in given.items()}

    return Spec(type, slots(inputs, "X"), slots(outputs, "Out"), attrs)


def while_(condition, body):
    """The body's ops overwrite outer variables, the condition among them, by name."""
    return op("while", {"Condition": condition}, {}, sub_block=body, is_test=True)


def when(condition, body, outputs=()):
    """A conditional_block. `outputs` are outer variables that it is the first to write."""
    return op("conditional_block", {"Cond": condition}, outputs, sub_block=body, is_scalar_condition=True)


def legacy_model(folder, ops, inputs, weights=None, outputs=None, stem="model"):
    """Write `<folder>/<stem>.pdmodel` and return its path. The default output is the last op's first."""
    paddle = import_paddle()
    core = paddle.base.core
    kinds = core.VarDesc.VarType
    weights = {name: np.asarray(array) for name, array in (weights or {}).items()}
    program = core.ProgramDesc()
    root = program.block(0)
    for name, kind in (("feed", kinds.FEED_MINIBATCH), ("fetch", kinds.FETCH_LIST)):
        _declare(root, name, kind).set_persistable(True)
    for name, given in (inputs | weights).items():
        shape, dtype = given if isinstance(given, tuple) else (given.shape, given.dtype)
        variable = _declare(root, name, kinds.DENSE_TENSOR)
        variable.set_shape(list(shape))
        variable.set_dtype(kinds(_CODES[np.dtype(dtype).name]))
        variable.set_persistable(name in weights)
        variable.set_need_check_feed(name in inputs)
    outputs = outputs or next(iter(ops[-1].outputs.values()))[:1]
    feeds = [op("feed", "feed", name, col=i) for i, name in enumerate(inputs)]
    fetches = [op("fetch", name, "fetch", col=i) for i, name in enumerate(outputs)]
    _append(program, root, [*feeds, *ops, *fetches])
    program._set_version()
    core.save_op_version_info(program)

    path = Path(folder) / f"{stem}.pdmodel"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(program.serialize_to_string())
    if weights:
        path.with_suffix(".pdiparams").write_bytes(b"".join(_record(weights[n]) for n in sorted(weights)))
    else:
        path.with_suffix(".pdiparams").unlink(missing_ok=True)
    return path


def to_pir(path, folder=None):
    """Translate a legacy model with Paddle's own translator, by default into the folder `pir` beside it."""
    paddle = import_paddle()
    path = Path(path)
    target = Path(folder or path.parent / "pir") / f"{path.stem}.json"
    target.parent.mkdir(parents=True, exist_ok=True)
    program = paddle.pir.translate_to_pir(paddle.base.core.ProgramDesc(path.read_bytes()))
    # The translator leaves out weights that no op uses.
    used = {
        o.attrs()["parameter_name"] for o in program.global_block().ops if o.name() == "builtin.parameter"
    }
    paddle.base.core.serialize_pir_program(program, str(target))
    if used:
        records = _records(path)
        target.with_suffix(".pdiparams").write_bytes(b"".join(records[name] for name in sorted(used)))
    return target


_CODES = {
    "bool": 0, "int16": 1, "int32": 2, "int64": 3, "float16": 4, "float32": 5, "float64": 6,
    "uint8": 20, "int8": 21,
}  # fmt: skip


def _record(array):
    from paddle.base.proto.framework_pb2 import VarType

    desc = VarType.TensorDesc(data_type=_CODES[array.dtype.name], dims=array.shape).SerializeToString()
    return struct.pack("<IQIi", 0, 0, 0, len(desc)) + desc + array.tobytes()


def _records(path):
    from paddle.base.proto.framework_pb2 import ProgramDesc, VarType

    variables = ProgramDesc.FromString(path.read_bytes()).blocks[0].vars
    content, records = path.with_suffix(".pdiparams").read_bytes(), {}
    sizes = {code: np.dtype(name).itemsize for name, code in _CODES.items()}
    for name in sorted(v.name for v in variables if v.persistable and v.type.type == VarType.DENSE_TENSOR):
        start = 20 + int.from_bytes(content[16:20], "little")
        desc = VarType.TensorDesc.FromString(content[20:start])
        end = start + int(np.prod(desc.dims)) * sizes[desc.data_type]
        records[name], content = content[:end], content[end:]
    return records


def _declare(block, name, kind):
    variable = block.var(name.encode())
    variable.set_type(kind)
    if kind.name.startswith("DENSE_TENSOR"):
        variable.set_dtype(type(kind).FP32)
    return variable


def _append(program, block, specs):
    """Returns the outer variables that the ops read, and those that they write."""
    paddle = import_paddle()
    kinds = paddle.base.core.VarDesc.VarType
    reads, writes = {}, {}
    for spec in specs:
        inputs, outputs, attrs = dict(spec.inputs), dict(spec.outputs), dict(spec.attrs)
        proto = paddle.base.framework.OpProtoHolder.instance().op_proto_map.get(spec.type)
        body = attrs.pop("sub_block", None)
        if spec.type.endswith("batch_norm"):
            outputs = outputs | {"MeanOut": inputs["Mean"], "VarianceOut": inputs["Variance"]} | outputs
        for slot in proto.outputs if proto else ():
            needed = not slot.dispensable or slot.name in ("XShape", "Mask", "mask")
            if needed and slot.name not in outputs and not slot.duplicable:
                outputs[slot.name] = [f"{spec.type}_{block.id}_{block.op_size()}.{slot.name}"]
        for slot, names in outputs.items():
            for name in names:
                if not block.has_var_recursive(name.encode()):
                    kind = kinds.DENSE_TENSOR_ARRAY if spec.type == "write_to_array" else kinds.DENSE_TENSOR
                    _declare(block, name, kinds.STEP_SCOPES if slot in ("StepScopes", "Scope") else kind)
        if body is not None:
            inner = program.append_block(block)
            inputs["X" if spec.type == "while" else "Input"], outputs["Out"] = _append(program, inner, body)
        desc = block.append_op()
        desc.set_type(spec.type)
        for slot, names in ({slot.name: [] for slot in (proto.inputs if proto else ())} | inputs).items():
            desc.set_input(slot, names)
        for slot, names in outputs.items():
            desc.set_output(slot, names)
        types = {attr.name: attr.type for attr in proto.attrs} if proto else {}
        for name, value in attrs.items():
            _set_attr(block, desc, name, value, types.get(name))
        if body is not None:
            desc.set_block_attr("sub_block", inner)
        elif proto and spec.type not in ("feed", "fetch"):
            desc.check_attrs()
            desc.infer_var_type(block)
            desc.infer_shape(block)
        used = [name for names in inputs.values() for name in names]
        reads |= dict.fromkeys(used + [value.name for value in attrs.values() if isinstance(value, Var)])
        writes |= {name: None for names in outputs.values() for name in names}
    return [[name for name in names if not block.has_var(name.encode())] for names in (reads, writes)]


_SETTERS = {
    0: "int32", 1: "float32", 2: "str", 3: "int32s", 4: "float32s", 5: "strs", 6: "bool", 7: "bools",
    9: "int64", 11: "int64s", 12: "float64s", 15: "float64", 16: "scalar", 17: "scalars",
}  # fmt: skip


def _set_attr(block, desc, name, value, type):
    if isinstance(value, Var):
        desc.set_var_attr(name, block.find_var_recursive(value.name.encode()))
    elif type in _SETTERS:
        scalar = import_paddle().base.core.Scalar
        value = scalar(value) if type == 16 else list(map(scalar, value)) if type == 17 else value
        getattr(desc, f"_set_{_SETTERS[type]}_attr")(name, value)
    else:
        desc._set_attr(name, value)
