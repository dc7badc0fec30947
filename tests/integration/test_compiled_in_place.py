"""Inductor's code hands a collective the memory in which its operands were made, and copies nothing."""

import os
import re
import sys

import pytest
import torch
from compiling import compiled
from samples import Samples, outcome, real_devices

import symm

pytestmark = pytest.mark.symm(
    timeout=300, env={"ATEN_CPU_CAPABILITY": "default", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
)
ops = torch.ops.symm


def inductor(function, *args, **options):
    """The compiled function, which has run once, and the lines of its code that launch something."""
    from torch._inductor.utils import run_and_get_code

    with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):
        _, (code,) = run_and_get_code(fast := compiled(function, "inductor", **options), *args)
    lines = code[code.index("def call(") :].partition(" return (")[0]
    return fast, re.findall(r"(?m)(?:^ +|torch.ops.)((?:symm|aten|extern|cpp|triton)[\w.]+)\(", lines)


def our_python_calls(function, *args):
    calls, folder = [], os.path.dirname(symm.__file__) + os.sep
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    ours = [code for code in calls if code.co_filename.startswith(folder)]
    return [code.co_qualname for code in ours if not code.co_filename.startswith(f"{folder}shim")]


def addresses(owner, attribute):
    """Those of the tensors of each call to it, from now on."""
    calls, function = [], getattr(owner, attribute)

    def note(*args, **keywords):
        tensors = [each for each in (*args, *keywords.values()) if isinstance(each, torch.Tensor)]
        if all(type(each) is torch.Tensor for each in tensors):
            calls.append([each.data_ptr() for each in tensors])
        return function(*args, **keywords)

    setattr(owner, attribute, note)
    return calls


@real_devices
def test_inductor_uses_symmetric_memory_where_it_lies(rank, device):
    samples = Samples(device)

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("state", samples.shared(8))

        def forward(self, b, out):
            symm.all_reduce(b[1], "0")
            symm.all_gather(self.state, b[1], "0")
            symm.all_gather(b, b[rank], "0")
            ops.one_shot_all_reduce_out(self.state, "max", "0", out)
            return ops.one_shot_all_reduce(b, "sum", "0"), symm.all_reduce(b @ self.state.view(4, 2), "0")

    model, b, out = Model(), samples.share(samples.plain(2, 4) + rank), samples.plain(8)
    in_place, shots = (
        addresses(ops._all_reduce.default, "_op"),
        addresses(ops.one_shot_all_reduce_out.default, "_op"),
    )
    fast, launches = inductor(model, b, out)
    assert launches == [
        "symm__all_reduce",
        *["symm__all_gather"] * 2,
        *["symm_one_shot_all_reduce_out"] * 2,
        "extern_kernels.mm",
        "symm__all_reduce_out",
    ]
    in_place.clear(), shots.clear(), fast(b, out)
    assert in_place == [[b[1].data_ptr()]]
    assert shots[0] == [model.state.data_ptr(), out.data_ptr()]
    assert shots[1][0] == b.data_ptr()

    def arguments(share):
        return share(torch.arange(8.0, device=b.device).view(2, 4) + rank), torch.zeros_like(out)

    assert outcome(fast, arguments(samples.share)) == outcome(model, arguments(samples.share))


@real_devices
def test_inductor_calls_fused_matmuls_and_tile_reductions_directly(rank, device):
    def program(x, w, b):
        gathered, (product,) = ops.fused_all_gather_matmul(x + 1, [w.t()], 0, "0")
        _, (again,) = ops.fused_all_gather_matmul(b, [w], 0, "0", return_A=False)
        out = x.new_empty(2, 4)
        ops.multi_root_tile_reduce(list(b.chunk(2)), out, [1, 0], "0")
        return gathered, ops.fused_matmul_reduce_scatter(product + again, w, "sum", 0, "0"), out

    samples = Samples(device)
    args = samples.plain(4, 4) + rank, samples.plain(4, 4), samples.share(samples.plain(4, 4) - rank)
    fast, launches = inductor(program, *args)
    assert [each for each in launches if each.startswith("symm")] == [
        *["symm.fused_all_gather_matmul.default"] * 2,
        "symm_multi_root_tile_reduce",
        "symm.fused_matmul_reduce_scatter.default",
    ]
    assert outcome(fast, args) == outcome(program, args)


