"""The fork server: imports torch once, forks a rank on request, and outlives none of them.

It runs no tensor operation, since one OpenMP call before a fork hangs the child.

A request carries three descriptors: the rank's connection, its output file and its lifeline. On the lifeline
the launcher sends signal numbers and gets `STOPPED` or the exit code. Closing it kills the rank and
whatever the rank started.
"""

import contextlib
import ctypes
import gc
import importlib
import os
import selectors
import shutil
import signal
import socket
import weakref
from dataclasses import dataclass

from symm.testing import _worker

READY = b"ready"
STOPPED = b"stopped"
_PR_SET_PDEATHSIG = 1


@dataclass
class _Child:
    pid: int  # also its process group
    lifeline: socket.socket
    folder: str
    reaped: bool = False
    group_gone: bool = False

    def tell(self, message: bytes) -> None:
        with contextlib.suppress(OSError):
            self.lifeline.send(message)

    def signal_group(self, number: int) -> None:
        # Once the group is empty its number can go to a stranger, so it is never used again.
        if not self.group_gone:
            try:
                os.killpg(self.pid, number)
            except ProcessLookupError:
                self.group_gone = True

    def poll(self, options: int = os.WNOHANG | os.WUNTRACED) -> None:
        if self.reaped:
            return
        pid, status = os.waitpid(self.pid, options)
        if pid and os.WIFSTOPPED(status):
            self.tell(STOPPED)
        elif pid:
            self.reaped = True
            self.signal_group(0)
            self.tell(b"%d" % os.waitstatus_to_exitcode(status))

    def end(self) -> None:
        self.signal_group(signal.SIGKILL)
        self.poll(0)
        self.lifeline.close()


class _Server:
    def __init__(self, control: socket.socket, launcher: int) -> None:
        self.control = control
        self.launcher = launcher
        self.children: list[_Child] = []
        self.wakeup, self.waker = socket.socketpair()
        self.waker.setblocking(False)
        signal.set_wakeup_fd(self.waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        self.selector = selectors.PollSelector()  # unlike epoll, shares no state with a forked child
        self.selector.register(control, selectors.EVENT_READ)
        self.selector.register(self.wakeup, selectors.EVENT_READ)

    def serve(self) -> int | None:
        """Returns None in the server once the launcher has gone, and its connection in each new rank."""
        # A process that the launcher forked may hold the control socket open, so its closing is not enough.
        while os.getppid() == self.launcher:
            for key, _ in self.selector.select(timeout=0.5):
                if key.fileobj is self.wakeup:
                    self.wakeup.recv(4096)
                    for child in self.children:
                        child.poll()
                elif key.fileobj is not self.control:
                    self.obey(key.data)
                else:
                    try:
                        folder, descriptors, _, _ = socket.recv_fds(self.control, 4096, 3)
                    except ConnectionError:
                        return None
                    if not folder:
                        return None
                    if (connection := self.fork(os.fsdecode(folder), *descriptors)) is not None:
                        return connection
        return None

    def obey(self, child: _Child) -> None:
        try:
            message = child.lifeline.recv(1)
        except ConnectionError:
            message = b""
        if not message:
            self.selector.unregister(child.lifeline)
            self.children.remove(child)
            child.end()
            # The launcher removes the folder too, unless it was killed.
            if all(other.folder != child.folder for other in self.children):
                shutil.rmtree(child.folder, ignore_errors=True)
        elif not child.reaped:
            os.kill(child.pid, message[0])

    def fork(self, folder: str, connection: int, output: int, lifeline: int) -> int | None:
        server = os.getpid()
        if pid := os.fork():
            with contextlib.suppress(OSError):
                os.setpgid(pid, pid)  # both sides do it, so that it is done whichever runs first
            os.close(connection)
            os.close(output)
            child = _Child(pid, socket.socket(fileno=lifeline), folder)
            self.children.append(child)
            self.selector.register(child.lifeline, selectors.EVENT_READ, child)
            return None
        os.setpgid(0, 0)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != server:
            os._exit(1)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for each in (self.control, self.wakeup, self.waker, *(child.lifeline for child in self.children)):
            each.close()
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        os.close(lifeline)
        os.set_inheritable(connection, False)
        return connection

    def shut_down(self) -> None:
        for child in self.children:
            child.signal_group(signal.SIGKILL)
        for child in self.children:
            child.end()
        for child in self.children:
            shutil.rmtree(child.folder, ignore_errors=True)


def main(control_descriptor: int, launcher: int, preload: list[str]) -> None:
    control = socket.socket(fileno=control_descriptor)
    for name in ("torch", "torch.distributed", *preload):
        importlib.import_module(name)
    # torch unregisters its operators at exit, which would be most of the cost of ending a rank.
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False
    gc.freeze()  # else each rank's first collection copies every page that holds one of torch's objects
    server = _Server(control, launcher)
    control.send(READY)
    connection = server.serve()
    if connection is None:
        server.shut_down()
        os._exit(0)
    _worker.main(connection)
