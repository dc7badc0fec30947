"""Sends and receives: what the ways of carrying them share. Only the two ranks take part in one."""

import time
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from symm.errors import BadValueError, BrokenGroupError, SymmError
from symm.group import Group, name_ranks
from symm.integration.process_group.work import Work

_LOOK_SECONDS = 0.025


class Message(Work):
    """`data` is contiguous memory of the host: `tensor` itself if that is, and otherwise a copy."""

    def __init__(self, messages: "Messages", tensor: Tensor, peer: int | None, tag: int, sends: bool) -> None:
        super().__init__([tensor])
        self.peer, self.tag, self.sends, self.nbytes = peer, tag, sends, tensor.nbytes
        self.moved = 0  # bytes
        self._messages, self._tensor = messages, tensor
        if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
            raise SymmError("a send or receive cannot be captured in a CUDA graph, since the CPU carries it")
        if tensor.is_cpu and tensor.is_contiguous():
            self.data = tensor
            return
        # torch keeps pinned memory for reuse. Fresh pages would take longer to fault in than to fill.
        self.data = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=tensor.is_cuda)
        if sends:
            self.data.copy_(tensor)
        elif tensor.is_cuda:
            # Not the caller's stream, which may by then be waiting for a peer that waits for this.
            self.stream = torch.cuda.Stream(tensor.device)  # type: ignore[no-untyped-call]
            self.stream.wait_stream(torch.cuda.current_stream(tensor.device))

    def finish(self, error: BaseException | None = None) -> None:
        if error is None and not self.sends and self.data is not self._tensor:
            try:
                if self.stream is None:
                    self._tensor.copy_(self.data)
                else:
                    with torch.cuda.stream(self.stream):
                        self._tensor.copy_(self.data)
                    self._event = self.stream.record_event()
            except RuntimeError as failure:
                error = failure
        super().finish(error)

    def _source_rank(self) -> int:
        if self.peer is None:
            raise SymmError("the sender is not known until the receive has finished. Call wait() first.")
        return self.peer

    source_rank = _source_rank

    def describe(self) -> str:
        peer = "any rank" if self.peer is None else f"rank {self.peer}"
        return f"a {'send to' if self.sends else 'receive from'} {peer} with tag {self.tag}"

    def pause(self, seconds: float) -> None:
        """Until it is finished, or for that long."""
        if self._unfinished.acquire(timeout=seconds):
            self._unfinished.release()

    def _await(self, seconds: float | None) -> None:
        group, limit = self._messages.group, self._messages.timeout
        deadline = time.monotonic() + (seconds or limit)
        while not self.finished:
            if (left := deadline - time.monotonic()) > 0:
                self._messages.attend(self, min(left, _LOOK_SECONDS))
            elif seconds:
                raise SymmError(f"{self.describe()} timed out after {seconds:g} s. It is still pending.")
            else:
                group.control.fail(f"rank {group.rank} timed out after {limit:g} s in {self.describe()}")
                self._messages.attend(self, _LOOK_SECONDS)


class Messages(ABC):
    """Making one is collective. Messages from one rank with one tag arrive in the order of their sends."""

    def __init__(self, group: Group) -> None:
        self.group, self.timeout = group, group.timeout

    def send(self, tensor: Tensor, peer: int, tag: int) -> Message:
        self.group.check()
        self.start(message := Message(self, tensor, peer, tag, True))
        return message

    def receive(self, tensor: Tensor, peer: int | None, tag: int) -> Message:
        self.group.check()
        self.start(message := Message(self, tensor, peer, tag, False))
        return message

    @abstractmethod
    def start(self, message: Message) -> None: ...

    @abstractmethod
    def attend(self, message: Message, seconds: float) -> None:
        """Wait for it for about that long. If the group is broken, this finishes it with the error."""

    @abstractmethod
    def close(self) -> None:
        """What is pending fails."""

    def blame(self, message: Message, dead: int) -> None:
        """Break the group if those ranks are all that could finish `message`."""
        needed = self.group.peers if message.peer is None else 1 << message.peer
        if needed and not needed & ~dead:
            self.group.control.fail(
                f"{name_ranks(needed)} died or left while rank {self.group.rank} was in {message.describe()}"
            )

    def broken(self) -> BrokenGroupError | None:
        return None if self.group.control.failure() is None else BrokenGroupError(self.group.broken_text())

    def destroyed(self, message: Message) -> SymmError:
        return SymmError(f"the process group was destroyed during {message.describe()}")

    def misfit(self, message: Message, sent: int, expected: int) -> BadValueError:
        return BadValueError(
            f"{message.describe()} failed on rank {self.group.rank}: the sender has {sent} bytes, and the "
            f"receiver expects {expected}. The message was dropped."
        )
