"""A compiled function gives eager's results, or is refused while it is traced."""

import functools
import gc

import pytest
import torch
import torch.distributed as dist
from samples import Samples, both_devices, is_one_sided, outcome, real_devices
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.utils.checkpoint import checkpoint

import symm
from symm.dropin.kernels import installed_ops
from symm.ops.table import BY_NAME, OPS

pytestmark = pytest.mark.symm(timeout=300)
ops = torch.ops.symm


def on_the_host(test):
    return pytest.mark.host(pytest.mark.symm(shim=False)(test))


def compiled(function, backend="aot_eager", **options):
    torch.compiler.reset()
    return torch.compile(function, backend=backend, **{"fullgraph": True, **options})


def assert_like_eager(function, arguments, **options):
    assert outcome(compiled(function, **options), arguments()) == outcome(function, arguments())


def calling_all(functions):
    return lambda *arguments: [function(*args) for function, args in zip(functions, arguments, strict=True)]


@pytest.mark.parametrize(
    ("device", "backend"),
    [
        pytest.param("cpu", "aot_eager", marks=[pytest.mark.host, pytest.mark.symm(shim=False)]),
        pytest.param("cuda", "inductor", marks=pytest.mark.gpu),
    ],
)
def test_every_collective_gives_eagers_results(rank, device, backend):
    samples, names = Samples(device), [op.name for op in OPS if not is_one_sided(op.name)]
    program = calling_all([getattr(ops, name) for name in names])
    assert_like_eager(program, lambda: [samples.arguments(name) for name in names], backend=backend)


@both_devices
def test_torchs_ops_give_eagers_results(rank, device):
    symm.install()
    samples = Samples(device)
    names = [name for name in installed_ops() if name in BY_NAME and not is_one_sided(name)]
    program = calling_all([getattr(torch.ops.symm_mem, name) for name in names])
    assert_like_eager(program, lambda: [samples.torchs_arguments(name) for name in names])


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.symm(env={"ATEN_CPU_CAPABILITY": "default", "TORCHINDUCTOR_COMPILE_THREADS": "1"})
def test_what_a_compiler_likes_to_move_or_drop(rank, backend):
    symm.install()
    samples = Samples("cuda")
    group, theirs = samples.group, torch.ops.symm_mem

    def program(x, b, c):
        b.copy_(x)  # The op is then handed x.
        first = theirs.one_shot_all_reduce(b, "sum", group)
        again = theirs.one_shot_all_reduce(b, "max", group)
        theirs.two_shot_all_reduce_(c[1:3], "sum", group)
        if rank == 0:  # Only one rank's graph is handed an ordinary tensor.
            b.copy_(first + again)
        theirs.nvshmem_broadcast(b, 0, group)
        unused_on_one_rank = theirs.one_shot_all_reduce(c, "min", group)
        _, (product,) = theirs.fused_all_gather_matmul(b, [x.t()], 0, group, return_A=False)
        return product, unused_on_one_rank if rank else None

    x = samples.plain(4, 6) + rank
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):  # Probing the C++ compiler takes long.
        assert_like_eager(program, lambda: (x, samples.share(x * 0), samples.share(x * 3)), backend=backend)


@on_the_host
def test_the_common_collectives_with_changing_shapes(rank):
    samples, group = Samples("cpu"), dist.group.WORLD

    def program(x, b):
        gathered = symm.all_gather(x.new_empty(2 * len(x), 2), x, group)
        symm.all_reduce(b.copy_(x), group, op="max")
        scattered = symm.reduce_scatter(torch.empty_like(x), gathered * rank, group)
        swapped = symm.all_to_all(torch.empty_like(gathered), gathered + rank, group.group_name)
        symm.all_to_all_nd(b, turned := x.new_empty(2 * len(x), 1), 1, 0, group=group)
        symm.reduce_scatter_offset(b, [column := x.new_empty(len(x), 1)], group, dim=1)
        return scattered, swapped, turned, column, symm.broadcast(x + 1, group, root=1)

    fast = compiled(program, dynamic=True)
    for rows in (3, 5, 200_000):  # The last makes the workspace grow.
        x = samples.plain(rows, 2) + rank
        one, other = samples.share(x * 0), samples.share(x * 0)
        torch.testing.assert_close((fast(x, one), one), (program(x, other), other), rtol=0, atol=0)


@on_the_host
def test_a_workspace_made_in_inference_mode_serves_outside_it(rank):
    samples = Samples("cpu")
    b, fast = samples.share(torch.ones(4)), compiled(lambda b: ops.one_shot_all_reduce(b, "sum", "0"))
    with torch.inference_mode():
        assert fast(b).tolist() == [2] * 4
    assert fast(b).tolist() == [2] * 4


