"""A collective as the parts that pass between each two ranks. They may lie anywhere, and differ in size."""

from typing import NamedTuple

import torch

from symm.devices.plans import Collective, Place, Span


class Pattern(NamedTuple):
    reduces: bool = False  # whether the parts that arrive are combined
    scatters: bool = False  # whether a rank has a different part for each peer
    from_root: bool = False  # whether only the root sends
    to_root: bool = False  # whether only the root receives

    @property
    def gathers(self) -> bool:
        return not (self.reduces or self.from_root)


PATTERNS = {
    "all_reduce": Pattern(reduces=True),
    "reduce_scatter": Pattern(reduces=True, scatters=True),
    "reduce": Pattern(reduces=True, to_root=True),
    "all_gather": Pattern(),
    "gather": Pattern(to_root=True),
    "broadcast": Pattern(from_root=True),
    "scatter": Pattern(scatters=True, from_root=True),
    "all_to_all": Pattern(scatters=True),
}


class Parts(NamedTuple):
    kind: str  # one of PATTERNS
    call: str
    dtype: torch.dtype
    inputs: tuple[Span, ...]  # one for each rank if it scatters, and otherwise one; or none that are sent
    outputs: tuple[Span, ...]  # one from each rank if it gathers, and otherwise one; or none that arrive
    op: str = "sum"
    root: int = 0
    public_output: bool = False
    public_input: bool = False
    in_place: bool = False
    mapped: tuple[int, ...] = ()  # where each rank's input starts, if it is symmetric
    compares: bool = False  # whether the ranks must compare their sizes, since `call` does not tell them all
    peers_longest: int = 0  # With `compares`, a GPU must be told the longest part of any other rank's.

    @property
    def longest(self) -> int:
        """The most bytes in a part."""
        return max(self.peers_longest, *(size for _, size in (*self.inputs, *self.outputs)))

    def between(self, rank: int, peer: int) -> tuple[Span, Span]:
        """What `rank`, whose parts these are, sends to `peer` and receives from it."""
        pattern = PATTERNS[self.kind]

        def sends(sender: int, receiver: int) -> bool:
            if pattern.from_root:
                return sender == self.root
            return receiver == self.root or not pattern.to_root

        return (
            self.inputs[peer * pattern.scatters] if sends(rank, peer) else (0, 0),
            self.outputs[peer * pattern.gathers] if sends(peer, rank) else (0, 0),
        )


def in_shares(job: Collective, world: int) -> Parts:
    def cut(place: Place, count: int) -> tuple[Span, ...]:
        size = place.nbytes // count
        return tuple((place.address + index * size, size) for index in range(count))

    pattern = PATTERNS[job.kind]
    inputs = cut(job.input, world if pattern.scatters else 1)
    outputs = cut(job.output, world if pattern.gathers else 1)
    memory = job.public_output, job.public_input, job.in_place, job.input.addresses
    return Parts(job.kind, job.call, job.dtype, inputs, outputs, job.op, job.root, *memory)
