"""Torch's collectives that only move data, on symmetric tensors."""

import torch
from torch import Tensor

from symm.devices.tasks import Copy, Task, result_of
from symm.errors import BadValueError
from symm.group import resolve
from symm.memory import checks
from symm.ops.engine import operands
from symm.ops.engine.context import Context, context
from symm.ops.engine.planning import collective, ordinary, prepare_tasks


def _context(input: Tensor, group: object) -> Context:
    return context(group, operands.symmetric("input", input).block.pool.device)


def broadcast(input: Tensor, root: int, group_name: object) -> None:
    root = checks.integer("root", root, 0, resolve(group_name).size - 1)
    operands.symmetric("input", operands.writable("input", input))
    if input.is_contiguous():
        return collective("broadcast", input, input, group_name, root=root).offer()
    with _context(input, group_name) as ctx, torch.no_grad():
        source, results = ctx.join("input", input), [input] * (ctx.rank != root)
        with ctx.between_barriers(f"broadcast from rank {root} of {source.label}", "broadcast", *results):
            for each in results:
                each.copy_(source.on(root))


def all_to_all(input: Tensor, out: Tensor, group_name: object) -> None:
    world = resolve(group_name).size
    operands.share("the number of elements", operands.contiguous("input", input).numel(), world)
    operands.output("out", out, input, input.numel())
    operands.symmetric("input", input)
    collective("all_to_all", out, input, group_name).offer()


def all_to_all_nd(input: Tensor, out: Tensor, scatter_dim: int, gather_dim: int, group_name: object) -> None:
    if (scatter_dim, gather_dim) not in ((1, 0), (0, 1)):
        raise BadValueError(
            f"(scatter_dim, gather_dim) must be (1, 0) or (0, 1), not ({scatter_dim}, {gather_dim})"
        )
    world = resolve(group_name).size
    operands.output("out", out, operands.contiguous("input", input), None)
    # One side has each rank's columns side by side, and the other has their blocks one below another.
    (wide_name, wide), (tall_name, tall) = [("input", input), ("out", out)][:: 1 if scatter_dim else -1]
    if wide.dim() not in (2, 3) or (wide.dim() == 3 and wide.shape[1] != world):
        raise BadValueError(
            f"{wide_name} must be [rows, {world} * columns] or [rows, {world}, columns], "
            f"not {list(wide.shape)}"
        )
    rows, columns = wide.shape[0], operands.share(f"{wide_name}'s row", wide.shape[1:].numel(), world)
    if tall.shape not in ((world, rows, columns), (world * rows, columns)):
        raise BadValueError(
            f"{tall_name} must be {[world, rows, columns]} or {[world * rows, columns]}, "
            f"not {list(tall.shape)}"
        )

    width = columns * input.itemsize
    # For the input and the output: the bytes from one rank's block to the next, and from row to row.
    (block, pitch), (out_block, out_pitch) = [(width, world * width), (rows * width, width)][
        :: 1 if scatter_dim else -1
    ]
    with _context(input, group_name) as ctx:
        source, target = ctx.join("input", input), ordinary(1, out).address
        theirs = source.addresses(ctx.rank * block)
        call = f"all-to-all scattering dimension {scatter_dim} of {source.label}"
        task = Task(call, rows=rows, source_pitch=pitch, target_pitch=out_pitch, name="all_to_all")
        task.result = target, result_of(out)[1]
        pulls = [Copy(target + peer * out_block, theirs[peer], width) for peer in ctx.ranks_from()]
        ctx.perform(prepare_tasks(ctx, task.copying(pulls)), input, out).offer()
