"""Runs the code and the commands of each page, in order, in a folder of its own.

A block that opens with a file name in a comment is saved as that file. In a command's output, a line of `...`
stands for any lines.
"""

import re
import shlex
import shutil

import pytest

import opdef
from support.shared import ROOT
from support.text_models import cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The prober's page shows a test that must fail, so the prober's own tests run it.
RUN = [page for page in PAGES if "```" in page.read_text("utf-8") and page.name != "probing.md"]

# Rounding errors and durations vary with the machine.
UNSTABLE = re.compile(r"\d(\.\d)?e-\d+|(?<= )\d+ s\b")


def blocks(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text("utf-8"))


def run_commands(body):
    for command, expected in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", body):
        program, *arguments = shlex.split(command)
        assert program == "opdef"
        run = cli(*arguments)
        outputs = [UNSTABLE.sub("#", text) for text in (run.stdout, run.output)]
        pattern = ".*".join(map(re.escape, UNSTABLE.sub("#", expected).split("...\n")))
        assert any(re.fullmatch(pattern, text, re.DOTALL) for text in outputs), f"{command}\n{run.output}"


@pytest.mark.parametrize("page", RUN, ids=lambda page: page.name)
def test_the_code_and_commands_work_as_written(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("opdef.runtime.dispatch._REGISTERED", {})  # a page registers a kernel
    namespace = {"__name__": "manual"}
    for language, body in blocks(page):
        if named := re.match(r"(?:#|//) (\S+\.(?:pbtxt|toml|json|onnxtxt|py|cc))\n", body):
            path = tmp_path / named[1]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(body[named.end() :], "utf-8")
        elif language == "python":
            exec(body, namespace)
        elif language == "console":
            run_commands(body)
    for name, test in namespace.items():
        if name.startswith("test_"):
            test()


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readmes_shell_commands_succeed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    opdef.save(opdef.load(ROOT / "examples/two_branches.onnxtxt"), "model.onnx")
    (tmp_path / "ops").mkdir()
    shell = "".join(body for language, body in blocks(ROOT / "README.md") if language == "sh")
    commands = re.findall(r"(?m)^opdef (.*)", shell)
    assert {command: cli(*command.split()).exit_code for command in commands} == dict.fromkeys(commands, 0)
    assert (tmp_path / "small.onnx").exists()
