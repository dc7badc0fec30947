"""A round is one collective set-up call: a few steps, each of which commits everywhere or nowhere.

Every call takes the group's next number, whether it succeeds or not. So the nth call of one rank only ever
meets the nth call of another: a late rank finds its round aborted, and a retry finds nothing stale.
"""

import json
from collections.abc import Callable
from types import TracebackType
from typing import Any, NoReturn

import torch.distributed as dist

from symm._native import Control
from symm.errors import BrokenGroupError, RendezvousError, SymmError
from symm.group import bootstrap
from symm.group.group import Group
from symm.group.store import StoreSteps

_FAILURES = (SymmError, OSError, dist.DistError)


def name_ranks(mask: int) -> str:
    ranks = [str(rank) for rank in range(mask.bit_length()) if mask >> rank & 1]
    return f"rank{'s' if len(ranks) > 1 else ''} {', '.join(ranks)}"


def _different_calls(calls: list[str]) -> str:
    listed = "; ".join(f"rank {rank}: {call}" for rank, call in enumerate(calls))
    if "symm.empty" in calls:
        return (
            f"some ranks are in symm.empty and others in another collective call ({listed}). On the NVSHMEM "
            "backend, symm.empty is collective: choose it on every rank, and make the same calls in the same "
            "order."
        )
    return f"the ranks are in different calls ({listed}). Make the same calls in the same order."


class Round:
    """An exception that leaves the `with` block on one rank is raised, with its text, on all of them."""

    __slots__ = ("_call", "_ended", "_posted", "_tag", "doing", "group", "step", "timeout")

    def __init__(self, group: Group, call: str) -> None:
        self.group = group
        self.doing = call  # completes "rank 1 of 4 could not ..."
        self._call = call
        self._tag = call.encode() + b"\0"  # leads each payload, so that no rank reads another call's
        self.timeout = 0.0  # of each wait, in seconds; the caller sets it
        self._ended = False
        self._posted = False

    def __enter__(self) -> "Round":
        group = self.group
        group.check()
        group.lock.acquire()
        group.rounds += 1
        self.step = group.rounds << 8
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            if error is not None:
                self._fail(error)
        finally:
            self.group.lock.release()

    def meet(self) -> None:
        if not self.group.met:
            self.doing = "connect to its peers"
            bootstrap.meet(self)
            self.doing = self._call

    def exchange(self, payload: bytes) -> list[bytes]:
        """Every rank's payload, in rank order."""
        steps = self._steps()
        self._posted = True
        outcome = steps.exchange(self.step, self._tag + payload, self.timeout)
        if not isinstance(outcome, list):
            outcome = self._give_up(steps, outcome)
        self._posted = False
        self.step += 1
        start = len(self._tag)
        payloads = [each[start:] for each in outcome if each.startswith(self._tag)]
        if len(payloads) < len(outcome):
            self.refuse(_different_calls([each.partition(b"\0")[0].decode() for each in outcome]))
        return payloads

    def gather(self, value: Any) -> list[Any]:
        return [json.loads(each) for each in self.exchange(json.dumps(value, ensure_ascii=False).encode())]

    def attempt(self, action: Callable[[], Any]) -> tuple[list[Any], str | None]:
        """Run a step that may fail without ending the round: every rank's result, and the first failure."""
        try:
            report = [action(), None]
        except _FAILURES as error:
            report = [None, self._describe(error)[:400]]
        reports = self.gather(report)
        return [value for value, _ in reports], next((text for _, text in reports if text), None)

    def refuse(self, text: str) -> NoReturn:
        """End the round for a reason that every rank has just learned."""
        self._ended = True
        raise RendezvousError(text)

    def _steps(self) -> Control | StoreSteps:
        return self.group.store or self.group.control

    def _give_up(self, steps: Control | StoreSteps, absent: int) -> list[bytes]:
        group = self.group
        if absent and group.met and (dead := group.control.dead() & absent):
            group.control.fail(f"{name_ranks(dead)} died or left while rank {group.rank} was in {self._call}")
        if absent and not steps.abort(self.step, self._timed_out(absent)):
            return steps.collect()
        self._ended = True
        group.check()
        reasons = steps.vetoes(self.step) or [f"its peers gave up before rank {group.rank} arrived."]
        raise RendezvousError(reasons[0])

    def _timed_out(self, absent: int) -> str:
        return (
            f"rank {self.group.rank} of {self.group.size} gave up on {self._call} after {self.timeout:g} s, "
            f"waiting for {name_ranks(absent)}. Every rank must make the same calls in the same order; "
            "if one is only slow, raise the timeout or SYMM_TIMEOUT."
        )

    def _describe(self, error: BaseException) -> str:
        cause = str(error) if isinstance(error, _FAILURES) else f"{type(error).__name__}: {error}"
        return f"rank {self.group.rank} of {self.group.size} could not {self.doing}: {cause}"

    def _fail(self, error: BaseException) -> None:
        group = self.group
        if group.met:
            group.wires.drain()
        if self._ended or isinstance(error, BrokenGroupError):
            return
        text = self._describe(error)
        try:
            aborted = self._steps().abort(self.step, text)
        except dist.DistError:
            aborted = True  # The store is gone, as the peers will find for themselves.
        # An interrupt can land between a commit and its bookkeeping, and then we are out of step for good.
        mid_round = self.step & 0xFF and not self._posted
        if group.met and (not aborted or (mid_round and not isinstance(error, Exception))):
            group.control.fail(text)
        if isinstance(error, _FAILURES):
            raise RendezvousError(text) from error
