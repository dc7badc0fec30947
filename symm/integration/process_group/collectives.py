"""torch.distributed's collectives, as one plan where that can be, and otherwise made of symm's five.

Each takes lists of flat, contiguous tensors: those that it writes, and those that it reads. One that is more
than a plan first has the ranks compare what they called, and works a piece at a time. It takes its steps
through the fronts of `direct`, which keep their plans to themselves, so the front in calls.py learns only a
plan that is the whole call.
"""

import torch
import torch.distributed as dist
from torch import Tensor

from symm.devices.base import MIB
from symm.integration.process_group import parts
from symm.integration.process_group.exchange import STAGED, Exchange, piece_bytes
from symm.integration.process_group.parts import Flats
from symm.integration.process_group.reductions import Reduction, fold, real
from symm.integration.process_group.rows import Slices, empty_rows, fill_rows
from symm.ops import collectives, direct
from symm.ops.engine.operands import overlap

_ROOT_READS = 8 * MIB


def _pieces(flat: Tensor) -> Flats:
    most = piece_bytes(flat)
    return (flat,) if flat.nbytes <= most else torch.split(flat, most // flat.itemsize)


def _scaled(flat: Tensor, how: Reduction) -> Tensor:
    return flat if how.factor is None else torch.mul(flat, how.factor, out=torch.empty_like(flat))


class Collectives:
    def __init__(self, group: dist.ProcessGroup, one_host: bool) -> None:
        self.rank, self.size = group.rank(), group.size()
        self.gpus: set[torch.device] = set()  # that have been used
        self._group, self._exchange, self._one_host = group, Exchange(group), one_host
        self._nothing: Slices = [None] * self.size

    def note_device(self, tensor: Tensor) -> None:
        if tensor.is_cuda:
            self.gpus.add(tensor.device)

    def barrier(self) -> None:
        self._exchange.compare("barrier")

    def broadcast(self, tensors: Flats, _: Flats, root: int) -> None:
        collectives.run_broadcast(tensors[0], self._group, root, STAGED)

    def all_reduce(self, tensors: Flats, _: Flats, how: Reduction) -> None:
        if how.plain:
            collectives.run_all_reduce(real(tensors[0]), self._group, how.op, STAGED)
            return
        self._exchange.announce(f"all_reduce ({how.op})", tensors[0], [tensors[0].numel()])
        self._all_reduce(real(tensors[0]), how)

    def reduce(self, tensors: Flats, _: Flats, how: Reduction, root: int) -> None:
        tensor, gets = real(tensors[0]), self.rank == root
        # On a GPU the root reads all that it reduces, where an all-reduce spreads that over the ranks.
        if (
            how.native
            and self._one_host
            and (tensor.is_cpu or tensor.nbytes * (self.size - 2) <= _ROOT_READS)
        ):
            return parts.run("reduce", self._exchange, [tensor] * gets, [_scaled(tensor, how)], how.op, root)
        self._exchange.announce(f"reduce ({how.op}) to rank {root}", tensors[0], [tensors[0].numel()])
        for piece in _pieces(tensor):
            self._all_reduce(piece if gets else piece.clone(), how)

    def all_gather_single(self, outputs: Flats, inputs: Flats) -> None:
        collectives.run_all_gather(outputs[0], inputs[0], self._group, STAGED)

    def all_gather(self, outputs: Flats, inputs: Flats) -> None:
        input = inputs[0]
        if self._one_host:
            return parts.run("all_gather", self._exchange, outputs, inputs)
        sizes = {part.nbytes for part in outputs}
        if (even := len(sizes) == 1) and input.nbytes * self.size <= piece_bytes(input):
            self._gather_piece(outputs, input, 0)
        else:
            self._collect("all_gather", outputs, [input] * self.size, input, max(sizes), even)

    def gather(self, outputs: Flats, inputs: Flats, root: int) -> None:
        input = inputs[0]
        if self._one_host:
            lengths = [input.numel()] * self.size if len(outputs) == 1 else []
            return parts.run("gather", self._exchange, outputs, inputs, root=root, arriving=lengths)
        arriving = self._shares(outputs) if outputs else self._nothing
        self._collect(f"gather to rank {root}", arriving, self._only(root, input), input, input.nbytes, True)

    def scatter(self, outputs: Flats, inputs: Flats, root: int) -> None:
        output = outputs[0]
        if self._one_host:
            return parts.run("scatter", self._exchange, outputs, inputs, root=root)
        arriving, leaving = self._only(root, output), inputs or self._nothing
        self._exchange.agree(f"scatter from rank {root}", arriving, leaving, output)
        self._exchange.move(arriving, leaving, output, output.nbytes)

    def reduce_scatter_single(self, outputs: Flats, inputs: Flats, how: Reduction) -> None:
        if how.plain:
            collectives.run_reduce_scatter(real(outputs[0]), real(inputs[0]), self._group, how.op, STAGED)
        else:
            self.reduce_scatter(outputs, self._shares(inputs), how)

    def reduce_scatter(self, outputs: Flats, inputs: Flats, how: Reduction) -> None:
        output, shares = real(outputs[0]), list(map(real, inputs))
        if how.native and self._one_host:
            scaled = [_scaled(share, how) for share in shares]
            return parts.run("reduce_scatter", self._exchange, [output], scaled, how.op)
        lengths = [share.numel() for share in shares]
        self._exchange.announce(f"reduce_scatter ({how.op})", output, lengths)
        step = piece_bytes(output) // output.itemsize // self.size
        for start in range(0, longest := max(lengths), step):
            width = min(step, longest - start)
            rows = output.new_empty(self.size * width)
            fill_rows(rows.zero_() if min(lengths) < start + width else rows, shares, start, width)
            if how.factor is not None:
                rows.mul_(how.factor)
            if how.native and start + width <= lengths[self.rank]:
                place = output if width == lengths[self.rank] else output[start : start + width]
                direct.run_reduce_scatter(place, rows, self._group, how.op, STAGED)
            else:
                empty_rows(self._reduced_row(rows, how), [output], start, width)

    def all_to_all(self, outputs: Flats, inputs: Flats) -> None:
        model = inputs[0]
        if self._one_host:
            return parts.run("all_to_all", self._exchange, outputs, inputs)
        longest, _ = self._exchange.agree("all_to_all", outputs, inputs, model)
        self._exchange.move(outputs, inputs, model, longest)

    def all_to_all_single(
        self, outputs: Flats, inputs: Flats, arriving: list[int], leaving: list[int]
    ) -> None:
        output, input = outputs[0], inputs[0]
        if self._one_host:
            return parts.run(
                "all_to_all", self._exchange, outputs, inputs, arriving=arriving, leaving=leaving
            )
        if overlap(output, input):
            input = input.clone()
        targets, sources = output.split_with_sizes(arriving), input.split_with_sizes(leaving)
        longest, even = self._exchange.agree("all_to_all", targets, sources, input)
        if even:
            direct.run_all_to_all(output, input, self._group, STAGED)
        else:
            self._exchange.move(targets, sources, input, longest)

    def all_reduce_sparse(self, tensor: Tensor) -> None:
        mine = tensor.detach().coalesce()
        indices, values = mine.indices().t().contiguous(), mine.values().contiguous()
        call = f"sparse all_reduce of {tensor.dtype}{list(tensor.shape)} in {mine.sparse_dim()} dimensions"
        counts = [row[0] for row in self._exchange.compare(call, [len(values)])]
        gathered = [each.new_empty(sum(counts), *each.shape[1:]) for each in (indices, values)]
        for whole, part in zip(gathered, (indices, values), strict=True):
            self.all_gather([each.flatten() for each in whole.split_with_sizes(counts)], [part.flatten()])
        total = torch.sparse_coo_tensor(
            gathered[0].t(), gathered[1], tensor.shape, device=tensor.device, check_invariants=False
        )
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():  # This may be another thread.
            tensor.copy_(total.coalesce())

    def _collect(
        self, call: str, arriving: Slices, leaving: Slices, input: Tensor, longest: int, even: bool
    ) -> None:
        """Each part that leaves is `input`. Once the ranks agree, all have the same `longest` and `even`."""
        exchange = self._exchange
        exchange.agree(call, arriving, leaving, input)
        if not even:
            return exchange.move(arriving, leaving, input, longest)
        length, step = input.numel(), piece_bytes(input) // input.itemsize // self.size
        for start in range(0, length, step):
            self._gather_piece(arriving, input if length <= step else input[start : start + step], start)

    def _gather_piece(self, arriving: Slices, piece: Tensor, start: int) -> None:
        rows = piece.new_empty(self.size * (width := piece.numel()))
        direct.run_all_gather(rows, piece, self._group, STAGED)
        if arriving is not self._nothing:
            empty_rows(rows, arriving, start, width)

    def _all_reduce(self, tensor: Tensor, how: Reduction) -> None:
        if how.factor is not None:
            tensor.mul_(how.factor)
        if how.native:
            direct.run_all_reduce(tensor, self._group, how.op, STAGED)
            return
        for piece in _pieces(tensor):
            length = piece.numel()
            rows = fill_rows(piece.new_zeros(length + -length % self.size), [piece], 0, length)
            direct.run_all_gather(rows, self._reduced_row(rows, how), self._group, STAGED)
            empty_rows(rows, [piece], 0, length)

    def _reduced_row(self, rows: Tensor, how: Reduction) -> Tensor:
        """The reduction of the rows that the ranks have for this one."""
        width = rows.numel() // self.size
        if how.native:
            return direct.run_reduce_scatter(rows.new_empty(width), rows, self._group, how.op, STAGED)
        arrived = direct.run_all_to_all(torch.empty_like(rows), rows, self._group, STAGED)
        return fold(arrived.view(self.size, width), how.op)

    def _shares(self, tensors: Flats) -> Flats:
        """One for each rank, from a list of those or from one tensor that holds them all."""
        if len(tensors) > 1:
            return tensors
        return tensors[0].view(self.size, tensors[0].numel() // self.size).unbind()

    def _only(self, rank: int, part: Tensor) -> Slices:
        return [*self._nothing[:rank], part, *self._nothing[rank + 1 :]]
