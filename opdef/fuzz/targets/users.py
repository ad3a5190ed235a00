"""Passes written with opdef, and a user's function or command."""

import inspect
import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from opdef.errors import InputError
from opdef.fuzz.case import Mode, Symptom
from opdef.fuzz.mutant import Mutant
from opdef.fuzz.seeds.drawing import Template
from opdef.fuzz.seeds.hints import hints_in
from opdef.fuzz.stored import Stored
from opdef.fuzz.targets.base import Target, TargetError, modes_of
from opdef.graph import Model
from opdef.graph.dialect import dialect_of_format
from opdef.rewrite import OpCompat, Pass, PassError, Rule, apply_passes

_FIRST_CALL_SECONDS = 10


class Passes(Target):
    names_passes = True

    def __init__(self, name: str, passes: Sequence[Pass], reference: str | None, dialect: str | None) -> None:
        self.name, self._reference = name, reference
        self._passes = [one for one in passes if dialect is None or dialect in one.dialects]
        if not self._passes:
            raise InputError(f"{name} has no pass{f' for {dialect}' if dialect else ''}")
        dialects = [dialect] if dialect else sorted({one for member in passes for one in member.dialects})
        self.modes = tuple(mode for one in dialects for mode in modes_of(one))
        rules = [rule for one in self._passes for rule in one.rules]
        self._drawable = [rule for rule in rules if all(isinstance(root, OpCompat) for root in rule.roots)]
        self.draws_first = not all(rule.body.__module__.startswith("opdef.passes.") for rule in rules)
        self.version = "" if self.draws_first else version("opdef")
        if len(self._drawable) == len(rules):
            self.roots = {op.type for rule in rules for op in rule.root.ops}

    @cached_property
    def templates(self) -> Sequence[Template]:
        return [_template(rule) for rule in self._drawable]

    def complaint(self, template: int, mode: Mode, mutant: Mutant) -> str | None:
        try:
            outcome = apply_passes(mutant.finished(), [self._drawable[template]], limit=1)
        except PassError:
            return None
        causes = [refusal.reason.cause for refusal in outcome.refusals]
        return None if outcome.rewrites else (*causes, "the rule does not fire")[0]

    def passes(self, stored: Stored, mode: Mode) -> list[str]:
        dialect = dialect_of_format(mode.format).name
        return list(
            dict.fromkeys(rule.name for one in self._passes if dialect in one.dialects for rule in one.rules)
        )

    def apply(self, stored: Stored, mode: Mode, skip: Collection[str]) -> tuple[Stored, tuple[str, ...]]:
        passes = self._passes
        if skip:
            passes = [Pass(one.name, [rule for rule in one.rules if rule.name not in skip]) for one in passes]
        outcome = apply_passes(stored.load(), passes)
        fired = tuple(dict.fromkeys(rewrite.rule for rewrite in outcome.rewrites))
        return Stored.of(outcome.model) if fired else stored, fired

    def script(self) -> str | None:
        return self._reference and (
            "import opdef\nfrom opdef.passes import find_passes\nfrom opdef.rewrite import apply_passes\n\n"
            f"opdef.save(apply_passes(opdef.load(path), find_passes({self._reference!r})).model, result)"
        )

    def switch(self, name: str) -> str:
        return f"opdef optimize MODEL -o OUT --skip {name}"


def _template(rule: Rule) -> Template:
    leaves = [leaf for guard in rule.guards for one in guard.constraints.values() for leaf in one.leaves()]
    tests = [getattr(one, "test", None) for one in (*leaves, *rule.where)]
    roots = tuple(root for root in rule.roots if isinstance(root, OpCompat))
    return Template(rule.name, roots, hints_in(*tests, rule.when, rule.body))


