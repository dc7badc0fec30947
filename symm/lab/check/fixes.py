"""From the facts of a finding to the ordering that is missing, and the smallest change that supplies it."""

import re

from symm.lab.check import asynchronous
from symm.lab.check.findings import Access, Finding
from symm.lab.check.terms import (
    BLOCK_BARRIER,
    Fix,
    at,
    barrier_between,
    between,
    block_barrier,
    fence,
    flag,
    in_one_function,
    in_the_order_of,
    is_strong,
    is_triton,
    narrower,
    precedes,
    rewrite,
    same_block,
    same_process,
    scope_for,
    step,
    wait_above,
)

_EVENT = "cudaEventRecord() and cudaStreamWaitEvent()"
_HOST_BARRIER = re.compile(r"^[^#]*\b(dist|distributed)\.barrier\(|MPI_Barrier")
_TRITON_BARRIER = re.compile(r"^[^#/]*\bbarrier\(\w")
_RANK_BARRIER = re.compile(r"^[^#]*\b(barrier|wait_signal)\(")


def fix(finding: Finding) -> Fix:
    first, second = finding.first or Access(), finding.second or Access()
    if finding.kind == "deadlock":
        return _deadlock(finding)
    if finding.block_may_be_absent:
        return (asynchronous.start_fix if "start" in finding.missing else asynchronous.exit_fix)(second)
    if finding.kind == "freed":
        return Fix(
            "the memory must outlive its last use",
            f"Free it only after {step(second)} has finished: keep a reference until then, and if "
            "another rank uses it, call handle.barrier() and synchronize before you let it go.",
        )
    if finding.kind == "unwritten":
        return Fix(
            "a write before the read",
            f"Write these bytes before {at(second)}, or allocate them zeroed. If they should have been "
            "written, check the writer's offset and size.",
        )
    if finding.kind == "untaken":
        return Fix(
            "a wait for this signal",
            f"Wait for the signal of {step(first)} on the rank that gets it, or do not send it. "
            "Left there, it would end the next wait on that word too early.",
        )
    if second.proxy == "noncoherent" and "proxy" in finding.missing:
        return Fix(
            "ld.global.nc may take stale data, whatever the kernel has waited for",
            f"At {at(second)}, use an ordinary load: drop __ldg(), or the pointer's __restrict__.",
        )
    if second.proxy == "tensormap" and "proxy" in finding.missing:
        return asynchronous.tensor_map_fix(finding, first, second)
    if _overlap_in_one_stream(first, second):
        return Fix(
            "a programmatic dependent launch starts before the kernel ahead of it has ended",
            f"Call cudaGridDependencySynchronize(), which is griddepcontrol.wait, before {at(second)}.",
        )
    if "proxy" in finding.missing:
        return asynchronous.proxy_fix(finding, first, second)
    if finding.kind == "weak" and finding.signal and finding.wait:
        return _strengthen(finding, finding.signal, finding.wait)
    if all(each.in_kernel and is_strong(each) for each in (first, second)):
        scope = scope_for(first, second)
        if narrow := [each for each in (first, second) if narrower(each, scope)]:
            changes = dict.fromkeys(rewrite(each, None, scope) for each in narrow)
            return Fix(
                f"{scope} scope: an access is atomic only among the threads of its scope", " ".join(changes)
            )
    if waited := asynchronous.completion_fix(finding, first, second):
        return waited
    if finding.signal and finding.wait:
        return _outside_the_signal(finding, finding.signal, finding.wait)
    if finding.kind == "weak":
        scope = scope_for(first, second)
        return Fix(
            f"a release and an acquire at {scope} scope, on the flag that orders the two",
            f"Write the flag that follows {at(first)} with st.release.{scope}, and read it before "
            f"{at(second)} with ld.acquire.{scope}.",
        )
    missing, change = _unordered(first, second)
    if not same_block(first, second) and any(first.thread or ()) and (wait := wait_above(first)):
        barrier = f"If only some threads wait at {wait.brief}, put {block_barrier(first)} after it."
        change = f"{barrier} Otherwise: {change[0].lower()}{change[1:]}"
    plain, polled = (second, first) if is_strong(first) else (first, second)
    if plain.in_kernel and polled.in_kernel and is_strong(polled) and not is_strong(plain):
        pairs = {
            ("write", "acquire"): "release",
            ("write", "acq_rel"): "release",
            ("read", "release"): "acquire",
        }
        strong = rewrite(plain, pairs.get((plain.op, polled.order or "")), scope_for(first, second))
        return Fix(
            f"the {plain.op} is not atomic, and nothing orders it with the one that is",
            f"If they are meant to overlap: {strong[0].lower()}{strong[1:]} "
            f"If not: {change[0].lower()}{change[1:]}",
        )
    return Fix(missing, change)


