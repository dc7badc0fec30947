"""Work as launches: how many, of which kernel and how large, and where the ranks wait for each other."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from symm import _native
from symm._native import (
    ARRIVE_EARLY,
    BARRIER_AFTER,
    BARRIER_BEFORE,
    CHECK_ONLY,
    CHECKING_THREADS,
    CLOSES,
    DTYPE_BYTES,
    RESENT,
    TASK_THREADS,
)
from symm.devices import plans
from symm.devices.gpu import tuning
from symm.devices.gpu.context import Gpu
from symm.devices.gpu.topology import topology
from symm.devices.gpu.tuning import Rule
from symm.devices.gpu.watch import watch_of
from symm.devices.plans import Collective, Span, Step
from symm.devices.ragged import Ragged
from symm.devices.ranks import AnyRound
from symm.devices.tasks import REDUCIBLE, REDUCTIONS, Copy, Task
from symm.driver import abi

_RAGGED_IN_ONE_BLOCK = 64 << 10  # bytes of output, up to which a second launch costs more than it saves
_BLOCK_BYTES = 16 * TASK_THREADS  # a vector for each thread
_FEWEST_MOVERS = 128  # threads of a low-latency block: a warp for each of an SM's schedulers


class _Work(NamedTuple):
    """What a task's kernel needs besides the task."""

    file: str = "barrier.cu"
    forms: tuple[str, ...] = ()


