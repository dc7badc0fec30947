"""The two steps from which the backend makes a collective that is no single plan: the ranks compare their
calls on the CPU, and then exchange parts of any size."""

import functools
import itertools
import struct
from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from symm.devices.base import MIB
from symm.devices.tasks import abridged, refuse_mismatch, refuse_sizes
from symm.integration.process_group.rows import Slices, empty_rows, fill_rows
from symm.ops.direct import run_all_gather, run_all_to_all

STAGED = True  # One rank's tensor may be symmetric where another's is not.
PIECE_BYTES, GPU_PIECE_BYTES = 4 * MIB, 64 * MIB
_CALL_BYTES = 128


def capturing(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def piece_bytes(model: Tensor) -> int:
    """The most that a call stages at a time."""
    return PIECE_BYTES if model.is_cpu else GPU_PIECE_BYTES


class Exchange:
    def __init__(self, group: dist.ProcessGroup) -> None:
        self.group, self._size = group, group.size()
        width = _row(self._size).size
        self._sent, self._arrived = bytearray(width), bytearray(width * self._size)
        with torch.inference_mode(False):
            self._rows = [torch.frombuffer(each, dtype=torch.uint8) for each in (self._arrived, self._sent)]

    def compare(self, call: str, numbers: Sequence[int] = ()) -> list[tuple[int, ...]]:
        """Every rank's `numbers`. All raise unless they are in the same call."""
        return _numbers(self._gather(_packed(self._size, call, *numbers)), self._size)

    def row(self, call: str, sizes: Sequence[int], in_one_tensor: bool = True) -> bytes:
        """`sizes` are the bytes for each rank, then from each."""
        return _packed(self._size, call, *sizes, in_one_tensor)

    def sizes(self, row: bytes) -> tuple[int, bool]:
        """The largest in any rank's `row`, and if every rank has equal shares of one tensor.

        All raise unless the rows fit together.
        """
        return _extremes(self._gather(row), self._size)

    def announce(self, call: str, model: Tensor, lengths: Sequence[int]) -> None:
        """All raise unless they are in the same call with the same lengths. A capture does without."""
        if not capturing(model):
            call = _describe(call, model.dtype, model.is_cuda)
            gathered = self._gather(mine := _packed(self._size, call, *lengths))
            if gathered != mine * self._size:
                rows = _numbers(gathered, self._size)
                refuse_mismatch([f"{call} with lengths {list(row[: len(lengths)])}" for row in rows])

    def agree(self, call: str, arriving: Slices, leaving: Slices, model: Tensor) -> tuple[int, bool]:
        """As `sizes`, for parts."""
        sizes = [0 if part is None else part.nbytes for part in (*leaving, *arriving)]
        return self.sizes(self.row(_describe(call, model.dtype, model.is_cuda), sizes))

    def move(self, arriving: Slices, leaving: Slices, model: Tensor, longest: int) -> None:
        """`longest` is the most bytes in any rank's part."""
        length, step = longest // model.itemsize, piece_bytes(model) // model.itemsize // self._size
        for start in range(0, length, step):
            width = min(step, length - start)
            rows = model.new_empty(self._size * width)
            if model.is_cuda and any(part is None or part.numel() < start + width for part in leaving):
                rows.zero_()  # A kernel reads the padding too, and `symm check` reports unwritten memory.
            fill_rows(rows, leaving, start, width)
            arrived = run_all_to_all(torch.empty_like(rows), rows, self.group, STAGED)
            empty_rows(arrived, arriving, start, width)

    def _gather(self, row: bytes) -> bytes:
        self._sent[:] = row
        run_all_gather(self._rows[0], self._rows[1], self.group, STAGED)
        return bytes(self._arrived)


def _row(ranks: int) -> struct.Struct:
    return struct.Struct(f"{_CALL_BYTES}s{2 * ranks + 1}q")


@functools.lru_cache(256)
def _packed(ranks: int, call: str, *numbers: int) -> bytes:
    return _row(ranks).pack(
        abridged(call, _CALL_BYTES).encode(), *numbers, *[0] * (2 * ranks + 1 - len(numbers))
    )


@functools.cache
def _describe(call: str, dtype: torch.dtype, on_gpu: bool) -> str:
    return f"{call} of {str(dtype).removeprefix('torch.')} on {'a GPU' if on_gpu else 'the CPU'}"


@functools.lru_cache(64)
def _numbers(gathered: bytes, ranks: int) -> list[tuple[int, ...]]:
    rows = list(_row(ranks).iter_unpack(gathered))
    refuse_mismatch([row[0].rstrip(b"\0").decode(errors="replace") for row in rows])
    return [row[1:] for row in rows]


@functools.lru_cache(64)
def _extremes(gathered: bytes, ranks: int) -> tuple[int, bool]:
    rows = _numbers(gathered, ranks)
    sent = [row[:ranks] for row in rows]
    for sender, receiver in itertools.product(range(ranks), repeat=2):
        refuse_sizes(sender, receiver, sent[sender][receiver], rows[receiver][ranks + sender])
    longest = max(map(max, sent))
    return longest, longest == min(map(min, sent)) and all(row[-1] for row in rows)