@real_devices
def test_inductor_makes_an_intermediate_in_one_buffer_of_the_pool(rank, device):
    from torch._inductor.select_algorithm import extern_kernels

    def program(x, w):
        first, second = x @ w, (x @ w.t()).view(-1)  # Both are made before either is reduced.
        first = ops.one_shot_all_reduce(first, "sum", "0")
        second = symm.all_reduce(second, "0")
        third = symm.all_reduce(torch.relu(x - 1), "0", "max")
        return first, second, ops.two_shot_all_reduce_(third @ w, "sum", "0")

    def expected(x, w):
        both = [x - rank, x - rank + 1]
        total, third = both[0] + both[1], torch.relu(both[1] - 1)
        return total @ w, (total @ w.t()).view(-1), 2 * third @ w

    samples = Samples(device)
    w, products = samples.plain(6, 6), addresses(extern_kernels, "mm")
    shots = addresses(ops.one_shot_all_reduce_out.default, "_op")
    fast, launches = inductor(program, samples.plain(5, 6) + rank, w, dynamic=True)
    assert [each.startswith("symm_") for each in launches] == [False, True] * 4
    products.clear(), shots.clear(), fast(samples.plain(5, 6), w)
    assert [each[-1] for each in products] == [shots[0][0]] * 3

    assert our_python_calls(fast, samples.plain(5, 6), w) == []

    blocks = symm.memory_stats(device)["allocated_blocks"]
    inputs = [samples.plain(4, 6) + rank, samples.plain(5, 6) + rank, samples.plain(300, 6) + rank]
    with torch.compiler.set_stance("fail_on_recompile"):
        results = [fast(x, w) for x in inputs]  # No call writes over an earlier one's results.
    torch.testing.assert_close(results, [expected(x, w) for x in inputs], rtol=0, atol=0)
    assert symm.memory_stats(device)["allocated_blocks"] == blocks + 1  # The last needs a larger buffer.


@real_devices
def test_inductor_agrees_with_a_rank_whose_graph_differs(rank, device):
    def program(x, w, out):
        kept = x @ w  # It has other uses, so it stays out of the buffer.
        late = x @ w.t()
        if rank:
            kept = kept + 0.0 * late
        total = symm.all_reduce(kept.clone(), "0")
        ops.broadcast(late, 1, "0")
        symm.all_reduce(x, "0", "max")
        symm.reduce_scatter(out, kept, "0")
        return kept, total, late, symm.broadcast(x @ w, "0", 1), ops._low_contention_all_gather(late @ w, "0")

    def arguments():
        return (
            torch.arange(8.0, device=where).view(4, 2) + rank,
            torch.ones(2, 2, device=where).triu(),
            torch.zeros(4, device=where),
        )

    where = Samples(device).device
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):
        got = outcome(compiled(program, "inductor" if rank == 0 else "aot_eager"), arguments())
    x, w, _ = arguments()
    low, high = x - rank, x - rank + 1
    total, late = (low + high) @ w, high @ w.t()
    results = x @ w, total, late, high @ w, (late @ w).repeat(2, 1), high, w, total.view(2, 4)[rank]
    assert got == [each.tolist() for each in results]


@pytest.mark.cuda_tensors
@pytest.mark.parametrize("how", ["reduce-overhead", "partitioned", "captured"])
def test_inductors_buffers_serve_cuda_graphs(rank, how):
    def program(x, w):
        product = x @ w
        if how == "partitioned":
            w = (w.cpu() @ w.cpu()).cuda()
        return symm.all_reduce(ops.one_shot_all_reduce(product, "sum", "0") @ w, "0")

    samples = Samples("cuda")
    x, w = samples.plain(4, 4), samples.plain(4, 4)
    fast = compiled(program, "inductor", mode=None if how == "captured" else "reduce-overhead")
    result = fast(x, w)
    if how == "captured":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = fast(x, w)
    for value in range(3):
        x.fill_(value + rank)
        if how == "captured":
            graph.replay()
        else:
            result = fast(x, w)
        last = w @ w if how == "partitioned" else w
        assert torch.equal(result, torch.full_like(x, 4 * value + 2) @ w @ last)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    if how != "captured":
        from torch._inductor.cudagraph_trees import get_manager

        assert get_manager(torch.cuda.current_device()).current_node.graph is not None
