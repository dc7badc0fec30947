"""Pass blocks round a ring until every rank has seen them all.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/ring.py
"""

import _launch
import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem

LENGTH = 1024
FILLED, EMPTIED = 0, 1  # signal channels


def ring_all_gather(block: torch.Tensor) -> torch.Tensor:
    inbox = symm_mem.empty(block.shape, dtype=block.dtype, device=block.device)
    handle = symm_mem.rendezvous(inbox, dist.group.WORLD)
    rank, size = handle.rank, handle.world_size
    left, right = (rank - 1) % size, (rank + 1) % size
    rights_inbox = handle.get_buffer(right, block.shape, block.dtype)

    blocks = block.new_empty(size, *block.shape)
    blocks[rank] = block
    for step in range(size - 1):
        rights_inbox.copy_(blocks[(rank - step) % size])
        handle.put_signal(right, FILLED)
        handle.wait_signal(left, FILLED)
        blocks[(left - step) % size] = inbox
        handle.put_signal(left, EMPTIED)
        handle.wait_signal(right, EMPTIED)
    return blocks


if __name__ == "__main__":
    with _launch.ranks(_launch.parser(__doc__).parse_args()) as device:
        everything = _launch.whole_numbers(dist.get_world_size(), LENGTH, seed=0, device=device)
        _launch.report("ring", ring_all_gather(everything[dist.get_rank()]), everything)
