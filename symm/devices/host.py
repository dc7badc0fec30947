"""The CPU as a device. Its work is done when its call returns, so there is nothing to order."""

import ctypes
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch

from symm import _native
from symm.devices import plans
from symm.devices.base import Capture, Copier, Device, Fence, Order, Signals, TaskRunner
from symm.devices.features import Features
from symm.devices.host_plans import Planner
from symm.devices.parts import Parts, in_shares
from symm.devices.plans import Collective, Span, Step, Workspace
from symm.devices.ragged import Ragged
from symm.devices.ranks import AnyGroup, AnyRound
from symm.devices.tasks import Task
from symm.errors import SymmError


class HostSignals:
    def __init__(self, group: AnyGroup) -> None:
        self._group = group

    def steps(
        self,
        op: int,
        index: int,
        pads: bytes,
        channel: int,
        peer: int,
        timeout_ms: int,
        eager_only: bool = False,
    ) -> list[Step]:
        rank, world = self._group.rank, self._group.size
        return [
            plans.on_host(
                "signal", _native.pack_signal(0, timeout_ms, op, channel, peer, rank, world, False, pads)
            )
        ]

    def status(self) -> int:
        raise SymmError("the host runs no kernels")

    def store(self, address: int, value: int) -> Step:
        return plans.on_host("store_value", _native.pack_value(0, address, value))

    def wait(self, address: int, value: int, senders: int, timeout_ms: int, or_more: bool) -> Step:
        return plans.on_host(
            "await_value", _native.pack_value(0, address, value, senders, timeout_ms, or_more)
        )


class HostRunner:
    names_calls, shares_gpu = True, False

    def __init__(self, round: AnyRound, sync_words: list[int]) -> None:
        self._group, self._sync_words = round.group, sync_words
        self.timeout_ms = math.ceil(round.group.timeout * 1000)
        self.planner = Planner(round)

    def plan(self, collective: Collective, workspace: Workspace) -> list[Step]:
        source = collective.source
        fill = [plans.copy(collective.input.address, source.address, source.nbytes)] if source else []
        return [*fill, *self.parts(in_shares(collective, self._group.size), workspace)]

    def parts(self, job: Parts, workspace: Workspace) -> list[Step]:
        return [self.planner.plan(job, self.timeout_ms)]

    def steps(self, task: Task) -> list[Step]:
        packed = task.pack(0, self.timeout_ms, self._group.rank, self._sync_words, task.flags)
        return [plans.on_host("task", packed, task.call)]

    def load_multicast(self, task: Task) -> None:
        raise SymmError("the host has no multicast")

    def ragged(self, job: Ragged, task: Task) -> list[Step]:
        packed = task.pack(0, self.timeout_ms, self._group.rank, self._sync_words, task.flags)
        return [plans.on_host("ragged", job.pack() + packed, task.call)]


class HostCopier:
    def active(self) -> AbstractContextManager[None]:
        return nullcontext()

    def copy(self, target: int, source: int, nbytes: int) -> None:
        ctypes.memmove(target, source, nbytes)

    def send(self, transfers: list[tuple[int, int, int]], mark: int) -> None:
        for transfer in transfers:
            ctypes.memmove(*transfer)

    def wait(self, mark: int) -> None:
        return


class _AlreadyInOrder:
    stream = 0
    graphs: tuple[Capture, ...] = ()

    def enter(self, stream: int) -> bool:
        return False

    def leave(self, stream: int) -> None:
        return


class _Passed:
    def passed(self) -> bool:
        return True


class Cpu(Device):
    type = name = uuid = "cpu"
    index = -1
    ran_on = "host"
    torch_device = torch.device("cpu")
    dlpack_device = (1, 0)

    def __init__(self) -> None:
        self.features = Features(self.name)

    def stream(self) -> int:
        return 0

    def capturing(self, stream: int) -> bool:
        return False

    def capture(self, stream: int) -> None:
        return None

    def outside_capture(self) -> AbstractContextManager[object]:
        return nullcontext()

    def fence(self, streams: Iterable[int]) -> Fence:
        return _Passed()

    def zero(self, spans: Iterable[tuple[int, int]], keep: object = None) -> None:
        for address, size in spans:
            ctypes.memset(address, 0, size)

    def upload(self, address: int, data: bytes) -> None:
        ctypes.memmove(address, data, len(data))

    def fill32(self, address: int, value: int, count: int, stream: int) -> None:
        _native.fill32(address, value, count)

    def synchronize(self) -> None:
        return

    def write32(self, address: int, value: int, stream: int) -> None:
        _native.fill32(address, value, 1)

    def open_order(self) -> Order:
        return _AlreadyInOrder()

    def checks_on_host(self) -> bool:
        return True

    def in_background(self, work: Callable[[], None], tensors: Sequence[torch.Tensor]) -> int:
        work()
        return 0

    def open_signals(self, round: AnyRound) -> Signals:
        return HostSignals(round.group)

    def open_runner(
        self, round: AnyRound, sync_words: list[int], uuids: list[str], barrier: Callable[[int], list[Step]]
    ) -> TaskRunner:
        return HostRunner(round, sync_words)

    def bind(self, group: AnyGroup, steps: Sequence[Step], spans: Sequence[Span] = ()) -> _native.Plan:
        return plans.bind(group, steps, spans)

    def open_copier(self, group: AnyGroup) -> Copier:
        return HostCopier()
