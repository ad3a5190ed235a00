"""Run strict mypy on the source. It cannot follow the package-dir mapping, so it checks a staged copy."""

import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main() -> int:
    settings = ROOT / "pyproject.toml"
    folders = tomllib.loads(settings.read_text(encoding="utf-8"))["tool"]["setuptools"]["package-dir"]
    with tempfile.TemporaryDirectory() as stage:
        for package, folder in sorted(folders.items()):
            skipped = shutil.ignore_patterns("__pycache__", "*.pbtxt")
            shutil.copytree(ROOT / folder, Path(stage, *package.split(".")), ignore=skipped)
        options = ["--config-file", str(settings), "--cache-dir", str(ROOT / ".mypy_cache")]
        command = [sys.executable, "-m", "mypy", *options, "opdef"]
        run = subprocess.run(command, cwd=stage, stdout=subprocess.PIPE, text=True)
    mapped = "|".join(folder for folder in folders.values() if folder != "opdef")
    print(re.sub(rf"(?m)^opdef/({mapped})/", r"\1/", run.stdout), end="")
    return run.returncode


if __name__ == "__main__":
    sys.exit(main())
