"""What a report says about given findings. The lines are written here, as the checker would write them."""

import json
import shlex

import pytest

from symm.lab import check
from symm.lab.check.findings import Lines
from symm.lab.check.report import Outcome
from symm.lab.check.sources import demangled
from symm.shim import Machine, Record

pytestmark = pytest.mark.host

SOURCES = {
    "poll.cu": "if (i == 0) while (!flag.load());\nout[i] = data[i];\n",
    "k.cu": "data[i] = 1;\n*flag = 1;\nwhile (!*mine);\nout[i] = peer[i];\n",
    "k.py": "tl.store(data, 1)  # triton\ntl.atomic_xchg(flag, 1)\ntl.load(mine)\ntl.load(peer)\n",
    "open.py": "tensor.fill_(1)\nprint(rank)\npeer.sum()\n",
    "loop.py": "tensor.fill_(1)\nhandle.barrier()\npeer.sum()\n",
    "signal.py": "peer.fill_(1)\nhandle.wait_signal(0)\ntensor.sum()\n",
    "loop.cu": "for (;;) {\n  stage[i] = 1;\n#pragma unroll\n  if (i)\n    s += stage[0];\n}\nuse(stage);\n",
    "gloo.py": "tensor.fill_(1)\ndist.barrier()\npeer.sum()\n",
}
CHECKED = {"kind": "checked", "pid": 1, "launches": 2, "accesses": 1234}


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in SOURCES.items():
        (tmp_path / name).write_text(text)


def thread(rank, line, op, index=0, file="k.cu", **more):
    where = {"rank": rank, "pid": 10 + rank, "device": rank, "block": [0, 0, 0], "thread": [index, 0, 0]}
    return where | {"name": "_Z4pushPi", "file": file, "line": line, "op": op, "order": "weak"} | more


def operator(rank, place, op, **more):
    return {
        "rank": rank,
        "pid": 10 + rank,
        "device": rank,
        "name": "aten::add",
        "python": place,
        "op": op,
    } | more


def race(first, second, kind="race", **more):
    return {"kind": kind, "first": first, "second": second, "memory": {"offset": 8, "size": 4096}} | more


def flagged(kind, signal, wait, index=0, file="k.cu", **more):
    first, second = thread(0, 1, "write", index, file), thread(1, 4, "read", 0, file)
    signal, wait = thread(0, 2, "write", 0, file) | signal, thread(1, 3, "read", 0, file) | wait
    return race(first, second, kind, signal=signal, wait=wait, **more)


def strong(order, scope="sys"):
    return {"order": order, "scope": scope}


def report(*runs, record=None, failure=None, command=("./app",), suppressions=()):
    outcomes = []
    for seed, written in enumerate(runs, 1):
        lines = Lines()
        lines.add("".join(f"{json.dumps(each)}\n" for each in written).encode(), seed)
        outcomes.append(Outcome(seed, lines, record or Record(), failure=failure))
    return check.Report(Machine(gpus=2), command, suppressions, outcomes=outcomes)


