"""One HTML page about a workspace, which needs no other file, no network and no script."""

from fireds.present.report.page import Experiments, ReportResult, write_report

__all__ = ["Experiments", "ReportResult", "write_report"]
