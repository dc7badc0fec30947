"""A collective is planned once, as steps that native code then runs for every call like it."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

import torch

from symm import _native
from symm._native import (
    ALIGNMENT,
    ALWAYS,
    HOST_STEPS,
    SLOTS,
    STEP_COPY,
    STEP_DOORBELLS,
    STEP_HOST,
    STEP_LAUNCH,
)
from symm.devices.ragged import refuse_splits
from symm.devices.ranks import AnyGroup
from symm.devices.tasks import abridged, refuse_mismatch, refuse_sizes
from symm.driver import abi
from symm.errors import DriverError

PIECE_BYTES = 16 << 20  # the most of the workspace that one collective may use
_STAND_INS, _SLOT_SHIFT = 0xA5C3D0, 40

Kind = Literal["all_reduce", "reduce_scatter", "all_gather", "broadcast", "all_to_all"]
Algorithm = Literal["one_shot", "two_shot", "multimem", "low_contention"]
Span = tuple[int, int]  # an address or a stand-in, and a size in bytes


def piece_width(rows: int, longest: int) -> int:
    """How many bytes of each of those rows pass through the workspace at a time."""
    return 128 * min(max(PIECE_BYTES // rows // 128, 1), -(-longest // 128))


def stand_in(slot: int, address: int = 0) -> int:
    """What steps hold in place of an address that each run supplies. It is aligned as that address is.

    Add offsets to it and pack it like any address, in an aligned 64-bit field. `bind` finds it there.
    """
    return (_STAND_INS + slot) << _SLOT_SHIFT | address % ALIGNMENT


def number(slot: int) -> Span:
    """Like a stand-in, for 64 bits that are no address."""
    return stand_in(SLOTS + slot), 0


def resolve(address: int, supplied: Sequence[int]) -> int:
    """What an address or a stand-in means in one run."""
    if (slot := (address >> _SLOT_SHIFT) - _STAND_INS) < 0:
        return address
    return supplied[slot] + address - stand_in(slot, supplied[slot])


class Place(NamedTuple):
    """Contiguous memory that a plan reads or writes."""

    address: int  # on this rank; a stand-in, unless it is symmetric
    nbytes: int
    addresses: tuple[int, ...] = ()  # on each rank, if it is symmetric
    multicast: int = 0
    offset: int = 0  # within its symmetric allocation, the same on every rank
    exposed: bool = False  # whether this rank's program can reach the peers' copies
    exposure_word: int = 0  # the address of a word that is set if that comes later

    def each(self, start: int = 0) -> list[int]:
        return [address + start for address in self.addresses]


@dataclass(frozen=True, slots=True)
class Collective:
    """One call, after its checks. Ranks whose `call` is the same must choose the same algorithm.

    So they share all of this but the addresses, their alignment where they are not symmetric, and `in_place`.
    """

    kind: Kind
    call: str  # What the ranks must agree on, and what an error shows if they do not.
    dtype: torch.dtype  # any, where nothing is reduced
    count: int  # the elements of `input`
    input: Place
    output: Place  # `input` itself for a broadcast or an all-reduce in place, and otherwise never symmetric
    op: str = "sum"
    root: int = 0
    in_place: bool = False  # Also if one of the two is this rank's share of the other.
    algorithm: Algorithm | None = None  # if the op names one
    public_output: bool = False  # It lies in this rank's or a peer's symmetric memory. Ranks may differ.
    public_input: bool = False  # Likewise, even where it is treated as ordinary.
    source: Place | None = None  # An ordinary tensor to copy into `input` first. Ranks may differ.


class Workspace(Protocol):
    """What planning may ask for. The first request for each is collective, so all ranks must ask alike."""

    def reserve(self, nbytes: int) -> Place:
        """At least that much symmetric memory, which no peer may touch before a collective's first barrier
        or after its last. Ask once for each plan."""

    def keep(self, name: str, nbytes: int) -> Place:
        """Symmetric memory that starts as zeros, and that only the plans that ask for this name use."""

    def multicast_works(self, dtype: torch.dtype) -> bool:
        """Whether sums of that type (for uint8, stores) through multicast have given the right result."""


class Step(NamedTuple):
    """Make one with the functions below."""

    kind: int
    parameter: bytes
    function: int = 0
    blocks: int = 0
    threads: int = 0
    call: str = ""
    when: int = ALWAYS  # or only EAGER, or only CAPTURED


def on_host(function: str, parameter: bytes, call: str = "") -> Step:
    """One of the functions that native/steps.c lists."""
    return Step(STEP_HOST, parameter, HOST_STEPS[function], call=abridged(call))


def launch(kernel: int, blocks: int, threads: int, parameter: bytes, when: int = ALWAYS) -> Step:
    return Step(STEP_LAUNCH, parameter, kernel, blocks, threads, when=when)


def copy(target: int, source: int, nbytes: int) -> Step:
    """On a GPU, it is queued on the stream and needs no SM."""
    return Step(STEP_COPY, struct.pack("3Q", target, source, nbytes))


def doorbell_barrier(doorbells: int, row: int, timeout_ms: int, when: int = ALWAYS) -> Step:
    return Step(STEP_DOORBELLS, struct.pack("3Q", doorbells, row, timeout_ms), when=when)


def bind(
    group: AnyGroup,
    steps: Sequence[Step],
    spans: Sequence[Span],
    gpu: _native.Gpu | None = None,
    watch: object = None,
    through: Any = None,
) -> _native.Plan:
    """For a device's own `bind`."""
    supplied = [(start, size) for start, size in spans if start >> _SLOT_SHIFT >= _STAND_INS]
    rows = tuple(
        (*step._replace(parameter=data), fixes) for step in steps for data, fixes in [_fix(step, supplied)]
    )
    slots = max((((start >> _SLOT_SHIFT) - _STAND_INS) % SLOTS + 1 for start, _ in supplied), default=0)
    return _native.Plan(rows, slots, group.control, partial(_fail, group), gpu, watch, through)


def _fix(step: Step, supplied: list[Span]) -> tuple[bytes, bytes]:
    """The parameter with offsets in place of its stand-ins, and each one's word and slot.

    A run adds the slot's address, rounded down to ALIGNMENT.
    """
    if not supplied:
        return step.parameter, b""
    data, fixes = bytearray(step.parameter), bytearray()
    words = memoryview(data)[: len(data) // 8 * 8].cast("Q")
    for place, word in enumerate(words):
        slot = (word >> _SLOT_SHIFT) - _STAND_INS
        if slot >= 0 and any(start <= word <= start + size for start, size in supplied):
            words[place] = word - stand_in(slot)
            fixes += struct.pack("2H", place, slot)
    return bytes(data), bytes(fixes)


def failure(call: str, code: int) -> DriverError:
    return DriverError(f"{call} returned {abi.error_name(code)} ({code})", call=call, code=code)


def _fail(group: AnyGroup, outcome: object) -> None:
    """Raise what a step's outcome means. The plan raises an exception itself, after this."""
    if isinstance(outcome, BaseException):
        return group.fail_inside(outcome)
    if isinstance(outcome, tuple):
        error = failure(*outcome)
        group.fail_inside(error)
        raise error
    group.check()
    if isinstance(outcome, list):
        refuse_mismatch(outcome)
    if isinstance(outcome, dict):
        refuse_sizes(**outcome)
    if isinstance(outcome, bytes):
        refuse_splits(memoryview(outcome).cast("q"), group.size)
    group.raise_broken()
