"""The five collectives by each GPU algorithm, against the reference."""

from contextlib import contextmanager
from unittest import mock

import torch
import torch.distributed as dist
from reference import assert_holds, reduced

import symm
from symm.devices import plans
from symm.devices.gpu import tuning
from symm.ops.collectives import (
    run_all_gather,
    run_all_reduce,
    run_all_to_all,
    run_broadcast,
    run_reduce_scatter,
)
from symm.ops.engine import context, operands

ops = torch.ops.symm
EVERY = "low_latency", "direct", "two_shot", "multimem", "low_contention"


def runner_of(name):
    return context.context(name, operands.device_of(symm.empty(0, device="cuda"))).runner


@contextmanager
def forcing(case, algorithm, streaming=False):
    """A group that takes that algorithm wherever it can, on few blocks and in small pieces."""
    rules = [tuning.Rule(algorithm=algorithm, blocks=2, streaming=streaming), *tuning.load()]
    if algorithm != "low_latency":
        rules = [rule for rule in rules if rule.algorithm != "low_latency"]
    with (
        mock.patch.object(tuning, "load", return_value=rules),
        mock.patch.object(plans, "PIECE_BYTES", 8192),
        mock.patch.object(case, "name", dist.new_group().group_name),
    ):
        yield runner_of(case.name)


def five(case, runner, share, dtype, op, skew, symmetric, exposed=False):
    """Gives the algorithm that served each collective."""
    size, rank, name, served = case.size, case.rank, case.name, {}
    inputs, staged = case.inputs((size * share,), dtype), not symmetric
    total, own = reduced(inputs, op), slice(rank * share, (rank + 1) * share)

    def given(part=slice(None)):
        # An ordinary CPU tensor would go to the host, so there a symmetric one is staged in its place.
        tensor = case.place(inputs[rank][part], skew=skew, symmetric=symmetric or case.device.type == "cpu")
        if exposed and (handle := symm.rendezvous(tensor, name)).rank == size - 1:
            assert all(handle.buffer_ptrs)
        return tensor

    def out(length):
        return case.poisoned((length,), dtype, skew=skew)

    def check(kind, result, expected):
        assert_holds(result, expected, size)
        served[kind] = runner.chosen.algorithm

    check("all_reduce", run_all_reduce(given(), name, op, staged), total)
    check("reduce_scatter", run_reduce_scatter(out(share), given(), name, op, staged), total[own])
    gathered = torch.cat([each[:share] for each in inputs])
    check("all_gather", run_all_gather(out(size * share), given(slice(share)), name, staged), gathered)
    check("broadcast", run_broadcast(given(), name, share % size, staged), inputs[share % size])
    shares = torch.cat([each[own] for each in inputs])
    check("all_to_all", run_all_to_all(out(size * share), given(), name, staged), shares)
    return served


def by_algorithm(case, algorithm, dtype=torch.bfloat16, op="sum", streaming=False):
    with forcing(case, algorithm, streaming) as runner:
        # Whole vectors, several passes and pieces; a tail; nothing aligned.
        for share, skew in ((12800 // dtype.itemsize // case.size // 8 * 8, 0), (131, 0), (35, 3)):
            for symmetric in (True, False):
                if algorithm == "low_contention":
                    quietly(case, runner, share, dtype, op, symmetric)
                    continue
                served = five(case, runner, share, dtype, op, skew, symmetric)
                wanted = {kind for kind in served if algorithm in tuning.ALGORITHMS[kind]}
                if algorithm == "direct" and symmetric:
                    wanted.remove("all_reduce")
                if algorithm == "low_latency" and runner.topology == "turns":
                    wanted.clear()
                if algorithm == "multimem" and not has_multimem(case):
                    wanted.clear()
                assert {served[kind] for kind in wanted} <= {algorithm}, (served, share, symmetric)
            if algorithm == "low_latency":
                five(case, runner, share, dtype, op, skew, True, exposed=True)


def has_multimem(case):
    handle = symm.rendezvous(symm.empty(1, device="cuda"), case.name)
    return handle.multicast_ptr and "multicast" not in symm.capabilities("cuda").fallbacks


def quietly(case, runner, share, dtype, op, symmetric):
    inputs, wait = case.inputs((case.size * share,), dtype), torch.ops._c10d_functional.wait_tensor
    given = case.place(inputs[case.rank], symmetric=symmetric or case.device.type == "cpu")
    assert_holds(wait(ops._low_contention_all_gather(given, case.name)), torch.cat(inputs))
    result = wait(ops._low_contention_reduce_scatter(given, op, case.name))
    assert_holds(result, reduced(inputs, op).view(case.size, share)[case.rank], case.size)
    assert runner.chosen.algorithm == "low_contention"


def every_algorithm(case):
    for algorithm in EVERY:
        by_algorithm(case, algorithm)