class Summed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return symm.all_reduce(x.clone(), "0")

    @staticmethod
    def backward(ctx, gradient):
        return symm.all_reduce(gradient.clone(), "0")


@on_the_host
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.symm(env={"ATEN_CPU_CAPABILITY": "default", "TORCHINDUCTOR_COMPILE_THREADS": "1"})
def test_collectives_under_activation_checkpointing(rank, backend):
    def layer(x):
        return Summed.apply(x * x).square() * (rank + 1)

    def program(x):
        return checkpoint(layer, checkpoint(layer, x, use_reentrant=False), use_reentrant=False).sum()

    def step(function):
        x = torch.arange(4.0, dtype=torch.float64).add(rank).requires_grad_()
        (loss := function(x)).backward()
        return loss.item(), x.grad.tolist()

    with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):
        assert step(compiled(program, backend=backend)) == step(program)


@on_the_host
def test_collectives_in_a_backward_pass(rank):
    x = torch.full((4,), rank + 1.0, requires_grad=True)
    loss = compiled(lambda x: (Summed.apply(x) * (rank + 1)).sum())(x)
    loss.backward()
    assert (loss.item(), x.grad.tolist()) == (12 * (rank + 1), [3] * 4)


@on_the_host
def test_one_sided_ops_are_refused_with_advice(rank):
    samples = Samples("cpu")
    for name in (op.name for op in OPS if is_one_sided(op.name) and op.name != "get_remote_tensors"):
        program = calling_all([getattr(ops, name)])
        with pytest.raises(
            Exception, match=f"{name} cannot be part of a compiled graph.*outside the compiled"
        ):
            compiled(program)(samples.arguments(name))


@real_devices
def test_inductor_reads_remote_tensors_and_leaves_them_alone(rank, device):
    b = Samples(device).share(torch.full((4, 4), rank + 1.0))
    handle = symm.rendezvous(b, "0")

    def program(b):
        first, second = ops.get_remote_tensors(b, "0")
        total = first + second  # Inductor would put this, and then the product, where they were.
        return total @ total, ops.get_remote_tensors(b, "0")[1 - rank]

    handle.barrier()
    product, theirs = compiled(program, backend="inductor")(b)
    handle.barrier()
    assert (product.unique().tolist(), b.unique().tolist()) == ([36], [rank + 1])
    assert theirs.data_ptr() == handle.buffer_ptrs[1 - rank]


@real_devices
@pytest.mark.symm(env={"ATEN_CPU_CAPABILITY": "default", "TORCHINDUCTOR_COMPILE_THREADS": "1"})
def test_inductor_keeps_a_clone_of_a_remote_tensor(rank, device):
    b = Samples(device).share(torch.full((4,), rank + 1.0))
    handle = symm.rendezvous(b, "0")

    def program(b, index):
        changed = ops.get_remote_tensors(b, "0")[1 - rank].clone()
        changed[index] = -7.0
        return changed.sum(), ops.get_remote_tensors(b, "0")[1 - rank].clone()

    handle.barrier()
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):
        total, copy = compiled(program, backend="inductor")(b, torch.tensor([0], device=b.device))
    handle.barrier()
    assert b.tolist() == [rank + 1] * 4
    b.fill_(99)
    handle.barrier()
    assert (total.item(), copy.tolist()) == (3 * (2 - rank) - 7, [2 - rank] * 4)


@on_the_host
def test_a_wrapper_of_a_collective_keeps_its_own_code(rank):
    @functools.wraps(symm.all_reduce)
    def mean(tensor, group):
        return symm.all_reduce(tensor, group).div_(2)

    assert compiled(lambda x: mean(x, "0"))(torch.ones(2) + rank).tolist() == [1.5] * 2


@real_devices
def test_a_graph_and_its_cache_key_follow_its_groups_size(rank, device):
    tags, where = [], Samples(device).device

    def backend(module, inputs):
        tags.append(torch.compiler.config.cache_key_tag)
        return torch._dynamo.lookup_backend("aot_eager")(module, inputs)

    def program(a):
        gathered, _ = ops.fused_all_gather_matmul(a, [a], 0, "0")
        return gathered, gathered.sum() / len(gathered)

    fast = compiled(program, backend=backend)
    for size in (2, 1):
        gathered, mean = fast(torch.ones(2, 2, device=where))
        assert (len(gathered), mean.item()) == (2 * size, 2)
        dist.barrier()
        dist.destroy_process_group()
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    assert len(tags) == len(set(tags)) == 2


