"""Each op against a reference, at any length and alignment, with poisoned outputs and random delays."""

import itertools
from fractions import Fraction
from unittest import mock

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from reference import DTYPES, POISON, assert_holds, bits, reduced

import symm
from symm.devices import plans
from symm.ops import matmul

ops = torch.ops.symm
few = settings(max_examples=10, suppress_health_check=list(HealthCheck), phases=["generate"])
seeds, skews = st.integers(0, 2**20), st.sampled_from([0, 0, 1, 3, 8])
dtypes, reductions = st.sampled_from(DTYPES), st.sampled_from(["sum", "avg", "min", "max"])
lengths = st.sampled_from([1024, 1, 0, 7, 64, 1031, 40_003, 600_001])


def all_reduces(case, length, dtype, op, skew, out_skew):
    inputs, name = case.inputs((length,), dtype), case.name
    mine, results = inputs[case.rank], []

    def fresh(**where):
        return case.place(mine, skew=skew, **where)

    def out():
        return case.poisoned((length,), dtype, skew=out_skew)

    shared, buffer = fresh(), case.poisoned((length + 5,), dtype, skew=skew, symmetric=True)
    for call in (
        lambda: ops.one_shot_all_reduce(shared, op, name),
        lambda: ops.one_shot_all_reduce_out(shared, op, name, out()),
        lambda: ops.one_shot_all_reduce_copy(buffer, fresh(symmetric=False), op, name),
        lambda: ops.one_shot_all_reduce_copy_out(buffer, fresh(symmetric=False), op, name, out()),
        lambda: ops.two_shot_all_reduce_(fresh(), op, name),
        lambda: ops.two_shot_all_reduce_out(fresh(), op, name, out()),
        lambda: symm.all_reduce(fresh(), name, op),
        lambda: symm.all_reduce(fresh(symmetric=False), name, op),
        lambda: ops.multimem_all_reduce_(fresh(), op, name),
        lambda: ops.multimem_one_shot_all_reduce(shared, op, name),
        lambda: ops.multimem_one_shot_all_reduce_out(shared, op, name, out()),
    ):
        case.delay()
        assert_holds(result := call(), reduced(inputs, op), case.size)
        results.append(bits(result))
    root = length % case.size
    result = ops.multimem_one_shot_reduce_out(shared, op, root, name, out())
    assert_holds(
        result, reduced(inputs, op) if case.rank == root else torch.full_like(mine, POISON), case.size
    )
    assert bits(shared) == bits(mine)
    assert len(set(results[:8])) == 1
    return results


@settings(few, max_examples=24)
@given(seed=seeds, length=lengths, dtype=dtypes, op=reductions, skew=skews, out_skew=skews)
def test_all_reduces_give_the_same_bits_on_every_rank(everywhere, seed, length, dtype, op, skew, out_skew):
    first, *others = everywhere(all_reduces, seed, length, dtype, op, skew, out_skew)
    assert all(other == first for other in others)


def special_values(case, dtype):
    if dtype.is_floating_point:
        info = torch.finfo(dtype)
        picks = [
            float("nan"),
            float("inf"),
            -float("inf"),
            info.max,
            -info.max,
            info.tiny / 4,
            1,
            info.eps / 2,
            -0.0,
        ]
    else:
        picks = [torch.iinfo(dtype).max, torch.iinfo(dtype).min, -7, 1]
    table = torch.tensor(list(itertools.product(picks, repeat=3)), dtype=dtype).t()
    if dtype.itemsize == 2:  # every half, beside another
        every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
        table = torch.cat([table, torch.stack([every, every.roll(1025), every.flip(0)])], 1)
    inputs = [table[rank % 3] for rank in range(case.size)]
    wide = [each.float() if dtype.itemsize == 2 else each for each in inputs]
    for op, combine in (("sum", torch.add), ("min", torch.minimum), ("max", torch.maximum)):
        expected = wide[0]
        for each in wide[1:]:
            expected = combine(expected, each)
        result = ops.one_shot_all_reduce(case.place(inputs[case.rank]), op, case.name)
        torch.testing.assert_close(result.cpu(), expected.to(dtype), rtol=0, atol=0, equal_nan=True)


