"""What the layers above may ask of a device. host.py and gpu/ each answer all of it."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import torch

from symm import _native
from symm._native import SYNC_WORDS_SIZE, Plan
from symm.devices import plans
from symm.devices.features import Features
from symm.devices.parts import Parts
from symm.devices.plans import Collective, Span, Step, Workspace
from symm.devices.ragged import Ragged
from symm.devices.ranks import AnyGroup, AnyRound
from symm.devices.tasks import Task

MIB = 1 << 20


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class Capture:
    """A CUDA graph, from its capture until it and every replay of it have ended."""

    def __init__(self) -> None:
        self.keeps: set[object] = set()  # what a replay uses
        self.on_end: list[Callable[[], object]] = []

    def end(self) -> None:
        """This can run between any two lines of the main thread, so nothing here may take a lock."""
        self.keeps.clear()
        while self.on_end:
            self.on_end.pop()()


class Order(Protocol):
    """Keeps pieces of work in the order of their calls, across streams and replayed graphs."""

    stream: int  # of the latest piece outside a graph

    @property
    def graphs(self) -> Collection[Capture]:
        """The living graphs that hold a piece."""

    def enter(self, stream: int) -> bool:
        """Before each piece. False if it is on the stream of the one before, and is not being captured."""

    def leave(self, stream: int) -> None:
        """After each piece, if there are `graphs`."""


class Signals(Protocol):
    """One group's barriers and signals on one device. A wait that fails breaks the group."""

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
        """`index` names the tensor within the group. With `eager_only`, the steps must never be captured.

        `pads` are the packed addresses of each rank's signal pad or, for a barrier, of its barrier bits.
        """

    def status(self) -> int:
        """The address through which a kernel that this thread is about to launch reports a failed wait."""

    def store(self, address: int, value: int) -> Step:
        """Of 64 bits. Whoever sees them also sees the stream's earlier work."""

    def wait(self, address: int, value: int, senders: int, timeout_ms: int, or_more: bool) -> Step: ...


class TaskRunner(Protocol):
    """Turns one group's work on one device into steps."""

    timeout_ms: int
    names_calls: bool  # whether ranks in different calls are told at once what each of them called
    shares_gpu: bool  # whether any two ranks do

    def plan(self, collective: Collective, workspace: Workspace) -> list[Step]:
        """By the algorithm that suits the device."""

    def parts(self, job: Parts, workspace: Workspace) -> list[Step]: ...

    def steps(self, task: Task) -> list[Step]: ...

    def load_multicast(self, task: Task) -> None:
        """Raises if such a task cannot go through multicast here."""

    def ragged(self, job: Ragged, task: Task) -> list[Step]:
        """The whole all-to-all, with both barriers."""


class Copier(Protocol):
    """Copies that overlap with the program's own work. Use it inside `active`."""

    def active(self) -> AbstractContextManager[None]: ...

    def copy(self, target: int, source: int, nbytes: int) -> None:
        """On the program's stream."""

    def send(self, transfers: list[tuple[int, int, int]], mark: int) -> None:
        """Start each (target, source, nbytes) once the program's stream has done what it has now."""

    def wait(self, mark: int) -> None:
        """Hold the program's stream until the transfers with that mark, and all before them, are done."""


class Side(NamedTuple):
    """The stream of `in_background`, as a replay needs it."""

    handle: int
    stream: torch.cuda.Stream
    ends: Iterator[tuple[int, object]]  # an event to record, and the Work that waits for it
    register: Callable[[torch.Tensor, Any], object]


class Fence(Protocol):
    def passed(self) -> bool:
        """Whether the work before the fence has finished. Not to be called again after True."""


class Device(ABC):
    type: str  # "cpu" or "cuda"
    index: int  # negative for the host
    name: str  # as the user asked for it
    uuid: str
    ran_on: str
    torch_device: torch.device  # of the tensors that we hand out
    dlpack_device: tuple[int, int]
    features: Features
    native: _native.Gpu | None = None
    sync_bytes = SYNC_WORDS_SIZE  # of zeroed symmetric memory, for each group's runner

    @abstractmethod
    def stream(self) -> int:
        """The calling thread's current stream."""

    @abstractmethod
    def capturing(self, stream: int) -> bool: ...

    @abstractmethod
    def capture(self, stream: int) -> Capture | None:
        """The graph that is being captured from the stream."""

    def graphs(self) -> list[Capture]:
        """Those that `capture` has given, and that have not ended."""
        return []

    @abstractmethod
    def outside_capture(self) -> AbstractContextManager[object]:
        """For set-up that must happen now, even if the current stream is being captured."""

    @abstractmethod
    def fence(self, streams: Iterable[int]) -> Fence | None:
        """Mark the work queued so far. None if a stream is being captured and cannot be marked now."""

    @abstractmethod
    def zero(self, spans: Iterable[tuple[int, int]], keep: object = None) -> None:
        """Clear each (address, size), and return when it is done. The program's streams are not involved.

        If this raises, the write may still come. Until it has, `keep` stays alive.
        """

    @abstractmethod
    def upload(self, address: int, data: bytes) -> None:
        """Like `zero`, for a copy from the host."""

    def upload_word(self, address: int, value: int) -> None:
        """Like `upload`, for 32 bits that a kernel may be reading."""
        self.upload(address, value.to_bytes(4, sys.byteorder))

    def unfinished_writes(self) -> list[tuple[int, int]]:
        """The spans that a `zero` or an `upload` may yet write to, though its caller has given it up."""
        return []

    @abstractmethod
    def fill32(self, address: int, value: int, count: int, stream: int) -> None: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def write32(self, address: int, value: int, stream: int) -> None:
        """Store one word after the stream's earlier work, and make that work visible to whoever sees it."""

    @abstractmethod
    def open_order(self) -> Order: ...

    @abstractmethod
    def checks_on_host(self) -> bool:
        """Whether a call may stop here to read results, or to wait for its peers, in order to check them."""

    @abstractmethod
    def in_background(self, work: Callable[[], None], tensors: Sequence[torch.Tensor]) -> int:
        """Do `work` beside the program's stream, for `wait_tensor` of the last tensor. Gives the stream."""

    def side(self) -> Side | None:
        """None if `in_background` does the work at once. Not to be asked during a capture."""
        return None

    @abstractmethod
    def open_signals(self, round: AnyRound) -> Signals: ...

    @abstractmethod
    def open_runner(
        self, round: AnyRound, sync_words: list[int], uuids: list[str], barrier: Callable[[int], list[Step]]
    ) -> TaskRunner:
        """The lists have each rank's words and device. `barrier` gives a handle's, for a timeout in ms."""

    @abstractmethod
    def bind(self, group: AnyGroup, steps: Sequence[Step], spans: Sequence[Span] = ()) -> Plan:
        """`spans` has all that the steps touch outside symmetric memory, and so each stand-in."""

    def bind_function(self, group: AnyGroup, run: Callable[..., None], spans: Sequence[Span]) -> Plan:
        """A plan whose `run` is that function, for work that needs Python at each call."""
        return plans.bind(group, (), spans, self.native, through=run)

    @abstractmethod
    def open_copier(self, group: AnyGroup) -> Copier: ...
