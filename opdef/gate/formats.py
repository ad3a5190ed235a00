"""Findings for CI services: SARIF 2.1.0 and GitHub's workflow annotations."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from opdef.gate.findings import RULES, Finding
from opdef.gate.layout import in_repository


def as_sarif(findings: Sequence[Finding]) -> dict[str, Any]:
    rules = [
        {
            "id": name,
            "shortDescription": {"text": rule.summary},
            "fullDescription": {"text": rule.summary},
            "help": {"text": f"{rule.summary} {rule.remedy}"},
            "defaultConfiguration": {"level": rule.severity},
        }
        for name, rule in RULES.items()
    ]
    run = {
        "tool": {"driver": {"name": "opdef", "version": version("opdef"), "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "results": list(map(_sarif_result, findings)),
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _sarif_result(finding: Finding) -> dict[str, Any]:
    path = in_repository(finding.path)
    uri = path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="surrogateescape")
    region = {"startLine": finding.line, "startColumn": finding.column}
    # In SARIF, braces mark placeholders and square brackets mark links.
    text = finding.message.translate({ord("{"): "{{", ord("}"): "}}", ord("["): "\\[", ord("]"): "\\]"})
    return {
        "ruleId": finding.rule,
        "ruleIndex": list(RULES).index(finding.rule),
        "level": finding.severity,
        "message": {"text": text},
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}],
    }


def as_annotation(finding: Finding) -> str:
    """GitHub places only ten of each severity beside the code, so the text names the place too."""
    path = in_repository(finding.path).as_posix()
    file = _escape(path, "%\r\n:,")
    place = f"file={file},line={finding.line},col={finding.column},title=opdef {finding.rule}"
    return f"::{finding.severity} {place}::{_escape(f'{path}:{finding.line}: {finding.message}')}"


def as_notice(title: str, lines: Sequence[str]) -> str:
    return "::notice title=" + _escape(title, "%\r\n:,") + "::" + _escape("\n".join(lines))


def _escape(text: str, special: str = "%\r\n") -> str:
    return text.translate({ord(mark): f"%{ord(mark):02X}" for mark in special})