@on_the_host
def test_writes_around_remote_tensors_are_refused(rank):
    b = Samples("cpu").share(torch.zeros(4))
    for program, text in (
        (lambda b: ops.get_remote_tensors(b, "0")[1][:2].add_(1), "frozen storage"),
        (lambda b: ops.get_remote_tensors(b, "0")[0] + b.add_(1), "frozen storage"),
        (lambda b: ops.get_remote_tensors(b.add_(1)[1:], "0"), "cannot follow a write to its input"),
    ):
        with pytest.raises(Exception, match=text):
            compiled(program)(b)
    assert not b.any()


@on_the_host
def test_allocation_and_handles_are_refused_with_advice(rank):
    b = Samples("cpu").shared(4)
    handle = symm.rendezvous(b, "0")
    programs = {
        "symm.empty": lambda x: symm.empty(4).copy_(x),
        "symm.rendezvous": lambda x: symm.rendezvous(b, "0"),
        "handle.barrier": lambda x: handle.barrier(),
        "handle.get_buffer": lambda x: handle.get_buffer(1 - rank, (4,), x.dtype).copy_(x),
        "using a handle": lambda x: handle.buffer_ptrs,
    }
    for what, program in programs.items():
        with pytest.raises(
            Exception, match=f"{what} cannot be part of a compiled graph.*outside the compiled"
        ):
            compiled(program)(torch.ones(4))


@on_the_host
def test_views_are_refused_with_advice(rank):
    handle = symm.rendezvous(Samples("cpu").share(torch.zeros(4)), "0")
    buffers = [handle.get_buffer(each, (4,), torch.float32) for each in range(2)]
    symm.rendezvous(buffers[rank], "0")  # It is still a view.
    pad = handle.get_signal_pad(rank, (4,), torch.float32, 100)
    for view in (*buffers, buffers[1][2:], pad, *ops.get_remote_tensors(buffers[rank], "0")):
        with pytest.raises(Exception, match=r"a view .* cannot be part of a compiled graph.*outside the"):
            compiled(lambda view: view.add_(1))(view)
        assert not view.any()


@real_devices
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_graph_traced_for_an_ordinary_tensor_does_not_take_a_view(rank, mode, device):
    programs = (
        lambda x: x[rank].add_(1),
        lambda x: x.data[rank].add_(1),
        lambda x: torch._foreach_add_([x[rank]], 1),
        lambda x: torch.nn.functional.batch_norm(x.new_ones(3, 2), x[rank], x.new_ones(2), training=True),
        lambda x: symm.all_reduce(x.new_ones(2), "0") + x,
        lambda x: ops.fused_matmul_reduce_scatter(x, x.new_ones(2, 2), "sum", 0, "0"),
    )
    with mode():
        handle = symm.rendezvous(Samples(device).share(torch.zeros(2, 2)), "0")
        view = handle.get_buffer(1 - rank, (2, 2), torch.float32)
        for program in programs:
            fast = compiled(program)
            fast(torch.zeros_like(view))
            with torch.compiler.set_stance("fail_on_recompile"):
                fast(torch.ones_like(view))
            with pytest.raises(Exception, match=r"a view .* cannot be part of a compiled graph"):
                fast(view)
    assert not view.any()


@on_the_host
def test_a_view_inside_a_wrapper_is_seen(rank):
    view = symm.rendezvous(Samples("cpu").share(torch.zeros(2, 2)), "0").get_buffer(0, (2, 2), torch.float32)
    wrap = functools.partial(DTensor.from_local, device_mesh=init_device_mesh("cpu", (2,)))
    fast = compiled(lambda x: x.add_(1))
    fast(wrap(torch.zeros(2, 2)))
    with pytest.raises(Exception, match=r"a view .* cannot be part of a compiled graph"):
        fast(wrap(view))
    assert not view.any()


@on_the_host
def test_a_graph_that_only_reads_a_view_takes_it(rank):
    view = symm.rendezvous(Samples("cpu").share(torch.ones(2)), "0").get_buffer(0, (2,), torch.float32)
    fast = compiled(lambda total, x: torch._foreach_add_([total], [x]))
    fast(total := torch.zeros(2), torch.ones(2))
    fast(total, view)
    assert total.tolist() == [2, 2]


