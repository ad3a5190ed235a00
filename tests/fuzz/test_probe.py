"""`opdef probe`, from the command line."""

import json
import os
import random
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import onnx
import psutil
import pytest
from click.testing import CliRunner

from opdef.cli.main import main
from opdef.errors import InputError
from opdef.fuzz import probe, read_findings
from opdef.fuzz.targets.base import Target, modes_of
from support import faulty_passes

TESTS = Path(__file__).parents[1]
FAULTY = faulty_passes.__file__


def run(*arguments):
    return CliRunner().invoke(main, ["probe", *map(str, arguments)])


def only(leak):
    return ("--graph", leak, "--no-builtin-graphs")


def script(path, **environment):
    return subprocess.run(
        [sys.executable, path], env=os.environ | environment, capture_output=True, text=True
    )


def comparable(folder):
    document = json.loads((folder / "findings.json").read_text())
    return {key: value for key, value in document.items() if key != "seconds"}


@pytest.fixture(scope="module")
def found(leak, tmp_path_factory):
    out = tmp_path_factory.mktemp("found here")
    options = ("--cases", 120, "--seed", 3, "--workers", 1, "--format", "json", "--out", out)
    return run(f"{FAULTY}:ignores_alpha", *only(leak), *options), out


def test_a_forgotten_attribute_is_found_blamed_merged_and_shrunk(found):
    done, out = found
    assert done.exit_code == 1
    [finding] = json.loads(done.stdout)["findings"]
    assert (finding["verdict"], finding["op"], finding["item"]) == ("wrong", "LeakyRelu", "alpha")
    assert finding["cases"] > 1
    assert [node.op_type for node in onnx.load(finding["model"]).graph.node] == ["LeakyRelu"]
    assert Path(finding["inputs"]).is_file()
    result = read_findings(out)
    assert result.as_json() == json.loads(done.stdout)
    assert result.varied["LeakyRelu.alpha"] > 0 and 0 < result.fired <= result.valid <= result.cases == 120


def test_the_script_fails_until_the_fault_is_mended(found):
    path = read_findings(found[1]).findings[0].script
    assert "import opdef" not in path.read_text()
    assert "Wrong: the output is off by" in script(path).stderr
    assert script(path, FAULT_IS_MENDED="1").returncode == 0


