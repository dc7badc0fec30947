"""From the needs of each file to the oldest versions that will do, and to what fails on a given one."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from symm.shim import profiles

from .elf import RUNTIME_NAME
from .inputs import Progress, collect
from .linking import RUNTIME, Linker
from .needs import FileNeeds
from .report import FileReport, Finding, Floor, Need, Report

_LOOK_UPS = ("dlsym", "dlvsym", "cuGetProcAddress", "cudaGetDriverEntryPoint")


def audit(
    path: str | os.PathLike[str],
    *,
    driver: str | int | None = None,
    toolkit: str | int | None = None,
    lazy: bool = False,
    progress: Progress = lambda done, total: None,
) -> Report:
    """Audit a shared library, a program, a folder or a wheel, without running any of it.

    `driver` and `toolkit` are the versions that it must load on. `lazy` judges libraries as `RTLD_LAZY` loads
    them. Raises `ValueError` for a bad version or input, and `OSError` for an input that cannot be read.
    """
    target_driver = None if driver is None else profiles.driver(driver).name
    target_toolkit = None if toolkit is None else profiles.toolkit(toolkit).name
    drivers = [profile.name for profile in profiles.drivers()]
    toolkits = [known.name for known in profiles.toolkits()]

    contents = collect(Path(path), progress)
    # As for `dist/`, which holds only wheels: exit status 0 would pass what was never read.
    if not contents.binaries and {finding.kind for finding in contents.findings} == {"not-read"}:
        first = contents.findings[0]
        raise ValueError(f"nothing in {path} was audited. {first.file!r} {first.message}")
    linker = Linker(contents)
    files, findings = [], list(contents.findings)
    for name, binary in sorted(contents.binaries.items()):
        needs = FileNeeds(name, linker, lazy=lazy)
        findings += _unmet(name, needs.driver, "driver", target_driver)
        findings += _unmet(name, needs.runtime, "runtime", target_toolkit)
        findings += needs.findings
        files.append(
            FileReport(
                file=name,
                driver=_floor(needs.driver, drivers),
                runtime=_floor(needs.runtime, toolkits),
                driver_needs=tuple(needs.driver),
                runtime_needs=tuple(needs.runtime),
                provided=needs.provided,
                looks_up_with=tuple(i.symbol for i in binary.imports if i.symbol.startswith(_LOOK_UPS)),
            )
        )
    return Report(
        path=os.fspath(path),
        target_driver=target_driver,
        target_toolkit=target_toolkit,
        driver=_floor([need for file in files for need in file.driver_needs], drivers),
        runtime=_floor([need for file in files for need in file.runtime_needs], toolkits),
        files=tuple(files),
        findings=tuple(sorted(findings, key=lambda finding: (finding.severity != "error", finding.file))),
    )


def _floor(needs: Sequence[Need], versions: list[str]) -> Floor:
    required = [need for need in needs if need.required]
    if not required:
        return Floor(False, None, ())
    if hopeless := tuple(need for need in required if not need.available):
        return Floor(True, None, hopeless)
    # Not the first version that meets every need: runtimes of two major versions can be installed together.
    oldest = max((need.available[0] for need in required), key=versions.index)
    decided_by = () if oldest == versions[0] else tuple(n for n in required if n.available[0] == oldest)
    # A runtime function that is as old as its libcudart says nothing more than the library does.
    if any(RUNTIME.match(need.name) for need in decided_by):
        decided_by = tuple(need for need in decided_by if not RUNTIME_NAME.match(need.name))
    return Floor(True, oldest, decided_by)


def _unmet(file: str, needs: Sequence[Need], api: str, target: str | None) -> Iterator[Finding]:
    unmet = [need for need in needs if (target not in need.available if target else not need.available)]
    where = f"{api} {target}" if target else f"any known {api}"
    for need in unmet:
        if RUNTIME.match(need.name):
            yield Finding("error", "runtime-major", file, _wrong_major(need, api, where))
            if api == "runtime":
                return  # every function of the library would be listed as well

    symbols = [need for need in unmet if not RUNTIME.match(need.name)]
    if required := [need for need in symbols if need.required]:
        remedy = "Look these up at run time, or import them weakly."
        yield Finding("error", "missing", file, f"cannot load on {where}. {remedy}", _names(required))
    if late := [need for need in symbols if need.binding == "lazy" and not need.required]:
        message = f"loads, but the first call of one of these ends the process on {where}."
        yield Finding("warning", "missing-lazy", file, message, _names(late))
    if weak := [need for need in symbols if need.binding == "weak"]:
        message = f"loads, but these weak imports are null on {where}."
        yield Finding("warning", "missing-weak", file, message, _names(weak))


def _names(needs: Sequence[Need]) -> tuple[str, ...]:
    return tuple(need.name for need in needs)


def _wrong_major(need: Need, api: str, where: str) -> str:
    if not need.available:
        return f"needs {need.name}, which is newer than {where}."
    if api == "driver":
        return (
            f"needs {need.name}, which refuses to start on {where}. Use driver {need.available[0]} or newer."
        )
    return (
        f"needs {need.name}, which {where} is not. Use runtime {need.available[0]} to {need.available[-1]}."
    )
