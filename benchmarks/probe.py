"""What `opdef probe` finds in each tool, how fast it tries cases, and what a second worker adds.

    python benchmarks/probe.py --known peers.tsv   # every part, in about 26 minutes on two cores
    python benchmarks/probe.py quick speed         # some parts

tools: five minutes on each outside tool. own: five minutes on each dialect of opdef's passes. These runs have
one worker each, two at a time. quick: the command for 35 seconds. speed: one worker against two.

Every finding's script is run. It must show that the original runs, then exit with a non-zero status. No
wrong or invalid result of an ONNX tool may be one that `opdef verify` calls proved.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import opdef
from opdef.fuzz import Finding, ProbeResult, probe, read_findings
from opdef.runtime.onnx.native import _RULES

PARTS = ("tools", "own", "quick", "speed")
TOOLS = ("paddle", "onnxscript", "onnxslim", "onnxsim", "onnxoptimizer", "onnxruntime")
MIN_KNOWN, MIN_OTHERS, MIN_PADDLE = 24, 5, 3
MIN_NEW = 5
MIN_FIRED = {"onnxoptimizer": 0.9, "onnxscript": 0.9, "onnxruntime": 0.8}
NOTES = tomllib.loads(Path(__file__).with_name("probe_known.toml").read_text("utf-8"))
QUICK_SECONDS, QUICK_TARGETS = 35, {"onnxoptimizer": 4, "onnxruntime": 3}
# Several seconds' worth of each.
SPEED_CASES = dict(zip((*TOOLS, "opdef"), (96, 600, 500, 400, 1200, 1000, 800), strict=True))


SAVE_OPTIMISED = """
import sys, onnxruntime
options = onnxruntime.SessionOptions()
options.optimized_model_filepath = sys.argv[2]
onnxruntime.InferenceSession(sys.argv[1], options)
"""


class Run(NamedTuple):
    name: str
    result: ProbeResult
    unreproduced: list[Finding]
    proved: list[Finding]
    cpu_seconds: float
    found_after: dict[str, int]  # the cases until each pass's first finding


def faulty(result: ProbeResult) -> set[str]:
    """A failure with every pass off is no pass's fault."""
    return {finding.pass_name for finding in result.findings} - {result.target}


def reproduces(finding: Finding) -> bool:
    done = subprocess.run([sys.executable, str(finding.script)], capture_output=True, check=False)
    return done.returncode != 0 and b"The original runs." in done.stdout and b"ImportError" not in done.stderr


def is_proved(target: str, finding: Finding) -> bool:
    result = finding.model.with_stem("result")
    if target == "onnxruntime" and finding.verdict == "wrong":  # it writes a model only if asked
        subprocess.run([sys.executable, "-c", SAVE_OPTIMISED, finding.model, result], capture_output=True)
    try:
        return result.exists() and opdef.verify(finding.model, result).proved
    except opdef.OpdefError:  # the result cannot even be read
        return False


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def known_pairs(table: Path) -> set[tuple[str, str]]:
    """A row of the table may name several passes with "+" between, any of which counts."""
    with table.open(encoding="utf-8-sig", newline="") as stream:
        return {(line["tool"], line["pass"]) for line in csv.DictReader(stream, delimiter="\t")}


class AllKnownFoundError(Exception):
    """Ends a run early."""


def run(target: str, dialect: str | None, arguments: argparse.Namespace, out: Path) -> Run:
    name = f"{target}, {dialect}" if dialect else target
    budget = {"cases": arguments.cases} if arguments.cases else {"seconds": arguments.seconds}
    pairs = known_pairs(arguments.known) if arguments.until_known else ()
    wanted = [set(passes.split("+")) for tool, passes in pairs if tool == target]
    found_after: dict[str, int] = {}

    def note(result: ProbeResult) -> None:
        for finding in result.findings:
            found_after.setdefault(finding.pass_name, result.cases)
        if wanted and all(passes & found_after.keys() for passes in wanted):
            raise AllKnownFoundError

    started = cpu_seconds()
    with suppress(AllKnownFoundError):
        probe(target, out / name, dialect=dialect, seed=arguments.seed, workers=1, progress=note, **budget)
    spent, result = cpu_seconds() - started, read_findings(out / name)
    unreproduced = [one for one in result.findings[::-1][: arguments.scripts] if not reproduces(one)]
    proved = [one for one in result.findings if is_proved(target, one)]
    return Run(name, result, unreproduced, proved, spent, found_after)