BULK = {"asynchronous": True, "instruction": "cp.async.bulk.global.shared::cta.bulk_group"}
FIXES = {
    "between loop.cu:2 and loop.cu:5, and again after loop.cu:5": race(
        thread(0, 2, "write", 0, "loop.cu"), thread(0, 5, "read", 40, "loop.cu")
    ),
    "Put __syncthreads() between loop.cu:2 and loop.cu:7.": race(
        thread(0, 2, "write", 0, "loop.cu"), thread(0, 7, "read", 40, "loop.cu")
    ),
    "also make the stream of loop.cu:2 wait for loop.cu:5": race(
        operator(0, "loop.cu:2", "write", stream=1), operator(0, "loop.cu:5", "read", stream=2)
    ),
    "must also not run again too early: put __syncthreads() after loop.cu:5": race(
        thread(0, 5, "read", 40, "loop.cu"), thread(0, 2, "write", 0, "loop.cu", asynchronous=True)
    ),
    "Before k.cu:4, wait for it with mbarrier.try_wait.": race(
        thread(0, 4, "read", 40),
        thread(0, 1, "write", asynchronous=True, instruction="cp.async.bulk.mbarrier"),
    ),
    "before the signal at k.cu:2, wait for it with cp.async.bulk.wait_group 0 (.read is not enough)": flagged(
        "race", strong("release"), strong("acquire"), missing=["before the signal"]
    )
    | {"first": thread(0, 1, "write", **BULK)},
    'Put tl.inline_asm_elementwise("fence.proxy.async;': race(
        thread(0, 1, "write", file="k.py"),
        thread(0, 4, "read", file="k.py", proxy="async"),
        "weak",
        missing=["proxy"],
    ),
    "Split the kernel between k.py:1 and k.py:4, and call handle.barrier()": race(
        thread(0, 1, "write", file="k.py"), thread(1, 4, "read", file="k.py", block=[1, 0, 0])
    ),
    "ld.acquire.sys, between k.cu:3 and k.cu:4.": race(
        thread(0, 4, "read"), thread(1, 3, "write"), signal=thread(0, 1, "write"), wait=thread(1, 2, "read")
    ),
    "If they are meant to overlap: at k.cu:2, use st.release.sys": race(
        thread(0, 2, "write"), thread(1, 3, "rmw", **strong("acquire"))
    ),
    "Call cudaGridDependencySynchronize(), which is griddepcontrol.wait, before k.cu:4.": race(
        thread(0, 1, "write", launch=6), thread(0, 4, "read", launch=7)
    ),
    "At k.cu:4, use an ordinary load: drop __ldg(), or the pointer's __restrict__.": race(
        thread(0, 1, "write"), thread(1, 4, "read", proxy="noncoherent"), "weak", missing=["proxy"]
    ),
    "If only some threads wait at poll.cu:1, put __syncthreads() after it.": race(
        thread(1, 2, "read", 5, "poll.cu"), thread(0, 1, "write", 5)
    ),
    "Put __syncthreads() after the wait at k.cu:3.": flagged(
        "race", strong("release"), strong("acquire") | {"thread": [9, 0, 0]}, missing=["after the wait"]
    ),
    "If they are meant to overlap: at k.cu:2, use multimem.st.relaxed.sys.": race(
        thread(0, 3, "read", **strong("relaxed")), thread(1, 2, "write", proxy="multicast")
    ),
    "Before k.cu:4, wait for it with cp.async.wait_group.": race(
        thread(0, 1, "write", asynchronous=True, instruction="cp.async.ca.shared.global"),
        thread(0, 4, "read"),
    ),
    "Call handle.barrier() on every rank between open.py:1 and open.py:3.": race(
        operator(1, "open.py:3", "read"), operator(0, "open.py:1", "write")
    ),
    "after loop.py:3, before loop.py:1 runs again": race(
        operator(0, "loop.py:1", "write"), operator(1, "loop.py:3", "read")
    ),
    "make that stream wait for the one of loop.py:1 before the barrier": race(
        operator(0, "loop.py:1", "write", stream=2), operator(1, "loop.py:3", "read", stream=0)
    ),
    "and the one of loop.py:3 wait for it afterwards": race(
        operator(0, "loop.py:1", "write", stream=9), operator(1, "loop.py:3", "read", stream=9)
    ),
    "the channel of a signal that is sent after signal.py:1, on the stream of signal.py:3": race(
        operator(0, "signal.py:1", "write"), operator(1, "signal.py:3", "read")
    ),
    "before the signal at k.cu:2.": race(
        thread(0, 1, "write", 40),
        thread(1, 4, "read"),
        signal=thread(0, 1, "write", file="poll.cu", inlined=[{"file": "k.cu", "line": 2}]),
        wait=thread(1, 3, "read"),
        missing=["before the signal"],
    ),
    "Use handle.barrier() at gloo.py:2, or call torch.cuda.synchronize() before it.": race(
        operator(0, "gloo.py:1", "write"), operator(1, "gloo.py:3", "read")
    ),
    "Between open.py:1 and open.py:3, make the later call's stream wait": race(
        operator(0, "open.py:3", "read", stream=2), operator(0, "open.py:1", "write", stream=0)
    ),
    "Put __syncthreads() between k.cu:1 and k.cu:4.": race(thread(0, 1, "write"), thread(0, 4, "read", 40)),
    "Split the kernel in two between k.cu:1 and k.cu:4.": race(
        thread(0, 1, "write"), thread(0, 4, "read", block=[1, 0, 0])
    ),
    "give each thread bytes of its own": race(thread(0, 1, "write"), thread(0, 1, "write", 1)),
    "Put __syncthreads() before the signal at k.cu:2.": flagged(
        "race", strong("release"), strong("acquire"), 33, missing=["before the signal"]
    ),
    "Put tl.debug_barrier() before the signal at k.py:2.": flagged(
        "race", strong("release"), strong("acquire"), 33, "k.py", missing=["before the signal"]
    ),
    "At k.cu:2, use st.release.sys, or put __threadfence_system() before it.": flagged(
        "weak", strong("relaxed"), strong("acquire")
    ),
    "At k.cu:3, use ld.acquire.sys, or put __threadfence_system() after it.": flagged(
        "weak", strong("relaxed"), strong("relaxed"), missing=["acquire"]
    ),
    "At k.cu:2, use st.release.sys.": flagged("weak", strong("release", "gpu"), strong("acquire")),
    'At k.py:2, pass sem="release", scope="sys". At k.py:3, use tl.atomic_add(pointer, 0,': flagged(
        "weak", strong("relaxed", "gpu"), strong("volatile"), file="k.py"
    ),
    "At k.cu:1, use atom.relaxed.sys": race(
        thread(0, 1, "rmw", **strong("relaxed", "gpu")), thread(1, 1, "rmw", **strong("relaxed", "gpu"))
    ),
    "Put fence.proxy.async after k.cu:1": race(
        thread(0, 1, "write"), thread(0, 4, "read", proxy="async"), "weak", missing=["proxy"]
    ),
}


