"""Values that passes must leave alone, since onnxruntime treats them in a way of its own."""

from collections.abc import Collection, Mapping

from opdef.graph.ir import Graph, Value


def pin_ambiguous_weights(blocks: Collection[Graph], outer: Mapping[str, Value]) -> bool:
    """Pin each initializer that hides an outer value which a sibling branch reads, and that value.

    onnxruntime then reads the outer value in both branches, and onnx's reference runtime does not.
    """
    hiding = [value for block in blocks for value in block.weights if value.name in outer]
    captured = {value for block in blocks for value in block.captures()} if hiding else set()
    ambiguous = [value for value in hiding if outer[value.name] in captured]
    for value in ambiguous:
        value.pinned = outer[value.name].pinned = True
    return bool(ambiguous)


def pin_running_statistics(graph: Graph) -> None:
    """onnxruntime updates a training batch norm's statistics in place, so those that others see are state."""
    for node in graph.walk():
        if node.type == "BatchNormalization" and len(node.outputs) > 1:
            for value in (*node.input_values[3:], *node.output_values[1:]):
                value.pinned |= any(user is not node for user in value.users)
