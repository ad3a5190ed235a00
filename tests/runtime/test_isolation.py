"""An engine in a child process: whatever happens there, the host gets one typed error and stays as it was."""

import importlib
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import opdef
from opdef.errors import InputError, OpdefError, UnsupportedError
from opdef.infermeta import infer_model
from opdef.runtime import dispatch, evaluate, evaluate_nodes, kernel
from opdef.runtime.engine import find_engine
from opdef.runtime.errors import Aborted, HarnessError
from opdef.runtime.sandbox import HAS_FORK
from support.onnx_models import in_onnxruntime, one_node, parse
from support.paddle_models import legacy_model, op

pytestmark = pytest.mark.skipif(not HAS_FORK, reason="needs fork")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

X = {"x": np.float32([1, -2])}
NEG = "g (float[N] x) => (y) { y = Neg(x) }"
# Hours of work in one op, which nothing can interrupt.
SLOW = "g () => (y) <int64[4] s = {1, 1, 1500, 1500}> { i = ConstantOfShape(s)  y = MaxPool<kernel_shape = [749, 749], pads = [700, 700, 700, 700], dilations = [2, 2]>(i) }"  # noqa: E501


@pytest.fixture(autouse=True)
def forget_kernels(monkeypatch):
    monkeypatch.setattr(dispatch, "_REGISTERED", {})


def load(text, **options):
    return find_engine("onnx", "onnxruntime", isolated=True, **options).load(opdef.load(parse(text)))


@pytest.mark.parametrize(
    ("fault", "kind", "message", "cause"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGFPE), Aborted, "opdef: .* killed by SIGFPE", "crash"),
        (lambda: os._exit(7), Aborted, "exited with status 7", "crash"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), Aborted, "lack of memory", "memory"),
        (lambda: np.empty(1 << 60, np.uint8), Aborted, "relu 'y': out of memory", "memory"),
        (lambda: int("a"), InputError, "relu 'y': invalid literal", None),
        (lambda: undefined, HarnessError, "NameError: name 'undefined'", None),  # noqa: F821
    ],
)
def test_each_end_has_its_type_and_the_session_goes_on(tmp_path, fault, kind, message, cause):
    kernel("relu")(lambda x: fault() if x[0] else x + 5)
    model = opdef.load(legacy_model(tmp_path, [op("relu", "x", "y")], X))
    session = find_engine("paddle", isolated=True).load(model)
    with pytest.raises(kind, match=message) as caught:
        session.run(X)
    assert getattr(caught.value, "cause", None) == cause
    assert isinstance(caught.value, OpdefError) == (kind is not HarnessError)
    assert session.run({"x": np.float32([0, 1])})["y"].tolist() == [5, 6]


def test_a_hang_in_native_code_is_stopped_and_other_sessions_survive():
    other = load(NEG)
    with pytest.raises(Aborted, match=r"onnxruntime: no result after 0\.2 seconds") as caught:
        load(SLOW).run({}, seconds=0.2)
    assert caught.value.cause == "timeout"
    assert other.run(X)["y"].tolist() == [-1, 2]


@on_linux
def test_memory_is_limited_for_one_run():
    session = load("g (int64[1] n) => (y) { a = ConstantOfShape(n)  y = ReduceSum(a) }", memory=200 << 20)
    with pytest.raises(Aborted, match="out of memory") as caught:
        session.run({"n": np.int64([100 << 20])})
    assert caught.value.cause == "memory"
    assert session.run({"n": np.int64([1 << 20])})["y"] == 0


def test_threads_share_a_session_and_a_long_graph_travels(tmp_path):
    chain = [op("scale", f"t{i}" if i else "x", f"t{i + 1}", bias=1.0) for i in range(1500)]
    model = opdef.load(legacy_model(tmp_path, chain, X))
    assert find_engine("paddle", isolated=True).load(model).run(X)["t1500"].tolist() == [1501, 1498]
    session, feeds = load(NEG), [{"x": np.full(100_000, n, np.float32)} for n in range(8)]
    with ThreadPoolExecutor(2) as pool:
        assert [result["y"].mean() for result in pool.map(session.run, feeds)] == [-n for n in range(8)]


