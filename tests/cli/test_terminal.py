"""What every command owes to a terminal, a pipe and a shell."""

import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version

import onnx
import pytest

from opdef.cli.main import COMMANDS
from support.shared import ROOT
from support.text_models import cli, proto

EXAMPLE = ROOT / "examples/two_branches.onnxtxt"
# A shell ignores SIGINT in its background jobs, and their children inherit that.
START = "import signal; signal.signal(2, signal.default_int_handler); from opdef.cli.main import main; "
OPDEF = [sys.executable, "-c", START + "main(prog_name='opdef')"]


def on_a_terminal(*arguments, **variables):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **variables}
    output = b""
    with subprocess.Popen([*OPDEF, *arguments], stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        with suppress(OSError):  # how Linux reports the end
            while chunk := os.read(ours, 65536):
                output += chunk
    os.close(ours)
    return output.decode()


def has_colour(text):
    return bool(re.search(r"\x1b\[(\d+;)*[39][0-7][m;]", text))


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_has_an_example(command):
    assert re.search(rf"Examples?:\n +opdef {command}\b", cli(command, "--help").output)


def test_no_summary_is_cut_short_in_the_list_of_commands():
    listed = cli("--help").output.partition("Commands:\n")[2].splitlines()
    assert len(listed) == len(COMMANDS)
    assert [line for line in listed if line.endswith("...")] == []


def test_a_misspelt_command_gets_a_suggestion():
    run = cli("optimise", EXAMPLE)
    assert (run.exit_code, "Did you mean 'optimize'?" in run.stderr) == (2, True)


def test_version():
    assert cli("--version").output.split()[-1] == version("opdef")


def test_shell_completion():
    asked = {"_OPDEF_COMPLETE": "bash_complete", "COMP_WORDS": "opdef optimize --no", "COMP_CWORD": "2"}
    run = subprocess.run(OPDEF, env=os.environ | asked, capture_output=True, text=True)
    assert run.stdout.split() == ["plain,--no-verify"]


def test_bars_and_colour_show_only_on_a_terminal_and_can_be_turned_off():
    piped = cli("verify", EXAMPLE, EXAMPLE)
    assert (piped.stderr, "\x1b" in piped.stdout) == ("", False)
    shown = on_a_terminal("verify", EXAMPLE, EXAMPLE)
    assert "verifying" in shown and has_colour(shown)
    assert not has_colour(on_a_terminal("verify", EXAMPLE, EXAMPLE, NO_COLOR="1"))
    quiet = on_a_terminal("verify", EXAMPLE, EXAMPLE, "--quiet")
    assert "verifying" not in quiet and "agree" in quiet


@pytest.mark.parametrize(
    ("name", "shown"),
    [("[red]x[/red]", "[red]x[/red]"), ("<script>alert(1)</script>",) * 2, ("a\x1b[2J\nb", r"a\x1b[2J\nb")],
)
def test_names_stay_text(name, shown, tmp_path):
    model = onnx.parser.parse_model(EXAMPLE.read_text("utf-8"))
    for node in model.graph.node:
        node.name = name if node.output[0] == "norm_b" else ""
    onnx.save(model, tmp_path / "m.onnx")
    assert f"'{shown}'" in on_a_terminal(
        "optimize", tmp_path / "m.onnx", "-o", tmp_path / "o.onnx", "--no-verify"
    )


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    run = subprocess.run([*OPDEF, "show", "conv2d"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (run.returncode, run.stderr) == (141, b"")


def test_ctrl_c_ends_cleanly_and_writes_nothing(tmp_path):
    onnx.save(proto("(float[4] x) => (float[4] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    (tmp_path / "slow.py").write_text("import time\nprint('ready', flush=True)\ntime.sleep(60)\n")
    arguments = ["optimize", "m.onnx", "-o", "o.onnx", "--passes", "slow.py:rule"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*OPDEF, *arguments], cwd=tmp_path, **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, "interrupted\n")
    assert not (tmp_path / "o.onnx").exists()
