"""Times the whole `opdef validate` process against one that only parses the same files.

Given a Paddle checkout as its argument, it also times `--guards` on the whole of it.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from opdef.registry import bundled
from opdef.registry.snapshot import Snapshot

RUNS = 5

PARSE_ONLY = """
import sys
from pathlib import Path
from google.protobuf import text_format
from opdef.proto.op_def_pb2 import OpDef
for path in Path(sys.argv[1]).glob("*.pbtxt"):
    text_format.Parse(path.read_text(encoding="utf-8"), OpDef())
"""


def measure(command: list[str]) -> tuple[float, float]:
    """Wall and CPU seconds."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    run = subprocess.run(command, check=False, capture_output=True, text=True)
    if run.returncode not in (0, 1) or "Traceback" in run.stderr:  # 1 stands for findings
        sys.exit(run.stderr)
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def ten_times(scratch: Path) -> tuple[Path, Path]:
    """Ten renamed copies of each file, and a snapshot with an op for each copy."""
    folder, ops = scratch / "files", []
    folder.mkdir()
    for op in bundled.snapshot("paddle"):
        original = bundled.ROOT / "paddle" / f"{op.type}.pbtxt"
        for copy in range(10) if original.exists() else ():
            name = f"{op.type}_copy{copy}"
            ops.append(op._replace(type=name))
            (folder / f"{name}.pbtxt").write_text(
                original.read_text().replace(f'"{op.type}"', f'"{name}"', 1)
            )
    (scratch / "schemas.json").write_bytes(Snapshot("ten times paddle", ops).encode())
    return folder, scratch / "schemas.json"


def main() -> None:
    folder = bundled.ROOT / "paddle"
    count = len(list(folder.glob("*.pbtxt")))
    validate = [str(Path(sys.executable).with_name("opdef")), "validate"]
    with tempfile.TemporaryDirectory() as scratch:
        # Every process finds its bytecode compiled, as after an install.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = f"{scratch}/bytecode"
        many, schemas = ten_times(Path(scratch))
        commands = [
            [sys.executable, "-c", PARSE_ONLY, str(folder)],
            [*validate, str(folder), "--against", "paddle"],
            [*validate, str(many), "--against", str(schemas)],
        ]
        # Interleaved, so that a busy moment does not fall on one command alone.
        rounds = [[measure(command) for command in commands] for _ in range(RUNS)]
    parse, once, tenfold = (
        [min(column) for column in zip(*runs, strict=True)] for runs in zip(*rounds, strict=True)
    )

    print(f"| Process (best of {RUNS}) | Files | Wall, s | CPU, s | Ratio, wall | Ratio, CPU | Target |")
    print("|---|--:|--:|--:|--:|--:|---|")
    for name, files, times, base, limit in (
        ("`text_format.Parse` only", count, parse, parse, None),
        ("`opdef validate`", count, once, parse, None),
        ("`opdef validate`", count * 10, tenfold, once, 11),
    ):
        verdict = "met" if limit and times[0] / base[0] <= limit else "missed"
        target = f"at most {limit} times the row above: {verdict}" if limit else ""
        ratios = f"{times[0] / base[0]:.2f} | {times[1] / base[1]:.2f}"
        print(f"| {name} | {files:,} | {times[0]:.3f} | {times[1]:.3f} | {ratios} | {target} |")
    for checkout in sys.argv[1:]:
        wall, cpu = min(
            measure([*validate, "--guards", checkout, "--against", checkout]) for _ in range(RUNS)
        )
        verdict = "met" if wall < 10 else "missed"
        print(
            f"| `opdef validate --guards` | a checkout | {wall:.3f} | {cpu:.3f} | | | under 10 s: {verdict} |"
        )


if __name__ == "__main__":
    main()
