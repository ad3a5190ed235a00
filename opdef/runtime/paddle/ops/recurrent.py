"""Recurrent networks."""

from typing import Any

from opdef.graph.meta import Array
from opdef.infermeta.enforce import enforce
from opdef.kernels.arrays import namespace
from opdef.runtime.dispatch import built_in
from opdef.runtime.paddle.ops.activations import relu, sigmoid


def _cell(mode: str, fed: Array, recurred: Array, state: list[Array]) -> list[Array]:
    """The next state, from the input's and the hidden state's shares of the gates."""
    xp = namespace(fed)
    if mode == "LSTM":
        admit, forget, candidate, emit = xp.split(fed + recurred, 4, -1)
        memory = sigmoid(forget) * state[1] + sigmoid(admit) * xp.tanh(candidate)
        return [sigmoid(emit) * xp.tanh(memory), memory]
    if mode == "GRU":
        reset, update, _ = xp.split(sigmoid(fed + recurred), 3, -1)
        width = reset.shape[-1]
        candidate = xp.tanh(fed[:, -width:] + reset * recurred[:, -width:])
        return [update * state[0] + (1 - update) * candidate]
    return [(relu if mode == "RNN_RELU" else xp.tanh)(fed + recurred)]


@built_in("rnn pir::rnn", ignores="hidden_size input_size seed dropout_state_in")
def rnn(
    x: Array,
    pre_state: list[Array],
    weight_list: list[Array],
    sequence_length: Array | None,
    dropout_prob: float,
    is_bidirec: bool,
    num_layers: int,
    mode: str,
    is_test: bool,
) -> tuple[Any, ...]:
    """`weight_list` holds the two matrices of each layer and direction, and then their biases likewise."""
    enforce(
        is_test or not dropout_prob or num_layers == 1, "dropout_prob above 0 is supported only with is_test"
    )
    xp, directions, finals = namespace(x), 1 + is_bidirec, []
    matrices, biases = weight_list[: len(weight_list) // 2], weight_list[len(weight_list) // 2 :]
    for layer in range(num_layers):
        halves = []
        for direction in range(directions):
            index = layer * directions + direction
            state = [each[index] for each in pre_state]
            fed = x @ matrices[2 * index].T + biases[2 * index]
            hidden = xp.empty((len(x), *state[0].shape), x.dtype)
            for step in range(len(x))[:: -1 if direction else 1]:
                recurred = state[0] @ matrices[2 * index + 1].T + biases[2 * index + 1]
                new = _cell(mode, fed[step], recurred, state)
                if sequence_length is None:
                    hidden[step], state = new[0], new
                else:
                    active = (step < sequence_length)[:, None]
                    hidden[step] = new[0] * active
                    state = [xp.where(active, *pair) for pair in zip(new, state, strict=True)]
            halves.append(hidden)
            finals.append(state)
        x = xp.concatenate(halves, -1)
    return x, None, [xp.stack(each) for each in zip(*finals, strict=True)]