def row(*cells: object) -> None:
    print("| " + " | ".join(f"{c:,}" if isinstance(c, int) else str(c) for c in cells) + " |", flush=True)


def header(titles: str) -> None:
    print(f"\n| {titles} |")
    row(*["---"] * (titles.count("|") + 1))


def verdict(claim: str, is_met: bool) -> None:
    print(f"\n{claim}: {'met' if is_met else 'NOT MET'}.", flush=True)


def runs_table(runs: list[Run]) -> None:
    header("Target | Version | Seconds | CPU seconds | Cases | Valid | Fired | Findings | Passes at fault")
    for name, result, _, _, spent, _ in runs:
        counts = (round(result.seconds), round(spent), result.cases, result.valid)
        row(name, result.target_version, *counts, result.fired, len(result.findings), len(faulty(result)))
    unreproduced = [finding for one in runs for finding in one.unreproduced]
    verdict(f"Findings that their script does not reproduce, {len(unreproduced)}", not unreproduced)
    for finding in unreproduced:
        print(f"- {finding.script}: {finding.situation}")
    proved = [finding for one in runs for finding in one.proved]
    verdict(f"Findings that `verify` calls proved, {len(proved)}", not proved)
    for finding in proved:
        print(f"- {finding.model}: {finding.pass_name}, {finding.situation}")
    errors = sum(one.result.internal_errors for one in runs)
    verdict(f"Tasks in which the prober itself failed, {errors}", not errors)


def coverage_table(results: list[ProbeResult]) -> None:
    """Passes that cannot fire in a default CPU session are left out, and listed in `fuzz/targets/`."""
    header("Tool | Passes fired | Share | Wanted | Never fired")
    for result in (one for one in results if one.target in MIN_FIRED):
        fired, idle = list(result.passes), result.idle_passes
        if result.target == "onnxruntime":  # its transformers, without the rules inside the first
            fired, idle = ([name for name in names if name not in _RULES] for names in (fired, idle))
        share, total = len(fired) / len(fired + idle), len(fired + idle)
        row(
            result.target,
            f"{len(fired)} of {total}",
            f"{share:.0%}",
            f"{MIN_FIRED[result.target]:.0%}",
            ", ".join(idle),
        )


def new_faults_table(results: list[ProbeResult]) -> None:
    header("Tool | Pass that the first release did not find | Kind | First found on")
    count = 0
    for result in (one for one in results if one.target in NOTES["before"]):
        for name in sorted(faulty(result) - set(NOTES["before"][result.target])):
            findings = [one for one in result.findings if one.pass_name == name]
            first = max(findings, key=lambda one: (one.confirmed is not False, one.verdict == "wrong"))
            kind = "wrong numbers" if first.verdict == "wrong" else "crash or invalid"
            excuse = NOTES["intended"].get(name) or (first.confirmed is False and "the oracle is in doubt")
            row(result.target, f"`{name}`", f"not counted: {excuse}" if excuse else kind, first.situation)
            count += not excuse
    verdict(f"New faulty passes, {count}, against {MIN_NEW}", count >= MIN_NEW)


def passes_table(runs: list[Run]) -> None:
    after = {(one.result.target, name): cases for one in runs for name, cases in one.found_after.items()}
    faults: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for _, result, *_ in runs:
        for finding in result.findings:
            faults[result.target, finding.pass_name].append(finding)
    header("Tool | Pass | Verdicts | Findings | After cases | First found on")
    for (tool, name), findings in sorted(faults.items()):
        verdicts = ", ".join(sorted({finding.verdict for finding in findings}))
        shown = "(with every pass off)" if name == tool else f"`{name}`"
        row(tool, shown, verdicts, len(findings), after[tool, name], findings[0].situation)


def compare(results: list[ProbeResult], table: Path) -> None:
    known = known_pairs(table)
    found = {(one.target, name) for one in results if one.target != "paddle" for name in faulty(one)}
    meant = {pair: {(pair[0], name) for name in pair[1].split("+")} for pair in sorted(known)}
    missed = [" ".join(pair) for pair, pairs in meant.items() if not pairs & found]
    count, others = len(known) - len(missed), len(found.difference(*meant.values()))
    verdict(f"Known pairs found, {count} of {len(known)}, against {MIN_KNOWN}", count >= MIN_KNOWN)
    print(f"Missed: {', '.join(missed) or 'none'}.")
    verdict(f"Other pairs in the ONNX tools, {others}, against {MIN_OTHERS}", others >= MIN_OTHERS)


