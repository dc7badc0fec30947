"""The pytest plugin: the `symm` mark, its options and its summary. Loads neither torch nor libcuda."""

import pickle
import pkgutil
import warnings
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pytest

from symm.errors import SymmError
from symm.testing import _marks, _ranks, _summary
from symm.testing._failures import RankError

if TYPE_CHECKING:
    from symm.shim import Machine

__all__: list[str] = []

_NOT_STARTED = (_summary.PROPERTY, _summary.NOT_RUN)
_REAL = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("symm", "tests that run in several ranks")
    group.addoption(
        "--symm-driver", metavar="DRIVER", help="driver for marks that name none, such as 535 or 12.2"
    )
    group.addoption("--symm-toolkit", metavar="X.Y", help="simulated runtime for marks that name none")
    group.addoption(
        "--symm-real", action="store_true", help="use this machine's GPU, and fail if there is none"
    )
    parser.addini("symm_preload", "modules that ranks import once, before they are forked", type="args")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"symm({', '.join(f'{key}=' for key in _marks.KEYS)}): run the test in every rank of a group",
    )
    chosen = {key: value for key in ("driver", "toolkit") if (value := config.getoption(f"symm_{key}"))}
    if chosen:
        from symm.shim import Machine

        try:
            Machine(**chosen)
        except ValueError as error:
            raise pytest.UsageError(str(error)) from None
    if config.getoption("symm_real"):
        found, reason = _marks.probe_gpu()
        if not found:
            raise pytest.UsageError(f"--symm-real needs a GPU. {reason}")


class _EachRank:
    def __repr__(self) -> str:
        return "<each rank's own>"

    def __reduce__(self) -> str:
        raise TypeError("fixtures run once, in pytest's process, so they cannot use `rank`")


@pytest.fixture(scope="session")  # hypothesis objects to function-scoped fixtures
def rank() -> object:
    """In a test with the `symm` mark, the rank that is running it."""
    return _EachRank()


def pytest_itemcollected(item: pytest.Item) -> None:
    if item.get_closest_marker("symm"):
        item.user_properties.append(_NOT_STARTED)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    """Label the test by the ranks that it calls, whether the mark, a fixture or the test started them."""

    def record(machine: "Machine | None") -> None:
        real = item.stash.get(_REAL, item.config.getoption("symm_real"))
        entry = (_summary.PROPERTY, _summary.label(machine, real))
        item.user_properties[:] = [each for each in item.user_properties if each not in (_NOT_STARTED, entry)]
        item.user_properties.append(entry)

    _ranks.observers.append(record)
    try:
        return (yield)
    finally:
        _ranks.observers.remove(record)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    if pyfuncitem.get_closest_marker("symm") is None:
        if isinstance(pyfuncitem.funcargs.get("rank"), _EachRank):
            pytest.fail("`rank` needs the test to be marked, as in @pytest.mark.symm(ranks=2)", pytrace=False)
        return None
    try:
        _launch(pyfuncitem)
    except (RankError, SymmError, TypeError, ValueError) as error:
        message = str(error)  # the launcher's own frames would only bury the ranks'
    else:
        return True
    pytest.fail(message, pytrace=False)


def pytest_terminal_summary(terminalreporter: Any) -> None:
    if lines := _summary.lines(terminalreporter.stats):
        terminalreporter.section("what the tests ran on")
        for line in lines:
            terminalreporter.line(line)


def _launch(item: pytest.Function) -> None:
    settings = _marks.merged(item)
    machine, item.stash[_REAL] = _marks.machine_for(settings, item.config)
    if item.stash[_REAL]:
        found, reason = _marks.probe_gpu()
        if not found:
            pytest.skip(f"needs a real GPU. {reason}")
    names = item._fixtureinfo.argnames
    arguments = {name: _sendable(item, name) for name in names if name != "rank"}
    filters = [each for each in warnings.filters if _pickles(each)]
    test = (
        item.obj if item.cls or _pickles(item.obj) else _ByName(f"{item.module.__name__}:{item.originalname}")
    )
    options = {key: settings[key] for key in _marks.LAUNCH_KEYS if key in settings}
    preload = item.config.getini("symm_preload")
    with _ranks.Ranks(settings["ranks"], machine=machine, preload=preload, **options) as ranks:
        if getattr(item.obj, "is_hypothesis_test", False):
            # First, since @given takes the profile that is loaded when the test's module is imported.
            ranks.call(_load_hypothesis_profile, _hypothesis_profile())
        ranks.call(_run_test, test, arguments, "rank" in names, filters)


def _hypothesis_profile() -> dict[str, object]:
    from hypothesis import settings

    names = (
        "max_examples",
        "deadline",
        "phases",
        "print_blob",
        "stateful_step_count",
        "suppress_health_check",
    )
    return {name: getattr(settings.default, name) for name in names}


def _load_hypothesis_profile(rank: int, profile: dict[str, Any]) -> None:
    from hypothesis import settings

    # Always derandomized, so that every rank draws the same examples.
    settings.register_profile("symm-rank", derandomize=True, database=None, **profile)
    settings.load_profile("symm-rank")


@dataclass(frozen=True)
class _ByName:
    """Unpickles as the test itself, where a decorator has left it without a name that pickle can follow."""

    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self.name,)


@dataclass(frozen=True)
class _Parameter:
    """A value that does not pickle, such as a lambda, by its place in the function's `parametrize` marks."""

    index: int


def _parameters(function: Callable[..., object]) -> list[object]:
    values: list[object] = []
    for mark in getattr(function, "pytestmark", ()):
        if mark.name == "parametrize":
            for case in mark.args[1] if len(mark.args) > 1 else mark.kwargs["argvalues"]:
                if isinstance(case, type(pytest.param())):
                    values += case.values
                else:
                    values += [case, *case] if isinstance(case, (tuple, list)) else [case]
    return values


def _pickles(value: object) -> bool:
    try:
        pickle.dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True


def _sendable(item: pytest.Function, name: str) -> object:
    value = item.funcargs[name]
    if _pickles(value):
        return value
    for index, parameter in enumerate(_parameters(item.obj)):
        if parameter is value:
            return _Parameter(index)
    raise TypeError(
        f"The argument {name!r} ({type(value).__name__}) does not pickle, so the ranks cannot have it. "
        "Fixtures run once, in pytest's process: make what a rank needs inside the test."
    )


def _run_test(
    rank: int, test: Callable[..., object], arguments: dict[str, object], takes_rank: bool, filters: list[Any]
) -> None:
    for name, value in arguments.items():
        if isinstance(value, _Parameter):
            arguments[name] = _parameters(test)[value.index]
    if takes_rank:
        arguments["rank"] = rank
    warnings.resetwarnings()
    warnings.filters.extend(filters)  # type: ignore[attr-defined]
    result = test(**arguments)
    if hasattr(result, "__await__") or hasattr(result, "__aiter__"):
        raise TypeError("A test with the symm mark cannot be async: its body did not run.")
