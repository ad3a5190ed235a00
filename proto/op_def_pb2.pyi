from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class OpDef(_message.Message):
    __slots__ = ("type", "extra")
    class AttrType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        INT: _ClassVar[OpDef.AttrType]
        FLOAT: _ClassVar[OpDef.AttrType]
        STRING: _ClassVar[OpDef.AttrType]
        INTS: _ClassVar[OpDef.AttrType]
        FLOATS: _ClassVar[OpDef.AttrType]
        STRINGS: _ClassVar[OpDef.AttrType]
        BOOLEAN: _ClassVar[OpDef.AttrType]
        BOOLEANS: _ClassVar[OpDef.AttrType]
        BLOCK: _ClassVar[OpDef.AttrType]
        LONG: _ClassVar[OpDef.AttrType]
        BLOCKS: _ClassVar[OpDef.AttrType]
        LONGS: _ClassVar[OpDef.AttrType]
        FLOAT64S: _ClassVar[OpDef.AttrType]
        VAR: _ClassVar[OpDef.AttrType]
        VARS: _ClassVar[OpDef.AttrType]
        FLOAT64: _ClassVar[OpDef.AttrType]
        SCALAR: _ClassVar[OpDef.AttrType]
        SCALARS: _ClassVar[OpDef.AttrType]
    INT: OpDef.AttrType
    FLOAT: OpDef.AttrType
    STRING: OpDef.AttrType
    INTS: OpDef.AttrType
    FLOATS: OpDef.AttrType
    STRINGS: OpDef.AttrType
    BOOLEAN: OpDef.AttrType
    BOOLEANS: OpDef.AttrType
    BLOCK: OpDef.AttrType
    LONG: OpDef.AttrType
    BLOCKS: OpDef.AttrType
    LONGS: OpDef.AttrType
    FLOAT64S: OpDef.AttrType
    VAR: OpDef.AttrType
    VARS: OpDef.AttrType
    FLOAT64: OpDef.AttrType
    SCALAR: OpDef.AttrType
    SCALARS: OpDef.AttrType
    class VarDef(_message.Message):
        __slots__ = ("name",)
        NAME_FIELD_NUMBER: _ClassVar[int]
        name: str
        def __init__(self, name: _Optional[str] = ...) -> None: ...
    class AttrDef(_message.Message):
        __slots__ = ("name", "type")
        NAME_FIELD_NUMBER: _ClassVar[int]
        TYPE_FIELD_NUMBER: _ClassVar[int]
        name: str
        type: OpDef.AttrType
        def __init__(self, name: _Optional[str] = ..., type: _Optional[_Union[OpDef.AttrType, str]] = ...) -> None: ...
    class Desc(_message.Message):
        __slots__ = ("inputs", "outputs", "attrs")
        INPUTS_FIELD_NUMBER: _ClassVar[int]
        OUTPUTS_FIELD_NUMBER: _ClassVar[int]
        ATTRS_FIELD_NUMBER: _ClassVar[int]
        inputs: _containers.RepeatedCompositeFieldContainer[OpDef.VarDef]
        outputs: _containers.RepeatedCompositeFieldContainer[OpDef.VarDef]
        attrs: _containers.RepeatedCompositeFieldContainer[OpDef.AttrDef]
        def __init__(self, inputs: _Optional[_Iterable[_Union[OpDef.VarDef, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[OpDef.VarDef, _Mapping]]] = ..., attrs: _Optional[_Iterable[_Union[OpDef.AttrDef, _Mapping]]] = ...) -> None: ...
    TYPE_FIELD_NUMBER: _ClassVar[int]
    DEF_FIELD_NUMBER: _ClassVar[int]
    EXTRA_FIELD_NUMBER: _ClassVar[int]
    type: str
    extra: OpDef.Desc
    def __init__(self, type: _Optional[str] = ..., extra: _Optional[_Union[OpDef.Desc, _Mapping]] = ..., **kwargs) -> None: ...
