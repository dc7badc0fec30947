"""DDP, FSDP2, DTensor and the functional collectives run unchanged, and match one process."""

import copy
import os
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

HOST = pytest.param("cpu", marks=[pytest.mark.host, pytest.mark.symm(ranks=2, shim=False)])
GPU = pytest.param("cuda", marks=[pytest.mark.cuda_tensors, pytest.mark.symm(ranks=2, timeout=300)])
on_both = pytest.mark.parametrize("device", [HOST, GPU])


@pytest.fixture
def world(rank, world_size, device):
    store = dist.PrefixStore("symm", dist.distributed_c10d._get_default_store())
    dist.destroy_process_group()
    bound = {"device_id": torch.device("cuda", 0)} if device == "cuda" else {}
    if bound:
        torch.cuda.set_device(0)
        torch.cuda.init()
    dist.init_process_group("symm", store=store, rank=rank, world_size=world_size, **bound)
    torch.manual_seed(0)
    return dist.group.WORLD


def mlp(device, *middle):
    return nn.Sequential(nn.Linear(4, 6), *middle, nn.Tanh(), nn.Linear(6, 3)).to(device)


def assert_trains_alike(parallel, alone, rank, batches, steps=3):
    optimizers = [torch.optim.SGD(model.parameters(), 0.1) for model in (parallel, alone)]
    for _ in range(steps):
        parallel(batches[rank]).square().mean().backward()
        alone(batches.flatten(0, 1)).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    for ours, theirs in zip(parallel.parameters(), alone.parameters(), strict=True):
        whole = ours.full_tensor() if hasattr(ours, "full_tensor") else ours
        torch.testing.assert_close(whole.cpu(), theirs.cpu(), rtol=1e-3, atol=1e-3)


@on_both
def test_ddp(rank, device, world):
    from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

    for options, hook in (
        ({"bucket_cap_mb": 1e-5}, None),
        ({"find_unused_parameters": True, "gradient_as_bucket_view": True}, None),
        ({}, default_hooks.fp16_compress_hook),
    ):
        alone = mlp(device)
        if "find_unused_parameters" in options:
            alone.unused = nn.Parameter(torch.ones(2, device=device))
        model = DistributedDataParallel(copy.deepcopy(alone), **options)
        if hook:
            model.register_comm_hook(None, hook)
        assert_trains_alike(model, alone, rank, torch.randn(2, 5, 4).to(device))
    if device == "cuda":  # Torch has it for no other.
        alone = mlp(device, nn.BatchNorm1d(6))
        model = DistributedDataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone)))
        assert_trains_alike(model, alone, rank, torch.randn(2, 5, 4).to(device))
    else:
        alone = nn.Embedding(7, 3, sparse=True)
        assert_trains_alike(
            DistributedDataParallel(copy.deepcopy(alone)), alone, rank, torch.randint(7, (2, 5))
        )


@pytest.mark.host
@pytest.mark.symm(ranks=2, shim=False, may_die=[1])
def test_backward_raises_when_a_peer_dies(rank):
    model = DistributedDataParallel(mlp("cpu"), process_group=dist.new_group(backend="symm"))
    loss = model(torch.ones(4)).sum()
    if rank == 1:
        os._exit(1)
    with pytest.raises(RuntimeError, match="rank 1 died"):
        loss.backward()


@on_both
def test_fsdp2_and_dtensor(rank, device, world):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor

    mesh = init_device_mesh(device, (1, 2), mesh_dim_names=("replicas", "shards"))
    model = copy.deepcopy(alone := mlp(device))
    for module in (model[0], model):
        fully_shard(module, mesh=mesh)
    assert_trains_alike(model, alone, rank, torch.randn(2, 5, 4).to(device))

    whole = torch.randn(5, 3).to(device)
    rows = distribute_tensor(whole, mesh["shards"], [Shard(0)])
    torch.testing.assert_close(rows.redistribute(placements=[Shard(1)]).full_tensor(), whole)
    product = rows.t() @ rows
    assert product.placements == (Partial(),)
    for placement in (Shard(0), Replicate()):
        torch.testing.assert_close(
            product.redistribute(placements=[placement]).full_tensor(), whole.t() @ whole
        )


