"""From checked, contiguous tensors to the device's plan for a collective on them."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from symm._native import BARRIER_AFTER, BARRIER_BEFORE, Lease
from symm.devices.parts import Parts
from symm.devices.plans import Algorithm, Collective, Kind, Place, Span, Step, stand_in
from symm.devices.tasks import Task
from symm.memory import tensors
from symm.ops.engine import multicast, operands
from symm.ops.engine.context import Context, Planned, Run, context

_REDUCTIONS = "all_reduce", "reduce_scatter"


def ordinary(slot: int, tensor: Tensor) -> Place:
    return Place(stand_in(slot, tensor.data_ptr()), tensor.nbytes)


def collective(
    kind: Kind,
    output: Tensor,
    input: Tensor,
    group: object,
    op: str = "sum",
    root: int = 0,
    *,
    staged: bool = False,
    algorithm: Algorithm | None = None,
) -> Run:
    """Run one within a host. With `staged`, the ranks need not pass the same kind of tensor."""
    with context(group, operands.device_of(input)) as ctx:
        return ctx.perform(
            prepare(ctx, describe(ctx, kind, output, input, op, root, staged=staged, algorithm=algorithm)),
            input,
            output,
        )


def describe(
    ctx: Context,
    kind: Kind,
    output: Tensor,
    input: Tensor,
    op: str = "sum",
    root: int = 0,
    *,
    staged: bool = False,
    algorithm: Algorithm | None = None,
) -> Collective:
    """Its plan takes the addresses of `input` and `output`, in that order."""
    lease = None if staged else tensors.own_lease(input)
    # Where the allocation has room for a share for each rank, each may be passing its own. No rank can tell
    # from its own offset whether the others do, so all of them copy.
    if kind == "all_gather" and lease and ctx.world > 1 and input.nbytes * ctx.world <= lease.block.nbytes:
        lease = None
    what = operands.describe(input if kind == "all_reduce" else input.view(-1))
    if lease is None or (kind == "all_gather" and operands.overlap(output, input)):
        source = ordinary(0, input)
    else:
        joined = ctx.join("input", input)
        source, what = joined.place, f"{what} {joined.where}"
    name = f"{algorithm} {kind}" if algorithm else kind
    detail = f" ({op})" if kind in _REDUCTIONS else f" from rank {root}" if kind == "broadcast" else ""
    call = f"{name.replace('_', '-')}{detail} of {what}"
    if output is input:
        target, in_place = source, True
    else:
        target, in_place = ordinary(1, output), operands.overlap(output, input)
        call += ", into another tensor" * (kind == "all_reduce")
    public = tensors.any_lease(output) is not None, tensors.any_lease(input) is not None
    return Collective(
        kind, call, input.dtype, input.numel(), source, target, op, root, in_place, algorithm, *public
    )


def prepare(
    ctx: Context, job: Collective, before: Sequence[Step] = (), after: Sequence[Step] = (), *more: Place
) -> Planned:
    """The device's plan, between other steps that may use `more` places."""

    def make() -> Planned:
        space = _Workspace(ctx)
        steps = [*before, *ctx.planning(ctx.runner.plan, job, space), *after]
        spans = [(place.address, place.nbytes) for place in (job.input, job.output, *more)]
        return Planned(ctx.device.bind(ctx.group, steps, spans), job.call, tuple(space.leases), space.lasting)

    return ctx.remembered((job, *before, *after, *more), make)


def prepare_parts(ctx: Context, job: Parts, spans: Sequence[Span]) -> Planned:
    """`spans` are the tensors in which the parts lie."""

    def make() -> Planned:
        steps = ctx.planning(ctx.runner.parts, job, space := _Workspace(ctx))
        return Planned(ctx.device.bind(ctx.group, steps, spans), job.call, tuple(space.leases))

    return ctx.remembered((job, *spans), make)


def prepare_tasks(ctx: Context, *tasks: Task) -> Planned:
    """For work that no device has an algorithm of its own for. The first task has the first barrier."""

    def make() -> Planned:
        with ctx.committed():
            steps = [step for task in tasks for step in ctx.runner.steps(task)]
        spans = [span for task in tasks for span in task.spans()]
        return Planned(ctx.device.bind(ctx.group, steps, spans), tasks[0].call)

    return ctx.remembered(repr(tasks), make)


def between_barriers(call: str, name: str, tasks: Sequence[Task], *results: Span) -> list[Task]:
    """The first task gets the opening barrier and the `name`, and the last one the closing barrier.

    If a barrier fails on a GPU, the `results` are filled with NaN.
    """
    result, *others = [span for span in results if span[1]] or [(0, 0)]
    tasks = list(tasks) or [Task("", 0)]
    tasks[0] = replace(tasks[0], call=call, flags=BARRIER_BEFORE, name=name)
    tasks[-1] = replace(tasks[-1], flags=tasks[-1].flags | BARRIER_AFTER, result=result)
    return [*tasks, *(Task("", 0, result=span) for span in others)]


class _Workspace:
    """What one plan has asked for."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self.leases: list[Lease] = []
        self.lasting = True

    def reserve(self, nbytes: int) -> Place:
        return self._note(self._ctx.workspace(nbytes))

    def keep(self, name: str, nbytes: int) -> Place:
        return self._note(self._ctx.kept(name, nbytes))

    def multicast_works(self, dtype: torch.dtype) -> bool:
        works = multicast.proved(self._ctx, dtype)
        self.lasting &= multicast.tried(self._ctx, dtype)  # or a rank that plans again would try it alone
        return works

    def _note(self, space: operands.Operand) -> Place:
        self.leases.append(space.lease)
        return space.place
