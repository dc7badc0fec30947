"""The benchmark of every public call is complete, checks its results, and outlives a bad row."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
QUICK = ("--ranks=2", "--sizes=2K", "--rounds=1", "--batch=0.01", "--no-mpi")
# Each rank runs this first. It spoils one call's result, makes one raise on one rank, and makes one hang.
FAULTS = """
import os, sys, time

if "benchmarks.calls.rank" in sys.orig_argv:
    import symm

    def reduce_scatter(*arguments):
        if os.environ["RANK"] == "1":
            raise ValueError("planted")

    symm.all_gather = lambda output, input, group: output
    symm.reduce_scatter, symm.broadcast = reduce_scatter, lambda *arguments: time.sleep(600)
    symm.__all__.append("new_call")
    symm.new_call = print
"""
SLOW = """
import os, sys, time

if "benchmarks.calls.rank" in sys.orig_argv:
    import symm

    def broadcast(*arguments):
        time.sleep(10)  # An ordinary run would kill it after 9 s.
        open(os.path.join(os.path.dirname(__file__), "survived-" + os.environ["RANK"]), "w").close()

    symm.broadcast = broadcast
"""


def run(tmp_path, *words, under=(), env=None):
    command = [
        *under,
        sys.executable,
        "-m",
        "benchmarks.calls",
        *words,
        *QUICK,
        f"--json={tmp_path / 'rows'}",
    ]
    env = os.environ | {"PYTHONSAFEPATH": ""} | (env or {})
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=900)
    return done, [json.loads(line) for line in (tmp_path / "rows").read_text().splitlines()]


@pytest.mark.host
def test_every_public_call_has_a_row_that_gives_the_right_result(tmp_path):
    done, rows = run(tmp_path, "host", "--modes=eager", "--match=^(?!DDP)", "--limit=120")
    assert done.returncode == 0, done.stdout
    assert [row["call"] for row in rows if "us" not in row] == ["symm.record_stream"]
    assert [note for row in rows for note in row["notes"]] == []
    ratios = [
        float(line.split()[0]) for line in done.stdout.splitlines() if " gloo " in line and "KiB" in line
    ]
    assert ratios
    assert ratios == sorted(ratios)
    assert f"{len(rows)} of {len(rows)} rows" in done.stdout


@pytest.mark.host
@pytest.mark.nightly
def test_bad_rows_are_reported_and_the_rest_run(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULTS)
    words = "--modes=eager", r"--match=^symm\.\w+, 2 KiB, symmetric", "--limit=10"
    done, rows = run(tmp_path, "host", *words, env={"PYTHONPATH": str(tmp_path)})
    assert {row["call"]: row["failed"] for row in rows if "failed" in row} == {
        "symm.all_gather": "rank 0: WrongResult: symm gave a wrong result",
        "symm.reduce_scatter": "rank 1: ValueError: planted",
        "symm.broadcast": "hung for 10 s",
    }
    assert {"symm.all_reduce", "symm.all_to_all"} <= {row["call"] for row in rows if "us" in row}
    assert (done.returncode, "public calls with no row: symm.new_call" in done.stdout) == (1, True)


@pytest.mark.host
@pytest.mark.nightly
def test_under_mps_a_rank_that_hangs_is_left_to_end_by_itself(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SLOW)
    env = {"PYTHONPATH": str(tmp_path), "CUDA_MPS_PIPE_DIRECTORY": str(tmp_path)}
    words = "--modes=eager", r"--match=^symm\.(broadcast|all_to_all), 2 KiB, symmetric", "--limit=6"
    _, rows = run(tmp_path, "host", *words, env=env)
    assert [row.get("failed") for row in rows] == ["hung for 6 s", None]
    assert sorted(file.name for file in tmp_path.glob("survived-*")) == ["survived-0", "survived-1"]


@pytest.mark.host
@pytest.mark.nightly
@pytest.mark.cuda_torch
def test_the_gpu_rows_run_on_the_simulator(tmp_path, symm_command):
    under = [*symm_command, "run", "--driver=580", "--gpus=2", "--"]
    done, rows = run(tmp_path, "gpu", "--modes", "eager", "captured", "--limit=120", under=under)
    assert (done.returncode, done.stdout[:9]) == (0, "SIMULATED"), done.stdout
    assert all(row["simulated"] and "us" in row for row in rows)


@pytest.mark.host
def test_tuned_rules_change_between_the_sizes_whose_winners_differ(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.calls import rules
    from symm.devices.gpu import tuning

    winners = {4096: "low_latency", 16384: "low_latency", 65536: "two_shot", 262144: "two_shot"}
    scope = {"topology": "own", "ranks": 8, "call": "symm.all_reduce", "kind": "symmetric"}
    rows = [scope | {"bytes": n, "rule": {"algorithm": name, "blocks": 8}} for n, name in winners.items()]
    table = tuning.Table(tuning.loads(rules.table(rows[::-1])), "own", 8)
    chosen = [
        next(table.matching("all_reduce", n, in_place=True), None) for n in (16, 32768, 32769, 262144, 262145)
    ]
    assert [rule and rule.algorithm for rule in chosen] == [*winners.values(), None]
    assert list(table.matching("all_reduce", 16, symmetric=False, in_place=True)) == []
    assert list(table.matching("all_reduce", 16, in_place=False)) == []
