"""A run's report, in each form."""

from pathlib import Path

from matrix import results
from matrix.reports import junit, markdown, page
from matrix.results import Report

PAGE = "index.html"
_FORMS = {"junit.xml": junit.render, "summary.md": markdown.render, PAGE: page.render}


def write(report: Report, folder: Path) -> None:
    """A run calls this before its first cell too, so that no file of an earlier run can pass for its own."""
    folder.mkdir(parents=True, exist_ok=True)
    results.write_text(folder / results.FILE, report.to_json())
    for name, render in _FORMS.items():
        results.write_text(folder / name, render(report))
