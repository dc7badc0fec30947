"""The four ways to get a driver function's address. Each gives the declared prototype or nothing."""

import ctypes
import functools
import os
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_uint, c_uint64, c_void_p

from symm.driver import abi, libraries
from symm.driver.table import NEWEST_CHECKED_VERSION, Row
from symm.errors import DriverError

PROC_ADDRESS = "cuGetProcAddress"
RUNTIME_BY_VERSION = "cudaGetDriverEntryPointByVersion"
RUNTIME = "cudaGetDriverEntryPoint"
DLSYM = "dlsym"
ROUTES = (PROC_ADDRESS, RUNTIME_BY_VERSION, RUNTIME, DLSYM)

# The runtime's cudaEnableLegacyStream has the same value. Stream 0 then means what it means to torch.
_FLAGS = abi.CU_GET_PROC_ADDRESS_LEGACY_STREAM


class _NoAnswer(Exception):
    """A route could not ask the driver, which is not the driver saying that it lacks the function."""


def chosen_routes() -> tuple[str, ...]:
    """All routes in order, or the one that SYMM_DRIVER_ROUTE forces."""
    forced = os.environ.get("SYMM_DRIVER_ROUTE", "").strip()
    if not forced:
        return ROUTES
    for route in ROUTES:
        if route.lower() == forced.lower():
            return (route,)
    raise ValueError(
        f"SYMM_DRIVER_ROUTE={forced!r} is not a route. Unset it, or use one of: {', '.join(ROUTES)}."
    )


class Resolver:
    def __init__(self, libcuda: ctypes.CDLL, driver_version: int, routes: tuple[str, ...]) -> None:
        self._libcuda = libcuda
        self._driver_version = driver_version
        self._routes = routes
        self._ask: dict[str, Callable[[Row], int | None]] = {
            PROC_ADDRESS: self._proc_address,
            RUNTIME_BY_VERSION: self._runtime_by_version,
            RUNTIME: self._runtime,
            DLSYM: self._dlsym,
        }

    def resolve(self, row: Row) -> tuple[int, str | None, str | None]:
        """The address and the route that found it, or 0 and the reason why none did."""
        if row.version > self._driver_version:
            # Never asked: from 13.0 on, a look-up above the driver's version is an error.
            have, need = abi.version_name(self._driver_version), abi.version_name(row.version)
            return 0, None, f"it needs a CUDA {need} driver and this one is {have}"
        reasons = []
        denied = False
        for route in self._routes:
            # The runtime would only put the same question to the same driver, and loading it is not free.
            # The exact export is safe to try after any answer, since its name fixes its prototype.
            if denied and route != DLSYM:
                continue
            try:
                address = self._ask[route](row)
            except _NoAnswer as reason:
                reasons.append(f"{route}: {reason}")
                continue
            if address:
                return address, route, None
            denied = True
            reasons.append(f"{route}: not found")
        return 0, None, "; ".join(reasons)

    def _proc_address(self, row: Row) -> int | None:
        found = c_void_p()
        common = (c_char_p, c_void_p, c_int, c_uint64)
        arguments = (row.name.encode(), byref(found), row.version, _FLAGS)
        if function := libraries.export(self._libcuda, "cuGetProcAddress_v2", *common, c_void_p):
            code = function(*arguments, byref(c_int()))
        elif function := libraries.export(self._libcuda, "cuGetProcAddress", *common):
            code = function(*arguments)
        else:
            raise _NoAnswer("the driver does not export it")
        if code not in (abi.CUDA_SUCCESS, abi.CUDA_ERROR_NOT_FOUND):
            raise _NoAnswer(f"returned {abi.error_name(code)} ({code})")
        return found.value

    def _runtime_by_version(self, row: Row) -> int | None:
        return self._ask_runtime(RUNTIME_BY_VERSION, row, c_uint(row.version))

    def _runtime(self, row: Row) -> int | None:
        # This call resolves at the runtime's own version, whatever prototype that implies.
        version = c_int()
        self._call_runtime("cudaRuntimeGetVersion", byref(version))
        if not row.version <= version.value < (row.superseded or NEWEST_CHECKED_VERSION + 1):
            raise _NoAnswer(
                f"libcudart {abi.version_name(version.value)} is not known to give the prototype of "
                f"CUDA {abi.version_name(row.version)}"
            )
        return self._ask_runtime(RUNTIME, row)

    def _dlsym(self, row: Row) -> int | None:
        function = libraries.export(self._libcuda, row.symbol)
        return ctypes.cast(function, c_void_p).value if function else None

    def _ask_runtime(self, symbol: str, row: Row, *version: c_uint) -> int | None:
        found = c_void_p()
        self._call_runtime(
            symbol, row.name.encode(), byref(found), *version, c_uint64(_FLAGS), byref(c_int())
        )
        return found.value

    def _call_runtime(self, symbol: str, *arguments: object) -> None:
        if isinstance(self._libcudart, str):
            raise _NoAnswer(self._libcudart)
        function = getattr(self._libcudart, symbol, None)
        if function is None:
            raise _NoAnswer(f"{libraries.path_of(self._libcudart)} does not export {symbol}")
        if code := function(*arguments):
            raise _NoAnswer(f"{libraries.path_of(self._libcudart)} returned error {code}")

    @functools.cached_property
    def _libcudart(self) -> ctypes.CDLL | str:
        """The runtime, or why there is none."""
        try:
            library = libraries.open_override("SYMM_LIBCUDART") or libraries.find("cudart")
        except DriverError as error:
            return str(error).rstrip(".")
        return library or "no libcudart was found (SYMM_LIBCUDART can name one)"
