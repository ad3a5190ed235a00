"""Self-contained HTML pages for `optimize`, `verify` and `probe`."""

from opdef.report.pages import write_optimize_report, write_probe_report, write_verify_report

__all__ = ["write_optimize_report", "write_probe_report", "write_verify_report"]
