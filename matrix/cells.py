"""The cells, choosing among them, and what the rules expect of each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from matrix.data import Matrix, Rule, numbers
from matrix.errors import UsageError

HOST = "host"
REAL = "real"  # in place of a driver's name


@dataclass(frozen=True)
class Cell:
    backend: str
    toolkit: str = ""  # the host backend has neither
    driver: str = ""

    @property
    def name(self) -> str:
        if self.backend == HOST:
            return HOST
        return f"cuda{self.toolkit.replace('.', '')}-{self.driver}-{self.backend}"


@dataclass(frozen=True)
class Expectation:
    refused: str | None = None  # a regular expression for every rank's error
    fallbacks: list[str] = field(default_factory=list)
    optional: list[str] = field(default_factory=list)  # fallbacks that depend on a runner's hardware
    because: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        if self.refused:
            return "refused"
        return works(self.fallbacks) + (f" (may lack {', '.join(self.optional)})" if self.optional else "")


def works(fallbacks: Sequence[str]) -> str:
    return f"works without {', '.join(fallbacks)}" if fallbacks else "works"


def every(matrix: Matrix, *, real: bool = False) -> list[Cell]:
    """Driver by driver, since each driver costs a worker one import of torch."""
    cells = [
        Cell(backend, toolkit, driver)
        for driver in ([REAL] if real else matrix.drivers)
        for backend in matrix.backends
        for toolkit in matrix.toolkits
    ]
    return cells if real else [*cells, Cell(HOST)]


def select(
    matrix: Matrix,
    names: Sequence[str] = (),
    *,
    toolkits: Sequence[str] = (),
    drivers: Sequence[str] = (),
    backends: Sequence[str] = (),
    real: bool = False,
) -> list[Cell]:
    """The named cells, or all, less those that a filter leaves out."""
    if real and drivers:
        raise UsageError("--real uses this machine's own driver. Leave out --driver, or --real.")
    cells = every(matrix, real=real)
    if names:
        named = {_named(matrix, cells, name) for name in names}
        cells = [cell for cell in cells if cell in named]
    for axis, chosen in (
        ("toolkit", {matrix.toolkit(text).name for text in toolkits}),
        ("driver", {matrix.driver(text) for text in drivers}),
        ("backend", {matrix.backend(text) for text in backends}),
    ):
        cells = [cell for cell in cells if not chosen or getattr(cell, axis) in chosen]
    if not cells:
        raise UsageError("No cell meets all of those options. The host cell has no toolkit, driver or GPU.")
    return cells


def _named(matrix: Matrix, cells: Sequence[Cell], name: str) -> Cell:
    for cell in cells:
        if cell.name == name.strip().lower():
            return cell
    raise UsageError(
        f"Unknown cell {name!r}. A cell is TOOLKIT-DRIVER-BACKEND, or `host` without --real.\n"
        f"  toolkits: {', '.join(toolkit.tag for toolkit in matrix.toolkits.values())}\n"
        f"  drivers:  {', '.join(matrix.drivers)}; with --real, only `{REAL}`\n"
        f"  backends: {', '.join(matrix.backends)}"
    )


def shard(cells: Sequence[Cell], text: str) -> list[Cell]:
    """Part I of N. Parts are runs of neighbours, so that each meets few drivers."""
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    index, count = map(int, match.groups()) if match else (0, 0)
    if not 1 <= index <= count <= len(cells):
        raise UsageError(
            f"--shard cannot be {text!r}. Give I/N, such as 1/4, with I from 1 to N "
            f"and N at most the number of cells, {len(cells)}."
        )
    return list(cells[len(cells) * (index - 1) // count : len(cells) * index // count])


def expect(matrix: Matrix, cell: Cell, real_cuda: str | None = None) -> Expectation:
    """`real_cuda` is the CUDA version of this machine's driver, for a real cell."""
    if cell.backend == HOST:
        return Expectation()
    cuda = numbers(real_cuda if real_cuda and cell.driver == REAL else matrix.drivers[cell.driver])

    def applies(rule: Rule) -> bool:
        return (
            (rule.backends is None or cell.backend in rule.backends)
            and (rule.driver_below is None or cuda < numbers(rule.driver_below))
            and (not rule.toolkit_major_above_driver or numbers(cell.toolkit)[0] > cuda[0])
            and rule.real in (None, cell.driver == REAL)
        )

    rules = list(filter(applies, matrix.rule))
    for rule in rules:
        if rule.refused:
            pattern = rule.refused.replace("{toolkit}", re.escape(cell.toolkit))
            pattern = pattern.replace("{toolkit_major}", str(numbers(cell.toolkit)[0]))
            return Expectation(pattern.replace("{driver_major}", str(cuda[0])), because=[rule.because])
    fallbacks = {rule.falls_back for rule in rules if rule.falls_back}
    optional = {rule.may_fall_back for rule in rules if rule.may_fall_back} - fallbacks
    return Expectation(None, sorted(fallbacks), sorted(optional), [rule.because for rule in rules])
