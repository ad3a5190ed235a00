"""What decides a graph's true result: onnxruntime with optimisation off, or Paddle with no pass."""

from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from opdef.fuzz.stored import Stored
from opdef.graph.meta import Array
from opdef.runtime import Executor
from opdef.runtime.paddle_engine import PaddleSession, import_paddle

Arrays = Mapping[str, Array]

_FATAL_ONLY = 4


class Runner(NamedTuple):
    inputs: Collection[str]  # those that it takes, overridable ones included
    call: Callable[[Arrays], Arrays]

    def taken(self, feeds: Arrays) -> dict[str, Array]:
        return {name: array for name, array in feeds.items() if name in self.inputs}

    def run(self, feeds: Arrays) -> Arrays:
        """A pass may drop an input that nothing uses."""
        return self.call(self.taken(feeds))


Oracle = Callable[[Stored], Runner]


def oracle_for(dialect: str, *, use_paddle: bool = True) -> Oracle:
    if dialect == "onnx":
        return in_onnxruntime
    return in_paddle if use_paddle and find_spec("paddle") else in_opdef


def preload(oracle: Oracle) -> None:
    if oracle is in_paddle:
        import_paddle()
        # On a crash, Paddle's handler takes long to print the stack, and can deadlock.
        import_module("paddle").disable_signal_handler()
    elif oracle is in_onnxruntime:
        session_options()


def session_options(level: str = "ORT_DISABLE_ALL") -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.intra_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    return options


def in_onnxruntime(stored: Stored, options: Any = None, skip: Collection[str] = ()) -> Runner:
    import onnxruntime

    session = onnxruntime.InferenceSession(
        stored.files[stored.name],
        options or session_options(),
        providers=["CPUExecutionProvider"],
        disabled_optimizers=set(skip),
        enable_fallback=False,
    )
    inputs = {info.name for info in (*session.get_inputs(), *session.get_overridable_initializers())}
    names = [info.name for info in session.get_outputs()]
    return Runner(inputs, lambda feeds: dict(zip(names, session.run(names, feeds), strict=True)))


def in_paddle(stored: Stored) -> Runner:
    with stored.on_disk() as path:
        return paddle_runner(PaddleSession(path))


def paddle_runner(session: PaddleSession) -> Runner:
    return Runner(session.inputs, session.run)


def in_opdef(stored: Stored) -> Runner:
    model = stored.load()
    return Runner({value.name for value in model.graph.inputs}, Executor(model).run)
