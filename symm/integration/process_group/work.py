"""The handles of asynchronous calls, and the queue that runs a group's collectives in order."""

import functools
import threading
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from queue import SimpleQueue
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from symm._torch import current_device, current_stream_ids
from symm.errors import SymmError


class Work(dist.Work):
    """It is finished once the host has done its part. On a GPU, `stream` may then still be at work."""

    error: BaseException | None = None
    stream: torch.cuda.Stream | None = None
    finished = False
    _event: torch.cuda.Event | None = None

    def __init__(self, results: list[Tensor]) -> None:
        super().__init__()
        self._results = results
        self._futures: list[Future[Any]] = []
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def finish(self, error: BaseException | None = None) -> None:
        self.error, self.finished = error, True
        self._unfinished.release()
        if self._futures:
            self._complete_futures()

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self.finished:
            self._await(timeout.total_seconds() if timeout else None)
        if self.error is not None:
            raise self.error
        if self._event is not None:
            assert self.stream is not None
            self._event.wait(_current(self.stream.device_index))
        return True

    def _await(self, seconds: float | None) -> None:
        if self._unfinished.acquire(timeout=seconds or -1):
            self._unfinished.release()
        elif not self.finished:
            raise SymmError(f"the wait timed out after {seconds:g} s. The call is still pending.")

    def synchronize(self) -> None:
        self.wait()

    def block_current_stream(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        return self.finished and (self._event is None or self._event.query())  # type: ignore[no-untyped-call]

    def is_success(self) -> bool:
        return self.error is None

    def exception(self) -> BaseException | None:
        return self.error

    def result(self) -> list[Tensor]:
        self.wait()
        return self._results

    def get_future(self) -> Future[Any]:
        future: Future[Any] = Future(devices=None if self.stream is None else [self.stream.device])
        if self.finished and self.error is None:
            self._complete(future)
            return future
        # C++ callers, such as DDP's reducer, would take the argument of `set_exception` for a result. They do
        # see the exception of a callback.
        outcome = future.then(self._outcome)
        self._futures.append(future)
        if self.finished:
            self._complete_futures()
        return outcome

    def _outcome(self, _: object) -> list[Tensor]:
        if self.error is not None:
            raise self.error
        return self._results

    def _complete_futures(self) -> None:
        while True:
            try:
                future = self._futures.pop(0)  # Two threads may be here.
            except IndexError:
                return
            self._complete(future)

    def _complete(self, future: Future[Any]) -> None:
        if self.stream is None:
            return future.set_result(self._results)
        _call_on(self.stream, future.set_result, self._results)


def _current(index: int) -> torch.cuda.Stream:
    """`torch.cuda.current_stream` takes as long to make its result as a collective takes to launch."""
    return _stream(*current_stream_ids(index))


@functools.lru_cache(128)
def _stream(stream_id: int, index: int, kind: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(stream_id=stream_id, device_index=index, device_type=kind)  # type: ignore[no-untyped-call]


def _call_on(stream: torch.cuda.Stream, call: Callable[..., object], *arguments: object) -> None:
    """`torch.cuda.stream` is slower still, so it serves only where the device must change too."""
    if current_device() != (index := stream.device_index):
        with torch.cuda.stream(stream):
            call(*arguments)
        return
    previous = _current(index)
    torch.cuda.set_stream(stream)
    try:
        call(*arguments)
    finally:
        torch.cuda.set_stream(previous)


class Job(Work):
    """A collective. With a `stream`, it runs there, after what the caller's stream has been given so far."""

    def __init__(
        self,
        queue: "Queue",
        call: Callable[[], None],
        results: list[Tensor],
        stream: torch.cuda.Stream | None,
    ) -> None:
        super().__init__(results)
        self._queue, self._call, self.stream = queue, call, stream
        if stream is not None:
            self._ready = _current(stream.device_index).record_event()

    def run(self) -> None:
        call = self._call
        del self._call
        try:
            if self.stream is None:
                call()
            else:
                self._ready.wait(self.stream)
                _call_on(self.stream, call)
                self._event = self.stream.record_event(self._ready)
        except BaseException as error:
            self.finish(error)
            if not isinstance(error, Exception):
                raise
        else:
            self.finish()

    def _await(self, seconds: float | None) -> None:
        if seconds is None:
            self._queue.help_with(self)
        if not self.finished:
            super()._await(seconds)


class Queue:
    """A thread runs the jobs, unless a caller that would only wait for it gets to them first."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: deque[Job] = deque()
        self._turn = threading.RLock()  # held while a job, and its future's callbacks, run
        self._runner = 0  # the thread that is in a job
        self._wakes: SimpleQueue[bool] = SimpleQueue()
        self._thread: threading.Thread | None = None

    def call(self, function: Callable[..., object], *arguments: object) -> None:
        """On this thread, after the earlier jobs."""
        with self._turn:
            while self._jobs and not self._runner:
                self._run(self._jobs.popleft())
            function(*arguments)

    def submit(self, job: Job, *, at_once: bool = False) -> None:
        """`at_once` is for a job that does not wait for a peer, and so needs no other thread."""
        # A callback's collective comes straight after the one that it follows. So it does on a rank where
        # that one had finished before the callback was added.
        if self._runner == threading.get_ident():
            return job.run()
        if at_once and self._turn.acquire(blocking=False):
            try:
                if not self._jobs:
                    return self._run(job)
            finally:
                self._turn.release()
        self._jobs.append(job)
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name=f"symm-work-{self._name}", daemon=True)
            self._thread.start()
        self._wakes.put(True)

    def help_with(self, job: Job) -> None:
        # A wait for the turn could outlast `job`, and later jobs may need something of this thread.
        if self._turn.acquire(blocking=False):
            try:
                while self._jobs and not job.finished:
                    self._run(self._jobs.popleft())
            finally:
                self._turn.release()

    def close(self, seconds: float | None) -> bool:
        """False if jobs are left after that long."""
        if self._thread is None:
            return True
        self._wakes.put(False)
        if self._runner == threading.get_ident():
            return True
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def _run(self, job: Job) -> None:
        outer, self._runner = self._runner, threading.get_ident()
        try:
            job.run()
        finally:
            self._runner = outer

    def _serve(self) -> None:
        while self._wakes.get():
            if self._jobs:
                with self._turn:
                    if self._jobs:
                        self._run(self._jobs.popleft())
