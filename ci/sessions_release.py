"""The session that installs the package in each way that a user can, and runs it outside the checkout."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import nox

from ci import environment
from matrix.data import ROOT

PYTHONS = ("3.11", "3.13")
HOME = environment.HOME / "release"
TORCH = f"torch=={environment.MATRIX.torch['cpu']}"
EXAMPLE = ROOT / "examples" / "outside_project"

# Nothing of the checkout, and no library that a developer's shell names, may stand in for the install.
_INHERITED = ("PYTHON", "PYTEST_", "SYMM_", "VIRTUAL_ENV")
_CHECK_ORIGIN = """
import sys, symm, symm._native
for module in symm, symm._native:
    assert module.__file__.startswith(sys.prefix), module.__file__
"""


def _output(*command: str | Path) -> str:
    """Empty if the command fails."""
    try:
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


def _find_python(session: nox.Session, version: str) -> str:
    name = f"python{version}"
    candidates = [shutil.which(name)]
    if shutil.which("pyenv"):  # Its shim is on PATH even for a version that is not selected, and then fails.
        candidates += reversed(_output("pyenv", "whence", "--path", name).splitlines())
    for candidate in filter(None, candidates):
        if found := _output(candidate, "-c", "import ensurepip, sys; print(sys.executable)"):
            return found
    session.error(f"There is no {name} with venv on PATH or in pyenv. Try `pyenv install {version}`.")


def _site(venv: Path) -> Path:
    return Path(_output(venv / "bin/python", "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"))


def _kept_venv(session: nox.Session, python: str, venv: Path, requirement: str) -> Path:
    if not _output(venv / "bin/python", "-m", "pip", "--version"):
        session.run(python, "-m", "venv", "--clear", str(venv))
    session.run(str(venv / "bin/python"), "-m", "pip", "install", "--no-compile", requirement, silent=True)
    return venv


def _build(session: nox.Session, python: str, folder: Path) -> dict[str, str]:
    """What to give pip, for each way to install. `build` makes the wheel from the sdist."""
    builder = _kept_venv(session, python, HOME / "build", "build>=1.2")
    session.run(str(builder / "bin/python"), "-m", "build", "--outdir", str(folder), str(ROOT), silent=True)
    (wheel,), (sdist,) = folder.glob("*-abi3-*.whl"), folder.glob("*.tar.gz")
    return {"wheel": str(wheel), "sdist": str(sdist), "git": f"git+{ROOT.as_uri()}"}


def _check(session: nox.Session, python: str, torch: Path, source: str, folder: Path) -> None:
    venv = folder / "venv"
    session.run(python, "-m", "venv", "--without-pip", str(venv))
    # torch can take gigabytes, so it and pip are borrowed. pip must find the rest from our metadata.
    (_site(venv) / "borrowed.pth").write_text(f"{_site(torch)}\n")
    python, symm = str(venv / "bin/python"), str(venv / "bin/symm")
    variables: dict[str, str | None] = {name: None for name in os.environ if name.startswith(_INHERITED)}
    variables["SYMM_CACHE_DIR"] = str(folder / "cache")
    with session.chdir(shutil.copytree(EXAMPLE, folder / "project")):
        session.run(python, "-m", "pip", "install", "--no-compile", source, env=variables, silent=True)
        session.run(python, "-c", _CHECK_ORIGIN, env=variables, log=False)
        session.run(symm, "doctor", env=variables, silent=True)
        session.run(symm, "repro", "--all", env=variables, silent=True)
        session.run(python, "-m", "pip", "install", "--no-compile", "pytest", env=variables, silent=True)
        session.run(python, "-m", "pytest", "--quiet", env=variables)


@nox.session
def release(session: nox.Session) -> None:
    """Install the wheel, the sdist and git's HEAD on each Python, and run doctor, repro and an example."""
    if unknown := set(session.posargs) - set(PYTHONS):
        session.error(f"Cannot check Python {', '.join(sorted(unknown))}. Choose from: {', '.join(PYTHONS)}")
    pythons = {version: _find_python(session, version) for version in session.posargs or PYTHONS}
    with tempfile.TemporaryDirectory(prefix="symm-release-") as scratch:
        # One wheel serves every Python.
        sources = _build(session, pythons[min(pythons)], Path(scratch, "dist"))
        for version, python in pythons.items():
            torch = _kept_venv(session, python, HOME / version / "torch", TORCH)
            for way, source in sources.items():
                _check(session, python, torch, source, folder := Path(scratch, f"{version}-{way}"))
                shutil.rmtree(folder)
                session.log(f"Python {version}, {way}: passed")
