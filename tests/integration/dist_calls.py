"""One call of torch.distributed from a description, and what it must give."""

import functools
import random
import warnings
from typing import NamedTuple

import torch
import torch.distributed as dist

import symm

REDUCING = "all_reduce", "all_reduce_coalesced", "reduce", "reduce_scatter", "reduce_scatter_tensor"
MOVING = (
    *("broadcast", "all_gather", "all_gather_into_tensor", "all_gather_coalesced", "gather", "scatter"),
    *("all_to_all", "all_to_all_single", "ring"),
)
UNEVEN = "all_gather", "reduce_scatter", "all_to_all", "all_to_all_single"
FLOATS = "float16", "bfloat16", "float32", "float64"
INTEGERS = "int8", "uint8", "int16", "int32", "int64", "bool"
LAYOUTS = "plain", "strided", "offset", "symmetric", "grad", "inference"
_FOLDS = {
    "SUM": torch.add,
    "AVG": torch.add,
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


class Call(NamedTuple):
    name: str
    dtype: str = "float32"
    op: str = "SUM"
    length: int = 5
    uneven: bool = False
    background: bool = False
    layouts: tuple[str, ...] = ("plain",)  # of each rank's tensors, in turn
    seed: int = 0

    def part(self, source, target):
        """What one rank has for another. The values are small, so that every order of summing is exact."""
        pair = self.name.startswith("all_to_all")
        owner = f"{source} {target}" if pair else source if self.name == "all_gather" else target
        length = random.Random(f"{self.seed} {owner}").randint(0, self.length) if self.uneven else self.length
        generator, dtype = torch.Generator().manual_seed(self.seed * 997 + source * 31 + target), self.type
        low, high = (0, 2) if dtype is torch.bool else (-3, 4) if dtype.is_floating_point else (-100, 100)
        values = torch.randint(low, high, (2, length), generator=generator)
        return (torch.complex(*values.double()) if dtype.is_complex else values[0]).to(dtype)

    @property
    def type(self):
        return getattr(torch, self.dtype)

    def reduced(self, target, size):
        total = functools.reduce(_FOLDS[self.op], [self.part(rank, target) for rank in range(size)])
        return total / size if self.op == "AVG" else total

    def gloo_has(self):
        lacking = self.name == "all_to_all" or (self.uneven and self.name != "all_to_all_single")
        if self.name in REDUCING:  # Gloo adds bools as bytes.
            lacking |= self.op == "AVG" or self.dtype == "bool"
        return not (lacking or self.dtype in ("int16", "complex64"))


def _place(values, layout, device):
    if layout == "strided":
        return values.new_zeros(len(values), 2, device=device)[:, 1].copy_(values)
    if layout == "offset":
        return values.new_zeros(len(values) + 1, device=device)[1:].copy_(values)
    if layout == "symmetric":
        return symm.empty(len(values), dtype=values.dtype, device=device).copy_(values)
    with torch.inference_mode(layout == "inference"):
        return values.to(device, copy=True).requires_grad_(layout == "grad" and values.is_floating_point())


def perform(call, group, device, layout):
    """The outputs, and their right values."""
    rank, size, name = group.rank(), group.size(), call.name
    ranks, root, op = range(size), call.seed % size, getattr(dist.ReduceOp, call.op)
    put = functools.partial(_place, layout=layout, device=device)
    options = {"group": group, "async_op": call.background}

    def blank(wanted):
        return [put(torch.ones_like(each)) for each in wanted]

    mine, everyones = call.part(rank, 0), [call.part(peer, 0) for peer in ranks]
    leaving, arriving = [call.part(rank, peer) for peer in ranks], [call.part(peer, rank) for peer in ranks]
    if name == "all_reduce":
        wanted, outputs = [call.reduced(0, size)], [put(mine)]
        work = dist.all_reduce(outputs[0], op, **options)
    elif name == "all_reduce_coalesced":
        wanted, outputs = [call.reduced(each, size) for each in ranks], list(map(put, leaving))
        work = dist.all_reduce_coalesced(outputs, op, **options)
    elif name == "reduce":
        tensor = put(mine)
        wanted, outputs = ([call.reduced(0, size)], [tensor]) if rank == root else ([], [])
        work = dist.reduce(tensor, op=op, group_dst=root, **options)
    elif name == "reduce_scatter":
        outputs = blank(wanted := [call.reduced(rank, size)])
        work = dist.reduce_scatter(outputs[0], list(map(put, leaving)), op, **options)
    elif name == "reduce_scatter_tensor":
        outputs = blank(wanted := [call.reduced(rank, size)])
        work = dist.reduce_scatter_tensor(outputs[0], put(torch.cat(leaving)), op, **options)
    elif name == "broadcast":
        wanted, outputs = [everyones[root]], [put(mine)]
        work = dist.broadcast(outputs[0], group_src=root, **options)
    elif name == "all_gather":
        work = dist.all_gather(outputs := blank(wanted := everyones), put(mine), **options)
    elif name == "all_gather_into_tensor":
        outputs = blank(wanted := [torch.cat(everyones)])
        work = dist.all_gather_into_tensor(outputs[0], put(mine), **options)
    elif name == "all_gather_coalesced":
        outputs = blank(wanted := [call.part(peer, index) for peer in ranks for index in range(2)])
        lists = [outputs[2 * peer : 2 * peer + 2] for peer in ranks]
        work = dist.all_gather_coalesced(
            lists, [put(call.part(rank, index)) for index in range(2)], **options
        )
    elif name == "gather":
        outputs = blank(wanted := everyones if rank == root else [])
        work = dist.gather(put(mine), outputs or None, group_dst=root, **options)
    elif name == "scatter":
        outputs, inputs = blank(wanted := [arriving[root]]), list(map(put, leaving)) if rank == root else None
        work = dist.scatter(outputs[0], inputs, group_src=root, **options)
    elif name == "all_to_all":
        work = dist.all_to_all(outputs := blank(wanted := arriving), list(map(put, leaving)), **options)
    elif name == "all_to_all_single":
        outputs = blank(wanted := [torch.cat(arriving)])
        splits = [list(map(len, parts)) if call.uneven else None for parts in (arriving, leaving)]
        work = dist.all_to_all_single(outputs[0], put(torch.cat(leaving)), *splits, **options)
    else:
        outputs = blank(wanted := [everyones[rank - 1]])
        sending, work = dist.batch_isend_irecv(
            [
                dist.P2POp(dist.isend, put(mine), group=group, tag=call.seed, group_peer=(rank + 1) % size),
                dist.P2POp(dist.irecv, outputs[0], group=group, tag=call.seed, group_peer=(rank - 1) % size),
            ]
        )
        sending.wait()
    if work is not None:
        work.wait()
    return [each.detach().cpu() for each in outputs], wanted


@functools.cache
def symm_group():
    return dist.new_group(backend="symm")


def check(rank, call, device="cpu"):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # Each torch has other names for some of these.
        exact = {} if call.op == "AVG" else {"rtol": 0, "atol": 0}
        for _ in range(2):  # The second time, a front may repeat the plan of the first.
            outputs, wanted = perform(call, symm_group(), device, call.layouts[rank % len(call.layouts)])
            torch.testing.assert_close(outputs, wanted, **exact)
        if call.gloo_has():
            torch.testing.assert_close(outputs, perform(call, dist.group.WORLD, "cpu", "plain")[0], **exact)