def _unordered(first: Access, second: Access) -> Fix:
    one_kernel = (
        first.in_kernel and second.in_kernel and (first.name, first.python) == (second.name, second.python)
    )
    if same_process(first, second) and "host" in (first.agent, second.agent):
        host, other = (first, second) if first.agent == "host" else (second, first)
        wait = (
            "torch.cuda.synchronize()" if host.from_python or other.from_python else "cudaStreamSynchronize()"
        )
        return Fix(
            "the host does not wait for the stream",
            f"Call {wait} after {step(other)}, before {step(host)}.",
        )
    if one_kernel and first.device != second.device:
        return _between_ranks(first, second, one_kernel)
    if same_process(first, second) and (first.stream, first.device) != (second.stream, second.device):
        first, second = in_the_order_of(first, second)
        change = (
            f"Between {step(first)} and {step(second)}, make the later call's stream wait for the earlier "
            f"one's, with {'later.wait_stream(earlier)' if first.from_python else _EVENT}."
        )
        if first.python and second.python and first.python.shares_a_loop_with(second.python):
            change += (
                f" They are in a loop, so also make the stream of {step(first)} wait for {step(second)} "
                "before it runs again."
            )
        if first.from_python and first.title.startswith("nccl"):
            change += " For a collective with async_op=True, that is work.wait()."
        elif second.title.startswith("aten::") and second.op == "write":
            change += (
                " If a tensor was freed in between and its memory reused, call its record_stream(earlier)."
            )
        return Fix("neither stream waits for the other", change)
    if not same_process(first, second):
        return _between_ranks(first, second, one_kernel)
    if not (first.in_kernel and second.in_kernel):
        return Fix("nothing makes one wait for the other", f"Make {step(second)} wait for {step(first)}.")
    if first.op == second.op == "write" and first.source and first.source == second.source:
        return Fix(
            "two threads write the same bytes",
            f"At {at(first)}, give each thread bytes of its own, let only one write, or use an atomic.",
        )
    one_line = first.source is not None and first.source == second.source
    if same_block(first, second):
        where = between(first, second, first.source, second.source, BLOCK_BARRIER)
        atomic = " If they update one value together, use an atomic instead." * one_line
        return Fix(
            "a barrier between the threads of the block", f"Put {block_barrier(first)} {where}.{atomic}"
        )
    missing = "the blocks of a launch run in any order"
    if one_line:
        atomic = "tl.atomic_add()" if is_triton(first) else "atomicAdd()"
        return Fix(missing, f"At {at(first)}, use an atomic such as {atomic}, or write to a second buffer.")
    where = between(first, second, first.source, second.source, None)
    return Fix(missing, f"Split the kernel in two {where}. Or pass a flag there, with {flag(first, 'gpu')}.")


def _between_ranks(first: Access, second: Access, one_kernel: bool) -> Fix:
    missing = "a barrier or a signal between the ranks"
    if one_kernel:
        if first.op == second.op == "write" and first.source and first.source == second.source:
            return Fix(missing, f"At {at(first)}, give each rank bytes of its own, or use an atomic.")
        if is_triton(first) and first.block != second.block:
            where = between(first, second, first.source, second.source, None)
            return Fix(
                f"{missing}: symm.triton.barrier() joins only the programs that have the same number",
                f"Split the kernel {where}, and call handle.barrier() between the launches. Or let each "
                "program use only what those of its own number wrote, with symm.triton.barrier() there.",
            )
        where = between(first, second, first.source, second.source, _TRITON_BARRIER)
        barrier = "symm.triton.barrier()" if is_triton(first) else f"a flag, with {flag(first, 'sys')},"
        return Fix(
            missing,
            f"Order the ranks with {barrier} {where}. If the two belong to different launches, put a barrier "
            "between the launches.",
        )
    a, b = first.python, second.python
    if not (a and b and first.from_python):
        return Fix(
            missing,
            f"Make one rank wait for the other between {step(first)} and {step(second)}: with an "
            "interprocess event, or by synchronizing the stream and then meeting at a barrier of the hosts.",
        )
    if a == b:
        return Fix(
            missing,
            f"At {a.brief}, give each rank bytes of its own, or let them take turns with handle.barrier().",
        )
    early, late = sorted((a, b))
    if a.file == b.file and (
        host := next((e for e in early.until(late) if _HOST_BARRIER.search(e.text)), None)
    ):
        return Fix(
            f"the barrier at {host.brief} orders the hosts, but not the work that is still on their streams",
            f"Use handle.barrier() at {host.brief}, or call torch.cuda.synchronize() before it. "
            f"If you already do, these lines repeat, and need a second barrier after {late.brief}.",
        )
    if a.file == b.file and (
        there := next((e for e in reversed(early.until(late)) if _RANK_BARRIER.search(e.text)), None)
    ):
        again = f"call handle.barrier() on every rank after {late.brief}, before {early.brief} runs again"
        if "wait_signal" in there.text:
            return Fix(
                f"the wait at {there.brief} does not order the two",
                f"Wait there for the rank and the channel of a signal that is sent after {early.brief}, "
                f"on the stream of {late.brief}. If you already do, {again}.",
            )
        if first.stream or second.stream:  # Equal numbers in two ranks may be different branches of a graph.
            return Fix(
                f"the barrier at {there.brief} orders only the stream that it is called on",
                f"With wait_stream(), make that stream wait for the one of {early.brief} before the barrier, "
                f"and the one of {late.brief} wait for it afterwards. If you already do, {again}.",
            )
    streams = " A barrier orders only the stream that it is called on." * bool(first.stream or second.stream)
    return Fix(
        missing,
        f"Call handle.barrier() on every rank {between(first, second, a, b, _RANK_BARRIER)}.{streams}",
    )


