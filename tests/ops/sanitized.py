"""Every kernel, in a process that compute-sanitizer can follow. `ci/sanitize-kernels` starts each rank."""

import sys
import warnings
from unittest import mock

import algorithms
import dist_calls
import reference
import test_properties as cases
import torch
import torch.distributed as dist

import symm
from symm.devices.gpu import launches, signals


def as_mps(round, gpu):
    return "mps"


if __name__ == "__main__":
    rank, size, store = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    warnings.simplefilter("ignore")
    torch.cuda.set_device(rank % torch.cuda.device_count())
    dist.init_process_group("gloo", store=dist.FileStore(store, -1), rank=rank, world_size=size)
    for function, *args in [
        (cases.all_reduces, 40_003, torch.bfloat16, "sum", 0, 0),
        (cases.all_reduces, 1031, torch.float64, "max", 1, 3),
        (cases.reduce_scatters, 3, 5, torch.bfloat16, "avg", 0),
        (cases.tile_reductions, [8, 3], 1, torch.bfloat16, "min", 0),
        (cases.movements, 3, 7, torch.int8, 1),
        (cases.ragged, 2, 4, 6, 1, 5),
        (cases.one_sided, 7, torch.bfloat16, 0),
    ]:
        reference.run(rank, function, "cuda", 1, *args)
    # Without MPS, ranks on one GPU would take turns, and never use the kernels that wait for a peer.
    with mock.patch.object(launches, "topology", as_mps), mock.patch.object(signals, "topology", as_mps):
        for algorithm in ("low_latency", "direct", "two_shot"):
            reference.run(rank, algorithms.by_algorithm, "cuda", 1, algorithm)
        reference.run(rank, algorithms.by_algorithm, "cuda", 1, "two_shot", torch.bfloat16, "sum", True)
        for width in (6, 4099):  # in one launch, and in two
            reference.run(rank, cases.ragged, "cuda", 1, 2, 4, width, 1, 5)
        for name in ("reduce", "gather", "scatter", *dist_calls.UNEVEN):
            call = dist_calls.Call(
                name, "bfloat16", "MAX", 3001, name in dist_calls.UNEVEN, layouts=("offset", "plain")
            )
            dist_calls.check(rank, call, "cuda")
        handle = symm.rendezvous(symm.empty(1, device="cuda"), dist.new_group())
        for channel in (0, 0, 0, 0, 0, 9):
            handle.barrier(channel)
        symm.synchronize()
    dist.barrier()
    print(f"rank {rank} ran every kernel")
