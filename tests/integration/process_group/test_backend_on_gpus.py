"""The backend's calls with lists, and its messages, on CUDA tensors."""

import gc
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from test_replays import frames_of

import symm

pytestmark = [pytest.mark.cuda_tensors, pytest.mark.symm(ranks=3, timeout=300)]


@pytest.fixture
def group(rank):
    torch.cuda.set_device(rank % torch.cuda.device_count())
    return dist.new_group(backend="symm")


def full(value, length=4):
    return torch.full([length], float(value), device="cuda")


def with_lists(rank, group, length=4):
    """Each call, the tensors that it writes on this rank, and the value that each must then hold."""
    own, each, root = full(rank + 1, length), [full(10 * rank + peer, length) for peer in range(3)], rank == 1
    one, three = full(0, length), [full(0, length) for _ in range(3)]
    return {
        "all_gather": (lambda: dist.all_gather(three, own, group), three, [1, 2, 3]),
        "gather": (lambda: dist.gather(own, three * root, 1, group), three * root, [1, 2, 3] * root),
        "scatter": (lambda: dist.scatter(one, each * root, 1, group), [one], [10 + rank]),
        "reduce_scatter": (lambda: dist.reduce_scatter(one, each, group=group), [one], [30 + 3 * rank]),
        "all_to_all": (lambda: dist.all_to_all(three, each, group), three, [rank, 10 + rank, 20 + rank]),
        "reduce": (lambda: dist.reduce(one.copy_(own), 1, group=group), [one], [6 if root else rank + 1]),
    }


def values(tensors):
    return [each.unique().item() for each in tensors]


def test_a_warm_call_repeats_its_plan_and_a_graph_replays_it(rank, group):
    for name in with_lists(rank, group):
        with_lists(rank, group)[name][0]()
        call, outputs, wanted = with_lists(rank, group)[name]
        frames = frames_of(call)
        assert values(outputs) == wanted, name
        assert ("Exchange.sizes" in frames) == (name == "all_to_all"), name
        assert not {"Call._run", "run"} & {*frames}, name
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            call(), call()
        for each in outputs:
            each.zero_()
        if rank == 0 or name == "all_to_all":
            graph.replay()
        else:
            call(), call()
        assert values(outputs) == wanted, name


def test_sizes_that_do_not_match_raise_on_a_warm_all_to_all_as_on_the_first(rank, group):
    for _ in range(2):
        call, outputs, _ = with_lists(rank, group, 4 + (rank == 2))["all_to_all"]
        with pytest.raises(ValueError, match="Nothing was written"):
            call()
        assert values(outputs) == [0] * 3
        call, outputs, wanted = with_lists(rank, group)["all_to_all"]
        call()
        assert values(outputs) == wanted


def test_sizes_that_do_not_match_in_another_call_break_the_group(rank, group):
    for name in ("all_gather", "gather", "scatter", "reduce_scatter", "reduce"):
        own = dist.new_group(backend="symm")
        with_lists(rank, own)[name][0]()
        call, outputs, _ = with_lists(rank, own, 4 + (rank == 2))[name]
        torch.cuda.synchronize()
        torch.cuda._sleep(200_000_000)  # so that the call has returned before it fails
        call()
        with pytest.raises(symm.BrokenGroupError, match="different collectives"):
            torch.cuda.synchronize()
        if name != "reduce" or rank == 1:
            assert all(each.cpu().isnan().all() for each in outputs), name
        dist.barrier()
        dist.destroy_process_group(own)


def test_one_rank_may_pass_lists_where_the_others_pass_one_tensor(rank, group):
    output, input = full(0, 12), torch.arange(3.0, device="cuda").repeat_interleave(4) + 10 * rank
    for _ in range(2):
        if rank == 0:
            dist.all_to_all(list(output.zero_().chunk(3)), list(input.chunk(3)), group)
        else:
            dist.all_to_all_single(output.zero_(), input, group=group)
        assert values(output.chunk(3)) == [rank, 10 + rank, 20 + rank]


def test_two_ranks_may_change_their_splits_while_the_third_repeats_its_call(rank, group):
    for turn, between in enumerate([4, 4, 9, 4, 300_000, 4, 0, 300_000]):
        splits = [between if {rank, peer} == {1, 2} else 4 for peer in range(3)]
        output = full(-1, sum(splits))
        dist.all_to_all_single(output, full(turn + rank, sum(splits)), splits, splits, group)
        assert torch.equal(output, torch.cat([full(turn + peer, n) for peer, n in enumerate(splits)]))


def test_uneven_splits_cannot_be_captured_even_when_warm(rank, group):
    splits = [1 + rank + peer for peer in range(3)]
    output, input = full(0, sum(splits)), full(1, sum(splits))
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        dist.all_to_all_single(output, input, splits, splits, group)
    with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream):
        dist.all_reduce(total := full(1), group=group)
        with pytest.raises(symm.SymmError, match="uneven parts cannot be captured"):
            dist.all_to_all_single(output, input, splits, splits, group)
    dist.all_reduce(total := full(1), group=group)
    assert values([total]) == [3]


def test_an_all_to_all_that_fails_on_the_gpu_leaves_nan_in_every_output(rank, group):
    call, outputs, _ = with_lists(rank, group)["all_to_all"]
    call()
    torch.cuda.synchronize()
    group.set_timeout(timedelta(seconds=0.5))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        call()
    if rank == 0:
        torch.cuda._sleep(200_000_000)  # so that the replay has returned before it fails
        graph.replay()
        with pytest.raises(symm.BrokenGroupError, match="timed out"):
            torch.cuda.synchronize()
        assert all(each.cpu().isnan().all() for each in outputs)
    dist.barrier()


def test_a_destroyed_group_frees_its_workspace_with_no_garbage_collection(rank):
    gc.disable()
    group = dist.new_group(backend="symm")
    for call, _, _ in with_lists(rank, group).values():
        call()
    contexts = list(map(weakref.ref, group._session.group.residents.values()))
    dist.barrier(group)
    dist.destroy_process_group(group)
    assert [each() for each in contexts] == [None, None]


def test_a_message_passes_a_collective_that_is_waiting_on_the_gpu(rank, group):
    for _ in range(2):  # After the first, an asynchronous call launches its kernel at once.
        dist.all_reduce(full(1), group=group, async_op=True).wait()
    total, note = full(1), full(rank, 400_000)[::2]
    note.copy_(note.contiguous())  # Loading this kernel later would wait for the GPU.
    torch.cuda.synchronize()
    if rank == 1:
        dist.recv(note, 0, group)
    work = dist.all_reduce(total, group=group, async_op=True)
    if rank == 0:
        dist.send(note, 1, group)
    work.wait()
    assert values([total, note]) == [3, 2 * (rank == 2)]
