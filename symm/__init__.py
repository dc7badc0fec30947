"""Symmetric memory for PyTorch. Names load on first use, so importing this loads neither torch nor CUDA."""

import importlib
from typing import TYPE_CHECKING, Any

from symm import _torch_hook
from symm.errors import (
    BrokenGroupError,
    DriverError,
    FallbackWarning,
    OutOfMemoryError,
    RendezvousError,
    SymmError,
)

if TYPE_CHECKING:
    from symm._api import *  # noqa: F403

__all__ = [  # noqa: F405
    "BrokenGroupError",
    "Capabilities",
    "DriverError",
    "FallbackWarning",
    "OutOfMemoryError",
    "RendezvousError",
    "SymmError",
    "SymmetricMemory",
    "capabilities",
    "empty",
    "empty_cache",
    "get_backend",
    "get_signal_pad_size",
    "is_symm_mem_tensor",
    "memory_stats",
    "record_stream",
    "rendezvous",
    "set_backend",
    "set_signal_pad_size",
    "synchronize",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'symm' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module("symm._api"), name)
        return value


def __dir__() -> list[str]:
    return sorted(__all__)


_torch_hook.import_with_torch("symm.ops")
