"""InferMeta functions of ops with two inputs."""

from opdef.graph.meta import MetaTensor


def general_binary_grad(x: MetaTensor, y: MetaTensor) -> tuple[MetaTensor, MetaTensor]:
    """The gradient of each input is like that input."""
    return x, y