def test_a_cluster_that_loses_a_worker_gives_what_one_local_worker_gives(found, leak, tmp_path):
    pytest.importorskip("distributed")
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    address_file = tmp_path / "scheduler.json"
    common = [*local, "--scheduler-file", address_file]
    commands = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * 2]
    processes = [
        psutil.Popen(
            [sys.executable, "-m", "dask", *command, *common], stderr=subprocess.DEVNULL, cwd=tmp_path
        )
        for command in commands
    ]
    victim, survivor = processes[1:]
    killed_at = []

    def kill_one(result):
        if victim.is_running() and not killed_at and victim.children():
            killed_at.append((result.cases, victim.children(recursive=True)))
            victim.kill()

    try:
        import distributed

        with distributed.Client(scheduler_file=address_file, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        options = {"cases": 120, "seed": 3, "graphs": [leak], "builtin_graphs": False, "progress": kill_one}
        probe(f"{FAULTY}:ignores_alpha", tmp_path / "out", scheduler=address, **options)
        [(cases, orphans)] = killed_at
        assert cases < 120
        assert comparable(tmp_path / "out") == comparable(found[1])
        assert not living([*orphans, *survivor.children(recursive=True)])
    finally:
        for process in processes:
            process.kill()
            process.wait()


def living(processes, patience=30):
    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + patience
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return list(filter(is_alive, processes))


def test_a_crash_and_a_hang_are_findings_and_the_run_goes_on(leak, tmp_path):
    text = leak.read_text()
    graphs = [
        onnx.parser.parse_model(text.replace("<alpha = 0.0>", alpha)) for alpha in ("<alpha = 4.0>", "")
    ]
    options = {"graphs": [*graphs, leak], "builtin_graphs": False, "workers": 1, "timeout": 0.5}
    result = probe(f"{FAULTY}:dies_or_hangs", tmp_path, cases=3, **options)
    for finding, message in zip(
        result.findings, ("killed by SIGSEGV", "no result after 0.5 seconds"), strict=True
    ):
        assert finding.verdict == "crash" and message in finding.message
    assert result.valid == 3


@pytest.mark.parametrize(("name", "message"), [("broken", "KeyError"), ("aborts", "SIGABRT")])
def test_a_target_that_always_fails_gives_one_finding_and_a_hint(name, message, leak, tmp_path):
    done = run(f"{FAULTY}:{name}", *only(leak), "--cases", 4, "--workers", 1, "--out", tmp_path)
    [finding] = read_findings(tmp_path).findings
    assert finding.verdict == "crash" and message in finding.message
    assert done.exit_code == 1 and "failed on every valid case" in done.stdout


@pytest.mark.parametrize("function", [faulty_passes.ignores_alpha, faulty_passes.takes_opdef_models])
def test_a_graph_that_fails_as_it_stands_is_blamed_on_an_item(function, tmp_path):
    graph = onnx.parser.parse_model(faulty_passes.LEAK.replace("0.0", "0.25"))
    result = probe(function, tmp_path, cases=1, graphs=[graph], builtin_graphs=False, workers=1)
    [finding] = result.findings
    assert (finding.variations, finding.op, finding.item) == ([], "LeakyRelu", "alpha")


class Unsteady(Target):
    """Its first pass fails in half of the runs, as one does that reads past an array."""

    name, modes = "unsteady", modes_of("onnx")

    def __init__(self, calls):
        self.calls = calls  # a file, since every process must go on counting

    def passes(self, stored, mode):
        return ["guilty", *"abcdefg"]

    def apply(self, stored, mode, skip):
        with self.calls.open("a") as stream:
            stream.write(".")
        if "guilty" not in skip and random.Random(self.calls.stat().st_size).random() < 0.5:
            raise IndexError("past the end")
        return stored, ()


@pytest.mark.parametrize("start", range(0, 4000, 1000))
def test_a_fault_that_comes_and_goes_is_not_blamed_on_a_later_pass(start, leak, tmp_path):
    (calls := tmp_path / "calls").write_text("." * start)
    options = {"graphs": [leak], "builtin_graphs": False, "cases": 60, "workers": 1}
    result = probe(Unsteady(calls), tmp_path / "out", **options)
    assert {finding.pass_name for finding in result.findings} == {"guilty"}


def test_a_failure_that_does_not_repeat_leaves_the_run_inconclusive(leak, tmp_path):
    def fails_once(model):
        if any(node.op_type == "LeakyRelu" for node in model.graph.node) and not (tmp_path / "seen").exists():
            (tmp_path / "seen").touch()
            raise IndexError("past the end")

    result = probe(fails_once, tmp_path / "out", graphs=[leak], builtin_graphs=False, cases=20, workers=1)
    assert (result.findings, result.unrepeatable) == ([], 1)
    assert any("not in their replays" in gap for gap in result.gaps())


def test_an_interrupted_run_keeps_its_findings_and_leaves_no_process(leak, tmp_path):
    arguments = [
        f"{FAULTY}:ignores_alpha",
        *only(leak),
        "--workers",
        "1",
        "--seconds",
        "600",
        "--out",
        tmp_path,
    ]
    start = (
        "import signal; signal.signal(2, signal.default_int_handler); from opdef.cli.main import main; main()"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen([sys.executable, "-c", start, "probe", *arguments], **pipes) as process:
        assert "found after" in process.stderr.readline()
        workers = process.children(recursive=True)
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate()
    assert process.returncode == 130 and "LeakyRelu.alpha" in output
    assert workers and not living(workers)
    result = read_findings(tmp_path)
    assert result.interrupted and result.findings[0].script.is_file()


def test_a_command_is_run_without_a_shell(leak, tmp_path):
    tool = tmp_path / "my tool.py"
    tool.write_text(
        "import sys\n"
        "assert sys.argv[1] == '$HOME;'\n"
        "data = open(sys.argv[2], 'rb').read()\n"
        "open(sys.argv[3], 'wb').write(data.replace(b'Neg', b'Abs'))\n"
    )
    command = f"{shlex.join([sys.executable, '-S', str(tool)])} $HOME; {{input}} {{output}}"
    done = run(command, *only(leak), "--cases", 1, "--workers", 1, "--out", tmp_path / "out")
    assert done.exit_code == 1
    assert "Wrong" in script(read_findings(tmp_path / "out").findings[0].script).stderr


def test_a_target_that_never_fires_is_inconclusive(leak, tmp_path):
    done = run(f"{FAULTY}:idle", *only(leak), "--cases", 5, "--workers", 1, "--out", tmp_path)
    assert done.exit_code == 3 and "never fired" in done.stdout


def test_our_own_passes_survive_a_short_run_which_says_what_it_left_out(tmp_path):
    done = run("opdef", "--dialect", "onnx", "--cases", 100, "--workers", 1, "--out", tmp_path)
    result = read_findings(tmp_path)
    assert (done.exit_code, result.findings, result.internal_errors) == (3, [], 0), done.output
    assert "Fired: " in done.stdout and "def items were never varied" in done.stdout


def test_a_sound_rule_that_is_well_covered_exits_with_0(tmp_path):
    rule = f"{TESTS.parent / 'examples/rules/merge_qkv.py'}:merge_qkv"
    done = run(rule, "--cases", 50, "--workers", 1, "--out", tmp_path)
    assert done.exit_code == 0 and "Varied 2 of the 2 def items" in done.stdout, done.output


def test_the_documented_command_finds_a_fault_in_onnxoptimizer(tmp_path, monkeypatch):
    pytest.importorskip("onnxoptimizer")
    [command] = re.findall(
        r"^\$ opdef probe (.*)", (TESTS.parent / "docs/probing.md").read_text("utf-8"), re.M
    )
    monkeypatch.chdir(tmp_path)
    assert run(*command.split(), "--workers", 1).exit_code == 1
    blamed = {finding.graph: finding.pass_name for finding in read_findings("findings").findings}
    assert blamed["two_random_draws"] == "eliminate_common_subexpression"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([f"{FAULTY}:needs_more"], "cannot be called with a model alone"),
        (["onnxoptimiser"], "there is no pass 'onnxoptimiser'"),
        (["opdef", "--graph", "absent.onnx"], "absent.onnx: no such file"),
        (["opdef", "--no-builtin-graphs"], "there are no starting graphs"),
    ],
)
def test_an_unusable_target_or_graph_gets_one_message(arguments, message, tmp_path):
    done = run(*arguments, "--workers", 1, "--out", tmp_path / "out")
    assert done.exit_code == 2 and message in done.stderr
    assert not (tmp_path / "out").exists()


