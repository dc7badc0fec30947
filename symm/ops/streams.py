"""A second stream, on which copies overlap with compute. For CPU tensors, everything runs in turn."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@functools.cache
def backend_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


class Side:
    def __init__(self, device: torch.device) -> None:
        self.stream = backend_stream(device) if device.type == "cuda" else None
        self._main = None if self.stream is None else torch.cuda.current_stream(device)

    @contextmanager
    def after_main(self) -> Iterator[None]:
        """Queue the block's work on the second stream, behind what the first has so far."""
        if self.stream is None or self._main is None:
            yield
            return
        self.stream.wait_stream(self._main)
        with torch.cuda.stream(self.stream):
            yield

    def mark(self) -> torch.cuda.Event | None:
        return None if self.stream is None else self.stream.record_event()

    def wait(self, mark: torch.cuda.Event | None) -> None:
        """Hold the first stream until the second reaches `mark`."""
        if self._main is not None and mark is not None:
            self._main.wait_event(mark)

    def join(self) -> None:
        self.wait(self.mark())
