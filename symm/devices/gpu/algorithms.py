"""The five collectives on a GPU, by the algorithm that the tuning table chooses.

Peers read a symmetric input where it lies. Any other is staged in the workspace, a bounded piece at a time,
unless it is small enough to be pushed to them.
"""

from collections.abc import Iterator
from functools import cached_property

from symm._native import BARRIER_AFTER, BARRIER_BEFORE
from symm.devices import plans
from symm.devices.gpu import lists, tuning
from symm.devices.gpu.launches import Launcher
from symm.devices.gpu.tuning import Rule
from symm.devices.parts import Parts
from symm.devices.plans import Collective, Place, Span, Step, Workspace
from symm.devices.tasks import SUMMABLE, Copy, Task, share_of

# What may serve an op that names its algorithm. All but multimem give the same bits.
_SERVING = {
    None: ("low_latency", "direct", "two_shot", "multimem"),
    "one_shot": ("low_latency", "direct"),
    "two_shot": ("low_latency", "two_shot"),
    "multimem": ("low_latency", "direct", "two_shot"),  # where there is no multicast
    "low_contention": ("low_latency", "direct", "low_contention"),
}


class GpuRunner(Launcher):
    names_calls = False
    chosen: Rule | None = None  # for the latest plan

    def plan(self, collective: Collective, workspace: Workspace) -> list[Step]:
        planner = _Planner(self, collective, workspace)
        self.chosen = planner.rule
        return list(planner.plan())

    def parts(self, job: Parts, workspace: Workspace) -> list[Step]:
        return list(lists.plan(self, job, workspace))