def campaigns(arguments: argparse.Namespace, out: Path) -> None:
    jobs = [(tool, None) for tool in arguments.tools if "tools" in arguments.parts]
    jobs += [("opdef", dialect) for dialect in ("onnx", "paddle") if "own" in arguments.parts]
    with ProcessPoolExecutor(arguments.at_once) as pool:
        futures = [pool.submit(run, *job, arguments, out) for job in jobs]
        runs = [future.result() for future in futures]
    runs_table(runs)
    results = [one.result for one in runs]
    passes_table(runs)
    if "tools" in arguments.parts:
        coverage_table(results)
        new_faults_table(results)
        for count in (len(faulty(one)) for one in results if one.target == "paddle"):
            verdict(f"Faulty Paddle passes, {count}, against {MIN_PADDLE}", count >= MIN_PADDLE)
        if arguments.known:
            compare(results[: len(arguments.tools)], arguments.known)
    if "own" in arguments.parts:
        count = sum(len(result.findings) for result in results if result.target == "opdef")
        verdict(f"Findings in opdef's own passes, {count}, against none", not count)


def quick(seed: int, out: Path) -> None:
    header(f"Target, for {QUICK_SECONDS} seconds | Wall seconds | Cases | Faulty passes | Wanted | Met")
    for target, wanted in QUICK_TARGETS.items():
        folder, started = out / f"{target}, quick", time.monotonic()
        options = ["--seconds", str(QUICK_SECONDS), "--seed", str(seed), "--out", str(folder)]
        subprocess.run(
            [Path(sys.executable).with_name("opdef"), "probe", target, *options], capture_output=True
        )
        seconds, result = time.monotonic() - started, read_findings(folder)
        count = len(faulty(result))
        row(target, f"{seconds:.1f}", result.cases, count, wanted, "yes" if count >= wanted else "NO")


def rate(target: str, workers: int, seed: int, out: Path) -> float:
    """Cases a second, without start-up."""
    marks: list[float] = []
    options = {"cases": SPEED_CASES[target], "dialect": "onnx" if target == "opdef" else None}
    probe(target, out, seed=seed, workers=workers, progress=lambda r: marks.append(r.seconds), **options)
    return sum(mark > marks[0] + 0.01 for mark in marks) / (marks[-1] - marks[0])


def speed(seed: int, out: Path) -> None:
    header("Target | Cases | Cases a second, one worker | Two workers | Speed-up")
    for target, cases in SPEED_CASES.items():
        one, two = (rate(target, workers, seed, out / f"{target}, speed") for workers in (1, 2))
        row(target, cases, f"{one:.0f}", f"{two:.0f}", f"{two / one:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"any of: {', '.join(PARTS)}")
    parser.add_argument("--seconds", type=float, default=300, help="for each run of tools and own")
    parser.add_argument("--cases", type=int, help="in place of --seconds, for a busy machine")
    parser.add_argument("--scripts", type=int, help="run only this many scripts a target, the last found")
    parser.add_argument("--tools", nargs="+", default=TOOLS, choices=TOOLS)
    parser.add_argument("--at-once", type=int, default=2, help="how many runs of tools and own")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--known", type=Path, help="a table of known faults, with the columns tool and pass")
    parser.add_argument("--until-known", action="store_true", help="end a run once it has those of --known")
    parser.add_argument("--out", type=Path, help="keep the findings in this folder")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    if arguments.until_known and not arguments.known:
        parser.error("--until-known needs --known")
    if arguments.known and not arguments.known.is_file():
        parser.error(f"there is no file {arguments.known}")
    with tempfile.TemporaryDirectory() as temporary:
        out = arguments.out or Path(temporary)
        if "quick" in arguments.parts:
            quick(arguments.seed, out)
        if "speed" in arguments.parts:
            speed(arguments.seed, out)
        if {"tools", "own"} & set(arguments.parts):
            campaigns(arguments, out)


if __name__ == "__main__":
    main()
