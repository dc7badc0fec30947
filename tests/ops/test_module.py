"""The workspace, persistent allocations, layouts, and the largest group."""

import pytest
import torch
import torch.distributed as dist
from support import both_backends, held, release_everything

import symm
from symm.ops import local


@both_backends
@pytest.mark.symm(ranks=2)
def test_the_workspace_grows_and_is_the_programs_own(rank, device):
    small = symm.get_symm_mem_workspace("0", 100, device=device)
    assert symm.get_symm_mem_workspace("0", 50, device=device) is small
    large = symm.get_symm_mem_workspace("0", 4000, device=device)
    assert (small.buffer_size, large.buffer_size) == (100, 4000)
    mine = large.get_buffer(rank, (1000,), torch.float32).fill_(rank + 1)
    symm.all_reduce(torch.zeros_like(mine), "0")
    assert torch.ops.symm.one_shot_all_reduce(mine, "sum", "0").unique().tolist() == [3]


@pytest.mark.host
@pytest.mark.symm(ranks=2, shim=False)
def test_ordinary_tensors_take_a_bounded_workspace_that_goes_with_the_group(rank):
    def cycle():
        group = dist.new_group()
        assert symm.all_reduce(torch.ones(local.PIECE_BYTES // 2 + 3), group).unique().tolist() == [2]
        assert symm.memory_stats("cpu")["allocated_bytes"] < local.PIECE_BYTES + 4096
        dist.destroy_process_group(group)
        del group
        release_everything()
        assert symm.memory_stats("cpu")["reserved_bytes"] == 0
        return held()

    assert cycle() == cycle()


@both_backends
@pytest.mark.symm(ranks=2)
def test_an_alloc_id_keeps_its_memory(rank, device):
    def allocate(size=(2, 3)):
        return symm.empty_strided_p2p(size, (1, 2), torch.float32, device, "0", 2**63 + 5)

    tensor = allocate().fill_(rank)
    pointers = symm.rendezvous(tensor, "0").buffer_ptrs
    assert tensor.stride() == (1, 2)
    with pytest.raises(symm.SymmError, match="still alive"):
        allocate()
    del tensor
    symm.empty_cache()
    with pytest.raises(ValueError, match="is 24 bytes"):
        allocate((2, 4))
    if rank == 0:
        assert symm.rendezvous(tensor := allocate(), "0").buffer_ptrs == pointers
        assert tensor.data_ptr() == pointers[0]


@pytest.mark.host
def test_restriding_keeps_the_values():
    tensor = torch.arange(24).view(2, 3, 4)
    for restride in (
        symm.restride_A_shard_for_fused_all_gather_matmul,
        symm.restride_A_for_fused_matmul_reduce_scatter,
    ):
        assert torch.equal(result := restride(tensor, 1), tensor)
        assert result.stride() == (4, 8, 1)
    assert symm.make_contiguous_for_perm(tensor, [2, 0, 1]).stride() == (3, 1, 6)
    with pytest.raises(ValueError, match="each of the 3 dimensions once"):
        symm.make_contiguous_for_perm(tensor, [0, 0, 1])


@pytest.mark.host
@pytest.mark.symm(ranks=64, shim=False, timeout=300)
def test_64_ranks(rank):
    tensor = symm.empty(1001, dtype=torch.int64).fill_(1 << rank % 60)
    assert symm.all_reduce(tensor, "0").unique().tolist() == [2**60 - 1 + 15]
    assert symm.all_gather(torch.empty(64), torch.tensor([float(rank)]), "0").tolist() == list(range(64))
