"""Prints, as JSON, what the loader's routes and libcudart's own calls give with $SYMM_LIBCUDART."""

import ctypes
import json
import os
import re
from ctypes import byref, c_int, c_uint, c_uint64, c_void_p

import symm.driver
from symm.driver.table import TABLE
from symm.errors import DriverError

SUFFIXES = [version + stream for version in ("", "_v2", "_v3", "_v4") for stream in ("", "_ptsz", "_ptds")]
NAMES = ["cuStreamWriteValue32", "cuCtxCreate", "cuCtxSynchronize", "cuMulticastCreate", "cuNoSuchFunction"]
VERSIONS = [8000, 11070, 12000, 12050, 13000, 99000]
UNTOUCHED = 77


def export_at(address, name):
    libcuda = ctypes.CDLL("libcuda.so.1")
    for symbol in (name + suffix for suffix in SUFFIXES):
        if hasattr(libcuda, symbol) and ctypes.cast(libcuda[symbol], c_void_p).value == address:
            return symbol
    return {None: "null", UNTOUCHED: "untouched"}.get(address, "not an export")


def through_route(route):
    os.environ["SYMM_DRIVER_ROUTE"] = route
    symm.driver.reset()
    try:
        driver = symm.driver.load()
    except DriverError as error:
        return {"refused": re.sub(r"(?<= )/[^ ]+", "PATH", str(error))}
    driver.cuDeviceGetCount(byref(count := c_int()))
    found = {name: export_at(driver.address(name) or None, name) for name in TABLE}
    others = {name: symbol for name, symbol in found.items() if symbol != TABLE[name].symbol}
    return {"route": driver.route, "finds a GPU": count.value > 0, "not the declared export": others}


def ask(function, name, *version, flags):
    found, status = c_void_p(UNTOUCHED), c_int(UNTOUCHED)
    result = function(name.encode(), byref(found), *map(c_uint, version), c_uint64(flags), byref(status))
    shown = "untouched" if status.value == UNTOUCHED else status.value
    return f"result {result}, status {shown}, {export_at(found.value, name)}"


def answers():
    found = {route: through_route(route) for route in symm.driver.ROUTES}
    runtime = ctypes.CDLL(os.environ["SYMM_LIBCUDART"])
    for name in NAMES:
        for flags in (0, 1, 2):
            found[f"{name}, flags {flags}"] = ask(runtime.cudaGetDriverEntryPoint, name, flags=flags)
        for version in VERSIONS if hasattr(runtime, "cudaGetDriverEntryPointByVersion") else ():
            found[f"{name} at {version}"] = ask(
                runtime.cudaGetDriverEntryPointByVersion, name, version, flags=1
            )
    return found


if __name__ == "__main__":
    print(json.dumps(answers()))
