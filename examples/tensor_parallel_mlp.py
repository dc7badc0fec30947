"""A two-layer MLP whose hidden units are split over the ranks, in two styles, eager and compiled.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/tensor_parallel_mlp.py --compile inductor
"""

import _launch
import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem

TOKENS, WIDTH, HIDDEN = 32, 64, 128  # TOKENS and HIDDEN are for each rank


def sequence_parallel(tokens: torch.Tensor, up: torch.Tensor, down: torch.Tensor, group: str) -> torch.Tensor:
    """Each rank starts and ends with its own tokens. The collectives overlap with the matmuls."""
    _, (hidden,) = torch.ops.symm_mem.fused_all_gather_matmul(tokens, [up], 0, group)
    return torch.ops.symm_mem.fused_matmul_reduce_scatter(hidden.relu(), down, "sum", 0, group)


def replicated(
    tokens: torch.Tensor, up: torch.Tensor, down: torch.Tensor, buffer: torch.Tensor, group: str
) -> torch.Tensor:
    """Each rank starts and ends with all tokens."""
    return torch.ops.symm_mem.one_shot_all_reduce_copy(buffer, (tokens @ up).relu() @ down, "sum", group)


def main(device: torch.device, backend: str | None) -> None:
    rank, size, group = dist.get_rank(), dist.get_world_size(), dist.group.WORLD.group_name
    tokens = _launch.whole_numbers(size * TOKENS, WIDTH, seed=0, device=device)
    up = _launch.whole_numbers(WIDTH, size * HIDDEN, seed=1, device=device)
    down = _launch.whole_numbers(size * HIDDEN, WIDTH, seed=2, device=device)
    expected = (tokens @ up).relu() @ down
    weights = up.chunk(size, 1)[rank].contiguous(), down.chunk(size)[rank].clone()
    buffer = symm_mem.empty(tokens.shape, device=device)
    symm_mem.rendezvous(buffer, group)

    styles = {"eager": (sequence_parallel, replicated)}
    if backend:
        styles["compiled"] = [
            torch.compile(each, backend=backend, fullgraph=True) for each in styles["eager"]
        ]
    for name, (sharded, whole) in styles.items():
        result = sharded(tokens.chunk(size)[rank], *weights, group)
        _launch.report(f"sequence-parallel, {name}", result, expected.chunk(size)[rank])
        _launch.report(f"replicated, {name}", whole(tokens, *weights, buffer, group), expected)


if __name__ == "__main__":
    parser = _launch.parser(__doc__)
    parser.add_argument("--compile", choices=["aot_eager", "inductor"], help="also run it compiled")
    options = parser.parse_args()
    with _launch.ranks(options) as device:
        main(device, options.compile)