class Launcher:
    def __init__(
        self,
        round: AnyRound,
        gpu: Gpu,
        sync_words: list[int],
        uuids: list[str],
        barrier: Callable[[int], list[Step]],
    ) -> None:
        self._gpu, self._sync_words, self._barrier = gpu, sync_words, barrier
        self._group = group = round.group
        self.rank, self.world = group.rank, group.size
        self.timeout_ms = math.ceil(group.timeout * 1000)
        self._status = gpu.device_pointer(watch_of(group, gpu).status)
        processors = gpu.attribute(abi.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        self._most_blocks = 2 * processors
        # Blocks that wait must leave whole SMs free: a peer on this GPU may have a matmul to finish first.
        # So a task with more has its first barrier in a launch of its own.
        self._waiting_blocks = max(processors // (2 * uuids.count(gpu.uuid)), 1)
        self.topology = topology(round, gpu)
        self.shares_gpu = self.topology != "own"
        self.table = tuning.Table(_agreed_rules(round), self.topology, self.world)

    def ragged(self, job: Ragged, task: Task) -> list[Step]:
        nbytes, turns = job.room * job.width, self.topology == "turns"
        small, closing = nbytes <= _RAGGED_IN_ONE_BLOCK, 0 if turns else BARRIER_AFTER

        def launch(name: str, flags: int, blocks: int = 1) -> Step:
            kernel = self._gpu.kernel("ragged.cu", name, (f"-DBUCKET={task.bucket(self.world)}",))
            packed = task.pack(self._status, self.timeout_ms, self.rank, self._sync_words, flags)
            return plans.launch(
                kernel, blocks, TASK_THREADS, job.pack(publishes=not turns, copies=small) + packed
            )

        steps = [launch("stage", ARRIVE_EARLY), *self._barrier(self.timeout_ms)] if turns else []
        steps.append(launch("all_to_all", BARRIER_BEFORE | closing * small))
        if not small:
            steps.append(launch("copy_spans", closing, min(-(-nbytes // _BLOCK_BYTES), self._most_blocks)))
        return steps + self.steps(Task("", BARRIER_AFTER)) if turns else steps

    def load_multicast(self, task: Task) -> None:
        self.steps(task)

    def steps(self, task: Task, rule: Rule | None = None) -> list[Step]:
        nbytes = task.rows * (sum(task.sizes) or task.columns * task.dtype.itemsize)
        multicast = bool(task.multicast_source or task.multicast_target)
        if rule is None:
            algorithm = "multimem" if multicast else "direct"
            rule = next(each for each in self.table.matching("other", nbytes) if each.algorithm == algorithm)
        work = _Work()
        if task.sizes:
            work = _Work("copies.cu", ("-DROWS",) * (task.rows > 1))
        elif task.sources:
            forms = [
                f"-DDTYPE={task.code}",
                *["-DMULTICAST"] * multicast,
                *["-DAVERAGE"] * (task.op == "avg"),
            ]
            # The 64-bit types would run out of registers.
            forms += ["-DSTREAMING"] * (rule.streaming and not multicast and 1 < task.dtype.itemsize < 8)
            work = _Work("collective.cu", tuple(forms))
        if multicast:
            task = replace(task, name=f"multimem_{task.name}")
        return self._launches(task, work, nbytes, rule.blocks, 16 if task.dtype is torch.uint8 else 4)

    def stage(self, copies: Sequence[Copy], result: Span = (0, 0)) -> list[Step]:
        """Copies within this rank. They wait for nobody, so they may use the whole GPU."""
        task = Task("", 0, name="stage", result=result).copying(copies)
        if not (task.sizes or result[1]):
            return []
        return self.steps(task, Rule(algorithm="direct", blocks=self._most_blocks))

    def low_latency(self, job: Collective, nbytes: int, most_blocks: int, *, spoils: bool) -> Step:
        """The whole collective, in messages of `nbytes`."""
        reduces = job.kind in ("all_reduce", "reduce_scatter")
        scatters = job.kind in ("reduce_scatter", "all_to_all")
        forms = [f"-DDTYPE={REDUCIBLE[job.dtype] if reduces else DTYPE_BYTES}", *["-DSCATTER"] * scatters]
        forms += ["-DROOTED"] * (job.kind == "broadcast") + ["-DAVERAGE"] * (reduces and job.op == "avg")
        kernel = self._kernel("low_latency.cu", job.kind, self.world, forms)
        input, copy = (job.source.address, job.input.address) if job.source else (job.input.address, 0)
        pitch = nbytes * (job.kind not in ("all_reduce", "broadcast"))
        aligned = 0 if (input | copy | job.output.address | pitch) % 8 else nbytes // 8 * 8
        # A peer may read what the call wrote to symmetric memory, even through a view that it takes later.
        asks = CLOSES * (job.public_output or job.source is not None)
        asks |= RESENT * job.input.exposed  # It may also have written the input before the call.
        signature = zlib.crc32(job.call.encode()) | CLOSES | RESENT
        parameter = _native.pack_messages(
            *(input, job.output.address, copy, job.input.exposure_word, nbytes, aligned, signature),
            *(REDUCTIONS[job.op], self.rank, job.root, spoils, asks),
            *(self._status, self.timeout_ms),
            tuple(self._sync_words),
        )
        lines = max(-(-nbytes // 8), 1)
        # One block reaches a closing barrier sooner, since it has no others to count.
        wanted = 1 if asks & CLOSES and lines <= 2 * _FEWEST_MOVERS else -(-lines // _FEWEST_MOVERS)
        blocks = min(wanted, most_blocks, self._waiting_blocks)
        movers = min(-(-lines // (32 * blocks)) * 32, TASK_THREADS)
        return plans.launch(kernel, blocks, CHECKING_THREADS + movers, parameter)

    def _launches(self, task: Task, work: _Work, nbytes: int, most_blocks: int, patience: int) -> list[Step]:
        """A thread may get up to `patience` vectors to work on, if that saves a launch."""
        wanted = max(-(-nbytes // _BLOCK_BYTES), 1)
        blocks = min(wanted, most_blocks, self._most_blocks)
        if self.topology == "turns":
            return self._launches_in_turns(task, work, blocks)
        if not task.flags & BARRIER_BEFORE or blocks <= self._waiting_blocks:
            return [self._launch(task, task.flags, work, blocks)]
        if wanted <= patience * self._waiting_blocks:
            return [self._launch(task, task.flags, work, self._waiting_blocks)]
        opening = self._launch(Task(task.call), BARRIER_BEFORE, _Work())
        return [opening, self._launch(task, task.flags & ~BARRIER_BEFORE, work, blocks)]

    def _launches_in_turns(self, task: Task, work: _Work, blocks: int) -> list[Step]:
        """Barriers do the waiting. The ranks arrive ahead of the first, so the kernel need only compare."""
        launches = []
        if before := task.flags & BARRIER_BEFORE:
            launches += [
                self._launch(Task(task.call), ARRIVE_EARLY, _Work()),
                *self._barrier(self.timeout_ms),
            ]
        if before or task.sources or not task.flags:
            launches.append(self._launch(task, before, work, blocks))
        if task.flags & BARRIER_AFTER:
            check = replace(task, sources=(), name="barrier")
            launches += [*self._barrier(self.timeout_ms), self._launch(check, CHECK_ONLY, _Work())]
        return launches

    def _launch(self, task: Task, flags: int, work: _Work, blocks: int = 1) -> Step:
        packed = task.pack(self._status, self.timeout_ms, self.rank, self._sync_words, flags)
        kernel = self._kernel(work.file, task.name, task.bucket(self.world), work.forms)
        if task.sources:
            return plans.launch(kernel, blocks, TASK_THREADS, packed)
        # A bare barrier is one small block, which fits on an SM beside a matmul's.
        return plans.launch(kernel, 1, -(-self.world // 32) * 32, packed)

    def _kernel(self, file: str, name: str, ranks: int, forms: Sequence[str]) -> int:
        return self._gpu.kernel(file, name, (f"-DNAME={name}", f"-DBUCKET={ranks}", *forms))


def _agreed_rules(round: AnyRound) -> list[Rule]:
    round.doing = "read its tuning table"
    rules = tuning.load()
    digests = round.gather(zlib.crc32(repr(rules).encode()))
    if odd := [str(rank) for rank, digest in enumerate(digests) if digest != digests[0]]:
        round.refuse(
            f"rank 0 has other tuning rules than rank {', '.join(odd)}. "
            "Set SYMM_TUNING to the same rules on every rank, or on none."
        )
    return rules
