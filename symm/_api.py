"""The public names that need torch. `symm` imports this when one of them is first used."""

from symm.memory.allocation import empty, is_symm_mem_tensor, record_stream
from symm.memory.handle import SymmetricMemory
from symm.memory.pads import get_signal_pad_size, set_signal_pad_size
from symm.memory.pools import get_backend, set_backend
from symm.memory.rendezvous import rendezvous
from symm.memory.status import Capabilities, capabilities, empty_cache, memory_stats, synchronize

__all__ = [
    "Capabilities",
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
