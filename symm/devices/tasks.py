"""A task is one piece of a collective: a barrier, then sources are combined into targets, then a barrier."""

import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from symm import _native
from symm._native import BARRIER_AFTER, BARRIER_BEFORE, CALL_BYTES, SPOILS_TARGETS
from symm.errors import BadValueError, SymmError

REDUCIBLE = {
    torch.float16: _native.DTYPE_HALF,
    torch.bfloat16: _native.DTYPE_BFLOAT,
    torch.float32: _native.DTYPE_FLOAT,
    torch.float64: _native.DTYPE_DOUBLE,
    torch.int32: _native.DTYPE_INT32,
    torch.int64: _native.DTYPE_INT64,
}
REDUCTIONS = {
    "sum": _native.REDUCE_SUM,
    "avg": _native.REDUCE_AVG,
    "min": _native.REDUCE_MIN,
    "max": _native.REDUCE_MAX,
}
SUMMABLE = (torch.float16, torch.bfloat16, torch.float32)  # through multicast
pack_address = struct.Struct("P").pack


class Copy(NamedTuple):
    target: int
    source: int
    nbytes: int  # in each row


@dataclass(slots=True)
class Task:
    call: str  # What the ranks must agree on, and what an error shows if they do not.
    flags: int = BARRIER_BEFORE | BARRIER_AFTER
    sources: Sequence[int] = ()
    targets: Sequence[int] = ()  # unless it has an `out`
    dtype: torch.dtype = torch.uint8  # which copies its one source
    op: str = "sum"
    columns: int = 0
    rows: int = 1
    source_pitch: int = 0  # in bytes
    target_pitch: int = 0
    multicast_source: int = 0
    multicast_target: int = 0
    result: tuple[int, int] = (0, 0)  # see `result_of`
    # Its kernel's, in profiles, traces and fault rules. One task of each collective is named after it.
    name: str = "barrier"
    out: int = 0  # the only target, and also the result
    sizes: Sequence[int] = ()  # see `copying`
    spoils_targets: bool = False  # whether those of its copies are results too

    def copying(self, copies: Sequence[Copy]) -> "Task":
        """The same task, with these copies for its work."""
        if not (copies := [each for each in copies if each.nbytes and self.rows]):
            return self
        targets, sources, sizes = zip(*copies, strict=True)
        return replace(self, sources=sources, targets=targets, sizes=sizes, columns=max(sizes))

    @property
    def code(self) -> int:
        return _native.DTYPE_BYTES if self.dtype is torch.uint8 else REDUCIBLE[self.dtype]

    def bucket(self, world: int) -> int:
        """Between hosts, a task combines more sources than its group has ranks."""
        return bucket(max(world, len(self.sources)))

    def pack(self, status: int, timeout_ms: int, rank: int, sync_words: Sequence[int], flags: int) -> bytes:
        flags |= SPOILS_TARGETS * self.spoils_targets
        return pack_address(self.out) + _native.pack_task(
            *(self.bucket(len(sync_words)), status, timeout_ms, rank, tuple(sync_words)),
            *(zlib.crc32(self.call.encode()), flags, self.code, REDUCTIONS[self.op]),
            tuple(self.sources),
            tuple(self.targets),
            tuple(self.sizes),
            *(self.rows, self.columns),
            *(self.source_pitch, self.target_pitch, self.multicast_source, self.multicast_target),
            *self.result,
        )

    def spans(self) -> list[tuple[int, int]]:
        """The (address, size) of all that it may touch."""

        def spans(starts: Sequence[int], pitch: int) -> list[tuple[int, int]]:
            widths = self.sizes or [self.columns * self.dtype.itemsize] * len(starts)
            return [
                (start, self.rows and width and (self.rows - 1) * pitch + width)
                for start, width in zip(starts, widths, strict=True)
            ]

        targets = [self.out] if self.out else self.targets
        return [*spans(self.sources, self.source_pitch), *spans(targets, self.target_pitch), self.result]


def share_of(offset: int, length: int, itemsize: int, rank: int, world: int) -> tuple[int, int]:
    """The first element and the length of a rank's share, cut at 128-byte boundaries."""
    unit = 128 // itemsize
    skew = offset % 128 // itemsize
    share = -(-(length + skew) // (unit * world)) * unit
    start, end = (min(max(edge * share - skew, 0), length) for edge in (rank, rank + 1))
    return start, end - start


def result_of(tensor: torch.Tensor) -> tuple[int, int]:
    """The bytes that a GPU fills with NaN if the task that is to make `tensor` fails."""
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return 0, 0
    # What lies between the elements of any other view is not the task's to write.
    whole = tensor.is_contiguous() or tensor.nbytes == tensor.untyped_storage().nbytes()
    return (tensor.data_ptr(), tensor.nbytes) if whole else (0, 0)


def abridged(call: str, room: int = CALL_BYTES) -> str:
    """At most that long, and still different for different calls. The text of a call is ASCII."""
    return call if len(call) <= room else f"{call[: room - 16]}... #{zlib.crc32(call.encode()):x}"


def refuse_mismatch(calls: list[str]) -> None:
    if len(set(calls)) > 1:
        listed = "; ".join(f"rank {rank} called {call}" for rank, call in enumerate(calls))
        raise SymmError(f"the ranks called different collectives, and nothing was written: {listed}")


def refuse_sizes(sender: int, receiver: int, sent: int, expected: int) -> None:
    if sent != expected:
        raise BadValueError(
            f"rank {sender} sends {sent} bytes to rank {receiver}, which expects {expected}. "
            "Nothing was written."
        )


def bucket(world: int) -> int:
    """Kernels are built for a few group sizes, since a small parameter launches sooner."""
    return 2 if world <= 2 else 8 if world <= 8 else 64
