"""What a sweep found."""

import textwrap
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from symm.lab.sweep.faults import Fault

FORMAT = 1
_OUTPUT_LINES = 5

Kind = Literal["hang", "crash", "leak", "failed check"]


@dataclass(frozen=True)
class Finding:
    kind: Kind
    fault: Fault
    detail: str
    replay: str
    output: str


@dataclass
class Report:
    """Each fault that was tried is in one of `passed`, `errors`, `unreached` and `findings`."""

    ran_on: str
    possible: int  # How many faults there were before `only`, `sample` and `shard` chose among them.
    timeout: float
    passed: list[Fault] = field(default_factory=list)
    errors: list[Fault] = field(default_factory=list)  # The program gave up cleanly.
    unreached: list[Fault] = field(default_factory=list)  # This time, the program did not make that call.
    findings: list[Finding] = field(default_factory=list)

    @property
    def tried(self) -> list[Fault]:
        found = dict.fromkeys(finding.fault for finding in self.findings)
        return [*self.passed, *self.errors, *self.unreached, *found]

    def summary(self) -> str:
        counts: dict[str, int] = {
            "passed": len(self.passed),
            "clean error": len(self.errors),
            "not reached": len(self.unreached),
            **Counter(str(finding.kind) for finding in self.findings),
        }
        listed = ", ".join(f"{name} {count}" for name, count in counts.items() if count) or "none"
        return f"Tried {len(self.tried)} of {self.possible} faults on a {self.ran_on}: {listed}."

    def __str__(self) -> str:
        parts = []
        for finding in self.findings:
            lines = [f"{finding.kind}: {finding.fault}", textwrap.indent(finding.detail, "  ")]
            lines += [f"  | {line[:200]}" for line in finding.output.splitlines()[-_OUTPUT_LINES:]]
            parts.append("\n".join([*lines, f"  {finding.replay}"]))
        return "\n\n".join([*parts, self.summary()])

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "ran_on": self.ran_on,
            "timeout": self.timeout,
            "possible": self.possible,
            "tried": len(self.tried),
            "findings": [vars(each) | {"fault": str(each.fault)} for each in self.findings],
            **{name: list(map(str, getattr(self, name))) for name in ("passed", "errors", "unreached")},
        }