@pytest.mark.parametrize("words", FIXES)
def test_the_fix_follows_from_the_facts(words):
    [finding] = report([FIXES[words]]).to_json()["findings"]
    assert words in finding["fix"]


def test_a_fault_is_reported_once_across_threads_ranks_and_seeds():
    one = race(thread(0, 1, "write"), thread(1, 4, "read", 3))
    mirrored = race(thread(0, 4, "read", 9), thread(1, 1, "write", 2))
    other = race(thread(0, 2, "write"), thread(1, 4, "read"))
    assert [each.seed for each in report([one, mirrored], [mirrored, other]).findings] == [1, 2]


def test_a_weak_flag_is_one_finding_whatever_it_guards():
    line = flagged("weak", strong("release", "gpu"), strong("acquire", "gpu"))
    more, itself = line | {"second": thread(1, 5, "read")}, race(line["signal"], line["wait"], "weak")
    [finding] = report([itself, line, more]).findings
    assert finding.signal


def test_the_users_line_is_shown_and_not_a_librarys():
    stack = "/env/site-packages/torch/nn/linear.py:9\nopen.py:3"
    found = report([race(operator(0, "open.py:1", "write"), operator(1, stack, "read"))])
    assert "open.py:3  peer.sum()" in check.describe(found)


def test_the_replay_is_quoted_for_a_shell():
    command = ["python", "-c", "print('$HOME; é')"]
    late = [race(thread(0, 1, "write"), thread(1, 4, "read")), {"kind": "schedule", "replayable": False}]
    found = report([CHECKED], late, command=command)
    assert shlex.split(found.replay(2)) == ["symm", "check", "--gpus", "2", "--seed", "2", "--", *command]
    assert f"replay   {found.replay(2)}\n           The order may differ" in check.describe(found)


def test_each_process_adds_its_waits_to_one_deadlock():
    lines = [{"kind": "deadlock", "waits": [thread(r, 3, "wait", waits_for=[1 - r])]} for r in (0, 1)]
    text = check.describe(report(lines))
    assert text.startswith("deadlock: rank 0 waits for rank 1, rank 1 waits for rank 0\n")
    assert text.endswith("found 1 deadlock (simulated)")


@pytest.mark.parametrize("kind", ["deadlock", "race", "weak", "freed", "unwritten", "untaken"])
def test_a_finding_needs_only_its_kind(kind):
    found = report([{"kind": kind}])
    assert (found.status, found.to_json()["findings"][0]["kind"]) == (1, kind)
    assert "\n  fix  " in check.describe(found)


@pytest.mark.parametrize(
    ("lines", "record", "why"),
    [
        ([CHECKED], Record(cpu_tensors=True), "CPU tensors"),
        ([CHECKED], Record(unmodelled=("kernel gemm (skipped)",)), "kernel gemm (skipped)"),
        ([CHECKED], Record(driver_bypassed=True), "without loading the driver"),
        ([CHECKED, {"kind": "limit", "bytes": 1 << 30}], None, "limit of 1 GiB"),
        ([CHECKED, {"kind": "unjudged", "text": "kernel k uses X"}], None, "kernel k uses X"),
        ([CHECKED, {"kind": "of a later version"}], None, "cannot read"),
        ([], None, "nothing was checked"),
    ],
)
def test_what_was_not_seen_is_never_clean_and_hides_no_finding(lines, record, why):
    found = report(lines, record=record)
    assert found.status == 125
    assert why in check.describe(found).splitlines()[-1]
    assert report([*lines, race(thread(0, 1, "write"), thread(1, 4, "read"))], record=record).status == 1


