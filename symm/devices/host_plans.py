"""Which way a collective takes on the host. native/routes.c has the algorithms."""

import os
import zlib
from dataclasses import dataclass

from symm import _native
from symm._native import LINE, MAILBOX_BYTES
from symm.devices import plans
from symm.devices.parts import PATTERNS, Parts, Pattern
from symm.devices.plans import Step
from symm.devices.ranks import AnyRound
from symm.devices.tasks import REDUCIBLE, REDUCTIONS

KIB = 1 << 10
_KINDS = {kind: number for number, kind in enumerate(PATTERNS)}


@dataclass(frozen=True)
class Thresholds:
    """In bytes. None of them changes a result."""

    # An all-reduce in slices costs a barrier more. It must save each rank from reading this much.
    slices_save: int = 8 * KIB
    # What a rank mails between two barriers. Both of its mailboxes should fit in a core's own cache.
    chunk: int = 256 * KIB
    # A broadcast's root fills one mailbox while the others read the last, so it sends four chunks if it can.
    least_broadcast_chunk: int = 16 * KIB
    # From this much for each peer, the first calls time each way of getting at ordinary tensors.
    try_ways: int = 8 * KIB
    # From this size of the larger tensor, one call has enough parts to time all the ways.
    time_in_parts: int = 16 * KIB * KIB
    # Outputs bypass the caches when the tensors of all ranks add up to more than this.
    cache: int = 32 * KIB * KIB


WITH_A_CORE_EACH = Thresholds()
# Where ranks take turns on the cores, a barrier costs a sleep and a wake-up.
SHARING_CORES = Thresholds(
    slices_save=256 * KIB,
    chunk=MAILBOX_BYTES,
    least_broadcast_chunk=MAILBOX_BYTES,
    try_ways=256 * KIB,
)


def _pid_namespace() -> int | None:
    try:
        return os.stat("/proc/self/ns/pid").st_ino
    except OSError:
        return None


class Planner:
    def __init__(self, round: AnyRound) -> None:
        self.rank, self.world = round.group.rank, round.group.size
        self.limits = WITH_A_CORE_EACH if round.group.control.spins() else SHARING_CORES
        pids, namespaces = zip(*round.gather([os.getpid(), _pid_namespace()]), strict=True)
        self._pids = pids if len(set(namespaces)) == 1 and None not in namespaces else ()

    def plan(self, job: Parts, timeout_ms: int) -> Step:
        world, limits, pattern = self.world, self.limits, PATTERNS[job.kind]
        share = job.longest
        route = self._route(job, pattern, share)
        chunk = limits.chunk // (max(world - 1, 1) if pattern.scatters else 1)
        if job.kind == "broadcast":
            chunk = min(chunk, max(share // 4, limits.least_broadcast_chunk))
        if route == "mapped" and pattern.scatters:  # No other rank reads the same bytes.
            chunk = share + LINE
        elif route == "mapped_to_mail":  # A rank mails only its slice of a chunk.
            chunk = chunk // 2 * world
        in_parts = limits.time_in_parts // (world if pattern.scatters or pattern.gathers else 1)
        touched = sum(size for _, size in job.outputs + (() if job.in_place else job.inputs))
        places = job.mapped or self._pids or [0] * world
        parameter = _native.pack_host_collective(
            *(timeout_ms, share, max(chunk // LINE, 1) * LINE, limits.try_ways, in_parts),
            *(zlib.crc32(job.call.encode()), route, self._ways(pattern, route)),
            *(REDUCIBLE[job.dtype] if pattern.reduces else _native.DTYPE_BYTES, REDUCTIONS[job.op], job.root),
            _KINDS[job.kind],
            *(pattern.reduces, pattern.scatters, job.compares),
            job.public_output or (job.public_input and route.startswith("mailed")),
            touched * world > limits.cache,
            [(*job.between(self.rank, peer), place) for peer, place in enumerate(places)],
        )
        return plans.on_host("collective", parameter, job.call)

    def _route(self, job: Parts, pattern: Pattern, share: int) -> str:
        """All routes give the same bits, so the algorithm that a caller names does not bind the host."""
        # Peers may write to a symmetric input up to their own calls, so it is read only between barriers.
        if pattern.reduces and not pattern.scatters:
            if job.mapped and job.in_place:
                return "mapped_slices"
            mail = share * (self.world - 1)
            if mail - 2 * mail // self.world > self.limits.slices_save:
                return "mapped_to_mail" if job.mapped else "mailed_slices"
        if job.mapped:
            return "mapped_slices" if job.kind == "broadcast" else "mapped"
        return "mailed"

    def _ways(self, pattern: Pattern, route: str) -> int:
        """How many to try of: mail, mail that bypasses the caches, and reads by the kernel."""
        if self.world == 1 or route.startswith("mapped"):
            return 1
        return 3 if self._pids and (pattern.scatters or not pattern.reduces) else 2
