"""Steps through the process group's store, for ranks that share no memory yet. See native/steps.c."""

import time

from torch._C._distributed_c10d import PrefixStore, Store

_COMMITTED = b"committed"
_ABORTED = b"aborted:"


class StoreSteps:
    def __init__(self, store: Store, rank: int, size: int) -> None:
        self._rank = rank
        self._size = size
        # A group that is destroyed and made again has the same name, and a launcher's store keeps its keys.
        incarnation = store.add(f"symm/incarnations/{rank}", 1)
        self._store = PrefixStore(f"symm/{incarnation}", store)
        self._step = 0

    def exchange(self, step: int, payload: bytes, timeout: float, /) -> list[bytes] | int:
        self._step = step
        self._store.set(f"{step}/{self._rank}", payload)  # type: ignore[arg-type]
        if self._store.add(f"{step}/posts", 1) == self._size:
            self._decide(step, _COMMITTED)
        # The store's own wait logs a stack trace when it expires and blocks the client's other users.
        deadline, nap = time.monotonic() + timeout, 1e-4
        while not self.decided(step):
            if time.monotonic() >= deadline and (absent := self._absent(step)):
                return absent
            if time.monotonic() >= deadline:
                self._decide(step, _COMMITTED)
            time.sleep(nap)
            nap = min(nap * 1.5, 0.02)
        return self.collect() if self._store.get(f"{step}/verdict") == _COMMITTED else 0

    def decided(self, step: int) -> bool:
        return self._store.check([f"{step}/verdict"])

    def abort(self, step: int, text: str, /) -> bool:
        return self._decide(step, _ABORTED + text.encode(errors="replace")) != _COMMITTED

    def collect(self) -> list[bytes]:
        return [self._store.get(f"{self._step}/{rank}") for rank in range(self._size)]

    def vetoes(self, step: int, /) -> list[str]:
        return [self._store.get(f"{step}/verdict").removeprefix(_ABORTED).decode()]

    def _decide(self, step: int, proposal: bytes) -> bytes:
        return self._store.compare_set(f"{step}/verdict", "", proposal)  # type: ignore[arg-type]

    def _absent(self, step: int) -> int:
        return sum(1 << rank for rank in range(self._size) if not self._store.check([f"{step}/{rank}"]))
