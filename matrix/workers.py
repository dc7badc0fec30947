"""The runner's end of a worker process. Whatever becomes of one, the next job gets an answer."""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from matrix.data import ROOT
from matrix.protocol import Job, Observation

# The launcher ends ranks that hang. This is for a hang in the launcher, and allows for its first compilation.
_MARGIN_SECONDS = 600
_EXIT_SECONDS = 20
_LONGEST_ANSWER = 1 << 26
# A cell's ranks share a host, and the real NCCL and NVSHMEM would listen on every network.
_LOOPBACK = {
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_RAS_ENABLE": "0",
    "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME": "lo",
    "NVSHMEM_REMOTE_TRANSPORT": "none",
}


class Worker:
    def __init__(self, environment: Mapping[str, str], log: Path) -> None:
        self._environment = environment
        self._log = log
        self._process: asyncio.subprocess.Process | None = None

    async def ask(self, job: Job) -> Observation:
        process = self._process or await self._start()
        assert process.stdin is not None
        assert process.stdout is not None
        process.stdin.write(json.dumps(asdict(job)).encode() + b"\n")
        limit = job.timeout + _MARGIN_SECONDS
        try:
            async with asyncio.timeout(limit):
                line = await process.stdout.readline()
        except TimeoutError:
            await self.stop(kill=True)
            return Observation("hung", f"the worker gave no answer in {limit:g} s", self._said())
        if line.endswith(b"\n"):
            return Observation.from_json(json.loads(line))
        await self.stop()
        status, said = process.returncode or 0, self._said()
        if status < 0:
            return Observation("crashed", f"the worker was killed by signal {-status}", said)
        last = said.strip().rpartition("\n")[2]
        return Observation("not run", f"the worker ended with status {status}: {last}", said)

    async def stop(self, *, kill: bool = False) -> None:
        """Either way, its fork server sees it go and ends the ranks."""
        if (process := self._process) is None:
            return
        assert process.stdin is not None
        process.stdin.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), 0 if kill else _EXIT_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        self._process = None

    async def _start(self) -> asyncio.subprocess.Process:
        with self._log.open("wb") as log:
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "matrix.worker"),
                cwd=ROOT,
                env=self._environment,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                limit=_LONGEST_ANSWER,
                start_new_session=True,  # Ctrl-C is the runner's to handle
            )
        return self._process

    def _said(self) -> str:
        return self._log.read_text(errors="replace")


def environment(*, real: bool) -> dict[str, str]:
    """This process's, less the settings that would make a cell differ from one machine to the next."""
    kept = ("SYMM_CACHE_DIR", "SYMM_SHIM_CFLAGS", *(["SYMM_LIB"] if real else []))
    dropped = ("SYMM_", "TORCH_SYMM", *([] if real else ["CUDA_VISIBLE_DEVICES", "NCCL_", "NVSHMEM_"]))
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(kept) or not name.startswith(dropped)
    }
    return inherited | (_LOOPBACK if real else {})
