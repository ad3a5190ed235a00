"""What a run found, and the file that keeps it."""

import json
import os
from collections import Counter
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from opdef.errors import InputError
from opdef.files import write_files
from opdef.registry.text import first_few

FILE_NAME = "findings.json"
FORMAT_VERSION = 1

INPUTS, SCRIPT, ISSUE = "inputs.npz", "reproduce.py", "issue.md"
RESULT = "result"  # the stem of the files that the target wrote

# With less than this, a lack of findings means little.
MIN_FIRED = 10
MIN_PASSES, MIN_ITEMS = 0.8, 0.75  # the shares that fired, and that were varied

_PATHS = ("model", "inputs", "script", "issue")
# Files of the first release lack these keys.
_LATER = {
    "issue",
    "confirmed",
    "idle_passes",
    "never_varied_firing",
    "untried",
    "internal_errors",
    "tracebacks",
}


@dataclass
class Finding:
    verdict: str  # "wrong", "invalid" or "crash"
    pass_name: str  # the target's own name, where it has no passes to tell apart
    op: str  # the guilty op, node and item; empty where the failure turns on none
    node: str
    item: str
    message: str
    graph: str  # the starting graph
    variations: list[str]  # those that the failure needs
    listing: str  # the shrunk graph, as text
    model: Path
    inputs: Path
    script: Path | None  # None for a target that cannot be imported by name
    cases: int = 1  # how many failed for this cause
    issue: Path | None = None  # a report to paste into an issue tracker
    # Whether a second implementation gives the original's true outputs; None if none can run the graph.
    confirmed: bool | None = None

    @property
    def situation(self) -> str:
        changes = "; ".join(self.variations) or "as it stands"
        place = f"{self.op}.{self.item}"
        return f"{self.graph}, {changes}" + (
            f"; it turns on {place}" if self.item and place not in changes else ""
        )

    def __str__(self) -> str:
        return f"{self.pass_name}, {self.verdict}: {self.situation}\n{self.message}"


