"""Saying what the tests ran on. The label travels in each report, so it also reaches JUnit files."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

import pytest

from symm.testing._marks import probe_gpu

if TYPE_CHECKING:
    from symm.shim import Machine

PROPERTY = "symm_ran_on"
NOT_RUN = "not run"
_OUTCOMES = ("passed", "failed", "error", "xfailed", "xpassed", "skipped", "deselected")


def label(machine: "Machine | None", real: bool) -> str:
    if machine is not None and machine.plan.get("library") not in (None, "present"):
        return f"simulated machine whose libcuda is {machine.plan.get('library')}"
    if machine is not None and not machine.real:
        return f"simulated driver {machine.driver} (kernels not run)"
    if machine is not None or real:
        return f"real GPU ({probe_gpu()[1]})" + ("" if machine is None else ", behind the stand-in front")
    return "this machine, with no stand-in"


def lines(stats: dict[str, list[pytest.TestReport]]) -> list[str]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for outcome in _OUTCOMES:
        for report in stats.get(outcome, ()):
            for ran_on in _labels(report, outcome):
                counts[ran_on][outcome] += 1
    return [
        f"{ran_on}: " + ", ".join(f"{count} {outcome}" for outcome, count in counts[ran_on].items())
        for ran_on in sorted(counts)
    ]


def _labels(report: pytest.TestReport, outcome: str) -> Iterable[str]:
    labels = {str(value) for name, value in getattr(report, "user_properties", ()) if name == PROPERTY}
    if outcome == "skipped" and labels and isinstance(report.longrepr, tuple):
        return [f"{NOT_RUN} ({report.longrepr[2].removeprefix('Skipped: ')})"]
    if outcome == "deselected":  # only where whoever deselected it gave a reason
        return [each for each in labels if each.startswith(f"{NOT_RUN} (")]
    return labels