def test_a_version_1_file_is_still_read():
    result = read_findings(TESTS / "data/findings_v1")
    [finding] = result.findings
    assert (result.target, finding.verdict) == ("onnxoptimizer", "wrong")
    assert finding.pass_name == "eliminate_common_subexpression"
    assert finding.model.parent.parent == TESTS / "data/findings_v1"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": 2}', "format version 2"),
        ('{"version": 1}', "lacks 'findings'"),
        ("[1", "not a findings"),
        ("[]", "not a findings"),
    ],
)
def test_another_file_is_refused(text, message, tmp_path):
    (tmp_path / "findings.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_findings(tmp_path)


def test_a_script_reads_a_bfloat16_output(tmp_path):
    header = '<ir_version: 8, opset_import: ["" : 18]> g (float[4] x) => (bfloat16[4] y)'
    onnx.save(onnx.parser.parse_model(f"{header} {{ n = Neg(x) y = Cast<to = 16>(n) }}"), tmp_path / "g.onnx")
    (tmp_path / "wrong.py").write_text("def wrong(model):\n    model.graph.node[0].op_type = 'Abs'\n")
    options = {"graphs": [tmp_path / "g.onnx"], "builtin_graphs": False, "cases": 1, "workers": 1}
    [finding] = probe(f"{tmp_path / 'wrong.py'}:wrong", tmp_path / "out", **options).findings
    done = subprocess.run([sys.executable, finding.script], capture_output=True, text=True)
    assert "The original runs." in done.stdout and "Wrong: the output is off by" in done.stderr