def _outside_the_signal(finding: Finding, signal: Access, wait: Access) -> Fix:
    """There is a signal from one side to the other, but it does not cover the accesses."""
    first, second = finding.first or Access(), finding.second or Access()
    (first, signal), (second, wait) = in_one_function(first, signal), in_one_function(second, wait)
    # Where a thread signals and then waits before both accesses, a later signal would leave all waiting.
    meeting = first.name == wait.name and precedes(signal, wait) and precedes(wait, first)
    if meeting:
        return _unordered(first, second)
    if same_block(first, signal) and precedes(signal, first):
        return Fix(
            f"the signal at {at(signal)} is sent before the {first.op}, so it does not cover it",
            f"Move the signal after {at(first)}, or send a second one there "
            f"and wait for it before {at(second)}.",
        )
    if same_block(second, wait) and precedes(second, wait) and "after the wait" in finding.missing:
        return Fix(
            f"the {second.op} comes before the wait at {at(wait)}", f"Move {at(second)} after that wait."
        )
    changes, there = [], None
    if "before the signal" in finding.missing and first.thread != signal.thread:
        changes.append(f"Put {block_barrier(signal)} before the signal at {at(signal)}.")
        there = barrier_between(first, signal)
    if "after the wait" in finding.missing and second.thread != wait.thread:
        changes.append(f"Put {block_barrier(wait)} after the wait at {at(wait)}.")
        there = there or barrier_between(wait, second)
    if not changes:  # The signal is that of an earlier round.
        return _unordered(first, second)
    if there:
        changes.append(
            f"If the barrier at {there.brief} does that on every path, then this signal is of an "
            f"earlier round, and {at(first)} must wait for a reply that is sent after {at(second)}."
        )
    return Fix("a signal orders only its own thread, and those that meet it at a barrier", " ".join(changes))


def _strengthen(finding: Finding, signal: Access, wait: Access) -> Fix:
    scope = scope_for(signal, wait)
    first = finding.first or Access()
    if (first.instruction or "").startswith("mbarrier.init") and finding.missing == ("release",):
        return Fix(
            f"a release of the new mbarrier: the arrival at {at(signal)} is relaxed",
            f"Put fence.mbarrier_init.release.cluster after {at(first)}, in the thread that runs it.",
        )
    missing, changes = [], []
    for access, order, name in ((signal, "release", "signal"), (wait, "acquire", "wait")):
        has = access.order in (order, "acq_rel", "sc") or not access.in_kernel
        lacks = order in finding.missing if finding.missing else not has
        if lacks or narrower(access, scope):
            missing.append(
                f"the {name} is no {order}" if lacks else f"the {name} has only {access.scope} scope"
            )
            # A fence that stood in for the order may be as narrow as the access, so this replaces it too.
            changes.append(rewrite(access, None if has else order, scope))
    if not changes:
        return Fix(
            f"a release and an acquire at {scope} scope, on each step from the signal to the wait",
            f"Use {fence(scope)} as the fence before {at(signal)} and after {at(wait)}. If another thread "
            "passes the signal on, it must acquire and release too.",
        )
    return Fix(f"a release and an acquire at {scope} scope: {', and '.join(missing)}", " ".join(changes))


def _deadlock(finding: Finding) -> Fix:
    awaited = {rank for each in finding.waits for rank in each.waits_for}
    if gone := sorted(set(finding.exited) & awaited if awaited else finding.exited):
        names = f"rank{'s' * (len(gone) > 1)} {', '.join(map(str, gone))}"
        return Fix(
            f"{names} ended without doing what the others wait for",
            "Make every rank reach the same barriers, signals and collectives, on every path.",
        )
    if len({(each.access.pid or each.access.rank, each.access.device) for each in finding.waits}) > 1:
        return Fix(
            "each waits for something that another would do only after its own wait",
            "Send before you wait, and give every rank the same barriers and collectives in the same order, "
            "on the same channels."
            + " If a word has moved past the value that is awaited, compare with >=."
            * any(each.value for each in finding.waits),
        )
    return Fix(
        "nothing that can still run will end the wait",
        "Check that the signal is sent on every path, to this word and with this value, by something that "
        "is not queued behind the wait.",
    )


def _overlap_in_one_stream(a: Access, b: Access) -> bool:
    one_stream = same_process(a, b) and (a.device, a.stream) == (b.device, b.stream)
    return one_stream and a.launch is not None and b.launch == a.launch + 1 and a.in_kernel and b.in_kernel
