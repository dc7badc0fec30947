"""The slow sessions that test the library with the lab, and the tests with planted bugs."""

import tomllib

import nox

from ci import environment
from ci.environment import PYTHON, ROOT


def _pytest(session: nox.Session, *arguments: str) -> None:
    pins = tomllib.loads((ROOT / "ci" / "toolkits.toml").read_text())
    environment.use_package(session)
    environment.use_toolkit(session, pins["default"], pins["toolkits"][pins["default"]]["wheels"])
    session.run(PYTHON, "-m", "pytest", "--verbose", *arguments, *session.posargs)


@nox.session
def sweep(session: nox.Session) -> None:
    """The library with each driver call failed, each rank killed at each, and each function hidden. Hours."""
    _pytest(session, "-rA", "tests/sweep/whole.py")


@nox.session
def mutants(session: nox.Session) -> None:
    """Plant each incident's bug in a copy of the library, and check that the tests catch it."""
    _pytest(session, "tests/mutants/hunt.py")