def test_a_kernel_finds_its_modules_and_files_in_a_child_that_started_earlier(tmp_path, monkeypatch):
    load(NEG)
    (tmp_path / "late_helper.py").write_text("def offset(): return len(open('data.txt').read())")
    (tmp_path / "data.txt").write_text("abc")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    kernel("Neg", domain="ai.onnx")(lambda x: x + importlib.import_module("late_helper").offset())
    assert find_engine("onnx", isolated=True).load(opdef.load(parse(NEG))).run(X)["y"].tolist() == [4, 1]


def processes_using(folder):
    def uses(entry):
        try:
            return os.fsencode(folder) in (entry / "cmdline").read_bytes()
        except OSError:
            return False

    return [entry.name for entry in Path("/proc").glob("[0-9]*") if uses(entry)]


@on_linux
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_host_leaves_no_process_and_no_file(tmp_path, stop):
    script = f"""
import onnx, opdef
from opdef.runtime.engine import find_engine
proto = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 17]> {SLOW}')
session = find_engine("onnx", "onnxruntime", isolated=True).load(opdef.load(proto))
print(flush=True)
session.run({{}})
"""
    options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
        "env": os.environ | {"TMPDIR": str(tmp_path)},
    }
    with subprocess.Popen([sys.executable, "-c", script], **options) as host:
        try:
            host.stdout.readline()
            assert len(processes_using(tmp_path)) == 2 and list(tmp_path.iterdir())
            time.sleep(0.2)
            host.send_signal(stop)
            host.wait(60)
        finally:
            host.kill()  # or a failed assertion would wait hours for it
    deadline = time.monotonic() + 30
    while processes_using(tmp_path) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert processes_using(tmp_path) == list(tmp_path.iterdir()) == []


def test_the_hosts_log_level_and_output_are_left_alone(monkeypatch):
    import onnxruntime

    def forbidden(*arguments):
        raise AssertionError("this changes the whole process")

    model = opdef.load(parse(NEG))
    monkeypatch.setattr(onnxruntime, "set_default_logger_severity", forbidden)
    with monkeypatch.context() as patch:  # pytest needs dup2 back before the test ends
        patch.setattr(os, "dup2", forbidden)
        assert opdef.run(model, X)["y"].tolist() == [-1, 2]
        assert find_engine("onnx", "onnxruntime", optimize=True).load(model).passes


def folded(proto, **options):
    model = opdef.load(proto)
    infer_model(model)
    return evaluate_nodes(list(model.graph), model.graph.outputs, model, **options)


def test_a_float16_chain_is_evaluated_as_a_whole():
    proto = parse("""g () => (float16[2] v) <float16[2] w = {23552, 23552}> {
        a = Mul(w, w)  m = ReduceMean(a)  r = Sqrt(m)  v = Div(w, r) }""")
    assert folded(proto)[0].tolist() == in_onnxruntime(proto)[0].tolist() == [1, 1]


def test_a_node_on_which_the_engines_disagree_is_not_evaluated():
    attrs = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    ones = [np.ones((1, 1, 4), np.float32)]
    assert folded(one_node("AveragePool", ones, opset=22, **attrs))[0].tolist() == [[[1, 1]]]
    kernel("Neg", domain="ai.onnx")(lambda x: x)
    for proto in one_node("AveragePool", ones, opset=22, dilations=[2], **attrs), one_node("Neg", ones):
        with pytest.raises(UnsupportedError, match="different results"):
            folded(proto)


def test_a_fold_is_bounded_and_never_ends_the_process(tmp_path):
    with pytest.raises(Aborted, match="limit of CPU time"):
        folded(parse(SLOW), seconds=0)
    with pytest.raises(Aborted, match="MiB of strings"):
        folded(one_node("StringConcat", [np.array(["a" * (1 << 20)], object)] * 2, opset=20))
    kernel("softmax")(lambda x, axis: os.abort())
    weights = {"w": np.zeros(5000, np.float32)}
    model = opdef.load(legacy_model(tmp_path, [op("softmax", "w", "y")], X, weights))
    with pytest.raises(Aborted, match="SIGABRT"):
        evaluate(next(iter(model.graph)), model)
