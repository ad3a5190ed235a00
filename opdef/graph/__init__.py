"""The IR, and a reader and a writer for each file format."""

from opdef.graph.io import load, node_from_proto, save
from opdef.graph.ir import Graph, Model, Node, Value, Weight
from opdef.graph.meta import MetaTensor

__all__ = ["Graph", "MetaTensor", "Model", "Node", "Value", "Weight", "load", "node_from_proto", "save"]
