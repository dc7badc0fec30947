"""Smoothing over a ring of cells that is split between the ranks."""

import ctypes

import torch
import torch.distributed as dist

import symm


class MulticastProperties(ctypes.Structure):
    _fields_ = (
        ("devices", ctypes.c_uint),
        ("size", ctypes.c_size_t),
        ("handle_types", ctypes.c_uint64),
        ("flags", ctypes.c_uint64),
    )


def multicast_page(devices: int) -> int | None:
    """The smallest multicast object for that many GPUs, in bytes, or None if there can be none."""
    cuda = ctypes.CDLL("libcuda.so.1")
    if code := cuda.cuInit(0):
        raise RuntimeError(f"cuInit returned {code}")
    if not hasattr(cuda, "cuMulticastGetGranularity"):  # new in CUDA 12.1
        return None
    size, properties = ctypes.c_size_t(), MulticastProperties(devices)
    failed = cuda.cuMulticastGetGranularity(ctypes.byref(size), ctypes.byref(properties), 0)
    return None if failed else size.value


def smooth(cells: list[float]) -> list[float]:
    """The mean of each of this rank's cells and its two neighbours. Every rank has as many cells."""
    count, rank, ranks = len(cells), dist.get_rank(), dist.get_world_size()
    mine = symm.empty(count, device="cuda").copy_(torch.tensor(cells))
    handle = symm.rendezvous(mine, dist.group.WORLD)
    handle.barrier()
    left = handle.get_buffer((rank - 1) % ranks, (1,), mine.dtype, storage_offset=count - 1)
    right = handle.get_buffer((rank + 1) % ranks, (1,), mine.dtype)
    return torch.cat([left, mine, right]).unfold(0, 3, 1).mean(1).tolist()