def test_special_values_accumulate_wide_and_in_rank_order(everywhere):
    for dtype in DTYPES:
        everywhere(special_values, 0, dtype)


def extreme_averages(case, dtype):
    info = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype)
    picks = [info.max, info.min, info.max / 2 if dtype.is_floating_point else info.max // 2, 1, -1]
    table = torch.tensor(list(itertools.product(picks, repeat=3)), dtype=dtype).t()
    inputs = [table[rank % 3] for rank in range(case.size)]
    exact = [
        sum(map(Fraction, column)) / case.size
        for column in zip(*map(torch.Tensor.tolist, inputs), strict=True)
    ]
    for result in (
        ops.one_shot_all_reduce(case.place(inputs[case.rank]), "avg", case.name),
        symm.all_reduce(case.place(inputs[case.rank], skew=1), case.name, "avg"),
    ):
        if dtype.is_floating_point:
            assert result.tolist() == pytest.approx(
                [float(each) for each in exact], abs=2 * info.eps * info.max
            )
        else:
            assert result.tolist() == [int(each) for each in exact]


def test_an_average_that_fits_does_not_overflow(everywhere):
    for dtype in DTYPES:
        everywhere(extreme_averages, 0, dtype)


@pytest.mark.host
@pytest.mark.symm(ranks=2, shim=False)
def test_one_ranks_floating_point_mode_changes_no_bits(rank):
    tiny = torch.ones(4096, dtype=torch.int32)  # the least subnormal, as a float32
    x = symm.empty(4096).copy_(tiny.view(torch.float32))
    assert torch.set_flush_denormal(rank == 0)
    for result in (ops.one_shot_all_reduce(x, "sum", "0"), symm.all_reduce(x, "0")):
        assert torch.equal(result.view(torch.int32), 2 * tiny)
    assert (x[:1] + x[:1]).view(torch.int32).item() == 4 * rank  # The program's own mode is as it was.


def reduce_scatters(case, rows, columns, dtype, op, skew):
    inputs, name = case.inputs((rows * case.size, columns * case.size), dtype), case.name
    shared, plain = (case.place(inputs[case.rank], skew=skew, symmetric=each) for each in (True, False))
    for dim in (0, 1):
        expected = reduced(inputs, "sum").tensor_split(case.size, dim)[case.rank]
        result = ops.reduce_scatter_out(shared, name, bool(dim), case.poisoned(expected.shape, dtype))
        assert_holds(result, expected, case.size)
    expected = reduced(inputs, op).tensor_split(case.size)[case.rank]
    for tensor in (shared, plain):
        result = symm.reduce_scatter(case.poisoned(expected.shape, dtype, skew=skew), tensor, name, op)
        assert_holds(result, expected, case.size)
        result = torch.ops._c10d_functional.wait_tensor(ops._low_contention_reduce_scatter(tensor, op, name))
        assert_holds(result, expected, case.size)


@few
@given(
    seed=seeds,
    rows=st.integers(0, 9),
    columns=st.sampled_from([8, 1, 5, 200]),
    dtype=dtypes,
    op=reductions,
    skew=skews,
)
def test_reduce_scatters(everywhere, seed, rows, columns, dtype, op, skew):
    everywhere(reduce_scatters, seed, rows, columns, dtype, op, skew)


def tile_reductions(case, widths, dim, dtype, op, skew):
    edges = list(itertools.accumulate(widths))
    inputs = case.inputs((edges[-1], 24) if dim == 0 else (5, edges[-1]), dtype)
    matrix, blocks = case.place(inputs[case.rank], skew=skew), reduced(inputs, op).split(widths, dim)
    roots = [(3 * index + skew) % case.size for index in range(len(widths))]
    expected = [block for block, root in zip(blocks, roots, strict=True) if root == case.rank]
    outs = [case.poisoned(block.shape, dtype) for block in expected]
    symm.reduce_scatter_offset(matrix, outs, case.name, dim=dim, offsets=edges, dst_ranks=roots, red_op=op)
    for out, block in zip(outs, expected, strict=True):
        assert_holds(out, block, case.size)

    tiles, other = matrix.split(widths, dim)[: case.size], torch.full_like(matrix, POISON)
    place = min(case.rank, len(tiles) - 1)
    ops.multi_root_tile_reduce(tiles, other.split(widths, dim)[place], list(range(len(tiles))), case.name, op)
    for index, tile in enumerate(other.split(widths, dim)):
        mine = index == case.rank
        assert_holds(tile, blocks[index] if mine else torch.full_like(tile, POISON, device="cpu"), case.size)

    ops.tile_reduce(tiles[0], tiles[0], roots[0], case.name, op)
    after = blocks[0] if case.rank == roots[0] else inputs[case.rank].split(widths, dim)[0]
    assert_holds(tiles[0].clone(), after, case.size)


@few
@given(
    seed=seeds,
    widths=st.lists(st.sampled_from([8, 16, 3, 0]), min_size=1, max_size=4),
    dim=st.integers(0, 1),
    dtype=dtypes,
    op=reductions,
    skew=skews,
)
def test_tile_reductions(everywhere, seed, widths, dim, dtype, op, skew):
    everywhere(tile_reductions, seed, widths, dim, dtype, op, skew)


def movements(case, rows, columns, dtype, skew):
    size, rank, name, wait = case.size, case.rank, case.name, torch.ops._c10d_functional.wait_tensor
    inputs = case.inputs((size * rows, columns), dtype)
    gathered, exchanged = torch.cat(inputs), torch.cat([each.tensor_split(size)[rank] for each in inputs])
    shared, plain = (case.place(inputs[rank], skew=skew, symmetric=each) for each in (True, False))
    root = skew % size

    def out(like, **where):
        return case.poisoned(like.shape, dtype, skew=skew // 2, **where)

    for tensor in (shared, plain):
        assert_holds(symm.all_gather(out(gathered), tensor, name), gathered)
        assert_holds(symm.all_to_all(out(exchanged), tensor, name), exchanged)
        assert_holds(wait(ops._low_contention_all_gather(tensor, name)), gathered)
        assert_holds(
            wait(ops._low_contention_all_gather_ce_multicast_out(tensor, name, out(gathered))), gathered
        )
        assert_holds(ops.multimem_all_gather_out(tensor, name, out(gathered, symmetric=True)), gathered)
        copy = case.place(inputs[rank], skew=skew, symmetric=tensor is shared)
        assert_holds(symm.broadcast(copy, name, root), inputs[root])
    assert_holds(ops.nvshmem_all_to_all(shared, out(exchanged), name), exchanged)
    assert_holds(ops.nvshmem_broadcast(case.place(inputs[rank], skew=skew), root, name), inputs[root])

    side_by_side = torch.cat([each.tensor_split(size)[rank] for each in inputs], 1)
    wide = out(side_by_side, symmetric=True)
    symm.all_to_all_nd(shared, wide, 0, 1, group=name)
    assert_holds(wide, side_by_side)
    ops.nccl_all_to_all_nd(wide, back := out(shared), 1, 0, name)
    assert_holds(back, inputs[rank])

    target = out(gathered, symmetric=True)
    handle = symm.rendezvous(target, name)
    handle.barrier()
    ops.memcpy_to_multicast_(target, plain, rank * plain.nbytes, name)
    handle.barrier()
    assert_holds(target, gathered)


@few
@given(
    seed=seeds,
    rows=st.integers(0, 5),
    columns=st.sampled_from([16, 1, 7, 1000]),
    dtype=st.sampled_from([*DTYPES, torch.int8]),
    skew=skews,
)
def test_movements(everywhere, seed, rows, columns, dtype, skew):
    everywhere(movements, seed, rows, columns, dtype, skew)


def test_a_tile_of_a_copy_runs_on_into_the_next_rows(everywhere):
    for rows, columns, dtype in ((3, 700, torch.float32), (40, 37, torch.float32), (70, 33, torch.int8)):
        everywhere(movements, 1, rows, columns, dtype, 0)


def large_and_strided(case, dtype):
    plans.PIECE_BYTES, before = 300_000, plans.PIECE_BYTES
    inputs, name = case.inputs((case.size * 211, 401), dtype), case.name

    def strided(values):
        return values.to(case.device).t().contiguous().t()

    mine = inputs[case.rank]
    assert_holds(symm.all_reduce(strided(mine), name), reduced(inputs, "sum"), case.size)
    assert_holds(symm.broadcast(strided(mine), name, case.size - 1), inputs[-1])
    share = reduced(inputs, "max").tensor_split(case.size)[case.rank]
    assert_holds(symm.reduce_scatter(strided(mine[:211] * 0), strided(mine), name, "max"), share)
    exchanged = torch.cat([each.tensor_split(case.size)[case.rank] for each in inputs])
    assert_holds(symm.all_to_all(strided(mine * 0), strided(mine), name), exchanged)
    whole = torch.zeros(case.size, *mine.shape, dtype=dtype, device=case.device)
    whole[case.rank] = mine
    assert_holds(symm.all_gather(whole, whole[case.rank], name), torch.stack(inputs))
    plans.PIECE_BYTES = before


def test_ordinary_tensors_of_any_size_and_layout(everywhere):
    everywhere(large_and_strided, 1, torch.float32)


def ragged(case, experts, align, width, skew, seed):
    size, rank, name = case.size, case.rank, case.name
    splits = torch.randint(0, 4, (size, size, experts), generator=torch.Generator().manual_seed(seed))
    splits[:, :, 0] *= seed % 2  # sometimes an expert gets nothing
    inputs, room = case.inputs((3 * size * experts, width), torch.bfloat16), experts * (3 * size + 8)
    runs = [
        each[: int(table.sum())].split(table.flatten().tolist())
        for each, table in zip(inputs, splits, strict=True)
    ]

    def exchange(op, source, table, *extra, rows=room):
        out = case.poisoned((rows, width), torch.bfloat16, symmetric=True)
        result = case.poisoned((2, size * experts), torch.int64, symmetric=True)
        op(source, out, table, result, name, *extra)
        return out, result

    def laid_out(unit):
        expected, places, end = torch.full((room, width), POISON, dtype=torch.bfloat16), [], 0
        for expert in range(experts):
            start = end
            for sender in range(size):
                run = runs[sender][rank * experts + expert]
                places.append([len(run), end])
                expected[end : (end := end + len(run))] = run
            end = start + max(-(-(end - start) // unit), 1) * unit
        return expected, torch.tensor(places).t()

    source, table = case.place(inputs[rank], skew=skew), case.place(splits[rank].flatten())
    dispatched = exchange(ops.all_to_all_vdev_2d, source, table, align)
    for actual, expected in zip(dispatched, laid_out(align or 1), strict=True):
        assert_holds(actual, expected)
    if experts == 1:
        for actual, expected in zip(exchange(ops.all_to_all_vdev, source, table), laid_out(1), strict=True):
            assert_holds(actual, expected)
    back, result = exchange(ops.all_to_all_vdev_2d_offset, *dispatched, rows=len(source))
    sent = splits[rank].flatten()
    inputs[rank][sent.sum() :] = POISON
    assert_holds(back, inputs[rank])
    assert_holds(result, torch.stack([sent, sent.cumsum(0) - sent]))


@few
@given(
    seed=seeds,
    experts=st.integers(1, 3),
    align=st.sampled_from([None, 1, 4, 8]),
    width=st.sampled_from([8, 1, 6]),
    skew=skews,
)
def test_ragged_all_to_alls(everywhere, seed, experts, align, width, skew):
    everywhere(ragged, seed, experts, align, width, skew, seed)


def one_sided(case, length, dtype, skew):
    inputs, size, rank = case.inputs((length,), dtype), case.size, case.rank
    sender, receiver = 0, size - 1
    flag = case.place(torch.zeros(1, dtype=torch.int64))

    def check(send, receive, expected):
        tensor = case.place(inputs[rank], skew=skew)
        handle = symm.rendezvous(tensor, case.name)
        handle.barrier()
        case.delay()
        if rank == sender:
            send(tensor, handle)
        if rank == receiver:
            receive(tensor, handle)
            assert_holds(tensor, expected)
        handle.barrier()

    def pad(handle):
        return handle.get_signal_pad(rank, (1,), torch.int64, 100)

    first, value = inputs[sender], 2**40 + 5
    for put in (ops.put, ops.nvshmem_put, ops.nccl_put):
        check(
            lambda t, h, put=put: (put(t, receiver), h.put_signal(receiver)),
            lambda t, h: h.wait_signal(sender),
            first,
        )
    for get in (ops.get, ops.nvshmem_get, ops.nccl_get):
        check(lambda t, h: None, lambda t, h, get=get: get(t, sender), first)
    check(
        lambda t, h: ops.nvshmem_put_with_signal(t, pad(h), value, receiver),
        lambda t, h: ops.nvshmem_wait_for_signal(pad(h), value, sender),
        first,
    )
    check(
        lambda t, h: ops.put_with_signal(t, flag, -3, receiver),
        lambda t, h: ops.wait_for_signal(flag, -3, sender),
        first,
    )
    if size > 1:
        check(lambda t, h: None, lambda t, h: symm.get(t, h, sender, skew), first)

    tensor = case.place(inputs[rank])
    handle = symm.rendezvous(tensor, case.name)
    handle.barrier()
    symm.put_signal(inputs[rank].to(case.device), handle, (rank + 1) % size)
    symm.wait_signal(handle, (rank - 1) % size)
    assert_holds(tensor, inputs[rank - 1])
    handle.barrier()
    symm.synchronize()
    torch.distributed.barrier()
    if rank == sender:
        ops.nccl_put_with_signal(tensor, 9, receiver)
    if rank == receiver:
        ops.nccl_wait_for_signal(tensor, 8)
        assert_holds(tensor, inputs[-1])
    words = ops.memset32_(case.place(torch.zeros(5, dtype=torch.int32)).view(torch.uint32), 1, 7, 3)
    assert ops.stream_write_value32_(words, 2, 9).tolist() == [0, 7, 9, 7, 0]


@settings(few, max_examples=4)
@given(seed=seeds, length=lengths, dtype=dtypes, skew=skews)
def test_one_sided_ops(everywhere, seed, length, dtype, skew):
    everywhere(one_sided, seed, length, dtype, skew)


def assert_near(actual, expected):
    limit = {torch.float32: 1e-5, torch.bfloat16: 1e-2}[actual.dtype]
    assert actual.shape == expected.shape
    assert (actual.cpu().double() - expected).norm() <= limit * expected.norm()


def matmuls(case, leading, dim, dtype, op):
    for limit in (0, matmul.OVERLAP_ABOVE):
        with mock.patch.object(matmul, "OVERLAP_ABOVE", limit):
            plain_matmuls(case, leading, dim, dtype, op)


def plain_matmuls(case, leading, dim, dtype, op):
    size, rank, name = case.size, case.rank, case.name
    dim %= len(leading) + 1
    lefts = case.inputs((*[each * size for each in leading], 8), dtype)
    whole = torch.cat(lefts, dim)
    rights = [case.inputs((whole.shape[-1], width), dtype)[rank] for width in (16, 3)]
    mine = symm.restride_A_shard_for_fused_all_gather_matmul(lefts[rank].to(case.device), dim)
    case.delay()
    gathered, products = ops.fused_all_gather_matmul(
        mine, [each.to(case.device) for each in rights], dim, name
    )
    assert torch.equal(gathered.cpu(), whole)
    for product, right in zip(products, rights, strict=True):
        assert_near(product, whole.double() @ right.double())
    assert ops.fused_all_gather_matmul(mine, [], dim, name, return_A=False) == (None, [])

    rights = case.inputs((8, 4 * size), dtype)
    partials = [left.double() @ right.double() for left, right in zip(lefts, rights, strict=True)]
    case.delay()
    result = ops.fused_matmul_reduce_scatter(
        lefts[rank].to(case.device), rights[rank].to(case.device), op, dim, name
    )
    assert_near(result, reduced(partials, op).tensor_split(size, dim)[rank])


@few
@given(
    seed=seeds,
    leading=st.lists(st.integers(1, 3), min_size=1, max_size=2),
    dim=st.integers(0, 2),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
    op=reductions,
)
def test_fused_matmuls(everywhere, seed, leading, dim, dtype, op):
    everywhere(matmuls, seed, leading, dim, dtype, op)


def scaled_matmuls(case, dim, scaling):
    size, rank, name, fp8 = case.size, case.rank, case.name, torch.float8_e4m3fn
    shape, row_wise = (2 * size, 16 * size), int(scaling != "tensor")
    lefts = [each.to(fp8) for each in case.inputs((*shape, 32), torch.float32)]
    rights = [each.to(fp8).t() for each in case.inputs((16, 32), torch.float32)]
    if row_wise:
        a_scales = [each.abs() + 0.5 for each in case.inputs((*shape, 1), torch.float32)]
        b_scale = case.inputs((1, 16), torch.float32)[0].abs() + 0.5
    else:
        a_scales, b_scale = [torch.tensor(0.75)] * size, torch.tensor(1.5)
    real_lefts = [left.double() * scale for left, scale in zip(lefts, a_scales, strict=True)]
    a, b, a_scale, b_scale_here = (
        each.to(case.device) for each in (lefts[rank], rights[rank], a_scales[rank], b_scale)
    )
    given_scale = torch.cat(a_scales, dim).to(case.device) if scaling == "replicated" else a_scale

    gathered, (product,) = ops.fused_all_gather_scaled_matmul(
        a,
        [b],
        given_scale,
        row_wise,
        0,
        [b_scale_here],
        row_wise,
        0,
        dim,
        name,
        [None],
        [torch.bfloat16],
        [False],
    )
    assert torch.equal(gathered.float().cpu(), torch.cat([left.float() for left in lefts], dim))
    assert_near(product, torch.cat(real_lefts, dim) @ (rights[rank].double() * b_scale))

    flat_scale = a_scale.flatten(0, 1) if row_wise else a_scale
    result = ops.fused_scaled_matmul_reduce_scatter(
        a.flatten(0, 1),
        b,
        flat_scale,
        row_wise,
        0,
        b_scale_here,
        row_wise,
        0,
        "avg",
        dim,
        0,
        name,
        [*shape, 16],
        None,
        torch.bfloat16,
    )
    partials = [left @ (right.double() * b_scale) for left, right in zip(real_lefts, rights, strict=True)]
    assert_near(result, reduced(partials, "avg").tensor_split(size, dim)[rank])


def test_fused_scaled_matmuls(everywhere):
    for dim, scaling in ((0, "tensor"), (1, "tensor"), (0, "sharded"), (1, "sharded"), (1, "replicated")):
        everywhere(scaled_matmuls, 3, dim, scaling)
