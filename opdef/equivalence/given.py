"""The user's own inputs: dicts, `.npz` files, and folders of those or of onnx's `test_data_set_*`."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opdef.errors import InputError
from opdef.graph import MetaTensor, Model, Value
from opdef.infermeta.support import sizes_are_hints
from opdef.runtime.arrays import read_arrays


class Given(NamedTuple):
    """A set of inputs. A file is read each time it is needed, so a folder may be larger than memory."""

    title: str
    read: Callable[[], Mapping[str, Any]]


One = Mapping[str, Any] | str | os.PathLike[str] | Given
Inputs = One | Sequence[One]


def given_sets(inputs: Inputs | None, model: Model) -> list[Given]:
    if inputs is None:
        return []
    several = isinstance(inputs, list | tuple) and not isinstance(inputs, Given)
    items: Any = inputs if several else [inputs]
    sets = []
    for number, item in enumerate(items, 1):
        if isinstance(item, Given):
            sets.append(item)
        elif isinstance(item, Mapping):
            title = f"given set {number}" if len(items) > 1 else "the given inputs"
            sets.append(Given(title, partial(dict, item)))
        elif isinstance(item, str | os.PathLike):
            sets += _in_path(Path(item), model)
        else:
            raise InputError(
                "inputs must be a dict of arrays by input name, the path of an .npz file or a folder, "
                f"or a list of those, not a {type(item).__name__}"
            )
    return sets


def checked(given: Given, model: Model) -> dict[str, Any]:
    """The set's arrays. Raises InputError, saying what to change, if one does not fit the model."""
    arrays = dict(given.read())
    inputs = {value.name: value for value in model.graph.inputs}
    faults = [f"the model has no input named {name!r}" for name in arrays if name not in inputs]
    # An input with no dtype may be an optional one, which the engine knows.
    needed = (value for value in inputs.values() if not value.overridable and value.meta.dtype is not None)
    faults += [f"input {value.name!r} is missing" for value in needed if value.name not in arrays]
    if faults:
        listed = [f"{value.name!r} {value.meta}" for value in inputs.values() if not value.overridable]
        faults.append(f"it takes {', '.join(listed) or 'no inputs'}")
    for name in arrays.keys() & inputs.keys():
        arrays[name] = _restored(arrays[name], inputs[name])
    faults += (fault for name, value in inputs.items() for fault in _misfits(arrays.get(name), value))
    if faults:
        raise InputError(f"{given.title}: {'; '.join(faults)}")
    return arrays


def _restored(array: Any, value: Value) -> Any:
    """An .npz file holds bfloat16 and its kin as float32, and strings at a fixed width."""
    dtype = value.meta.dtype
    if not isinstance(array, np.ndarray) or dtype is None:
        return array
    if array.dtype.kind in "SU" and dtype.kind == "O":
        return array.astype(str).astype(object)
    if dtype.isbuiltin == 2 and array.dtype == np.float32:
        narrow = array.astype(dtype)
        return narrow if np.array_equal(narrow.astype(np.float32), array, equal_nan=True) else array
    return array


def _misfits(array: Any, value: Value) -> Iterator[str]:
    if not isinstance(array, np.ndarray):
        return
    meta, dtype = MetaTensor.of(array), value.meta.dtype
    found = f"it is {meta}, and the model declares {value.meta}"
    shape = value.meta.shape and tuple(None if sizes_are_hints(value) else dim for dim in value.meta.shape)
    if meta.conflicts(MetaTensor(shape)):
        yield f"input {value.name!r} has the wrong shape: {found}"
    elif dtype is not None and array.dtype.newbyteorder("=") != dtype:
        remedy = "str" if dtype.kind == "O" else repr(dtype.name)
        yield f"input {value.name!r} has the wrong dtype: {found}; convert it with .astype({remedy})"


def _in_path(path: Path, model: Model) -> list[Given]:
    try:
        if not path.is_dir():
            path.stat()
            return [Given(str(path), partial(read_arrays, path))]
        entries = [path] if _tensor_files(path) else sorted(path.iterdir(), key=_in_counting_order)
        sets = []
        for entry in entries:
            if entry.is_dir() and (entry == path or entry.name.startswith("test_data_set_")):
                sets.append(Given(str(entry), partial(_read_test_data, entry, model)))
            elif entry.suffix.lower() == ".npz" and not entry.name.startswith("."):
                sets.append(Given(str(entry), partial(read_arrays, entry)))
    except OSError as error:
        raise InputError(f"{error.filename or path}: cannot read: {error.strerror or error}") from None
    if not sets:
        raise InputError(f"{path}: holds no .npz file, no test_data_set_* folder and no input_0.pb")
    return sets


def _tensor_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("input_*.pb"), key=_in_counting_order)


def _in_counting_order(path: Path) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", path.name))]


def _read_test_data(folder: Path, model: Model) -> dict[str, Any]:
    """A tensor that has no name of its own is the next input that has no default."""
    import onnx
    from google.protobuf.message import DecodeError

    inputs = [value for value in model.graph.inputs if not value.overridable]
    known, arrays = {value.name for value in model.graph.inputs}, {}
    messages: dict[Any, Any] = {"sequence_type": onnx.SequenceProto, "optional_type": onnx.OptionalProto}
    for place, file in enumerate(_tensor_files(folder)):
        value = inputs[place] if place < len(inputs) else None
        declared = getattr(value and value.origin, "type", None)
        kind = declared.WhichOneof("value") if isinstance(declared, onnx.TypeProto) else None
        message = messages.get(kind, onnx.TensorProto)
        try:
            proto = message.FromString(file.read_bytes())
            name = proto.name if proto.name in known or value is None else value.name
            arrays[name or file.name] = _held(proto)
        except OSError as error:
            raise InputError(f"{file}: cannot read: {error.strerror or error}") from None
        except (DecodeError, ValueError, TypeError, KeyError) as error:
            raise InputError(f"{file}: not a usable {message.__name__}: {error}") from None
    return arrays


def _held(proto: Any) -> Any:
    """A tensor as an array, a sequence as a list, and an empty optional as None."""
    from opdef.graph.onnx.tensors import to_array

    if hasattr(proto, "data_location"):
        if proto.data_location == proto.EXTERNAL:
            raise ValueError("its data is in another file")
        return to_array(proto)
    if hasattr(proto, "tensor_values"):
        return list(map(_held, proto.tensor_values))
    fields = (field for field in ("tensor_value", "sequence_value") if proto.HasField(field))
    return next((_held(getattr(proto, field)) for field in fields), None)
