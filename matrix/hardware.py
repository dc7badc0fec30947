"""This machine's GPUs, asked of the driver itself: what a cell must do cannot come from the library."""

import ctypes
import json
import os
import subprocess
import sys
from dataclasses import dataclass

from matrix.data import ROOT
from matrix.errors import SetupError


@dataclass(frozen=True)
class Hardware:
    name: str
    gpus: int
    cuda: str


def probe() -> Hardware:
    """In a child, which a broken driver may crash or hang."""
    try:
        done = subprocess.run(
            [sys.executable, "-m", __name__], cwd=ROOT, capture_output=True, text=True, timeout=120
        )
    except subprocess.TimeoutExpired:
        raise SetupError("--real needs a GPU, and the driver did not answer in 120 s.") from None
    if done.returncode:
        reason = done.stderr.strip() or f"the probe ended with status {done.returncode}"
        raise SetupError(f"--real needs a GPU: {reason}. Leave out --real to simulate one.")
    return Hardware(*json.loads(done.stdout))


def _ask() -> tuple[str, int, str]:
    try:
        libcuda = ctypes.CDLL(os.environ.get("SYMM_LIBCUDA") or "libcuda.so.1")
    except OSError as error:
        sys.exit(str(error))
    if hasattr(libcuda, "symm_simulated_driver"):
        sys.exit("this driver is a simulated one")
    version, count, device = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name = ctypes.create_string_buffer(256)

    def call(function: str, *arguments: object) -> None:
        if code := libcuda[function](*arguments):
            sys.exit(f"{function} returned {code}")

    call("cuInit", 0)
    call("cuDriverGetVersion", ctypes.byref(version))
    call("cuDeviceGetCount", ctypes.byref(count))
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDeviceGetName", name, len(name), device)
    return name.value.decode(), count.value, f"{version.value // 1000}.{version.value % 1000 // 10}"


if __name__ == "__main__":
    print(json.dumps(_ask()))
