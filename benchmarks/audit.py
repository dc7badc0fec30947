"""Check `symm audit` on real wheels against binutils, and measure its time and memory.

    python benchmarks/audit.py WHEEL...

For each ELF file, the CUDA imports and their weakness must be those of `nm -D`, and their binding what
`readelf` shows. The peer for time is unpacking the wheel and running `nm`. Exits 1 on any difference, or if
an audit takes 200 MB of memory.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

MEMORY_TARGET = 200e6
CUDA_NAME = re.compile(r"cu(?!File)[A-Z]|(__)?cuda[A-Z]")


def output(*command: object) -> str:
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, check=True).stdout


def run_audit(wheel: Path) -> tuple[dict, float, int]:
    """The report, the seconds that it took and the peak resident bytes."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "symm", "audit", wheel, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        text = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1):
        sys.exit(f"symm audit exited {process.returncode} on {wheel}")
    return json.loads(text), time.perf_counter() - start, usage.ru_maxrss * 1024


def audited_imports(report: dict) -> dict[str, dict[str, str | None]]:
    """By file and symbol, the binding; None for the imports whose binding the report does not give."""
    imports = {}
    for file in report["files"]:
        needs = [
            need for need in file["driver_needs"] + file["runtime_needs"] if CUDA_NAME.match(need["name"])
        ]
        imports[file["file"]] = dict.fromkeys(file["provided"]) | {n["name"]: n["binding"] for n in needs}
    for finding in report["findings"]:
        for symbol in finding["symbols"]:
            imports[finding["file"]].setdefault(symbol)
    return imports


def undefined(path: Path) -> dict[str, str]:
    rows = (line.split() for line in output("nm", "-D", "--undefined-only", path).splitlines())
    return {name.partition("@")[0]: kind for kind, name in rows if CUDA_NAME.match(name)}


def bindings(path: Path, kinds: dict[str, str]) -> dict[str, str]:
    bind_now = re.search(r"\b(BIND_)?NOW\b", output("readelf", "-dW", path))
    found = dict.fromkeys(kinds, "unused")
    with subprocess.Popen(["readelf", "-rW", path], stdout=subprocess.PIPE, text=True) as readelf:
        for line in readelf.stdout:
            words = line.split()
            name = words[4].partition("@")[0] if len(words) > 4 else None
            if name in found and found[name] != "immediate":
                found[name] = "lazy" if words[2].endswith("JUMP_SLOT") and not bind_now else "immediate"
    return found | {name: "weak" for name, kind in kinds.items() if kind in "wv"}


def binutils_imports(wheel: Path) -> tuple[dict[str, dict[str, str]], float]:
    imports, seconds = {}, 0.0
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            with archive.open(member) as packed:
                if packed.read(4) != b"\x7fELF":
                    continue
            with tempfile.TemporaryDirectory() as folder:
                start = time.perf_counter()
                path = Path(archive.extract(member, folder))
                if "Dynamic section" not in output("readelf", "-dW", path):
                    continue
                kinds = undefined(path)
                seconds += time.perf_counter() - start
                imports[member.filename] = bindings(path, kinds) if kinds else {}
    return imports, seconds


def differences(ours: dict[str, dict[str, str | None]], theirs: dict[str, dict[str, str]]) -> list[str]:
    wrong = [f"{file}: seen by only one of the two" for file in ours.keys() ^ theirs.keys()]
    for file in ours.keys() & theirs.keys():
        for symbol in ours[file].keys() | theirs[file].keys():
            said, expected = ours[file].get(symbol, "absent"), theirs[file].get(symbol, "absent")
            if expected == "absent" or said not in (None, expected):
                wrong.append(f"{file}: {symbol} is {said or 'present'}, but binutils has it {expected}")
    return sorted(wrong)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("wheels", nargs="+", type=Path)
    wheels = parser.parse_args().wheels
    # A child's peak memory starts from its parent's, so every audit runs while this process is still small.
    audits = [run_audit(wheel) for wheel in wheels]
    failed = False
    print(
        "| Wheel | Unpacked MB | Files | Imports | Differences | Driver | Runtime | Peak MB | s | s / peer |"
    )
    print("|---" * 10 + "|")
    for wheel, (report, seconds, peak) in zip(wheels, audits, strict=True):
        theirs, peer_seconds = binutils_imports(wheel)
        wrong = differences(audited_imports(report), theirs)
        with zipfile.ZipFile(wheel) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        row = [
            " ".join(wheel.name.split("-")[:2]),
            f"{unpacked / 1e6:,.0f}",
            len(theirs),
            sum(map(len, theirs.values())),
            len(wrong),
            report["driver"]["oldest"] or "none",
            report["runtime"]["oldest"] or "none",
            f"{peak / 1e6:.0f}",
            f"{seconds:.1f}",
            f"{seconds / peer_seconds:.2f}" if peer_seconds else "-",
        ]
        print("|", " | ".join(map(str, row)), "|", flush=True)
        for line in wrong:
            print(line, file=sys.stderr)
        failed |= bool(wrong) or peak >= MEMORY_TARGET
    sys.exit(failed)


if __name__ == "__main__":
    main()
