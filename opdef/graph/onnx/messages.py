"""Copying parts of protobuf messages."""

from collections.abc import Container
from typing import Any

from google.protobuf.message import Message


def readable(text: str | bytes) -> str:
    """Protobuf hands over bytes for a string that is not UTF-8, and will not take them back."""
    return text if isinstance(text, str) else text.decode(errors="backslashreplace")


def copy_fields(source: Message, target: Message, but: Container[str]) -> None:
    for field, value in source.ListFields():
        if field.name in but:
            continue
        if field.type == field.TYPE_STRING:
            setattr(target, field.name, readable(value))
        elif isinstance(value, bytes | int):
            setattr(target, field.name, value)
        else:
            getattr(target, field.name).MergeFrom(value)


def copy_notes(source: Any, target: Any) -> None:
    if source.doc_string:
        target.doc_string = readable(source.doc_string)
    if source.metadata_props:
        target.metadata_props.extend(source.metadata_props)
