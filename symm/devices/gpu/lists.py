"""A collective on a GPU whose parts lie anywhere, and may differ in size.

Each rank stages the parts that its peers need, a bounded piece at a time. They read those straight into their
outputs.
"""

from collections.abc import Iterator

from symm.devices import plans
from symm.devices.gpu import tuning
from symm.devices.gpu.launches import Launcher
from symm.devices.parts import PATTERNS, Parts
from symm.devices.plans import Span, Step, Workspace
from symm.devices.tasks import Copy, Task


def plan(launcher: Launcher, job: Parts, workspace: Workspace) -> Iterator[Step]:
    pattern, rank, world = PATTERNS[job.kind], launcher.rank, launcher.world
    rows = world if pattern.scatters else 1
    width = plans.piece_width(rows, job.longest)
    space, row = workspace.reserve(rows * width), rank % rows
    kind = job.kind if job.kind in tuning.ALGORITHMS else "other"
    rules = launcher.table.matching(kind, world * job.longest, symmetric=False)
    rule = next(each for each in rules if each.algorithm == "direct")
    pairs = [job.between(rank, peer) for peer in range(world)]

    def piece(span: Span, start: int) -> Span:
        return span[0] + start, min(max(span[1] - start, 0), width)

    for start in range(0, max(job.longest, 1), max(width, 1)):
        leaving, arriving = ([piece(pair[side], start) for pair in pairs] for side in (0, 1))
        sources = space.each(row * width)
        # This rank's own part stays where it is, unless that would cost a reduction its vectors.
        if stays := not (pattern.reduces and leaving[rank][0] % 16):
            sources[rank] = leaving[rank][0]
        staged = {
            peer % rows: part for peer, part in enumerate(leaving) if part[1] and not (stays and peer == rank)
        }
        yield from launcher.stage([Copy(space.address + at * width, *part) for at, part in staged.items()])

        task = Task(job.call, name=job.kind)
        if not pattern.reduces:
            task.spoils_targets = job.dtype.is_floating_point or job.dtype.is_complex
            pulls = zip(arriving, sources, strict=True)
            task = task.copying([Copy(target, source, size) for (target, size), source in pulls])
        elif size := arriving[rank][1]:
            task.sources, task.out, task.dtype, task.op = sources, arriving[rank][0], job.dtype, job.op
            task.columns = size // job.dtype.itemsize
        yield from launcher.steps(task, rule)
