"""Copying parts of protobuf messages."""

from collections.abc import Container
from typing import Any

from google.protobuf.message import Message


def copy_fields(source: Message, target: Message, but: Container[str]) -> None:
    for field, value in source.ListFields():
        if field.name in but:
            continue
        if isinstance(value, str | bytes | int):
            setattr(target, field.name, value)
        else:
            getattr(target, field.name).MergeFrom(value)


def copy_notes(source: Any, target: Any) -> None:
    if source.doc_string:
        target.doc_string = source.doc_string
    if source.metadata_props:
        target.metadata_props.extend(source.metadata_props)
