"""What `opdef probe` finds in each tool, how fast it tries cases, and what a second worker adds.

    python benchmarks/probe.py                          # a short run on every tool
    python benchmarks/probe.py onnxslim --seconds 300   # the full length, on one
    python benchmarks/probe.py --speed                  # one worker against two

Every finding's script is run. It must show that the original runs, then exit with a non-zero status.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from opdef.validator.probe import Finding, ProbeResult, probe

TARGETS = ("onnxoptimizer", "onnxscript", "onnxslim", "onnxsim", "onnxruntime", "paddle", "opdef")
WORKERS = 2


def reproduces(finding: Finding) -> bool:
    done = subprocess.run([sys.executable, str(finding.script)], capture_output=True, check=False)
    return done.returncode != 0 and b"The original runs." in done.stdout and b"ImportError" not in done.stderr


def known_pairs(table: Path) -> set[tuple[str, str]]:
    """A row may name several passes with "+" between, any of which counts."""
    with table.open(encoding="utf-8-sig", newline="") as stream:
        return {(row["tool"], row["pass"]) for row in csv.DictReader(stream, delimiter="\t")}


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def findings_table(targets: list[str], seconds: float, seed: int, out: Path) -> list[ProbeResult]:
    header(
        "Target",
        "Version",
        "Cases",
        "Cases a second",
        "Valid",
        "Fired",
        "Findings",
        "Reproduced",
        "Passes at fault",
    )
    results = []
    for target in targets:
        result = probe(target, out / target, seconds=seconds, seed=seed, workers=WORKERS)
        with ThreadPoolExecutor(WORKERS) as pool:
            replays = list(pool.map(reproduces, result.findings))
        for finding in [
            finding for finding, shown in zip(result.findings, replays, strict=True) if not shown
        ]:
            print(f"did not reproduce: {finding.script}", file=sys.stderr)
        counts = (result.cases, round(result.cases / result.seconds), result.valid, result.fired)
        faulty = {finding.pass_name for finding in result.findings} - {target}
        row(
            target,
            result.target_version,
            *(f"{n:,}" for n in counts),
            len(replays),
            sum(replays),
            len(faulty),
        )
        results.append(result)
    return results


def passes_table(results: list[ProbeResult], known: set[tuple[str, str]] | None) -> None:
    faults: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for result in results:
        for finding in result.findings:
            faults[result.target, finding.pass_name].append(finding)
    header("Tool", "Pass", "Verdicts", "Findings", "First found on")
    for (tool, name), findings in sorted(faults.items()):
        verdicts = ", ".join(sorted({finding.verdict for finding in findings}))
        shown = "(with every pass off)" if name == tool else f"`{name}`"
        row(tool, shown, verdicts, len(findings), findings[0].situation)
    if known is not None:
        tools = {result.target for result in results} & {tool for tool, _ in known}
        wanted = sorted(pair for pair in known if pair[0] in tools)
        missed = [
            (tool, names) for tool, names in wanted if not any((tool, n) in faults for n in names.split("+"))
        ]
        listed = {(tool, name) for tool, names in known for name in names.split("+")}
        others = [(tool, name) for tool, name in faults.keys() - listed if tool in tools and name != tool]
        print(
            f"\nKnown tool and pass pairs found: {len(wanted) - len(missed)} of {len(wanted)}. Others: {len(others)}."
        )
        print("Missed: " + (", ".join(map(" ".join, missed)) or "none") + ".")


def speed_table(targets: list[str], seconds: float, seed: int, out: Path) -> None:
    header("Target", "Cases a second, one worker", "Two workers", "Speed-up")
    for target in targets:
        marks: list[float] = []  # when each case was counted, so that start-up can be left out

        def mark(result: ProbeResult, marks: list[float] = marks) -> None:
            marks.append(result.seconds)

        # The same cases both times.
        cases = probe(target, out / target, seconds=seconds, seed=seed, workers=1, progress=mark).cases
        probe(target, out / target, cases=cases, seed=seed, workers=2, progress=mark)
        one, two = (cases / (times[-1] - times[0]) for times in (marks[:cases], marks[cases:]))
        row(target, f"{one:.0f}", f"{two:.0f}", f"{two / one:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("targets", nargs="*", default=list(TARGETS))
    parser.add_argument("--seconds", type=float, default=15, help="for each target")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--speed", action="store_true", help="time one worker and two, instead")
    parser.add_argument("--known", type=Path, help="a table of known faults, with the columns tool and pass")
    parser.add_argument("--out", type=Path, help="keep the findings in this folder")
    arguments = parser.parse_args()
    known = known_pairs(arguments.known) if arguments.known else None
    with tempfile.TemporaryDirectory() as temporary:
        settings = (arguments.targets, arguments.seconds, arguments.seed, arguments.out or Path(temporary))
        if arguments.speed:
            speed_table(*settings)
        else:
            passes_table(findings_table(*settings), known)


if __name__ == "__main__":
    main()
