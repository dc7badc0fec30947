from collections.abc import Callable, Mapping
from typing import Any, Self, final

from torch import Tensor

MAX_RANKS: int
REFMASKS: int
LINE: int
CALL_BYTES: int
MAILBOX_BYTES: int
DOORBELL_ROWS: int
DOORBELL_CHANNELS: int
STATUS_SIZE: int
STATUS_STOP: int
STATUS_FAILED: int
STATUS_GAVE_UP: int
STATUS_TOLD: int
STATUS_DEAD: int
STATUS_OP: int
STATUS_CHANNEL: int
STATUS_MISSING: int
STATUS_TIMEOUT_MS: int
OP_BARRIER: int
OP_PUT: int
OP_WAIT: int
OP_NO_CHANNEL: int
OP_NO_RANK: int
SYNC_WORDS_SIZE: int
TASK_THREADS: int
CHECKING_THREADS: int
CLOSES: int
RESENT: int
LOW_LATENCY_RANKS: int
INBOXES_SIZE: int
STATUS_ALARM: int
REDUCE_SUM: int
REDUCE_AVG: int
REDUCE_MIN: int
REDUCE_MAX: int
DTYPE_HALF: int
DTYPE_BFLOAT: int
DTYPE_FLOAT: int
DTYPE_DOUBLE: int
DTYPE_INT32: int
DTYPE_INT64: int
DTYPE_BYTES: int
BARRIER_BEFORE: int
BARRIER_AFTER: int
ARRIVE_EARLY: int
SPOILS_TARGETS: int
CHECK_ONLY: int
RAGGED_HEADER: int
SPAN_SIZE: int
STEP_HOST: int
STEP_LAUNCH: int
STEP_COPY: int
STEP_DOORBELLS: int
EAGER: int
CAPTURED: int
ALWAYS: int
ALIGNMENT: int
SLOTS: int
NO_RESULT: int
NEW_TENSOR: int
WARM: dict[str, int]
HOST_STEPS: dict[str, int]

def dlpack(
    address: int, sizes: tuple[int, ...], code: int, itemsize: int, device: tuple[int, int], /
) -> Any: ...
def prepare_wrapping(
    from_dlpack: Callable[[Any], Any],
    storage_of: Callable[[Tensor], Any],
    dtypes: dict[Any, tuple[int, int | None]],
    size_type: type,
    method_type: type,
    sharers: Mapping[str, Callable[..., Any]],
    storages_over: Mapping[Lease, Any],
    /,
) -> None: ...
def wrap(
    device: tuple[int, int],
    address: int,
    sizes: tuple[int, ...],
    dtype: Any,
    lease: Lease,
    own: bool,
    handle: object = ...,
    /,
) -> Tensor: ...
def keep_in_place(storage: object, /) -> None:
    """Hide the methods with which torch would move a CPU storage in order to share it."""

def map_shared(fd: int, size: int, /) -> int: ...
def unmap(address: int, size: int, /) -> None: ...
def discard(address: int, size: int, /) -> None: ...
def fill32(address: int, value: int, count: int, /) -> None: ...
def pack_host_collective(
    timeout_ms: int,
    share: int,
    chunk: int,
    try_ways: int,
    in_parts: int,
    signature: int,
    route: str,
    ways: int,
    dtype: int,
    op: int,
    root: int,
    kind: int,
    reduces: bool,
    scatters: bool,
    compares: bool,
    closes: bool,
    stream: bool,
    peers: list[tuple[tuple[int, int], tuple[int, int], int]],
    /,
) -> bytes: ...
def pack_task(
    bucket: int,
    status: int,
    timeout_ms: int,
    rank: int,
    sync_words: tuple[int, ...],
    signature: int,
    flags: int,
    dtype: int,
    op: int,
    sources: tuple[int, ...],
    targets: tuple[int, ...],
    sizes: tuple[int, ...],
    *sizes_and_addresses: int,
) -> bytes: ...
def pack_messages(*fields: int | tuple[int, ...]) -> bytes: ...
def pack_signal(
    status: int,
    timeout_ms: int,
    op: int,
    channel: int,
    peer: int,
    rank: int,
    world: int,
    wary: bool,
    words: bytes,
    /,
) -> bytes: ...
def pack_store(word: int, value: int, /) -> bytes: ...
def pack_value(
    status: int, word: int, value: int, senders: int = 0, timeout_ms: int = 0, or_more: bool = False, /
) -> bytes: ...
def pack_ragged(*fields: int | tuple[int, int, int]) -> bytes: ...
def notice(callable: Callable[[], object], /) -> tuple[int, int]:
    """A C function and its argument, with which any thread can have the main thread make that call."""

def stop_notices() -> None: ...
def forget_notices() -> None: ...
def hooks_open(
    device: int,
    context: int,
    granularity: int,
    address_of: Callable[[str], int],
    fabric_vmm_ipc: tuple[bool, ...],
    fabric_properties: bytes,
    vmm_properties: bytes,
    access: bytes,
    /,
) -> tuple[int, int]:
    """The addresses of the allocate and free hooks."""

