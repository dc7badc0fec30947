"""All-reduce and reduce-scatter on symmetric tensors.

One-shot: every rank reads everything. Two-shot: every rank reduces its own slice and writes it to all, in the
same pass. Both combine the ranks in the same order, so they give the same bits.
"""

from dataclasses import replace

import torch
from torch import Tensor

from symm.devices import plans
from symm.devices.plans import Algorithm, Collective
from symm.devices.tasks import Task
from symm.errors import BadValueError
from symm.group import resolve
from symm.memory import checks
from symm.ops.engine import operands
from symm.ops.engine.context import Context, context
from symm.ops.engine.planning import describe, ordinary, prepare, prepare_tasks

_ONE_SHOT_READS = 512 << 10


def _context(input: Tensor, reduce_op: str, group: object) -> Context:
    operands.reduction(reduce_op, operands.contiguous("input", checks.dense("input", input)).dtype)
    return context(group, operands.symmetric("input", input).block.pool.device)


def _all_reduce(ctx: Context, out: Tensor, input: Tensor, op: str, algorithm: Algorithm) -> Collective:
    return describe(ctx, "all_reduce", out, input, op, algorithm=algorithm)


def one_shot(
    input: Tensor,
    reduce_op: str,
    group_name: str,
    out: Tensor | None = None,
    algorithm: Algorithm = "one_shot",
) -> Tensor:
    out = torch.empty_like(input) if out is None else operands.output("out", out, input, input.shape)
    with _context(input, reduce_op, group_name) as ctx:
        source = input.detach() if out is input else input  # Empty tensors never overlap.
        ctx.perform(prepare(ctx, _all_reduce(ctx, out, source, reduce_op, algorithm)), input, out).offer()
    return out


@torch.no_grad()
def one_shot_copy(
    symm_buffer: Tensor, local_input: Tensor, reduce_op: str, group_name: str, out: Tensor | None = None
) -> Tensor:
    operands.alike("local_input", local_input, operands.contiguous("symm_buffer", symm_buffer))
    if local_input.numel() > symm_buffer.numel():
        raise BadValueError(
            f"local_input has {local_input.numel()} elements; symm_buffer holds {symm_buffer.numel()}"
        )
    operands.symmetric("symm_buffer", operands.writable("symm_buffer", symm_buffer))
    staged = symm_buffer.view(-1)[: local_input.numel()].view(local_input.shape)
    out = torch.empty_like(staged) if out is None else operands.output("out", out, staged, staged.shape)
    with _context(staged, reduce_op, group_name) as ctx:
        job, local = _all_reduce(ctx, out, staged, reduce_op, "one_shot"), ordinary(2, local_input)
        # A plan may write a part of `out` before it has read the other parts of `local_input`.
        shifted = operands.overlap(local_input, out) and local_input.data_ptr() != out.data_ptr()
        if local_input.is_contiguous() and not (shifted or operands.overlap(local_input, staged)):
            ctx.perform(
                prepare(ctx, replace(job, source=local), (), (), local), symm_buffer, out, local_input
            ).offer()
        else:
            ctx.perform(prepare(ctx, job), staged.copy_(local_input), out)
    return out


def two_shot(input: Tensor, reduce_op: str, group_name: object, algorithm: Algorithm = "two_shot") -> None:
    with _context(input, reduce_op, group_name) as ctx:
        ctx.perform(prepare(ctx, _all_reduce(ctx, input, input, reduce_op, algorithm)), input).offer()


def two_shot_out(input: Tensor, reduce_op: str, group_name: str, output: Tensor) -> None:
    operands.output("output", output, input, input.shape)
    # With two ranks, one-shot moves less memory. With a small tensor, it saves a barrier and a copy.
    if (world := resolve(group_name).size) <= 2 or input.nbytes * world <= _ONE_SHOT_READS:
        one_shot(input, reduce_op, group_name, output)
        return
    with _context(input, reduce_op, group_name) as ctx:
        job, target = _all_reduce(ctx, input, input, reduce_op, "two_shot"), ordinary(1, output)
        empty = plans.copy(target.address, job.input.address, target.nbytes)
        ctx.perform(prepare(ctx, job, (), [empty], target), input, output).offer()


def reduce_scatter_out(input: Tensor, group_name: str, split_last_dim: bool, output: Tensor) -> None:
    world = resolve(group_name).size
    op = operands.reduction("sum", operands.contiguous("input", input).dtype)
    if split_last_dim:
        last = input.shape[operands.dimension("split_last_dim", -1, input)]
        operands.output(
            "output", output, input, (*input.shape[:-1], operands.share("the last size", last, world))
        )
    else:
        operands.alike(
            "output", output, input, operands.share("the number of elements", input.numel(), world)
        )
        if not operands.is_share(output, input, resolve(group_name).rank):  # which no peer reads
            operands.output("output", output, input, None)
    with _context(input, op, group_name) as ctx:
        if (rows := input.shape[:-1].numel() if split_last_dim else 1) == 1:
            planned = prepare(ctx, describe(ctx, "reduce_scatter", output, input))
        else:
            source, share = ctx.join("input", input), input.nbytes // max(rows * world, 1)
            task = Task(f"reduce-scatter ({op}) in {rows} rows of {source.label}", name="reduce_scatter")
            task.sources, task.out = source.addresses(ctx.rank * share), ordinary(1, output).address
            task.dtype, task.rows, task.columns = input.dtype, rows, share // input.itemsize
            task.source_pitch, task.target_pitch = share * world, share
            planned = prepare_tasks(ctx, task)
        ctx.perform(planned, input, output).offer()
