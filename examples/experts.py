"""A mixture of experts: dispatch each token to its expert's rank, and combine the answers.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/experts.py

It uses handles alone, so it runs on torch's default backend too. `all_to_all_vdev_2d` and
`all_to_all_vdev_2d_offset` do the same with the counts left on the device; torch has them only over NVSHMEM.
"""

import _launch
import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem

TOKENS, WIDTH, EXPERTS = 48, 32, 2  # TOKENS and EXPERTS are for each rank


def mixture(tokens: torch.Tensor, choices: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """`choices` has each token's expert, and `weights` the matrices of this rank's experts."""
    rank, size, device = dist.get_rank(), dist.get_world_size(), tokens.device
    rows = symm_mem.empty(tokens.shape, device=device)
    ends = symm_mem.empty(size * EXPERTS, dtype=torch.int64, device=device)
    rows_handle, ends_handle = (symm_mem.rendezvous(each, dist.group.WORLD) for each in (rows, ends))

    order = choices.argsort(stable=True)
    rows.copy_(tokens[order])
    ends.copy_(choices.bincount(minlength=size * EXPERTS).cumsum(0))
    rows_handle.barrier()

    edges = [[0, *ends_handle.get_buffer(peer, ends.shape, ends.dtype).tolist()] for peer in range(size)]
    peers = [rows_handle.get_buffer(peer, rows.shape, rows.dtype) for peer in range(size)]
    for expert, weight in enumerate(weights, rank * EXPERTS):
        runs = [theirs[edge[expert] : edge[expert + 1]] for theirs, edge in zip(peers, edges, strict=True)]
        answers = torch.cat(runs) @ weight  # Dispatch: fetch this expert's tokens from every rank.
        for run, answer in zip(runs, answers.split([len(run) for run in runs]), strict=True):
            run.copy_(answer)  # Combine: put each answer where its token was.
    rows_handle.barrier()
    return rows[order.argsort()]


if __name__ == "__main__":
    with _launch.ranks(_launch.parser(__doc__).parse_args()) as device:
        rank, size = dist.get_rank(), dist.get_world_size()
        weights = _launch.whole_numbers(size * EXPERTS, WIDTH, WIDTH, seed=0, device=device)
        tokens = _launch.whole_numbers(TOKENS, WIDTH, seed=1 + rank, device=device)
        choices = tokens.sum(1).long() % (size * EXPERTS)
        expected = (tokens[:, None] @ weights[choices])[:, 0]
        _launch.report("experts", mixture(tokens, choices, weights.chunk(size)[rank]), expected)
