"""The table of algorithms and blocks, and a user's own rules."""

import os
import re

import pytest
import torch
import torch.distributed as dist

import symm
from symm.devices.gpu import tuning
from symm.devices.gpu.tuning import Rule
from symm.ops.engine import context, operands

RULE = 'version = 1\n[[rule]]\nalgorithm = "direct"\nblocks = 8\n'


def test_rules_survive_being_written():
    rules = [*tuning.load(), Rule(ranks=(8, 8), topology=("mps",), up_to=0, algorithm="direct", blocks=1)]
    assert tuning.loads(tuning.dumps(rules)) == rules


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "must say `version = 1`"),
        ("version = 2", "its version is 2"),
        ("version = 1\nrules = []", "unknown key 'rules'"),
        ("version = 1\n[rule]", "must start with [[rule]]"),
        ("version = 1\n[[rule]]\nblocks = 1", "rule 1 has no `algorithm`"),
        (RULE + "block = 1", "rule 1 has the unknown key 'block'"),
        (
            RULE + "[[rule]]\nalgorithm = 'direct'\nblocks = 0",
            "rule 2's blocks must be a whole number from 1",
        ),
        (RULE + "up_to = '1 MiB'", "up_to must be a whole number"),
        (RULE + "ranks = 8", "such as [4, 8]"),
        (RULE + "ranks = [8, 4]", "most ranks must be a whole number from 8 to 64"),
        (RULE + "topology = []", "topology cannot be []. Choose from: own, mps, turns"),
        (RULE + "streaming = 1", "true or false"),
        (RULE + "in_place = 'yes'", "in_place must be true or false"),
        (
            RULE.replace("direct", "two_shot") + "collective = 'all_to_all'",
            "Choose from: low_latency, direct",
        ),
    ],
)
def test_a_bad_table_is_refused_with_its_place(text, error):
    with pytest.raises(ValueError, match=re.escape(error)):
        tuning.loads(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_windows_saves_it(encoding, tmp_path, monkeypatch):
    (path := tmp_path / "rules.toml").write_text(RULE + "in_place = false", encoding, newline="\r\n")
    settings = symm.settings.Settings(**vars(symm.settings.settings()) | {"tuning": str(path)})
    monkeypatch.setattr(tuning, "settings", lambda: settings)
    assert tuning.load()[0] == Rule(algorithm="direct", blocks=8, in_place=False)


@pytest.mark.parametrize("topology", tuning.TOPOLOGIES)
def test_every_algorithm_has_a_rule_at_any_size(topology):
    for world in (1, 2, 3, 8, 64):
        table = tuning.Table(tuning.load(), topology, world)
        for collective, algorithms in tuning.ALGORITHMS.items():
            for symmetric in (True, False):
                rules = list(table.matching(collective, 1 << 40, symmetric=symmetric))
                assert {rule.algorithm for rule in rules} == set(algorithms)


@pytest.mark.symm(ranks=4, driver="580", real=False)
def test_four_gpus_reduce_in_the_switch_on_few_blocks(rank):
    x = symm.empty(1 << 16, device="cuda")
    runner = context.context("0", operands.device_of(x)).runner
    multimem = "multimem" if symm.driver.nvrtc.load().version >= 12010 else "two_shot"
    for length, op, algorithm in [
        (512, "sum", "low_latency"),
        (1 << 14, "sum", "two_shot"),
        (1 << 16, "max", "two_shot"),
        (1 << 16, "sum", multimem),
    ]:
        result = symm.all_reduce(x[:length].fill_(rank), "0", op)
        assert result.unique().tolist() == [6 if op == "sum" else 3]
        assert runner.chosen.algorithm == algorithm
        assert runner.chosen.blocks <= 32


@pytest.mark.symm(ranks=2, gpus=1, settings={"attributes.MPS_ENABLED": 1}, driver="580")
def test_a_rule_for_calls_in_place_leaves_the_others_alone(rank):
    x = symm.empty(512, device="cuda").fill_(1)
    runner = context.context("0", operands.device_of(x)).runner
    assert symm.all_reduce(x, "0").unique().tolist() == [2]
    assert runner.chosen.algorithm == "two_shot"
    assert torch.ops.symm.multimem_one_shot_all_reduce(x, "sum", "0").unique().tolist() == [4]
    assert runner.chosen.algorithm == "low_latency"


@pytest.mark.symm(ranks=2)
def test_ranks_use_a_file_only_if_all_have_its_rules(rank, tmp_path, monkeypatch):
    path = tmp_path / f"{os.getpid()}.toml"
    settings = symm.settings.Settings(**vars(symm.settings.settings()) | {"tuning": str(path)})
    monkeypatch.setattr(tuning, "settings", lambda: settings)
    x, group = symm.empty(8, device="cuda").fill_(1), dist.new_group()
    if rank:
        path.write_text(RULE)
    with pytest.raises(RuntimeError, match=r"SYMM_TUNING names .*No such file"):
        symm.broadcast(x, group)
    path.write_text(RULE.replace("8", str(8 + rank)))
    with pytest.raises(symm.SymmError, match="rank 0 has other tuning rules than rank 1"):
        symm.broadcast(x, group)
    path.write_text(RULE)
    assert torch.equal(symm.broadcast(x.fill_(rank), group, 1).cpu(), torch.ones(8))
    assert context.context(group, operands.device_of(x)).runner.chosen == Rule(algorithm="direct", blocks=8)
