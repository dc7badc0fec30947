"""What the lab costs: starting `symm run`, and, with --real, forwarding a launch-bound torch loop.

python benchmarks/lab.py [--real]
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack

from symm.shim import Machine

LAUNCHES = 4000
WORKER = f"""
import os, sys, time, torch
x = torch.zeros(1, device="cuda")
x.add_(1)
torch.cuda.synchronize()
os.sched_setaffinity(0, {{int(sys.argv[1])}})
print(flush=True)
for _ in sys.stdin:
    start = time.perf_counter()
    for _ in range({LAUNCHES}):
        x.add_(1)
    torch.cuda.synchronize()
    print((time.perf_counter() - start) / {LAUNCHES}, flush=True)
"""


def seconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - start


def start_up(real: bool) -> None:
    run = [sys.executable, "-m", "symm", "run"]
    commands = {"python -c pass": [sys.executable, "-c", "pass"], "symm run -- true": [*run, "--", "true"]}
    if real:
        commands["symm run --real -- true"] = [*run, "--real", "--", "true"]
    # The first round fills the cache.
    rounds = [[seconds(command) for command in commands.values()] for _ in range(12)][1:]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for name, median in zip(commands, medians, strict=True):
        print(f"{name:26} {median:.3f} s  {median / medians[0]:.1f}x")


def forwarding(processes: int, rounds: int) -> None:
    """Two processes of the same program differ by a few percent, so each side has several. They take turns on
    one core, and a second group without the front shows how much of a difference is noise."""
    core = str(max(os.sched_getaffinity(0)))
    with ExitStack() as stack:
        run = stack.enter_context(Machine(real=True).start())
        sides = {"direct": None, "direct, again": None, "--real": run.environ()}
        workers = []
        for name, env in [*sides.items()] * processes:
            command = [sys.executable, "-c", WORKER, core]
            worker = subprocess.Popen(
                command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
            )
            workers.append((name, stack.enter_context(worker), []))
        for _, worker, _ in workers:
            if not worker.stdout.readline():
                sys.exit("a worker could not start: --real needs a GPU and a CUDA build of torch")
        for _ in range(rounds):
            for _, worker, times in workers:
                worker.stdin.write(b"\n")
                times.append(float(worker.stdout.readline()) * 1e6)
    each = {side: [statistics.median(t) for name, _, t in workers if name == side] for side in sides}
    for side, medians in each.items():
        median = statistics.median(medians)
        ratio = median / statistics.median(each["direct"])
        print(f"{side:26} {median:.3f} us a launch ({min(medians):.3f} to {max(medians):.3f})  {ratio:.3f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", action="store_true", help="also measure forwarding; needs a GPU")
    parser.add_argument("--processes", type=int, default=6, help="for each side")
    parser.add_argument("--rounds", type=int, default=25)
    options = parser.parse_args()
    start_up(options.real)
    if options.real:
        forwarding(options.processes, options.rounds)
