"""The audit of one op: find calls that run, then change one extra item at a time."""

import json
import math
import random
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice, takewhile
from typing import Any

from opdef.audit.call import Call
from opdef.audit.harness import Outputs
from opdef.audit.op_file import OpFile
from opdef.audit.results import Finding, Gap
from opdef.audit.values import current, guessed_starts, values, written_starts
from opdef.difftest.compare import Difference, compare
from opdef.errors import OpdefError
from opdef.registry import Key
from opdef.registry.schema import describe
from opdef.registry.snapshot import jsonable
from opdef.runtime.sandbox import Crash, Sandbox

# These choose between two kernels for one op. Where those disagree, the fault is Paddle's, not the file's.
BACKEND_SWITCHES = ("use_mkldnn", "use_onednn", "use_cudnn")

STEPS = 3  # values of each other item to try around a start
MIXTURES = 10  # calls with three such steps at once
MAX_CRASHES = 3  # for each item, and each search for calls: a crash costs as much as a hundred runs
REPLAYS = 3

Run = tuple[Call, Outputs]


class OpAudit:
    def __init__(self, file: OpFile, sandbox: Sandbox) -> None:
        self._file, self._sandbox = file, sandbox
        self._refusal = ""  # Paddle's first complaint about the op, or about the latest item
        self._crashes = 0
        self.findings: list[Finding] = []
        self.gaps: list[Gap] = []
        self.varied: list[str] = []

    def run(self) -> None:
        file = self._file
        if file.side_effects and not written_starts(file):
            self._gap(None, "it has side effects")
        elif not file.results:
            self._gap(None, "it has no def output")
        elif not self._starts:
            self._gap(None, "no CPU kernel for dense tensors" if self._no_kernel() else "no valid call found")
        else:
            for key in file.extra:
                if self._vary(key):
                    self.varied.append(key[1])
                else:
                    self._gap(key, "a required output" if key[0] == "outputs" else "no other value ran")

    def _vary(self, key: Key) -> bool:
        """Whether Paddle ran the op at two values of the item, or showed that it matters."""
        file, ran = self._file, False
        is_own = file.is_own(key)
        bases = self._starts + (self._neighbours if is_own else [])
        self._refusal, self._crashes = "", 0
        for index, (base, before) in enumerate(bases):
            others = values(file, base, key)
            if index >= len(self._starts) and others:
                others = [others[index % len(others)]]
            for value in others:
                after = self._try(base.with_item(key, value))
                if self._matters(key, value, before, after) and (finding := self._replay(key, base, value)):
                    self.findings.append(finding)
                    return True
                ran = ran or after is not None
                if after is not None and not is_own:
                    break  # every op has several such attributes, so they would be most of the work
        return ran

    def _matters(self, key: Key, value: Any, before: Outputs, after: Outputs | None) -> bool:
        if after is not None:
            return not _same(before, after)
        # Most refusals only say that a value is illegal. But a pass may drop an extra item, so the call must
        # run without it. This is all that shows of one that is tied to the shapes, as a convolution's groups.
        item = self._file.schema.items.get(key)
        return item is not None and item.kind != "outputs" and item.optional and value == item.default

    def _replay(self, key: Key, base: Call, value: Any) -> Finding | None:
        """The finding, if a new process gives it every time. A kernel that reads stray memory does not."""
        self._sandbox.restart()
        calls = base, base.with_item(key, value)
        before, after = (self._try(call, replay=True) for call in calls)
        if before is None or not self._matters(key, value, before, after):
            return None
        runs = [*zip(calls, (before, after), strict=True)] * REPLAYS
        if not all(_same(outputs, self._try(call, replay=True)) for call, outputs in runs):
            return None
        return self._finding(key, base, value, _first_change(before, after) if after else None)

    def _finding(self, key: Key, base: Call, value: Any, change: tuple[str, Difference] | None) -> Finding:
        file = self._file
        output, moved, effect = None, None, "makes Paddle refuse the op"
        if change:
            output, difference = change
            moved = difference.absolute if math.isfinite(difference.absolute) else None
            effect = f"moves {output} by {moved:.3g}" if moved else f"changes {output}: {difference.cause}"
        if key[1] in BACKEND_SWITCHES:
            remedy = "two of Paddle's kernels disagree"
        elif key in file.schema.items:
            remedy = "move it to def"
        else:
            remedy = "the schema lacks it, so leave it out of the file and make it inert in the facts"
        old = current(file, base, key)
        setting = {other[1]: v for other, v in base.items.items() if other != key and other[0] != "outputs"}
        given = ", ".join(f"{name}={_shown(v)}" for name, v in setting.items()) or "nothing else set"
        message = (
            f"{base.op}: taking the extra {describe(key)} from {_shown(old)} to {_shown(value)} {effect} "
            f"(with {given}); {remedy}"
        )
        place = key[0], key[1], str(file.path), *file.place(key)
        return Finding(base.op, *place, jsonable([old, value]), setting, output, moved, message)

    @cached_property
    def _starts(self) -> list[Run]:
        if written := written_starts(self._file):
            return list(self._steady(written))
        found: list[Run] = []
        for calls in guessed_starts(self._file):
            if len(found) < 2:
                found += islice(self._steady(takewhile(lambda _: not self._no_kernel(), calls)), 1)
        return found

    @cached_property
    def _neighbours(self) -> list[Run]:
        """Valid calls near the starts, since an item often matters only at some values of the others."""
        file = self._file
        fixed = {*file.extra}.difference(file.listed).union(file.inference_settings())
        free = [key for key in file.schema.items if key not in fixed and key[0] != "outputs"]
        found: list[Run] = []
        choose = random.Random(0)
        for start, _ in self._starts:
            steps: list[tuple[Key, Any]] = []
            for key in filter(file.is_own, free):
                self._crashes = 0
                calls = (start.with_item(key, value) for value in values(file, start, key))
                runs = list(islice(self._valid(calls), STEPS))
                steps += [(key, call.items.get(key)) for call, _ in runs]
                found += runs
            for _ in range(MIXTURES if len(steps) > STEPS else 0):
                mixture = start
                for step in choose.sample(steps, 3):
                    mixture = mixture.with_item(*step)
                found += self._valid([mixture])
        self._sandbox.restart()  # a kernel that was given a wrong shape may have damaged the heap
        return found

    def _valid(self, calls: Iterable[Call]) -> Iterator[Run]:
        for call in calls:
            outputs = self._try(call)
            if outputs and any(array is not None and array.size for one in outputs.values() for array in one):
                yield call, outputs

    def _steady(self, calls: Iterable[Call]) -> Iterator[Run]:
        for call, outputs in self._valid(calls):
            if _same(outputs, self._try(call)):
                yield call, outputs
            else:
                self._refusal = "two runs with one seed differ"

    def _try(self, call: Call, replay: bool = False) -> Outputs | None:
        """None if Paddle refuses the call or dies on it. A fault of the harness itself is raised."""
        if self._crashes >= MAX_CRASHES and not replay:
            return None
        try:
            outputs: Outputs = self._sandbox.call("run", call, self._file.types, self._file.results, replay)
        except OpdefError as error:
            if not self._sandbox.is_open:
                raise
            self._crashes += isinstance(error, Crash)
            self._refusal = self._refusal or str(error).strip().partition("\n")[0][:200]
            return None
        return outputs

    def _no_kernel(self) -> bool:
        return "no kernels which are registered" in self._refusal

    def _gap(self, key: Key | None, reason: str) -> None:
        kind, item = key or (None, None)
        self.gaps.append(Gap(self._file.op, kind, item, str(self._file.path), reason, self._refusal))


def _first_change(before: Outputs, after: Outputs) -> tuple[str, Difference] | None:
    differences = ((slot, compare(arrays, after[slot])) for slot, arrays in before.items())
    return next((pair for pair in differences if not pair[1].ok), None)


def _same(one: Outputs | None, other: Outputs | None) -> bool:
    return one is other if one is None or other is None else _first_change(one, other) is None


def _shown(value: Any) -> str:
    return "absent" if value is None else json.dumps(value)