def hooks_claim(address: int, size: int, /) -> tuple[int, int, str, int] | None:
    """The (address, size, kind, handle) of the segment that holds those bytes."""

def hooks_take_returned(device: int, /) -> tuple[int, int, str, int] | None: ...
def hooks_given_up(device: int, /) -> tuple[tuple[str, str | None, int], ...]:
    """For each kind of memory, the call that failed, if one did, and its result."""

@final
class Lease:
    """Appends `block` to `drops` when the last reference goes."""

    def __new__(cls, drops: list[Any], block: Any, /) -> Lease: ...
    @property
    def block(self) -> Any: ...
    @staticmethod
    def all() -> list[Lease]:
        """Every lease that is alive, oldest first."""

class Pool:
    """The fields that native/pool.h lists."""

    def __init__(self, device: object, lock: object, ready: dict[int, Any], /) -> None: ...

class Block:
    """Likewise. Its first argument is the pool."""

    address: int
    nbytes: int
    idle: bool

class Handle:
    """The fields of `SymmetricMemory`, in the order of native/handle.c."""

    def __new__(cls, *fields: object) -> Self: ...

class Control:
    def __new__(cls, fd: int, rank: int, world: int, spin: bool, /) -> Self: ...
    def exchange(self, number: int, payload: bytes, timeout: float, /) -> list[bytes] | int:
        """Every rank's payload; or 0 if the exchange was aborted; or, undecided, the mask of absent ranks."""
    def abort(self, number: int, text: str, /) -> bool:
        """False if the exchange committed first, and must be collected."""
    def spins(self) -> bool:
        """Whether every rank can have a core. All ranks give the same answer."""
    def collect(self) -> list[bytes]: ...
    def vetoes(self, number: int, /) -> list[str]: ...
    def failure(self) -> str | None: ...
    def fail(self, text: str, /) -> None: ...
    def dead(self) -> int: ...
    def set_dead(self, ranks: int, /) -> None:
        """For a block that the peers do not share."""
    def set_refmask(self, index: int, ranks: int, /) -> None: ...
    def refmask(self, rank: int, index: int, /) -> int: ...
    def leave(self, indices: tuple[int, ...], first_rank: int = 0, /) -> None:
        """Clear this rank's bit in one refmask of each rank from `first_rank` on."""
    def wake(self, ranks: int, /) -> None: ...
    def await_wake(self, seen: int, timeout: float, /) -> int:
        """Sleep until the count of wakes differs from `seen`, and return it. A negative timeout is none."""
    def watch(
        self, status: int, in_main_thread: Callable[[], bool], in_other: Callable[[], None], /
    ) -> None: ...
    def gave_up(self) -> bool:
        """Whether the watchdog has ended a wait of this rank's."""
    def doorbells(self) -> tuple[int, int]: ...
    def close(self) -> None: ...
    def abandon(self) -> None: ...

def watch_torch(
    tensor: type,
    parameter: type,
    forward_ad: dict[str, Any],
    profiler: dict[str, Any],
    function_mode_on: Callable[[], bool],
    /,
) -> None: ...
def set_layout(*offsets_keys_and_addresses: int) -> None:
    """With none, native code reads no tensor."""

def plain_data(tensor: object, /) -> Any:
    """Its `data`, if it is contiguous and needs no check in Python. Otherwise None."""

def tensor_facts(tensor: object, /) -> tuple[Any, ...] | None: ...
def offer(teacher: Callable[..., tuple[Lane, Replay] | None], /) -> None:
    """The front whose function is running calls this with its tensors, its group and the result."""

@final
class Front:
    def __new__(
        cls,
        cold: Callable[..., Any],
        warm: int,
        state: object,
        names: tuple[str, ...],
        defaults: tuple[object, ...],
        positional: int,
        /,
    ) -> Front: ...
    def __call__(self, *args: Any, **keywords: Any) -> Any: ...

@final
class Replay:
    def __new__(cls, *fields: object) -> Replay: ...

@final
class Lane:
    """A reentrant lock, and the replays that depend on its owner."""

    def acquire(self, timeout: float, /) -> bool: ...
    def release(self) -> None: ...
    def forget(self) -> None: ...
    def __len__(self) -> int: ...

@final
class Plan:
    def __new__(
        cls,
        steps: tuple[tuple[Any, ...], ...],
        slots: int,
        control: Control,
        fail: Callable[[object], None],
        gpu: Gpu | None,
        watch: object,
        through: Callable[..., None] | None,
        /,
    ) -> Plan: ...
    def run(self, stream: int, capturing: bool, /, *addresses: int) -> None: ...

@final
class Gpu:
    """Its methods return the name and result of the driver call that failed, if one did."""

    def __new__(cls, context: int, address_of: Callable[[str], int], /) -> Gpu: ...
    def capturing(self, stream: int, /) -> tuple[str, int] | bool: ...
    def wait_event(self, stream: int, event: int, /) -> tuple[str, int] | None: ...
    def record_event(self, stream: int, event: int, /) -> tuple[str, int] | None: ...
    def launch(
        self, function: int, blocks: int, threads: int, stream: int, parameter: bytes, /
    ) -> tuple[str, int] | None: ...

MethodFront = Front
