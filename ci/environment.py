"""The one virtual environment that all nox sessions share, and the toolkits' folders beside it.

torch is too large to install once a session. Each step is redone only when its inputs change.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import sys
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

import nox

ROOT = Path(__file__).resolve().parent.parent
HOME = ROOT / ".nox"
VENV = HOME / "shared"
PYTHON = str(VENV / "bin" / "python")


@contextlib.contextmanager
def _stale(folder: Path, step: str, inputs: object) -> Iterator[bool]:
    """Whether a step must run. It is recorded as done only if the block ends well."""
    stamp = folder / f".{step}.stamp"
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()
    HOME.mkdir(exist_ok=True)
    with open(HOME / "install.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        stale = not stamp.exists() or stamp.read_text() != digest
        if stale:
            stamp.unlink(missing_ok=True)
        yield stale
        stamp.write_text(digest)


def _pip(session: nox.Session, *arguments: str) -> None:
    session.run(PYTHON, "-m", "pip", "install", *arguments, silent=True)


def use_tools(session: nox.Session) -> None:
    """Put the shared environment, with everything but the package, on the session's path."""
    session.env["PATH"] = f"{VENV / 'bin'}{os.pathsep}{os.environ['PATH']}"
    session.env["VIRTUAL_ENV"] = str(VENV)
    # Without bytecode, every rank of every test would compile the package again.
    session.env["PYTHONDONTWRITEBYTECODE"] = None
    with _stale(VENV, "venv", (sys.base_prefix, sys.version, VENV)) as stale:
        if stale:
            session.run(sys.executable, "-m", "venv", "--clear", str(VENV))
    metadata = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = [
        *metadata["build-system"]["requires"],
        *metadata["project"]["dependencies"],
        *metadata["project"]["optional-dependencies"]["test"],
    ]
    pins = ROOT / "ci" / "requirements.txt"
    with _stale(VENV, "requirements", (wanted, pins.read_text())) as stale:
        if stale:
            _pip(session, "--requirement", str(pins), *wanted)


def use_package(session: nox.Session) -> None:
    """`use_tools`, and an editable install: Python runs from the tree, the extension from the build."""
    use_tools(session)
    built_from = [ROOT / "pyproject.toml", ROOT / "CMakeLists.txt", *sorted(ROOT.glob("symm/native/*.[ch]"))]
    # The install also holds a list of the modules.
    inputs = ([path.read_bytes() for path in built_from], sorted(ROOT.glob("symm/**/*.py")))
    with _stale(VENV, "package", inputs) as stale:
        if stale:
            _pip(session, "--no-build-isolation", "--no-deps", "--editable", str(ROOT))
            # An extension that someone built by hand inside the tree must not be the one under test.
            check = f"import symm._native as n; assert n.__file__.startswith({str(VENV)!r}), n.__file__"
            session.run(PYTHON, "-c", check, log=False)


def use_toolkit(session: nox.Session, version: str, wheels: Sequence[str]) -> None:
    """Install a toolkit's wheels in a folder of their own, and point the library and the tests at it."""
    folder = HOME / "toolkits" / version
    with _stale(folder, "wheels", wheels) as stale:
        if stale:
            shutil.rmtree(folder, ignore_errors=True)
            _pip(session, "--no-deps", "--target", str(folder), *wheels)
    (nvrtc,) = folder.glob(f"nvidia/*/lib/libnvrtc.so.{version.partition('.')[0]}")
    session.env["SYMM_LIBNVRTC"] = str(nvrtc)
    session.env["SYMM_TEST_TOOLKIT_DIR"] = str(folder)
