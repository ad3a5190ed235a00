"""InferMeta functions of ops with more than three inputs, or a list of them."""

from functools import reduce

from opdef.graph.meta import MetaTensor
from opdef.infermeta.dims import broadcast, common_dtype, join, ranked, replaced, total, unknown
from opdef.infermeta.enforce import InvalidArgument, enforce, enforce_axis, enforce_one_of
from opdef.infermeta.ternary import channels_of, check_sizes, statistic


def _alike(tensors: list[MetaTensor]) -> MetaTensor:
    merged = tensors[0]
    for tensor in tensors[1:]:
        if merged.conflicts(tensor):
            raise InvalidArgument(f"its inputs do not fit together: {merged} and {tensor}")
        merged = merged.refined(tensor)
    return merged


def add_n(x: list[MetaTensor]) -> MetaTensor:
    return _alike(x)


def stack(x: list[MetaTensor], axis: int) -> MetaTensor:
    each = _alike(x)
    if each.shape is None:
        return each
    axis = enforce_axis("axis", axis, len(each.shape) + 1)
    return MetaTensor((*each.shape[:axis], len(x), *each.shape[axis:]), each.dtype)


def concat(x: list[MetaTensor], axis: int | None) -> MetaTensor:
    shapes, dtype = [tensor.shape for tensor in x if tensor.shape is not None], common_dtype(*x)
    enforce(len(set(map(len, shapes))) <= 1 and all(shapes), "its inputs must have one rank, of at least 1")
    if not shapes or axis is None:
        return MetaTensor(unknown(len(shapes[0])) if shapes else None, dtype)
    axis = enforce_axis("axis", axis, len(shapes[0]))
    others = _alike([MetaTensor(replaced(shape, axis, None)) for shape in shapes]).shape or ()
    size = total(shape[axis] for shape in shapes) if len(shapes) == len(x) else None
    return MetaTensor(replaced(others, axis, size), dtype)


def meshgrid(x: list[MetaTensor]) -> list[MetaTensor]:
    enforce(all((tensor.rank or 0) <= 1 for tensor in x), "its inputs must be 0-D or 1-D")
    return [MetaTensor([tensor.size for tensor in x], common_dtype(*x))] * len(x)


def broadcast_tensors(x: list[MetaTensor]) -> list[MetaTensor]:
    shape = reduce(broadcast, (tensor.shape for tensor in x))
    return [MetaTensor(shape, tensor.dtype) for tensor in x]


def einsum(operands: list[MetaTensor]) -> MetaTensor:
    return MetaTensor(None, common_dtype(*operands))


def select_input(x: list[MetaTensor]) -> MetaTensor:
    return reduce(join, x)


def batch_norm(
    x: MetaTensor,
    scale: MetaTensor | None,
    bias: MetaTensor | None,
    mean: MetaTensor,
    variance: MetaTensor,
    data_layout: str,
) -> tuple[MetaTensor, ...]:
    channels = channels_of(x, data_layout)
    check_sizes(channels, Scale=scale, Bias=bias, Mean=mean, Variance=variance)
    running = statistic(x, channels if isinstance(channels, int) else mean.size)
    return x, running, running


def rnn(
    x: MetaTensor,
    pre_state: list[MetaTensor],
    weight_list: list[MetaTensor],
    is_bidirec: bool,
    hidden_size: int,
    num_layers: int,
    mode: str,
) -> tuple[MetaTensor, None, list[MetaTensor]]:
    """The input is (steps, batch, features)."""
    enforce_one_of("mode", mode, ("LSTM", "GRU", "RNN_TANH", "RNN_RELU"))
    steps, batch, _ = ranked(x, 3, "Input")
    cells, states = num_layers * (1 + is_bidirec), 2 if mode == "LSTM" else 1
    enforce(len(weight_list) == 4 * cells, f"WeightList must hold {4 * cells} tensors")
    enforce(len(pre_state) == states, f"PreState must hold {states} tensors")
    state = _alike([MetaTensor((cells, batch, hidden_size), x.dtype), *pre_state])
    return MetaTensor((steps, batch, hidden_size * (1 + is_bidirec)), x.dtype), None, [state] * states
