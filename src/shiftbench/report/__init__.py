"""Self-contained HTML pages."""

from shiftbench.report.pages import write_comparison, write_page, write_report

__all__ = ["write_comparison", "write_page", "write_report"]
