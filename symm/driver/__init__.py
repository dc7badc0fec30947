"""The CUDA driver API through ctypes: one table of entry points, resolved once. Imports no torch."""

from symm.driver import abi, nvrtc
from symm.driver.loader import Driver, EntryPoint, load
from symm.driver.routes import ROUTES

__all__ = ["ROUTES", "Driver", "EntryPoint", "abi", "load", "nvrtc", "reset"]


def reset() -> None:
    """Forget the loaded driver and NVRTC, so that the next use reads the environment again. For tests.

    Libraries stay mapped: unloading a driver is never safe.
    """
    load.cache_clear()
    nvrtc.load.cache_clear()
