"""Staging for the calls that take a list of parts: one tensor with a row for each rank."""

from collections.abc import Sequence

import torch
from torch import Tensor

from symm._torch import foreach_copy

Slices = Sequence[Tensor | None]  # one for each rank, flat and contiguous

# torch's fused copy lacks some dtypes, and takes narrow floats through float32, which changes a NaN's bits.
_COPIED_EXACTLY = {torch.float32, torch.float64, torch.complex128, torch.uint8, torch.int32, torch.int64}
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def fill_rows(rows: Tensor, parts: Slices, start: int, width: int) -> Tensor:
    """Give each part's row as many as it has of `width` elements from `start`."""
    _copy(rows, parts, start, width, True)
    return rows


def empty_rows(rows: Tensor, parts: Slices, start: int, width: int) -> None:
    _copy(rows, parts, start, width, False)


def _copy(rows: Tensor, parts: Slices, start: int, width: int, fills: bool) -> None:
    """On a GPU, in one kernel."""
    if not width:
        return
    bits = None if rows.dtype in _COPIED_EXACTLY else _BITS[rows.itemsize]
    rows = rows if bits is None else rows.view(bits)
    places, pieces = [], []
    for row, part in zip((rows[:width],) if len(parts) == 1 else rows.chunk(len(parts)), parts, strict=True):
        if part is not None and (left := part.numel() - start) > 0:
            piece = part[start : start + width] if start or left > width else part
            pieces.append(piece if bits is None else piece.view(bits))
            places.append(row[:left] if left < width else row)
    targets, sources = (places, pieces) if fills else (pieces, places)
    if len(targets) == 1:
        targets[0].copy_(sources[0])
    elif targets:
        foreach_copy(targets, sources)
