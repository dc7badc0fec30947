"""`--tune`: a row races the GPU algorithms against each other, and the winners become rules."""

import functools
import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

import symm
from benchmarks.calls import measuring, timing
from benchmarks.calls.sides import Machine, Row, Side
from symm.devices.gpu import tuning
from symm.devices.gpu.tuning import Rule
from symm.group import resolve

_BLOCKS = 1, 8, 16, 32, 64, 132, 264
_CLOSE = 1.05  # Within this of the best time, fewer blocks are worth more: they leave SMs to other work.


def _candidates(collective: str) -> list[Rule]:
    return [
        Rule(algorithm=algorithm, blocks=blocks, streaming=streaming)
        for blocks in _BLOCKS
        for algorithm in tuning.ALGORITHMS[collective]
        for streaming in {False, algorithm == "two_shot"}
        if algorithm != "low_contention"  # Only the ops of that name use it.
    ]


@functools.cache
def _group(machine: Machine, rule: Rule | None) -> dist.ProcessGroup:
    """A group reads the rules at its first collective."""
    if machine.team.rank == 0:
        Path(os.environ["SYMM_TUNING"]).write_text(tuning.dumps([rule] if rule else []))
    machine.team.gather()
    symm.broadcast(torch.zeros(1, device=machine.device), group := dist.new_group())
    machine.finish()
    machine.team.gather()
    return group


def measure(machine: Machine, row: Row, record: dict[str, Any]) -> None:
    collective, timers, rules = row.call.name.removeprefix("symm."), {}, {}
    for rule in (None, *_candidates(collective)):
        side = Side(machine, row, "symm", group=_group(machine, rule))
        entry = measuring.Entry(row.call.ours, side, row.call.ours.build(side))
        entry.check(entry.trial.run)
        (context,) = resolve(side.group).residents.values()
        if rule is None or context.runner.chosen == rule:  # Otherwise it cannot serve this call.
            label = f"{rule.algorithm} x {rule.blocks}{' streaming' * rule.streaming}" if rule else "built in"
            timers[label], rules[label] = entry.timer(row.mode)[0], rule
    times = timing.race(timers, machine.options.rounds)
    del rules["built in"]
    close = [label for label in rules if times[label] <= _CLOSE * min(times[each] for each in rules)]
    winner = min(close, key=lambda label: (rules[label].blocks, times[label]))
    record |= {
        "times": times,
        "us": times[winner],
        "peer": "built in",
        "ratio": times["built in"] / times[winner],
    }
    record["rule"] = {key: getattr(rules[winner], key) for key in ("algorithm", "blocks", "streaming")}
    record["topology"] = context.runner.topology
