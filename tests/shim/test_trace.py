import json
import subprocess

import pytest

from symm.errors import SymmError
from symm.shim import Machine, ledger, read_trace
from symm.shim.trace import Call, Lookup


def test_trace_has_each_ranks_calls_lookups_and_leaks(child, tmp_path):
    code = """
        lookup("cuMemAlloc", 3020); lookup('a"\\\\\\né', 1); use()
        kept, freed = alloc(100), alloc(50)
        freed[0] or cuda.cuMemFree_v2(freed[1])
    """
    with Machine(fail=["cuMemAlloc=2,nth=2,rank=1"], trace=tmp_path / "t").start() as run:
        assert [child.value(run, code, rank) for rank in (0, 1)] == [0, 2]

    trace = read_trace(tmp_path / "t")
    assert (trace.simulated, trace.machine) == (True, ["--fail", "cuMemAlloc=OUT_OF_MEMORY,nth=2,rank=1"])
    assert [(process.rank, process.exited) for process in trace.processes] == [(0, True), (1, True)]
    assert trace.processes[1].calls[-2:] == [
        Call("cuMemAlloc", "cuMemAlloc_v2", 1, 1, 0, None),
        Call("cuMemAlloc", "cuMemAlloc_v2", 2, 1, 2, "error"),
    ]
    assert trace.lookups[0] == Lookup("cuMemAlloc", 3020, 0, 1, 0, 0, 0, "cuMemAlloc_v2")
    assert trace.lookups[1].name.startswith('a"\\\n')
    assert trace.processes[0].live["device_memory"] == {"count": 1, "bytes": 100}


def test_every_traced_call_can_be_selected_again(child, tmp_path):
    code = "cuda.cuInit(0)\n[out(call)[0] for call in [cuda.cuDeviceGetCount, cuda.cuDriverGetVersion] * 2]"
    child(code, rank=3, trace=tmp_path / "t")
    rules = [f"{c.function}=999,nth={c.ordinal},rank={c.rank}" for c in read_trace(tmp_path / "t").calls[1:]]
    assert [child(code, rank=3, fail=[rule]).index(999) for rule in rules] == [0, 1, 2, 3]


def test_trace_survives_a_kill(child, tmp_path):
    with Machine(fail=["cuMemAlloc=kill,nth=2"], trace=tmp_path / "t").start() as run:
        assert child.finish(run, "use()\nallocs(2)").returncode == -9
    (process,) = read_trace(tmp_path / "t").processes
    assert process.calls[-1] == Call("cuMemAlloc", "cuMemAlloc_v2", 2, None, None, "kill")
    assert (process.exited, process.live["device_memory"]["count"]) == (False, 1)


def test_processes_that_write_at_once_lose_nothing(child, tmp_path):
    command = child.command("init = cuda.cuInit\nsum(init(0) for _ in range(500))")
    with Machine(trace=tmp_path / "t").start() as run:
        ranks = [subprocess.Popen(command, env=run.environ()) for _ in range(3)]
        assert [rank.wait(60) for rank in ranks] == [0, 0, 0]
    processes = read_trace(tmp_path / "t").processes
    assert [[call.ordinal for call in process.calls] for process in processes] == [list(range(1, 501))] * 3


def test_reader_keeps_a_call_in_flight_and_refuses_what_it_cannot_read(child, tmp_path):
    path = tmp_path / "t"
    child("cuda.cuInit(0)", trace=path)
    header, start, enter, call, *_ = path.read_text().splitlines(keepends=True)
    path.write_text(header + start + enter + call[:20])
    assert read_trace(path).calls == [Call("cuInit", "cuInit", 1, None, None, None)]

    newer = json.dumps({**json.loads(header), "version": 2})
    for text, message in [
        (header + "[]\n", "line 2"),
        (newer, "version 2"),
        (start, "not a trace"),
        ("", "not a"),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            read_trace(path)


def test_ledger_outside_a_run_says_how_to_get_one(monkeypatch):
    monkeypatch.delenv("SYMM_SHIM_ENGINE", raising=False)
    with pytest.raises(SymmError, match="symm run"):
        ledger()
