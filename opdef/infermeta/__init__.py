"""Shapes, dtypes and argument checks. The functions for single ops are in modules by number of inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opdef.graph.dialect import dialect_of

if TYPE_CHECKING:
    from opdef.graph.ir import Model, Node
    from opdef.graph.meta import MetaTensor

__all__ = ["infer_model", "infer_node"]


def infer_node(node: Node, model: Model) -> list[MetaTensor]:
    """What is known of each of `node.output_values`, from its inputs' `.meta` and `.const`.

    Raises InvalidArgument or OutOfRange if the node is ill-formed. Changes nothing.
    """
    return dialect_of(model).infer_node(node, model)


def infer_model(model: Model) -> None:
    """Set the `.meta` of every value to what holds in every legal run."""
    dialect_of(model).infer_model(model)