def test_a_kernel_that_failed_is_not_clean_although_the_program_ignored_it():
    with check.checking(Machine()).start() as run:
        with open(f"{run.env['SYMM_SHIM_RUN']}/findings", "w") as file:
            print(json.dumps({"kind": "fault", "text": "a write out of bounds"}), file=file)
        (watch := check.Watch(run)).update()
    assert watch.outcome().failure == "a kernel failed: a write out of bounds"


def test_a_clean_report_says_how_much_was_checked():
    assert check.describe(report([CHECKED, CHECKED], [CHECKED])).splitlines() == [
        "Checked 4 kernels, 2,468 accesses on simulated driver 560, 2 x h100, seeds 1 to 2.",
        "clean: no race or deadlock (simulated)",
    ]


def test_names_are_demangled():
    names = ["_Z4pushPi", "_ZN2at6native4fillIfEEvPT_", "_ZN12_GLOBAL__N_13addEv", "_ZL1kv", "plain", "_Z"]
    assert list(map(demangled, names)) == ["push", "at::native::fill", "add", "k", "plain", "_Z"]


@pytest.mark.parametrize(
    ("keys", "hides"),
    [
        ("kernel = 'pu*'", True),
        ("kernel = 'pull'", False),
        ("at = 'k.cu'", True),
        ("at = 'k.cu:4'\nkind = 'race'", True),
        ("at = 'k.cu:4'\nkind = 'weak'", False),
        ("at = ['k.cu:4', 'src/k.cu:1']", True),
        ("at = ['k.cu:4', 'k.cu:2']", False),
        ("at = 'c/k.cu'", False),
    ],
)
@pytest.mark.parametrize("name", ["meant.toml", "pyproject.toml"])
def test_a_suppression_is_counted_or_named_as_unused(tmp_path, name, keys, hides):
    table = "suppress" if name == "meant.toml" else "tool.symm-check.suppress"
    (tmp_path / name).write_text(f"[[{table}]]\r\nreason = 'so, é'\r\n{keys}", "utf-8-sig")
    meant = check.load_suppressions([name] * (name == "meant.toml"))
    line = race(thread(0, 1, "write", file="/src/k.cu"), thread(1, 4, "read", file="/src/k.cu"))
    found = report([CHECKED, line], [CHECKED, line], suppressions=meant)
    assert found.status == (0 if hides else 1)
    assert (
        f"{'Suppressed 1 finding' if hides else 'Unused suppression'} ({name} #1): so, é"
        in check.describe(found)
    )


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "it has none"),
        ("[[suppress]]\nkernel = 'k'", "number 1: it needs a reason"),
        ("[[suppress]]\nreason = 'all'", "it must say where"),
        ("[[suppress]]\nreason = 'r'\nkernal = 'k'", "Did you mean kernel"),
        ("[[suppress]]\nreason = 'r'\nat = 42", "at is a glob"),
        ("[[suppress]]\nreason = 'r'\nat = 'a'\nkind = 'deadlock'", "cannot be suppressed"),
        ("[[suppress]]\nreason = 'r'\nat = 'a'\nkind = 'races'", "Did you mean race"),
        ("[[suppression]]\nreason = 'r'", "Did you mean suppress"),
        ("reason = 'r'", "belongs under"),
        ("race:push", "not TOML"),
    ],
)
def test_a_bad_file_of_suppressions_is_refused(tmp_path, text, why):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(ValueError, match=f"^suppressions in bad.toml: .*{why}"):
        check.load_suppressions(["bad.toml"])


@pytest.mark.parametrize(
    ("name", "kind", "ops", "verdict"),
    [
        ("_ZN3cub6SelectEPi", "weak", ("read", "write"), "clean"),
        ("_ZN3cub6SelectEPi", "weak", ("write", "read"), "findings"),
        ("_ZN3cub6SelectEPi", "race", ("read", "write"), "findings"),
        ("_Z6SelectPi", "weak", ("read", "write"), "findings"),
    ],
)
def test_only_cubs_own_compaction_may_overwrite_what_it_read_with_no_release(name, kind, ops, verdict):
    accesses = (thread(0, 1, op, name=name, launch=3) for op in ops)
    assert report([CHECKED, race(*accesses, kind)]).verdict == verdict


def test_a_process_has_the_rank_that_it_told_and_none_if_it_told_two():
    told = [{"kind": "rank", "pid": pid, "rank": rank} for pid, rank in [(7, 1), (8, 0), (9, 2), (9, 3)]]
    wait = {"pid": 7, "device": 0, "op": "wait"}
    stuck = {"kind": "deadlock", "waits": [wait], "idle": [{"pid": 5}], "ended": [{"pid": 8}, {"pid": 9}]}
    [found] = report([*told, stuck]).findings
    assert ([each.access.rank for each in found.waits], found.exited) == ([1], (0,))
