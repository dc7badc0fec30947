"""Runs a command on a machine, unattended and with a deadline, and says how it ended."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from symm.errors import SymmError
from symm.shim import Machine, Trace, cache, read_trace

_HERE = Path(__file__).parent
_OUTPUT_KEPT = 1 << 16


@dataclass(frozen=True)
class Ending:
    status: int | None  # Minus the signal that ended it, or None if the time ran out.
    timeout: float
    output: str  # The end of its stdout and stderr.
    trace: Trace
    unfired: list[str]
    crashes: dict[int, tuple[str, int]]  # By process: the program and the signal.
    quick_exits: set[int]  # The processes that left by `_exit`.

    def __str__(self) -> str:
        if self.status is None:
            return f"was still running after {self.timeout:g} s"
        if self.status < 0:
            return f"was killed by {signal_name(-self.status)}"
        return f"exited with status {self.status}"


def signal_name(number: int) -> str:
    return {each.value: each.name for each in signal.Signals}.get(number, f"signal {number}")


def ran_on(machine: Machine) -> str:
    if machine.real:
        return f"real GPU, as driver {machine.driver}" if machine.driver else "real GPU"
    return f"simulated driver {machine.driver} (kernels not run)"


class Command:
    """Threads may call `run` at once. Leaving the `with` block, or dying, ends every run in progress."""

    def __init__(self, words: Sequence[str | os.PathLike[str]], env: Mapping[str, str] | None = None) -> None:
        if isinstance(words, str) or not words:
            raise ValueError(f"a command is a list of words, such as ['python', 'train.py'], not {words!r}")
        self.words = [os.fspath(word) for word in words]
        self._env = dict(env or {})
        self._lock = threading.Lock()
        self._keepers: set[subprocess.Popen[bytes]] = set()
        self._lifeline: tuple[int, int] | None = None

    def __enter__(self) -> Self:
        self._lifeline = os.pipe()
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            lifeline, self._lifeline, keepers = self._lifeline, None, list(self._keepers)
        for end in lifeline or ():
            os.close(end)
        for keeper in keepers:
            keeper.wait()

    def replay(self, machine: Machine) -> str:
        variables = ["env", *(f"{name}={value}" for name, value in self._env.items())] if self._env else []
        return shlex.join(["symm", "run", *machine.command_line(), "--", *variables, *self.words])

    def run(self, machine: Machine, timeout: float) -> Ending:
        with tempfile.TemporaryDirectory(prefix="symm-command-", ignore_cleanup_errors=True) as name:
            trace, request, output, witness = (
                Path(name, each).absolute() for each in ("trace", "request", "output", "witness")
            )
            with Machine(plan=machine.plan, trace=trace).start() as run, open(output, "w+b") as log:
                witness.touch()
                env = _witnessed(run.environ() | self._env, witness)
                request.write_text(json.dumps({"words": self.words, "env": env, "timeout": timeout}))
                answer = self._keep(request, log.fileno())
                log.seek(max(0, output.stat().st_size - _OUTPUT_KEPT))
                text = log.read().decode(errors="replace")
            if not answer:
                raise SymmError(f"the process that watched the command ended before it. Output:\n{text}")
            records = [line.split(" ", 2) for line in witness.read_text(errors="replace").splitlines()]
            return Ending(
                status=json.loads(answer),
                timeout=timeout,
                output=text,
                trace=read_trace(trace),
                unfired=run.unfired(),
                crashes={int(pid): (who, int(number)) for pid, number, who in records if number != "0"},
                quick_exits={int(pid) for pid, number, _ in records if number == "0"},
            )

    def _keep(self, request: Path, log: int) -> bytes:
        with self._lock:
            if self._lifeline is None:
                raise RuntimeError("This command is outside its `with` block.")
            keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", _HERE / "keeper.py", request],
                stdin=self._lifeline[0],
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for us. The keeper must live to end the command.
            )
            self._keepers.add(keeper)
        answer = keeper.communicate()[0]
        with self._lock:
            self._keepers.remove(keeper)
        return answer


def _witnessed(env: dict[str, str], records: Path) -> dict[str, str]:
    source, name = _HERE / "witness.c", "libsymm-witness.so"
    inputs: list[str | bytes] = [*cache.compiler(), source.read_bytes()]
    folder = cache.entry("witness", inputs, lambda into: cache.link(into / name, [str(source)]))
    library = str(folder / name)
    # LD_PRELOAD splits at spaces, and LD_LIBRARY_PATH does not.
    if " " in library:
        env, library = env | {"LD_LIBRARY_PATH": f"{env['LD_LIBRARY_PATH']}:{folder}"}, name
    return env | {
        "LD_PRELOAD": ":".join(filter(None, [env.get("LD_PRELOAD"), library])),
        "SYMM_WITNESS": str(records),
        # Otherwise a program that links ASan refuses to start after a preloaded library.
        "ASAN_OPTIONS": f"verify_asan_link_order=0:{env.get('ASAN_OPTIONS', '')}",
    }