@on_both
@pytest.mark.parametrize("compiler", [None, "aot_eager", pytest.param("inductor", marks=pytest.mark.nightly)])
def test_functional_collectives(rank, device, world, compiler):
    ops, name = torch.ops._c10d_functional, world.group_name

    def collectives(x):
        dist.all_reduce(total := x.clone(), group=world)
        results = (
            ops.all_reduce(x, "avg", name),
            ops.all_gather_into_tensor(x, 2, name),
            ops.reduce_scatter_tensor(x, "max", 2, name),
            ops.all_to_all_single(x, [1, 1], [1, 1], name),
            ops.broadcast(x, 1, name),
            *ops.all_reduce_coalesced([x, x + 1], "sum", name),
        )
        return [ops.wait_tensor(each) for each in results] + [total]

    x = torch.tensor([1.0, 2.0], device=device) + 2 * rank
    results = (torch.compile(collectives, backend=compiler, fullgraph=True) if compiler else collectives)(x)
    wanted = [[2, 3], [1, 2, 3, 4], [3 + rank], [1 + rank, 3 + rank], [3, 4], [4, 6], [6, 8], [4, 6]]
    assert [each.tolist() for each in results] == wanted
    out = ops.all_gather_into_tensor_out(x, 2, name, out=x.new_empty(4))
    assert ops.wait_tensor(out).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("device", [HOST])
def test_a_profile_names_the_calls(rank, device, world):
    with torch.profiler.profile() as profile:
        dist.all_reduce(tensor := torch.ones(2))
        dist.broadcast(tensor, 0, async_op=True).wait()
        dist.reduce(tensor, 0)
        dist.barrier()
        (dist.recv if rank else dist.send)(tensor, 1 - rank)
    wanted = {
        "symm:all_reduce",
        "symm:broadcast",
        "symm:reduce",
        "symm:barrier",
        ("symm:send", "symm:recv")[rank],
    }
    assert wanted <= {event.name for event in profile.events()}


@pytest.mark.parametrize("device", [HOST])
def test_calls_that_break_a_graph_run_eagerly(rank, device, world):
    def step(x):
        y = x + 1
        dist.barrier()
        dist.all_reduce(y, async_op=True).wait()
        dist.broadcast(y := y + rank, 1)
        arriving = dist.irecv(z := torch.empty_like(y), 1 - rank)
        dist.send(y * rank, 1 - rank)
        arriving.wait()
        dist.reduce(z, 1, async_op=True).get_future().wait()
        return z + 1

    compiled = torch.compile(step, backend="aot_eager")
    assert [compiled(torch.full([2], value)).tolist() for value in (1.0, 2.0)] == [[6, 6], [8, 8]]


@pytest.mark.parametrize("device", [GPU])
def test_a_call_follows_its_stream_and_can_be_captured(rank, device, world):
    tensor = torch.ones(8, device=device)
    for _ in range(2):  # The first call sets up, on another thread.
        with torch.cuda.stream(side := torch.cuda.Stream()):
            side.wait_stream(torch.cuda.default_stream())
            work = dist.all_reduce(tensor.fill_(rank + 1), async_op=True)
        work.wait()
        assert tensor.tolist() == [3] * 8
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        dist.all_reduce(tensor)
        dist.all_reduce(tensor, async_op=True).wait()
    graph.replay()
    dist.barrier()
    assert tensor.tolist() == [12] * 8

    parts, gathered = ([torch.empty_like(tensor) for _ in range(2)] for _ in range(2))
    total, share = torch.empty_like(tensor), torch.empty_like(tensor)

    def with_lists():
        dist.all_gather(parts, tensor)
        dist.reduce_scatter(total, parts)
        dist.gather(total, gathered if rank else None, 1)
        dist.scatter(share, gathered if rank else None, 1)

    with_lists()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        with_lists()
    tensor.fill_(rank + 1)
    graph.replay()
    assert share.tolist() == [2 * (rank + 1)] * 8


@pytest.mark.parametrize("device", [GPU])
def test_a_failure_on_the_gpu_reaches_the_program(rank, device, world):
    group, tensor = dist.new_group(), torch.ones(8, device=device)
    dist.all_reduce(tensor, group=group)
    torch.cuda.synchronize()
    group.set_timeout(timedelta(seconds=0.5))

    def alone():
        dist.all_reduce(tensor, group=group, async_op=True).wait()
        return tensor.tolist()

    if rank == 0:
        with pytest.raises(RuntimeError, match="timed out after 500 ms"):
            alone()
        with pytest.raises(RuntimeError, match="is broken"):
            dist.all_reduce(tensor, group=group, async_op=True).get_future().wait()
    dist.barrier()


@pytest.mark.parametrize("device", [GPU])
def test_a_sparse_tensor_on_a_gpu_is_summed(rank, device, world):
    dist.all_reduce(tensor := torch.tensor([1.0, 0, rank], device=device).to_sparse())
    assert tensor.to_dense().tolist() == [2, 0, 1]