class _Planner:
    def __init__(self, launcher: Launcher, job: Collective, workspace: Workspace) -> None:
        self.launcher, self.job, self.workspace = launcher, job, workspace
        self.rank, self.world = launcher.rank, launcher.world
        self.symmetric = bool(job.input.addresses)
        # An input has a row for each rank, or one for all of them.
        self.rows = self.world if job.kind in ("reduce_scatter", "all_to_all") else 1
        self.pitch = job.input.nbytes // self.rows
        self.width = plans.piece_width(self.rows, self.pitch)
        self.rule = self._choose()

    def plan(self) -> Iterator[Step]:
        job, algorithm = self.job, self.rule.algorithm
        if algorithm == "low_latency":
            yield self.launcher.low_latency(job, self.pitch, self.rule.blocks, spoils=bool(self._result()[1]))
            return
        if job.source:
            yield from self._stage([Copy(job.input.address, job.source.address, job.input.nbytes)])
        in_shares = algorithm in ("two_shot", "multimem")
        whole = self.symmetric and (job.in_place or not in_shares)
        width = max(self.pitch if whole else self.width, 1)
        for start in range(0, max(self.pitch, 1), width):
            size = min(width, self.pitch - start)
            # Once a piece fails, so do the rest.
            result = self._result() if start + size == self.pitch else (0, 0)
            yield from (self._in_shares if in_shares else self._direct)(start, size, result)

    def _choose(self) -> Rule:
        """From nothing that the ranks may not share."""
        job = self.job
        nbytes = max(job.input.nbytes, job.output.nbytes)
        in_place = job.kind == "all_reduce" and job.in_place  # In any other, the ranks may differ.
        rules = list(
            self.launcher.table.matching(job.kind, nbytes, symmetric=self.symmetric, in_place=in_place)
        )
        if job.algorithm == "multimem" and self._summable():
            return next(rule for rule in rules if rule.algorithm == "multimem")
        serving = _SERVING[job.algorithm]
        return next(rule for rule in rules if rule.algorithm in serving and self._possible(rule.algorithm))

    def _possible(self, algorithm: str) -> bool:
        if algorithm == "low_latency":
            room = tuning.low_latency_room(self.world)
            return self.launcher.topology != "turns" and room > 0 and self.pitch <= room
        if algorithm == "direct":  # which cannot write what the peers are reading
            return not (self.job.kind == "all_reduce" and self.symmetric and self.job.in_place)
        return algorithm != "multimem" or self._summable()

    def _summable(self) -> bool:
        job = self.job
        return (
            job.op == "sum"
            and job.dtype in SUMMABLE
            and bool((job.input if self.symmetric else self.space).multicast)
            and self.workspace.multicast_works(job.dtype)
        )

    @cached_property
    def space(self) -> Place:
        return self.workspace.reserve(self.rows * self.width)

    def _direct(self, start: int, size: int, result: Span) -> Iterator[Step]:
        """Each rank reads all that it needs from every other."""
        job, rank = self.job, self.rank
        row = rank % self.rows
        own = job.input.address + row * self.pitch + start
        if self.symmetric:
            sources = job.input.each(row * self.pitch + start)
        else:
            sources = self.space.each(row * self.width)
            # No peer reads this rank's own row, so it stays where it is, unless that would cost the vectors.
            stays = self.rows > 1 and own % 16 == 0
            sends = job.kind != "broadcast" or rank == job.root
            yield from self._stage(
                [
                    Copy(self.space.address + each * self.width, own + (each - row) * self.pitch, size)
                    for each in range(self.rows)
                    if sends and not (stays and each == row)
                ]
            )
            if stays:
                sources[rank] = own
        task, output = Task(job.call, name=job.kind, result=result), job.output.address + start
        if job.kind in ("all_reduce", "reduce_scatter"):
            task.sources, task.out, task.dtype, task.op = sources, output, job.dtype, job.op
            task.columns = size // job.dtype.itemsize
            yield from self.launcher.steps(task, self.rule)
        elif job.kind == "broadcast":
            pull = Copy(output, sources[job.root], size * (rank != job.root))
            yield from self.launcher.steps(task.copying([pull]), self.rule)
        else:
            pulls = [Copy(output + peer * self.pitch, sources[peer], size) for peer in range(self.world)]
            yield from self._pull(task, pulls)

    def _pull(self, task: Task, pulls: list[Copy]) -> list[Step]:
        if self.rule.algorithm != "low_contention":
            return self.launcher.steps(task.copying(pulls), self.rule)
        # Each rank starts with another peer, so that none is read by all at once.
        copies = [plans.copy(*each) for each in pulls[self.rank :] + pulls[: self.rank]]
        before, after = (
            Task(task.call, BARRIER_BEFORE, name=task.name),
            Task("", BARRIER_AFTER, result=task.result),
        )
        return [*self.launcher.steps(before), *copies, *self.launcher.steps(after)]

    def _in_shares(self, start: int, size: int, result: Span) -> Iterator[Step]:
        """Each rank makes a share of the result, and writes it to every rank."""
        job, rank = self.job, self.rank
        reduces, multicast = job.kind == "all_reduce", self.rule.algorithm == "multimem"
        input, output = job.input.address + start, job.output.address + start
        source, skip = (job.input, start) if self.symmetric else (self.space, 0)
        target = source if self.symmetric and job.in_place else self.space
        # The root's link is busy with the reads, so it makes no share of a broadcast.
        makers = [each for each in range(self.world) if reduces or each != job.root]
        itemsize = job.dtype.itemsize if reduces else 1
        shares = {
            maker: [
                itemsize * n for n in share_of(source.offset, size // itemsize, itemsize, place, len(makers))
            ]
            for place, maker in enumerate(makers)
        }
        at, length = shares.get(rank, (0, 0))
        sources, targets = source.each(skip + at), target.each(at)
        staged = [(0, size)]
        if reduces and not (self.symmetric or multicast or (input | output) % 16):
            # No peer touches this rank's own share, so that goes straight from the input to the output.
            sources[rank], targets[rank] = input + at, output + at
            staged = [(first, count) for maker, (first, count) in shares.items() if maker != rank]
        if not self.symmetric and (reduces or rank == job.root):
            yield from self._stage([Copy(source.address + first, input + first, n) for first, n in staged])

        task = Task(job.call, name=job.kind, result=result if target is job.input else (0, 0))
        if reduces:
            task.sources, task.targets, task.dtype, task.op = sources, targets, job.dtype, job.op
        elif rank != job.root:
            task.sources, task.targets = [sources[job.root]], [targets[each] for each in makers]
        task.columns = length // itemsize
        if multicast:
            task.multicast_source = source.multicast + skip + at
            task.multicast_target = target.multicast and target.multicast + at
        yield from self.launcher.steps(task, self.rule)
        if target is not job.input and rank in makers:
            yield from self._stage(
                [Copy(output + first, target.address + first, n) for first, n in staged], result
            )

    def _stage(self, copies: list[Copy], result: Span = (0, 0)) -> list[Step]:
        """Copies within this rank."""
        if self.rule.algorithm == "low_contention":
            return [plans.copy(*each) for each in copies]
        return self.launcher.stage(copies, result)

    def _result(self) -> Span:
        """What a failure fills with NaN."""
        job = self.job
        written = job.output.nbytes and not (job.kind == "broadcast" and self.rank == job.root)
        has_nan = job.dtype.is_floating_point or job.dtype.is_complex
        return (job.output.address, job.output.nbytes) if written and has_nan else (0, 0)
