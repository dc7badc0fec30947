"""Tells Dynamo which of our functions it may trace, without importing it or slowing an eager call."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from symm.dropin import views
from symm.dropin.tracing import ADVICE
from symm.ops.registration import skip_frames


def all_reduce(tensor: Tensor, group: Any, op: str = "sum") -> Tensor:
    with torch.no_grad():
        torch.ops.symm._all_reduce(tensor, _name(group), op)
    return tensor


def all_gather(output: Tensor, input: Tensor, group: Any) -> Tensor:
    with torch.no_grad():
        torch.ops.symm._all_gather(output, input, _name(group))
    return output


def reduce_scatter(output: Tensor, input: Tensor, group: Any, op: str = "sum") -> Tensor:
    with torch.no_grad():
        torch.ops.symm._reduce_scatter(output, input, _name(group), op)
    return output


def broadcast(tensor: Tensor, group: Any, root: int = 0) -> Tensor:
    with torch.no_grad():
        torch.ops.symm._broadcast(tensor, _name(group), root)
    return tensor


def all_to_all(output: Tensor, input: Tensor, group: Any) -> Tensor:
    with torch.no_grad():
        torch.ops.symm._all_to_all(output, input, _name(group))
    return output


def all_to_all_nd(input: Tensor, out: Tensor, scatter_dim: int, gather_dim: int, *, group: Any) -> None:
    torch.ops.symm.all_to_all_nd(input, out, scatter_dim, gather_dim, _name(group))


def reduce_scatter_offset(
    input: Tensor,
    out: list[Tensor],
    group: Any,
    *,
    dim: int,
    offsets: list[int] | None = None,
    dst_ranks: list[int] | None = None,
    red_op: str = "sum",
) -> None:
    torch.ops.symm.reduce_scatter_offset(input, out, _name(group), dim, offsets, dst_ranks, red_op)


def _name(group: Any) -> Any:
    return group if isinstance(group, str) else group.group_name


_TRACED_AS = {
    twin.__name__: twin
    for twin in (
        all_reduce,
        all_gather,
        reduce_scatter,
        broadcast,
        all_to_all,
        all_to_all_nd,
        reduce_scatter_offset,
    )
}
_PLAIN_TORCH = ("make_contiguous_for_perm", "restride_")


def prepare(api: Mapping[str, Any]) -> None:
    views.refuse_in_graphs()
    for name, value in api.items():
        if inspect.isfunction(value) and not name.startswith(_PLAIN_TORCH):
            if name in _TRACED_AS:
                skip_frames(value)
                vars(value)["_torchdynamo_inline"] = _TRACED_AS[name]
            else:
                keep_eager(value, f"symm.{name}")
    handle = api["SymmetricMemory"]
    for name, method in inspect.getmembers(handle, inspect.isfunction):
        if not name.startswith("__"):
            keep_eager(method, "using a handle" if name.startswith("_") else f"handle.{name}")


def keep_eager(function: Callable[..., Any], what: str) -> None:
    """What `torch.compiler.disable` does, less its wrapper."""
    skip_frames(function)
    vars(function).update(
        _torchdynamo_disable=True,
        _torchdynamo_disable_msg=f"{what} cannot be part of a compiled graph. {ADVICE}",
    )
