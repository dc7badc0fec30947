"""From a test's `symm` marks and the run's options to the arguments of a launch."""

import difflib
import functools
import subprocess
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from symm.shim import Machine

_MACHINE_KEYS = ("driver", "toolkit", "gpus", "hide", "fail", "plan", "settings", "trace")
LAUNCH_KEYS = ("env", "timeout", "may_die", "full_exit", "allow_unfired")
KEYS = ("ranks", *_MACHINE_KEYS, "real", "shim", *LAUNCH_KEYS)

_PROBE = """
import ctypes, sys, symm.driver, symm.errors
try:
    driver, device, name = symm.driver.load(), ctypes.c_int(), ctypes.create_string_buffer(256)
    driver.cuDeviceGet(ctypes.byref(device), 0)
    driver.cuDeviceGetName(name, len(name), device)
except (symm.errors.DriverError, ValueError) as error:
    sys.exit(str(error))
if driver.simulated:
    sys.exit(f"{driver.path} is a simulated driver.")
print(f"{name.value.decode()}, CUDA {symm.driver.abi.version_name(driver.version)} driver")
"""


@functools.cache
def probe_gpu() -> tuple[bool, str]:
    """Whether there is a real GPU, and its name or why not. Asked in a child: pytest loads no libcuda."""
    program = f"import sys; sys.path[:] = {[str(entry) for entry in sys.path]!r}\n{_PROBE}"
    try:
        result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    except subprocess.TimeoutExpired:
        return False, "The driver did not answer in 120 s."
    found = result.returncode == 0
    return found, (result.stdout if found else result.stderr).strip()


def merged(item: pytest.Item) -> dict[str, Any]:
    """All of the test's `symm` marks as one. The closest wins, but lists and tables add up."""
    # pytest lists a parameter's marks after the function's own, though they are closer.
    callspec = getattr(item, "callspec", None)
    of_parameters = {id(mark) for mark in callspec.marks} if callspec else set()
    marks = sorted(item.iter_markers("symm"), key=lambda mark: id(mark) not in of_parameters)
    settings: dict[str, Any] = {}
    for mark in reversed(marks):
        if mark.args:
            raise TypeError(f"the symm mark takes only keywords, as in symm(ranks=2); got {mark.args!r}")
        for key, value in mark.kwargs.items():
            if key not in KEYS:
                hint = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(key, KEYS, 1))
                raise TypeError(f"the symm mark has no keyword {key!r}.{hint} It takes: {', '.join(KEYS)}.")
            if key in ("hide", "fail"):
                if isinstance(value, str):
                    raise TypeError(f"the symm mark's {key} is a list; did you mean [{value!r}]?")
                value = list(dict.fromkeys([*value, *settings.get(key, ())]))
            elif key in ("env", "settings"):
                if not isinstance(value, Mapping):
                    raise TypeError(f"the symm mark's {key} is a dict, as in {{NAME: VALUE}}; got {value!r}")
                value = {**settings.get(key, {}), **value}
            settings[key] = value
    return {"ranks": 2} | settings


def machine_for(settings: Mapping[str, Any], config: pytest.Config) -> tuple["Machine | None", bool]:
    """The stand-in that the test runs over (None for the machine as it is), and whether it needs a GPU."""
    chosen = {key: settings[key] for key in _MACHINE_KEYS if settings.get(key) not in (None, [], {})}
    if not settings.get("shim", True):
        if chosen:
            raise ValueError(f"the symm mark has shim=False, so {', '.join(chosen)} would do nothing")
        return None, bool(settings.get("real"))

    from symm.shim import Machine, Plan

    plan = chosen.get("plan", Plan())
    if not isinstance(plan, Plan):
        plan = Plan.from_mapping(plan) if isinstance(plan, Mapping) else Plan.load(plan)
    plan += Plan.from_mapping({"machine": chosen.get("settings", {})})

    real = settings.get("real")
    if real is None:
        # A test that describes its hardware stays simulated under --symm-real.
        describes_hardware = (
            chosen.keys() & {"driver", "toolkit", "gpus"}
            or plan.settings
            or any(name.startswith("SYMM_SIM_") for name in settings.get("env", ()))
        )
        real = plan.get("real") == "1" or (config.getoption("symm_real") and not describes_hardware)
    defaults = {"driver": config.getoption("symm_driver")}
    if not real:
        defaults |= {"toolkit": config.getoption("symm_toolkit"), "gpus": settings["ranks"]}
    chosen = {key: value for key, value in defaults.items() if value and plan.get(key) is None} | chosen
    if real and not chosen:
        return None, True
    machine = Machine(real=bool(real), **chosen)
    return machine, machine.real
