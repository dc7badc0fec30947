"""Checks on the tensors that an op is given. All of them run before any rank is met."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from symm._native import Lease
from symm.backends.base import Device
from symm.memory import checks, pools, tensors
from symm.memory.blocks import Binding

REDUCIBLE = (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32, torch.int64)
REDUCTIONS = ("sum", "avg", "min", "max")


class Operand(NamedTuple):
    """A symmetric tensor that has met its group."""

    tensor: Tensor
    lease: Lease
    binding: Binding
    offset: int  # in bytes, from the start of its allocation

    @property
    def label(self) -> str:
        """The same on all ranks if they passed the same part of the same allocation."""
        return f"{describe(self.tensor)} at byte {self.offset} of allocation {self.binding.cells[0]}"

    def addresses(self, start: int = 0) -> list[int]:
        return [base + self.offset + start for base in self.binding.buffers]

    def multicast(self, start: int = 0) -> int:
        return self.binding.multicast and self.binding.multicast + self.offset + start

    def on(self, rank: int) -> Tensor:
        """The same view of that rank's tensor."""
        tensor, device = self.tensor, self.lease.block.pool.device
        address = self.binding.buffers[rank] + self.offset
        if tensor.is_contiguous():
            return tensors.wrap(device, address, tuple(tensor.shape), tensor.dtype, self.lease, False)
        flat = tensors.wrap(device, address, (extent(tensor),), tensor.dtype, self.lease, False)
        return flat.as_strided(tensor.shape, tensor.stride())


def offset_in(lease: Lease, tensor: Tensor) -> int:
    start = tensor.untyped_storage().data_ptr() + int(tensor.storage_offset()) * tensor.element_size()
    return int(start - lease.block.address)


def describe(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def extent(tensor: Tensor) -> int:
    """How many elements lie from its first to its last."""
    if not tensor.numel():
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def device_of(tensor: Tensor) -> Device:
    lease = tensors.any_lease(tensor)
    return pools.get(tensor.device).device if lease is None else lease.block.pool.device


def symmetric(name: str, tensor: Tensor) -> Lease:
    lease = tensors.own_lease(checks.tensor(name, tensor))
    if lease is None:
        raise ValueError(f"{name}: {tensors.foreign(tensor)}")
    return lease


def contiguous(name: str, tensor: Tensor) -> Tensor:
    if not tensor.is_contiguous():
        raise ValueError(
            f"{name} must be contiguous; it has shape {tuple(tensor.shape)}, strides {tensor.stride()}"
        )
    return tensor


def reduction(op: object, dtype: torch.dtype) -> int:
    if op not in REDUCTIONS:
        raise ValueError(f"the reduction cannot be {op!r}. Choose from: {', '.join(REDUCTIONS)}")
    if dtype not in REDUCIBLE:
        raise ValueError(f"{dtype} cannot be reduced. Choose from: {', '.join(map(str, REDUCIBLE))}")
    return REDUCTIONS.index(op)


def alike(name: str, tensor: Tensor, model: Tensor, shape: Sequence[int] | int | None = None) -> Tensor:
    """`tensor` must have the dtype and device of `model`, and that shape or number of elements."""
    checks.tensor(name, tensor)
    if tensor.dtype != model.dtype or tensor.device != model.device:
        raise ValueError(
            f"{name} must be {model.dtype} on {model.device}, not {tensor.dtype} on {tensor.device}"
        )
    if isinstance(shape, int):
        if tensor.numel() != shape:
            raise ValueError(f"{name} must have {shape} elements, not {tensor.numel()} {tuple(tensor.shape)}")
    elif shape is not None and tensor.shape != tuple(shape):
        raise ValueError(f"{name} must have shape {tuple(shape)}, not {tuple(tensor.shape)}")
    return tensor


def overlap(one: Tensor, other: Tensor) -> bool:
    start, other_start = one.data_ptr(), other.data_ptr()
    size = one.nbytes if one.is_contiguous() else extent(one) * one.element_size()
    other_size = other.nbytes if other.is_contiguous() else extent(other) * other.element_size()
    return start < other_start + other_size and other_start < start + size


def output(name: str, tensor: Tensor, source: Tensor, shape: Sequence[int] | int | None) -> Tensor:
    """A contiguous result that leaves `source` alone while the peers read it."""
    contiguous(name, alike(name, tensor, source, shape))
    if overlap(tensor, source):
        raise ValueError(f"{name} overlaps the input, which the peers are reading. Pass separate memory.")
    return tensor


def share(name: str, length: int, world: int) -> int:
    if length % world:
        raise ValueError(f"{name} is {length}, which the group's {world} ranks cannot share equally")
    return length // world


def dimension(name: str, dim: int, tensor: Tensor) -> int:
    if not tensor.dim():
        raise ValueError(f"{name} needs a tensor with at least one dimension")
    return checks.integer(name, dim, -tensor.dim(), tensor.dim() - 1) % tensor.dim()
