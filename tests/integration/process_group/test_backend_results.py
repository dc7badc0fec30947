"""The backend gives gloo's results, and the right ones where gloo has none."""

import random

import pytest
import torch
import torch.distributed as dist
from dist_calls import FLOATS, INTEGERS, LAYOUTS, MOVING, REDUCING, UNEVEN, Call, check, symm_group
from hypothesis import given, settings
from hypothesis import strategies as st

from symm.testing import Ranks, _marks

HOST = {"ranks": 3, "shim": False}
TWO_HOSTS = {"SYMM_HOST_ID": "a", "SYMM_HOST_ID_RANK1": "b", "GLOO_SOCKET_IFNAME": "lo"}
# The device, the machine, its variables, and how many examples it gets.
WORLDS = [
    pytest.param(("cpu", HOST, {}, 150), id="host", marks=pytest.mark.host),
    pytest.param(("cpu", HOST, TWO_HOSTS, 30), id="two-hosts", marks=pytest.mark.host),
    pytest.param(("cuda", {"ranks": 2, "gpus": 1}, {}, 40), id="shared-gpu", marks=pytest.mark.cuda_tensors),
    pytest.param(
        ("cuda", {"ranks": 3}, {}, 100), id="gpus", marks=[pytest.mark.cuda_torch, pytest.mark.nightly]
    ),
    pytest.param(
        ("cuda", {"ranks": 3}, TWO_HOSTS, 30),
        id="gpus-on-two-hosts",
        marks=[pytest.mark.cuda_torch, pytest.mark.nightly],
    ),
    pytest.param(
        ("cpu", HOST | {"ranks": 5}, {}, 1000), id="host-5", marks=[pytest.mark.host, pytest.mark.nightly]
    ),
]


@st.composite
def calls(draw):
    name = draw(st.sampled_from(REDUCING * 2 + MOVING))
    dtype = draw(st.sampled_from((*FLOATS, *INTEGERS, "complex64")))
    ops = ["SUM", "AVG"] if dtype not in INTEGERS else ["SUM", "BAND", "BOR", "BXOR"]
    ops += ["PRODUCT", "MIN", "MAX"] * (dtype != "complex64")
    return Call(
        name,
        dtype,
        draw(st.sampled_from(ops)) if name in REDUCING else "SUM",
        draw(st.sampled_from([5, 0, 1, 16, 333])),
        name in UNEVEN and draw(st.booleans()),
        draw(st.booleans()),
        tuple(draw(st.lists(st.sampled_from(LAYOUTS), min_size=1, max_size=3))),
        draw(st.integers(0, 1000)),
    )


@pytest.fixture(scope="module", params=WORLDS)
def world(request):
    device, marks, env, examples = request.param
    with pytest.MonkeyPatch.context() as patch:
        if device == "cuda" and request.config.getoption("symm_real"):
            # In the marks, a number of GPUs would describe a simulated machine.
            marks, env = {"ranks": marks["ranks"]}, env | _marks.real_gpus_for(marks)
        elif device == "cuda":
            marks = marks | {"driver": "580"}
            patch.setenv("SYMM_SIM_TENSORS", "auto")
        machine, _ = _marks.machine_for(marks, request.config)
        preload = request.config.getini("symm_preload")
        with Ranks(marks["ranks"], machine=machine, env=env, preload=preload, timeout=300) as ranks:
            yield ranks, device, examples


def test_any_call_gives_gloos_result(world):
    ranks, device, examples = world

    @settings(max_examples=examples)
    @given(calls())
    def run(call):
        ranks.call(check, call, device)

    run()


def in_small_pieces(rank, name, device):
    from symm.devices import plans
    from symm.integration.process_group import exchange, mailbox

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plans, "PIECE_BYTES", 4000)
        patch.setattr(exchange, "PIECE_BYTES", 4000)
        patch.setattr(exchange, "GPU_PIECE_BYTES", 4000)
        patch.setattr(mailbox, "_SHORT_BYTES", 100)
        patch.setattr(mailbox, "_SLOT_BYTES", 300)
        for dtype, op in (("int16", "BXOR"), ("float32", "MAX")):
            for uneven in sorted({False, name in UNEVEN}):
                check(rank, Call(name, dtype, op, 2001, uneven, seed=1), device)


def move_every_bit_pattern(rank, device):
    group, bits = symm_group(), torch.arange(-(1 << 15), 1 << 15).to(torch.int16)
    for dtype in (torch.float16, torch.bfloat16, torch.uint16):
        inputs = [bits.roll(rank).to(device).view(dtype)] * group.size()
        dist.all_to_all(outputs := list(map(torch.empty_like, inputs)), inputs, group)
        for peer, output in enumerate(outputs):
            assert torch.equal(output.view(torch.int16).cpu(), bits.roll(peer))


def test_staging_changes_no_bit(world):
    ranks, device, _ = world
    ranks.call(move_every_bit_pattern, device)


def test_long_tensors_go_in_pieces(world):
    ranks, device, _ = world
    for name in REDUCING + MOVING:
        ranks.call(in_small_pieces, name, device)


def by_every_route(rank):
    """Calls of one size try each way in turn, and these thresholds make short tensors take many chunks."""
    from symm.devices.host_plans import Thresholds

    dist.all_reduce(torch.ones(1), group=symm_group())
    ((_, context),) = symm_group()._session.group.residents.items()
    choose = random.Random(0)
    with pytest.MonkeyPatch.context() as patch:
        tiny = Thresholds(slices_save=256, chunk=1024, try_ways=512, time_in_parts=8192, cache=8192)
        patch.setattr(context.runner.planner, "limits", tiny)
        for name in ("reduce", "gather", "scatter", *UNEVEN):
            for seed, length in enumerate([*[200] * 10, 3, 900, 2500, 2500]):
                layouts = tuple(choose.choices(["plain", "offset", "symmetric"], k=2))
                uneven = name in UNEVEN and (seed % 3 == 2 or length > 200)
                check(rank, Call(name, "int32", "SUM", length, uneven, False, layouts, seed))


@pytest.mark.host
@pytest.mark.parametrize("size", [1, 2, 4])
def test_lists_take_every_route_of_the_host(request, size):
    with Ranks(size, preload=request.config.getini("symm_preload"), timeout=300) as ranks:
        ranks.call(by_every_route)
