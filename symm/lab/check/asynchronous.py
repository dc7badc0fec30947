"""The fixes for accesses that go on after their instruction, or that go through another proxy."""

from symm.lab.check.findings import Access, Finding
from symm.lab.check.terms import Fix, at, block_barrier, precedes, same_block, scope_for, statement


def completion_fix(finding: Finding, first: Access, second: Access) -> Fix | None:
    """If either access is a copy that may not have completed."""
    for copy, other in (first, second), (second, first):
        if not copy.asynchronous:
            continue
        missing = f"a wait for the asynchronous {copy.op} to complete"
        wait = _completion(copy)
        signal = finding.signal
        if (
            copy is first
            and signal
            and not same_block(copy, other)
            and "before the signal" in finding.missing
        ):
            return Fix(
                f"{missing}, before the signal",
                f"After {at(copy)} and before the signal at {at(signal)}, wait for it with {wait}. If "
                f"another thread signals, put {block_barrier(copy)} after that.",
            )
        if same_block(copy, other) and (
            precedes(copy, other) or (copy is first and not precedes(other, copy))
        ):
            change = (
                f"Before {at(other)}, wait for it with {wait}. If another thread waits, put "
                f"{block_barrier(other)} after that."
            )
            if copy.source and other.source and copy.source.shares_a_loop_with(other.source):
                change += (
                    f" They are in a loop, so {at(copy)} must also not run again too early: put "
                    f"{block_barrier(other)} after {at(other)}."
                )
                missing += ", or for its buffer to be free"
            return Fix(missing, change)
    return None


def _completion(copy: Access) -> str:
    instruction = copy.instruction or ""
    if "mbarrier" in instruction:
        return "mbarrier.try_wait"
    if "bulk" not in instruction:
        return "wgmma.wait_group" if instruction.startswith("wgmma") else "cp.async.wait_group"
    return statement(copy, "cp.async.bulk.wait_group 0") + " (.read is not enough)" * (copy.op != "read")


def proxy_fix(finding: Finding, first: Access, second: Access) -> Fix:
    proxy = "async" if "async" in (first.proxy, second.proxy) else "alias"
    partial = (
        "One with .global does not cover shared memory, nor one with .shared::cta another block's."
        if finding.memory and finding.memory.space == "shared"
        else "One with .shared::cta or .shared::cluster does not cover global memory."
    )
    return Fix(
        f"a proxy fence: barriers and releases do not order accesses through the {proxy} proxy with others",
        f"Put {statement(first, f'fence.proxy.{proxy}')} after {at(first)}, in the thread that runs it, "
        f"before the barrier or signal that leads to {at(second)}." + f" {partial}" * (proxy == "async"),
    )


def tensor_map_fix(finding: Finding, write: Access, use: Access) -> Fix:
    scope = "sys" if scope_for(write, use) == "sys" else "gpu"
    changes = {
        "release": f"Put fence.proxy.tensormap::generic.release.{scope} after {at(write)}, in the thread "
        "that runs it.",
        "acquire": f"Put fence.proxy.tensormap::generic.acquire.{scope} [map], 128 before {at(use)}, in the "
        "thread that runs it. Each block needs its own, after each change to the map.",
    }
    lacking = [order for order in changes if order in finding.missing]
    return Fix(
        f"a tensor map that a kernel wrote needs a proxy fence to {' and one to '.join(lacking)} it",
        " ".join(changes[order] for order in lacking),
    )


def start_fix(access: Access) -> Fix:
    return Fix(
        "a block has no shared memory until it has started",
        f"Before {at(access)}, have all blocks of the cluster call cluster.sync().",
    )


def exit_fix(access: Access) -> Fix:
    missing = "a block's shared memory goes when its last thread exits"
    instruction = access.instruction or ""
    if instruction.startswith("wgmma"):
        return Fix(missing, f"After {at(access)}, run wgmma.commit_group and wgmma.wait_group 0.")
    if "bulk_group" in instruction:
        return Fix(
            missing,
            f"After {at(access)}, have the same thread run cp.async.bulk.commit_group and "
            "cp.async.bulk.wait_group.read 0 before it exits.",
        )
    waited = ", once the receiver has waited for it" * access.asynchronous
    return Fix(
        missing,
        f"After {at(access)}{waited}, have all blocks of the cluster call cluster.sync() before they exit.",
    )
