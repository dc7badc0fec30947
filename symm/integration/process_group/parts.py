"""Collectives on lists of tensors within one host. Each is one plan."""

import itertools
import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

from symm._native import SLOTS
from symm.devices.base import Device
from symm.devices.parts import PATTERNS, Parts
from symm.devices.plans import Span, stand_in
from symm.errors import BadValueError, SymmError
from symm.integration.process_group.exchange import STAGED, Exchange, capturing
from symm.memory.pool import registry as pools
from symm.memory.tensors import any_lease, view_lease
from symm.ops.engine import operands
from symm.ops.engine.context import Context, Planned, context
from symm.ops.engine.planning import describe, prepare, prepare_parts

Flats = Sequence[Tensor]
Lengths = Sequence[int]


def run(
    kind: str,
    exchange: Exchange,
    outputs: Flats,
    inputs: Flats,
    op: str = "sum",
    root: int = 0,
    arriving: Lengths = (),
    leaving: Lengths = (),
) -> None:
    """Each tensor is a part, unless `arriving` or `leaving` cuts the only one into that many elements."""
    public = any(any_lease(each) is not None for each in (*inputs, *outputs))
    # A view of a peer's memory may be one of that peer's parts, and no rank can tell.
    remote = public and any(view_lease(each) is not None for each in outputs)
    inputs = [each.clone() if public and view_lease(each) is not None else each for each in inputs]
    pattern, tensors = PATTERNS[kind], (*inputs, *outputs)
    if remote or _entangled(outputs, inputs, exchange.group.rank(), kind):
        apart = list(map(torch.empty_like, outputs))
        run(kind, exchange, apart, inputs, op, root, arriving, leaving)
        for output, result in zip(outputs, apart, strict=True):
            output.copy_(result)
        return
    spans = [
        (stand_in(slot, each.data_ptr()) if slot < SLOTS else each.data_ptr(), each.nbytes)
        for slot, each in enumerate(tensors)
    ]
    dtype, sources, targets = tensors[0].dtype, spans[: len(inputs)], spans[len(inputs) :]
    sources, targets = _cut(sources, leaving, dtype), _cut(targets, arriving, dtype)
    call = f"{kind}{f' ({op})' * pattern.reduces} of {str(dtype).removeprefix('torch.')}"
    if rooted := pattern.from_root or pattern.to_root:
        call += f" {'from' if pattern.from_root else 'to'} rank {root}"
    if not (compares := kind == "all_to_all"):  # In any other, each rank knows all the lengths.
        parts = (sources or targets)[:1] if rooted else max(sources, targets, key=len)
        call += f" with lengths {[size // dtype.itemsize for _, size in parts]}"
    job = Parts(kind, call, dtype, tuple(sources), tuple(targets), op, root, public, compares=compares)
    if public:
        for each in tensors:
            operands.used(each)
    device = operands.device_of(tensors[0]) if tensors[0].is_cuda else pools.get("cpu").device
    if compares and tensors[0].is_cuda:
        return _all_to_all_on_gpu(exchange, device, job, spans, tensors, single=bool(leaving))
    with context(exchange.group, device) as ctx:
        try:
            ctx.perform(prepare_parts(ctx, job, spans), *tensors).offer()
        except BadValueError:  # Every rank has found that the sizes do not match.
            ctx.finished()
            raise


def _all_to_all_on_gpu(
    exchange: Exchange, gpu: Device, job: Parts, spans: list[Span], tensors: Flats, *, single: bool
) -> None:
    """The plan depends on the longest part of any rank's, so the CPU compares the sizes at each call."""
    sizes = [size for _, size in (*job.inputs, *job.outputs)]
    row = exchange.row(f"{job.call} on a GPU", sizes, single)
    # The context keeps the functions below, so they must keep neither it nor its group.
    peers: Exchange = weakref.proxy(exchange)

    def agree(captured: bool) -> tuple[int, bool]:
        if not captured:
            return peers.sizes(row)
        # This rank can only guess that the others' parts are equal too. The GPU checks the guess.
        if len({*sizes}) > 1:
            raise SymmError(
                "an all-to-all with uneven parts cannot be captured in a CUDA graph, since the ranks compare "
                "their sizes on the CPU. Give all the parts one size."
            )
        return job.longest, single

    def plan(ctx: Context, longest: int, in_shares: bool) -> Planned:
        if in_shares and whole:
            return prepare(ctx, whole)
        call = f"{job.call} in parts of up to {longest} bytes"
        return prepare_parts(ctx, job._replace(call=call, peers_longest=longest), spans)

    def again(stream: int, captured: bool, *addresses: int) -> None:
        if (now := agree(captured)) == agreed:
            return first.plan.run(stream, captured, *addresses)
        with context(peers.group, gpu) as ctx:  # Two other ranks have changed what passes between them.
            ctx.run(plan(ctx, *now), *addresses)

    agreed = agree(capturing(tensors[0]))
    with context(exchange.group, gpu) as ctx:
        whole = describe(ctx, "all_to_all", tensors[1], tensors[0], staged=STAGED) if single else None
        done = ctx.perform(first := plan(ctx, *agreed), *tensors)
        done._replace(planned=first._replace(plan=gpu.bind_function(ctx.group, again, spans))).offer()


def _cut(spans: list[Span], lengths: Lengths, dtype: torch.dtype) -> list[Span]:
    if not lengths:
        return spans
    sizes = [length * dtype.itemsize for length in lengths]
    return list(zip(itertools.accumulate(sizes, initial=spans[0][0]), sizes, strict=False))


def _entangled(outputs: Flats, inputs: Flats, rank: int, kind: str) -> bool:
    """Whether writing an output could change another part. This rank's own part may stay where it is."""
    read, written = ([(each.data_ptr(), each.nbytes) for each in side] for side in (inputs, outputs))
    if read and written and (kind != "all_to_all" or len(read) > 1):
        own = rank if len(read) > 1 else 0
        if read[own] == written[rank if len(written) > 1 else 0]:
            del read[own]
    ends = {True: 0, False: 0}
    for (start, size), writes in sorted(
        [*zip(read, itertools.repeat(False)), *zip(written, itertools.repeat(True))]
    ):
        if size and (start < ends[True] or (writes and start < ends[False])):
            return True
        ends[writes] = max(ends[writes], start + size)
    return False
