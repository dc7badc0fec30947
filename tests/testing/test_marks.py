"""The `symm` mark, seen from inside the ranks."""

import os
from ctypes import byref, c_int

import pytest
import torch.distributed as dist
from hypothesis import given, settings, strategies

import symm.driver
from symm.errors import DriverError

pytestmark = pytest.mark.symm(ranks=1, real=False, env={"FROM_MODULE": "module", "CLOSEST": "module"})


@pytest.mark.parametrize(
    ("size", "closest"),
    [
        (2, "function"),
        pytest.param(3, "parameter", marks=pytest.mark.symm(ranks=3, env={"CLOSEST": "parameter"})),
    ],
)
@pytest.mark.symm(ranks=2, shim=False, env={"CLOSEST": "function"})
def test_the_closest_mark_wins_and_env_adds_up(rank, size, closest):
    assert (dist.get_rank(), dist.get_world_size()) == (rank, size)
    assert (os.environ["FROM_MODULE"], os.environ["CLOSEST"]) == ("module", closest)


@pytest.fixture(params=[pytest.param("cuMemMap", marks=pytest.mark.symm(hide=["cuMemMap"]))])
def hidden(request):
    return request.param


@pytest.mark.symm(hide=["cuMemCreate"])
def test_a_fixtures_mark_adds_to_what_is_hidden(hidden):
    assert symm.driver.load().missing("cuMemCreate", hidden, "cuMemUnmap") == ["cuMemCreate", hidden]


@pytest.mark.symm(ranks=3, fail=["cuDeviceGetCount=OUT_OF_MEMORY,rank=1"])
def test_each_rank_has_a_gpu_and_meets_its_own_rules(rank):
    count = c_int()
    if rank == 1:
        with pytest.raises(DriverError, match="OUT_OF_MEMORY"):
            symm.driver.load().cuDeviceGetCount(byref(count))
    else:
        symm.driver.load().cuDeviceGetCount(byref(count))
        assert count.value == 3


@pytest.mark.symm(shim=False)
@pytest.mark.parametrize(("function", "answer"), [(lambda x: x + 1, 4), pytest.param(lambda x: x * x, 9)])
def test_a_parameter_that_does_not_pickle_is_found_again(function, answer, tmp_path):
    assert function(3) == answer
    assert tmp_path.is_dir()


@pytest.mark.symm(ranks=2, shim=False)
class TestInAClass:
    def test_a_method_runs_in_each_rank(self, rank):
        assert os.environ["RANK"] == str(rank)


@pytest.mark.symm(plan={"machine": {"gpus": 4}}, settings={"driver": "550"})
def test_a_plan_and_settings_come_before_the_runs_defaults():
    count = c_int()
    symm.driver.load().cuDeviceGetCount(byref(count))
    assert (symm.driver.load().version, count.value) == (12040, 4)


@pytest.mark.symm(ranks=2, shim=False)
@given(number=strategies.integers())
def test_ranks_draw_the_same_examples_under_the_runs_profile(rank, number):
    drawn = [None, None]
    dist.all_gather_object(drawn, number)
    assert drawn == [number, number]
    assert (settings.default.max_examples, settings.default.deadline) == (50, None)