@on_the_host
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("trains", [False, True])
def test_a_graph_that_writes_to_overlapping_inputs_gives_eagers_results(rank, backend, trains):
    def program(whole, part, x):
        ops.two_shot_all_reduce_(part.copy_(x.detach()), "sum", "0")
        return (whole.sum() * x).sum()

    whole, fast = Samples("cpu").share(torch.ones(8)), compiled(program, backend=backend)
    for value, total in ((1.0, 12), (2.0, 20)):
        result = fast(whole, whole[:4], x := torch.full([4], value, requires_grad=trains))
        assert (result.item(), whole.tolist()) == (4 * value * total, [2 * value] * 4 + [1] * 4)
        if trains:
            assert torch.autograd.grad(result, x)[0].tolist() == [total] * 4


@on_the_host
def test_a_persistent_tensor_is_no_view(rank):
    fast = compiled(lambda b: ops.one_shot_all_reduce(b.fill_(rank + 1), "sum", "0"))
    for life in range(2):
        b = symm.empty_strided_p2p((2,), (1,), torch.float32, "cpu", alloc_id=5)
        if not life:
            symm.rendezvous(b, "0")
        assert fast(b).tolist() == [3, 3]
        del b
        gc.collect()  # Tracing leaves cycles.


@on_the_host
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_graph_that_only_reads_has_no_guard_of_ours(rank, mode):
    with mode():
        handle = symm.rendezvous(Samples("cpu").share(torch.full((2,), rank + 1.0)), "0")
        fast = compiled(lambda x: x * 2)
        fast(torch.ones(2))
        handle.barrier()
        assert fast(handle.get_buffer(1, (2,), torch.float32)).tolist() == [4, 4]
        handle.barrier()


@on_the_host
def test_a_view_runs_eagerly_after_an_ordinary_tensor_was_compiled(rank):
    b = Samples("cpu").share(torch.zeros(2, 2))
    handle, runs = symm.rendezvous(b, "0"), []

    def counting(graph, inputs):
        return lambda *args: runs.append(graph) or graph(*args)

    fast = compiled(lambda x: x[rank].add_(rank + 1), backend=counting, fullgraph=False)
    fast(torch.zeros(2, 2))
    fast(handle.get_buffer(0, (2, 2), b.dtype))
    handle.barrier()
    assert len(runs) == 1
    assert rank or b.tolist() == [[1, 1], [2, 2]]


@on_the_host
def test_a_write_to_a_view_leaves_the_rest_of_it_alone(rank):
    """A graph would read the whole view, and write it back over the other rank's row."""
    b = Samples("cpu").share(torch.zeros(2, 4))
    handle, graphs = symm.rendezvous(b, "0"), []

    def push(x):
        for peer in range(2):
            handle.get_buffer(peer, (2, 4), x.dtype)[rank].copy_(x * 2)

    def record(graph, inputs):
        graphs.append(graph.code)
        return graph

    compiled(push, backend=record, fullgraph=False)(torch.ones(4) + rank)
    handle.barrier()
    assert b.tolist() == [[2] * 4, [4] * 4]
    assert not any("copy_" in code for code in graphs)


@on_the_host
def test_a_write_to_a_view_stays_ahead_of_a_collective(rank):
    b = Samples("cpu").share(torch.zeros(4))
    view = symm.rendezvous(b, "0").get_buffer(1 - rank, (4,), b.dtype)

    def program(x):
        view.copy_(x + 1)
        symm.all_reduce(x, "0")
        return b + x

    assert compiled(program, fullgraph=False)(torch.ones(4) + rank).tolist() == [6 - rank] * 4


@both_devices
def test_with_graph_breaks_all_of_it_runs_and_the_pool_does_not_grow(rank, device):
    samples = Samples(device)

    def step(x):
        b = symm.empty(1 << 18, device=device)[:4]
        handle = symm.rendezvous(b, "0")
        handle.get_buffer(1 - rank, (4,), x.dtype).copy_(x + 1)
        handle.barrier()
        received = b * 2
        handle.barrier()
        ops.get_remote_tensors(b, "0")[1 - rank].copy_(received)
        handle.barrier()
        return received, ops.one_shot_all_reduce(b, "sum", "0")

    fast, stats = compiled(step, fullgraph=False), []
    for count in range(80):
        received, total = fast(torch.full((4,), count + rank + 0.0, device=samples.device))
        assert (received.tolist(), total.tolist()) == ([2 * (count + 2 - rank)] * 4, [4 * count + 6] * 4)
        stats.append(symm.memory_stats(device))
    # The pool takes blocks back in batches, and has settled by then.
    assert len({(each["reserved_bytes"], each["allocated_blocks"]) for each in stats[40:]}) == 1