class Function(Target):
    """It gets an `onnx.ModelProto`, or else an opdef Model. It returns one too, or changes it in place."""

    timeout = 5.0

    def __init__(
        self, name: str, function: Callable[..., Any], lookup: str | None, dialect: str | None
    ) -> None:
        self.name, self.modes = name, modes_of(dialect)
        self._function, self._lookup = function, lookup
        self._message = dialect_of_format(self.modes[0].format).model_message
        self.takes_proto = not _asks_for_model(name, function) and self._message is not None

    def settle(self, simplest: Stored) -> None:
        """With no annotation, only trying tells that the function wants an opdef Model.

        It also lets the function import what it needs, before any call of it is timed.
        """

        def try_both() -> None:
            if not (self.takes_proto and self._takes(simplest.proto())) and self._takes(simplest.load()):
                self.takes_proto = False

        if _comes_back(try_both):
            try_both()

    def _takes(self, model: object) -> bool:
        try:
            self._function(model)
        except (Exception, SystemExit):
            return False
        return True

    def apply(self, stored: Stored, mode: Mode, skip: Collection[str]) -> tuple[Stored, tuple[str, ...]]:
        given = stored.proto() if self.takes_proto else stored.load()
        returned = self._function(given)
        model = given if returned is None else returned
        if not isinstance(model, Model) and type(model).__name__ != self._message:
            raise TypeError(f"it returned a {type(model).__name__}, not a model")
        return Stored.of(model) if isinstance(model, Model) else Stored.of_proto(model, stored.format), ()

    def script(self) -> str | None:
        if self._lookup is None:
            return None
        library = "onnx" if self.takes_proto else "opdef"
        return (
            f"{'' if self.takes_proto else 'import opdef'}\n{self._lookup}\n"
            f"model = {library}.load(path)\n{library}.save(thing(model) or model, result)"
        ).lstrip()


def _comes_back(call: Callable[[], None]) -> bool:
    """Whether the call, made in a child, neither ends the process nor hangs."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGUSR1
    try:
        signal.alarm(_FIRST_CALL_SECONDS)
        call()
        signal.raise_signal(signal.SIGUSR1)  # any exit status could be the function's own
    finally:
        os._exit(0)


def _asks_for_model(name: str, function: Callable[..., Any]) -> bool:
    try:
        signature = inspect.signature(function)
        signature.bind(None)
    except ValueError:  # a built-in function may have no signature
        return False
    except TypeError as error:
        raise InputError(f"{name} cannot be called with a model alone: {error}") from None
    annotation = next(iter(signature.parameters.values())).annotation
    return annotation is Model or str(annotation).rpartition(".")[2] == "Model"


class Command(Target):
    """Run with no shell. `{input}` and `{output}` stand for the two paths, which otherwise come last."""

    is_slow, timeout = True, 10.0

    def __init__(self, line: str, dialect: str | None) -> None:
        try:
            words = shlex.split(line)
        except ValueError as error:
            raise InputError(f"cannot split the command {line!r}: {error}") from None
        if not words or not shutil.which(words[0]):
            raise InputError(f"cannot find the program of the command {line!r}")
        missing = [mark for mark in ("{input}", "{output}") if mark not in line]
        self.name, self.modes = line, modes_of(dialect)
        self._words = words + missing

    @property
    def deadline(self) -> float:
        return self.timeout + 2  # `apply` stops the command first

    def apply(self, stored: Stored, mode: Mode, skip: Collection[str]) -> tuple[Stored, tuple[str, ...]]:
        with TemporaryDirectory() as folder:
            path = stored.write(Path(folder))
            result = path.with_stem("result")
            words = [
                word.replace("{input}", str(path)).replace("{output}", str(result)) for word in self._words
            ]
            try:
                done = subprocess.run(words, capture_output=True, timeout=self.timeout, check=False)
            except subprocess.TimeoutExpired:
                raise TargetError(f"no result after {self.timeout:g} seconds", Symptom.HUNG) from None
            if done.returncode or not result.is_file():
                last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                ending = f"exited with status {done.returncode}" if done.returncode else "wrote no model"
                message = f"the command {ending}: {last_words.replace(str(path.parent), '.')}".rstrip(": ")
                raise TargetError(message, origin=re.sub(r"'.*?'|\S*\d\S*", "", message))
            return Stored.read(result, stored.format), ()

    def script(self) -> str:
        return (
            f"import subprocess\n\nwords = {self._words!r}\n"
            'words = [w.replace("{input}", str(path)).replace("{output}", str(result)) for w in words]\n'
            f"subprocess.run(words, cwd={str(Path.cwd())!r}, check=True, timeout={self.timeout!r})"
        )
