"""A simulated GPU that torch cannot use, so that its memory comes back as CPU tensors.

It gets the same launches as any other. But torch's operations on CPU tensors run at once, so our stream work
is finished before its call returns. And ordinary CPU tensors stand for ordinary CUDA tensors, so the
simulator is told which of their bytes each kernel may touch.
"""

import ctypes
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch

from symm import deadlines
from symm._native import STEP_COPY, Plan
from symm.devices import plans
from symm.devices.base import Copier, Order, Signals, TaskRunner
from symm.devices.gpu.algorithms import GpuRunner
from symm.devices.gpu.context import Gpu
from symm.devices.gpu.order import GpuOrder
from symm.devices.gpu.signals import GpuSignals
from symm.devices.gpu.watch import watch_of
from symm.devices.host import HostCopier
from symm.devices.plans import Span, Step
from symm.devices.ranks import AnyGroup, AnyRound
from symm.driver import Driver
from symm.errors import DriverError, SymmError
from symm.settings import settings


class GpuWithCpuTensors(Gpu):
    ran_on = "simulated, CPU tensors"
    torch_device = torch.device("cpu")
    dlpack_device = (1, 0)

    def __init__(self, driver: Driver, index: int, reason: str) -> None:
        super().__init__(driver, index)
        simulator = ctypes.CDLL(driver.path)
        simulator.symm_note_cpu_tensors()  # So that the lab's results say so too.
        self._reason, self._lend = reason, simulator.symm_lend_memory
        self._lend.argtypes, self._lend.restype = (ctypes.c_uint64, ctypes.c_size_t, ctypes.c_bool), None

    def finish(self) -> None:
        """A helper thread waits, so that Ctrl-C gets through. The work itself has the deadlines."""
        with deadlines.within(None if deadlines.in_force() else math.inf), self.current():
            self.driver.cuStreamSynchronize(self.stream())

    @contextmanager
    def finishing(self, group: AnyGroup, spans: Sequence[tuple[int, int]] = ()) -> Iterator[None]:
        """Around a group's work, whose kernels may touch each (address, size)."""
        # Not cuMemHostRegister, which a GPU would not need here, and which the machine may lack or fail.
        with ExitStack() as loans:
            for span in spans:
                loans.callback(self._lend, *span, False)
                self._lend(*span, True)
            try:
                yield
                self.finish()
            except BaseException as error:
                # What was queued must not outlive its tensors, and in a broken group it stops waiting.
                group.fail_inside(error)
                with suppress(DriverError):
                    self.finish()
                raise
        if group.control.gave_up():
            group.raise_broken()

    def fill32(self, address: int, value: int, count: int, stream: int) -> None:
        super().fill32(address, value, count, stream)
        self.finish()

    def write32(self, address: int, value: int, stream: int) -> None:
        super().write32(address, value, stream)
        self.finish()

    def stream(self) -> int:
        return 0

    def outside_capture(self) -> AbstractContextManager[object]:
        return nullcontext()

    def checks_on_host(self) -> bool:
        return settings().debug

    def in_background(self, work: Callable[[], None], tensors: Sequence[torch.Tensor]) -> int:
        work()
        return 0

    def open_order(self) -> Order:
        return GpuOrder(self)

    def open_signals(self, round: AnyRound) -> Signals:
        return GpuSignals(round, self)

    def open_runner(
        self, round: AnyRound, sync_words: list[int], uuids: list[str], barrier: Callable[[int], list[Step]]
    ) -> TaskRunner:
        return GpuRunner(round, self, sync_words, uuids, barrier)

    def bind(self, group: AnyGroup, steps: Sequence[Step], spans: Sequence[Span] = ()) -> Plan:
        """No driver copies between CPU tensors on a stream, so the host does, once the stream is done."""
        parts = [
            (
                copies,
                plans.bind(group, [*run], spans, *(() if copies else (self.native, watch_of(group, self)))),
            )
            for copies, run in itertools.groupby(steps, lambda step: step.kind == STEP_COPY)
        ]

        def finish(stream: int, capturing: bool, *supplied: int) -> None:
            touched = [(plans.resolve(start, supplied), size) for start, size in spans if start and size]
            for copies, part in parts:
                with nullcontext() if copies else self.finishing(group, touched):
                    part.run(stream, capturing, *supplied)

        return self.bind_function(group, finish, spans)

    def open_copier(self, group: AnyGroup) -> Copier:
        return HostCopier()  # as torch's own copies between these tensors are

    def torch_allocator(self, allocate: int, free: int) -> Any:
        raise SymmError(
            f"torch.cuda.MemPool needs CUDA tensors, and this simulated GPU has CPU tensors, because "
            f"{self._reason}. Change that, or use symm.empty and pass the tensor to the operation as `out=`."
        )
