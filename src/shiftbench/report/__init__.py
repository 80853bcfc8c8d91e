"""Self-contained HTML pages."""

from shiftbench.report.examples import pick_examples
from shiftbench.report.pages import write_comparison, write_report

__all__ = ["pick_examples", "write_comparison", "write_report"]
