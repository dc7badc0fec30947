"""The command lines of `matrix` and `revert`. The noxfile reads them too, to install only what they need."""

import argparse
import math
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from matrix import cells, data
from matrix.cells import Cell
from matrix.errors import UsageError

_TIMEOUT = 60.0


@dataclass(frozen=True)
class Options:
    matrix: data.Matrix
    cells: list[Cell]
    own: list[Cell]  # this shard's
    real: bool
    hide: list[str]
    fail: list[str]
    timeout: float
    jobs: int
    toolkit_dir: Path
    output: Path
    merge: list[Path]
    list_only: bool
    revision: str | None
    repository: Path

    @property
    def toolkits(self) -> list[str]:
        """Those that must be installed."""
        running = [] if self.merge or self.list_only else self.own
        return list(dict.fromkeys(cell.toolkit for cell in running if cell.toolkit))

    def rerun(self, cell: Cell) -> str:
        words = ["ci/nox", "-s", "matrix", "--", cell.name, *["--real"] * self.real]
        for option, values in (("--hide", self.hide), ("--fail", self.fail)):
            words += [word for value in values for word in (option, value)]
        return shlex.join(words if self.timeout == _TIMEOUT else [*words, "--timeout", f"{self.timeout:g}"])


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n{self.format_usage().strip()}")


def parse(command: str, arguments: Sequence[str]) -> Options:
    """`command` is `matrix` or `revert`."""
    matrix, reverting = data.load(), command == "revert"
    parser = _Parser(prog=f"ci/nox -s {command} --", allow_abbrev=False)
    parser.set_defaults(revision=None, repository=data.ROOT, shard=None, merge=[], list=False)
    add = parser.add_argument
    if reverting:
        add("revision", metavar="REV", help="the commit to compare with its first parent")
        add("--repository", type=Path, metavar="DIR", help="the clone that has it; default: this one")
    add("cells", nargs="*", default=[], metavar="CELL", help="such as cuda126-525-cuda, or host")
    for name, text in (
        ("toolkit", "only this toolkit, such as 12.6"),
        ("driver", "only this driver, such as 535 or 12.2"),
        ("backend", f"only this backend: {', '.join(matrix.backends)} or host"),
        ("hide", "a driver function to hide, as in `symm run`"),
        ("fail", "a fault rule, as in `symm run`"),
    ):
        add(f"--{name}", action="append", default=[], help=f"{text}; may be repeated")
    add("--real", action="store_true", help="use this machine's GPU; fail if there is none")
    add("--timeout", type=float, default=_TIMEOUT, metavar="SECONDS", help="until a cell counts as hung")
    add("--jobs", type=int, metavar="N", help="drivers at a time; default: one a core, or 1 with --real")
    add("--toolkit-dir", type=Path, default=data.ROOT / ".nox" / "toolkits", metavar="DIR")
    add("--output", type=Path, default=data.ROOT / "build" / command, metavar="DIR", help="for the reports")
    if not reverting:
        add("--shard", metavar="I/N", help="run only that part of the chosen cells")
        add("--merge", type=Path, nargs="+", metavar="PATH", help="run nothing, and report on these shards")
        add("--list", action="store_true", help="run nothing, and print what each cell must do")
    given = parser.parse_intermixed_args(arguments)

    if not 0 < given.timeout < math.inf:
        raise UsageError(f"--timeout must be a number of seconds above 0, not {given.timeout:g}.")
    if given.jobs is not None and given.jobs < 1:
        raise UsageError(f"--jobs must be 1 or more, not {given.jobs}.")
    choices = given.cells, given.toolkit, given.driver, given.backend, given.shard, given.real
    if given.merge and any((*choices, given.hide, given.fail, given.list)):
        raise UsageError("--merge reports on the cells that the shards chose. Give it only --output.")
    if reverting and not given.cells and given.backend != [cells.HOST]:
        # The whole matrix twice is rarely what a revert needs.
        given.toolkit = given.toolkit or [matrix.default_toolkit]
        given.backend = given.backend or ["cuda"]
    chosen = cells.select(
        matrix,
        given.cells,
        toolkits=given.toolkit,
        drivers=given.driver,
        backends=given.backend,
        real=given.real,
    )
    return Options(
        matrix=matrix,
        cells=chosen,
        own=chosen if given.shard is None else cells.shard(chosen, given.shard),
        real=given.real,
        hide=given.hide,
        fail=given.fail,
        timeout=given.timeout,
        jobs=given.jobs or (1 if given.real else len(os.sched_getaffinity(0))),
        toolkit_dir=given.toolkit_dir.absolute(),
        output=given.output.absolute(),
        merge=given.merge,
        list_only=given.list,
        revision=given.revision,
        repository=given.repository.absolute(),
    )
