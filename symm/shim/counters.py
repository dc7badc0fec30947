"""What a process under the stand-ins has called, and what it holds."""

import json
import os
from typing import NamedTuple

from symm.errors import SymmError


class Ledger(NamedTuple):
    """`calls` counts by function name, without `_v2`. `live` gives each kind's "count" and "bytes"."""

    calls: dict[str, int]
    live: dict[str, dict[str, int]]


def ledger() -> Ledger:
    """This process's ledger, since it started or was forked. Calls that a rule failed are counted."""
    import ctypes

    path = os.environ.get("SYMM_SHIM_ENGINE")
    if not path:
        raise SymmError(
            "this process has no ledger. Start it with `symm run`, or with a Machine's `run.env`."
        )
    write = ctypes.CDLL(path).symm_shim_ledger
    write.argtypes, write.restype = (ctypes.c_char_p, ctypes.c_size_t), ctypes.c_size_t
    buffer = ctypes.create_string_buffer(8192)
    while (length := write(buffer, len(buffer))) >= len(buffer):
        buffer = ctypes.create_string_buffer(2 * length)
    return Ledger(**json.loads(buffer.value))
