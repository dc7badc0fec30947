"""Run these through `ci/nox`. Arguments after `--` go to pytest."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

import nox
from nox.command import CommandFailed

sys.path.insert(0, str(Path(__file__).parent))

from ci import environment
from ci.environment import PYTHON, ROOT

nox.options.default_venv_backend = "none"  # see ci/environment.py
nox.options.sessions = ["lint", "types", "tests", "sanitizers"]

PINS = tomllib.loads((ROOT / "ci" / "toolkits.toml").read_text())
NO_TESTS_COLLECTED = 5


def tool(name: str) -> str:
    return str(environment.VENV / "bin" / name)


def use_toolkit(session: nox.Session, version: str) -> None:
    environment.use_package(session)
    environment.use_toolkit(session, version, PINS["toolkits"][version]["wheels"])


def c_files() -> list[str]:
    found = []
    for folder, subfolders, names in os.walk("."):
        subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != "build"]
        if "pyvenv.cfg" in names:
            subfolders.clear()
        found += [os.path.join(folder, name) for name in names if name.endswith((".c", ".h", ".cu", ".cuh"))]
    return sorted(found)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff and clang-format, on all code."""
    environment.use_tools(session)
    session.run(tool("ruff"), "check", ".")
    session.run(tool("ruff"), "format", "--check", ".")
    files = c_files()
    session.log(f"clang-format --dry-run --Werror ({len(files)} files)")
    session.run(tool("clang-format"), "--dry-run", "--Werror", *files, log=False)


@nox.session
def types(session: nox.Session) -> None:
    """mypy, on the source."""
    environment.use_tools(session)
    session.run(tool("mypy"))


@nox.session
def tests(session: nox.Session) -> None:
    """Every test that needs no GPU, once."""
    use_toolkit(session, PINS["default"])
    session.run(tool("pytest"), *session.posargs)


@nox.session
def sanitizers(session: nox.Session) -> None:
    """The simulated driver's tests, with its C built under ASan and UBSan."""
    use_toolkit(session, PINS["default"])
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    if not os.path.isabs(runtime):
        session.error("`cc` has no libasan.so. Install GCC's AddressSanitizer runtime (libasan).")
    variables = {
        "SYMM_SHIM_CFLAGS": "-g -fsanitize=address,undefined -fno-sanitize-recover=all",
        "LD_PRELOAD": runtime,  # Python is not instrumented, and the runtime must be loaded first
        "ASAN_OPTIONS": "detect_leaks=0",  # Python frees little at exit; the ledger finds the model's leaks
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }
    # Capturing descriptors would lose a sanitizer's report along with the process.
    options = ["--capture=sys", "-o", "testpaths=tests/model"]
    session.run(PYTHON, "-m", "pytest", *options, *session.posargs, env=variables)


def toolkit_tests(session: nox.Session, version: str) -> None:
    parser = argparse.ArgumentParser(prog=f"ci/nox -s {session.name} --", allow_abbrev=False)
    parser.add_argument("--driver", action="append", help="simulate only this driver; may be repeated")
    parser.add_argument("--real", action="store_true", help="use this machine's GPU; fail if there is none")
    chosen, rest = parser.parse_known_args(session.posargs)
    use_toolkit(session, version)
    command = [
        tool("pytest"),
        "-o",
        "testpaths=tests/driver tests/library",
        f"--symm-toolkit={version}",
        *rest,
    ]
    if chosen.real:
        command.append("--symm-real")
        if not chosen.driver:
            session.run(*command)
            return
    first, *later = chosen.driver or PINS["toolkits"][version]["drivers"]

    def passes(driver: str, log: IO[str] | None = None) -> bool:
        # The first run covers whatever the driver does not change, which may be all that `-k` chose.
        extra, codes = ([], [0]) if driver == first else (["--driver-dependent"], [0, NO_TESTS_COLLECTED])
        try:
            session.run(*command, f"--symm-driver={driver}", *extra, success_codes=codes, stdout=log)
        except CommandFailed:
            return False
        return True

    # One run leaves a core idle for much of its time, so the shorter, later runs go beside the first.
    # Not on a GPU, which they would have to share.
    with contextlib.ExitStack() as stack:
        logs = {driver: stack.enter_context(tempfile.TemporaryFile("w+")) for driver in later}
        beside = ThreadPoolExecutor(max_workers=1)
        stack.callback(beside.shutdown, cancel_futures=True)
        started = {} if chosen.real else {each: beside.submit(passes, each, logs[each]) for each in later}
        failed = [] if passes(first) else [first]
        for driver in later:
            if not (started[driver].result() if started else passes(driver)):
                failed.append(driver)
            logs[driver].seek(0)
            print(logs[driver].read(), end="", flush=True)
    if failed:
        session.error(
            f"Failed on {', '.join(failed)}. Rerun: ci/nox -s {session.name} -- --driver {failed[0]}"
        )


def add_toolkit_session(version: str) -> None:
    def run(session: nox.Session) -> None:
        toolkit_tests(session, version)

    drivers = ", ".join(PINS["toolkits"][version]["drivers"])
    run.__doc__ = f"The loader and the library with CUDA {version}, over simulated drivers {drivers}."
    nox.session(name=f"tests-cuda{version.replace('.', '')}")(run)


for each in PINS["toolkits"]:
    add_toolkit_session(each)