@dataclass
class ProbeResult:
    target: str
    target_version: str
    seed: int
    seconds: float = 0.0
    cases: int = 0
    valid: int = 0  # the cases whose original is valid and runs on the oracle
    fired: int = 0  # the valid cases that the target changed or failed on
    graphs: int = 0  # the starting graphs tried, in each format
    graphs_fired: int = 0
    passes: dict[str, int] = field(default_factory=dict)  # how often each fired, where the target says
    # For each def item, as "op.item", of the graphs where the target fired: the valid cases that varied it.
    varied: dict[str, int] = field(default_factory=dict)
    unrepeatable: int = 0  # failures that a replay did not show again, and that are therefore not findings
    interrupted: bool = False
    findings: list[Finding] = field(default_factory=list)
    idle_passes: list[str] = field(default_factory=list)  # the target's passes that never fired
    never_varied_firing: list[str] = field(default_factory=list)  # items not varied in a case where it fired
    untried: int = 0  # the seeds, and sources of seeds, that the run did not reach
    internal_errors: int = 0  # tasks that ended in an exception of opdef's own
    tracebacks: list[str] = field(default_factory=list)  # the first few of those

    @property
    def conclusive(self) -> bool:
        """Whether a lack of findings would mean anything."""
        return not self.gaps()

    def gaps(self, shown: int = 20) -> list[str]:
        """What keeps the run from being conclusive, with what to do about it."""
        gaps = []
        if self.internal_errors:
            cause = "".join(one.partition("\n")[0] for one in self.tracebacks[:1])
            where = f"the tracebacks are in {FILE_NAME}"
            gaps.append(f"opdef itself failed in {self.internal_errors:,} tasks ({cause}); {where}")
        if self.unrepeatable:
            gaps.append(f"the target failed on {self.unrepeatable:,} cases, but not in their replays")
        if not self.fired:
            return [
                *gaps,
                "the target never fired; give it a graph that it rewrites, with --graph or --from-model",
            ]
        if self.fired < MIN_FIRED:
            gaps.append(
                f"the target fired on only {self.fired} of {self.valid:,} valid cases; run it for longer"
            )
        fired = len(self.passes.keys() - {self.target})
        if fired < MIN_PASSES * (fired + len(self.idle_passes)):
            gaps.append(f"these passes never fired: {first_few(self.idle_passes, shown)}")
        untouched = [item for item, count in self.varied.items() if not count]
        if len(untouched) > (1 - MIN_ITEMS) * len(self.varied):
            gaps.append(f"these def items were never varied: {first_few(untouched, shown)}")
        return gaps

    def summary(self, shown: int) -> list[str]:
        """What was tried, in a few lines that each name at most `shown` things."""
        target = f"{self.target} {self.target_version}".strip()
        lines = [
            f"{target}: {self.cases:,} cases in {self.seconds:.0f} s, {self.valid:,} of them valid.",
            f"It fired on {self.fired:,}, made from {self.graphs_fired} of {self.graphs} starting graphs.",
        ]
        counts = Counter(self.passes).most_common() if self.passes.keys() - {self.target} else []
        varied = [item for item, count in Counter(self.varied).most_common() if count]
        lists = {
            "Fired": [f"{name} ({count:,})" for name, count in counts],
            "Never fired": self.idle_passes,
            f"Varied {len(varied)} of the {len(self.varied)} def items of the ops that it changed": varied,
            "Not varied": [item for item, count in self.varied.items() if not count],
            "Varied, but it then never fired": [
                one for one in self.never_varied_firing if self.varied.get(one)
            ],
        }
        lines += [f"{title}: {first_few(names, shown)}." for title, names in lists.items() if names]
        if self.untried:
            lines.append(f"The run ended before {self.untried:,} starting graphs and ops were reached.")
        if self.valid > 1 and sum(finding.cases for finding in self.findings) == self.valid:
            lines.append("It failed on every valid case, so check that it is called as it expects.")
        if self.unrepeatable:
            lines.append(f"Failures left out, since a replay did not show them again: {self.unrepeatable}.")
        if self.internal_errors:
            lines.append(f"Tasks in which opdef itself failed: {self.internal_errors:,}. See {FILE_NAME}.")
        return lines

    def as_json(self, relative_to: Path | None = None) -> dict[str, Any]:
        document = {"version": FORMAT_VERSION, **asdict(self)}
        for finding in document["findings"]:
            finding["pass"] = finding.pop("pass_name")
            for key in filter(finding.get, _PATHS):
                finding[key] = str(finding[key].relative_to(relative_to) if relative_to else finding[key])
        return document

    def save(self, folder: Path) -> None:
        text = json.dumps(self.as_json(relative_to=folder), indent=2)
        write_files({folder / FILE_NAME: f"{text}\n".encode()})


def read_findings(path: str | os.PathLike[str]) -> ProbeResult:
    """Read a `findings.json`, or the folder that holds one."""
    path = Path(path, FILE_NAME) if Path(path).is_dir() else Path(path)
    try:
        document = json.loads(path.read_bytes())
        if document["version"] != FORMAT_VERSION:
            raise InputError(
                f"{path}: has format version {document['version']}; this opdef reads {FORMAT_VERSION}"
            )
        findings = []
        for entry in document["findings"]:
            paths = {
                key: entry[key] and path.absolute().parent / entry[key] for key in _PATHS if key in entry
            }
            findings.append(_filled(Finding, {**entry, **paths, "pass_name": entry["pass"]}))
        result: ProbeResult = _filled(ProbeResult, {**document, "findings": findings})
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot read: {error.strerror}") from None
    except KeyError as error:
        raise InputError(f"{path}: not a findings file: it lacks {error}") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: not a findings file: {error}") from None
    return result


def _filled(record: type, entry: dict[str, Any]) -> Any:
    return record(
        **{one.name: entry[one.name] for one in fields(record) if one.name in entry or one.name not in _LATER}
    )
