"""Inside a rank: take on the launch's environment, join the group, then run calls until told to exit."""

import atexit
import ctypes
import faulthandler
import functools
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, Literal

from symm.testing import _transfer

# After the dump, this signal's default action freezes the rank. That tells the launcher that the dump is
# whole, and no rank can release another that has yet to show where it hangs.
DUMP_SIGNAL = signal.SIGTSTP
EXIT = b""


@dataclass(frozen=True)
class Setup:
    rank: int
    world_size: int
    environment: dict[str, str]
    directory: str
    path: list[str]
    store_file: str
    stack_file: str
    full_exit: bool


@dataclass(frozen=True)
class Reply:
    kind: Literal["returned", "raised", "skipped", "xfailed"]
    value: bytes = b""
    summary: str = ""
    traceback: str = ""


def main(descriptor: int) -> None:
    libc = ctypes.CDLL(None)
    connection = Connection(descriptor)
    setup: Setup = pickle.loads(connection.recv_bytes())
    if not setup.full_exit:
        # Exit handlers run last first, so this one cuts off all from before the fork. Among them are
        # libtorch's static destructors, which cost ten times as much as the rest of a launch.
        libc.on_exit(libc._exit, None)
        libc.on_exit(libc.fcloseall, None)
    pid = os.getpid()
    reply = _attempt(lambda: _join(setup))
    while os.getpid() == pid:  # a child that the call forked must not answer for the rank
        connection.send_bytes(pickle.dumps(reply))
        if (message := connection.recv_bytes()) == EXIT:
            break
        reply = _attempt(functools.partial(_call, message, setup.rank))
    else:
        os._exit(0 if reply.kind == "returned" else 1)
    if not setup.full_exit:
        atexit._run_exitfuncs()
        ctypes.PyDLL(None).exit(0)  # With the GIL: DTensor's thread-local cache frees Python objects.


def _join(setup: Setup) -> None:
    stacks = os.open(setup.stack_file, os.O_WRONLY | os.O_APPEND)
    faulthandler.enable(stacks)
    signal.signal(DUMP_SIGNAL, signal.SIG_DFL)
    faulthandler.register(DUMP_SIGNAL, stacks, chain=True)
    os.environ.clear()
    os.environ.update(setup.environment)
    os.chdir(setup.directory)
    sys.path[:] = setup.path

    import torch
    import torch.distributed as dist

    torch.set_num_threads(1)
    # A file, so that the store needs no port and outlives any one rank.
    store = dist.FileStore(setup.store_file, -1)  # type: ignore[attr-defined]
    dist.init_process_group("gloo", store=store, rank=setup.rank, world_size=setup.world_size)


def _call(message: bytes, rank: int) -> object:
    function, args = _transfer.unpack(message)
    return function(rank, *args)


def _attempt(work: Callable[[], Any]) -> Reply:
    try:
        return Reply("returned", pickle.dumps(work()))
    except BaseException as error:
        if pytest := sys.modules.get("pytest"):
            if isinstance(error, pytest.skip.Exception):
                return Reply("skipped", summary=error.msg or "")
            if isinstance(error, pytest.xfail.Exception):
                return Reply("xfailed", summary=error.msg or "")
        details = traceback.TracebackException.from_exception(error)
        ours = os.path.dirname(__file__)
        while len(details.stack) > 1 and os.path.dirname(details.stack[0].filename) == ours:
            del details.stack[0]
        summary = next(details.format_exception_only()).partition("\n")[0]
        return Reply("raised", summary=f"raised {summary}", traceback="".join(details.format()))
