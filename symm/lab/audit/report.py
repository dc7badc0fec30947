"""What an audit found."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from .elf import Binding

FORMAT = 1

NOT_SEEN = (
    "look-ups at run time (dlsym, cuGetProcAddress, cudaGetDriverEntryPoint)",
    "a libcudart that is linked statically",
    "the needs of libraries outside this path, and whether each dependency is found",
    "PTX and cubin versions",
)


@dataclass(frozen=True)
class Finding:
    severity: Literal["error", "warning"]  # an error means that the file cannot load
    kind: str
    file: str
    message: str  # reads on from the file's name
    symbols: tuple[str, ...] = ()


@dataclass(frozen=True)
class Need:
    """A symbol or a library that a file takes from the driver or the runtime."""

    file: str
    name: str
    binding: Binding
    required: bool  # whether the file fails to load without it
    available: tuple[str, ...]  # the drivers, or the toolkits, that meet the need, oldest first

    def to_json(self) -> dict[str, Any]:
        oldest = self.available[0] if self.available else None
        return {"name": self.name, "binding": self.binding, "required": self.required, "oldest": oldest}


@dataclass(frozen=True)
class Floor:
    """The oldest driver or toolkit that will do."""

    needed: bool
    oldest: str | None  # None if none is needed, or if no known one will do
    decided_by: tuple[Need, ...]  # empty if the oldest known one will do

    def to_json(self) -> dict[str, Any]:
        causes = [{"file": need.file, "name": need.name} for need in self.decided_by]
        return {"needed": self.needed, "oldest": self.oldest, "decided_by": causes}


@dataclass(frozen=True)
class FileReport:
    file: str
    driver: Floor
    runtime: Floor
    driver_needs: tuple[Need, ...]
    runtime_needs: tuple[Need, ...]
    provided: dict[str, str]  # import: the audited file that defines it
    looks_up_with: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "file": self.file,
            "oldest_driver": self.driver.oldest,
            "oldest_runtime": self.runtime.oldest,
            "driver_needs": [need.to_json() for need in self.driver_needs],
            "runtime_needs": [need.to_json() for need in self.runtime_needs],
            "provided": self.provided,
            "looks_up_with": list(self.looks_up_with),
        }


@dataclass(frozen=True)
class Report:
    path: str
    target_driver: str | None
    target_toolkit: str | None
    driver: Floor
    runtime: Floor
    files: tuple[FileReport, ...]
    findings: tuple[Finding, ...]

    @property
    def loads(self) -> bool:
        """Whether every file can load: on the targets, or where there are none, on some known version."""
        return all(finding.severity != "error" for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "path": self.path,
            "target": {"driver": self.target_driver, "toolkit": self.target_toolkit},
            "loads": self.loads,
            "driver": self.driver.to_json(),
            "runtime": self.runtime.to_json(),
            "findings": [{**asdict(finding), "symbols": list(finding.symbols)} for finding in self.findings],
            "files": [file.to_json() for file in self.files],
            "not_seen": list(NOT_SEEN),
        }
