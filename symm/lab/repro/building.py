"""Compiles an incident's client and its module, into the stand-ins' cache."""

import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from symm.errors import SymmError
from symm.lab.repro.catalog import CLIENTS, Incident, Module
from symm.shim import Machine, Run, cache


def client(incident: Incident) -> Path:
    sources = [incident.client, CLIENTS / "client.c"]
    return _build("client", [*map(str, sources), "-ldl"], [*sources, CLIENTS / "client.h"])


def module(wanted: Module, run: Run) -> Path:
    if wanted.built_on is not None:
        with Machine(plan=wanted.built_on).start() as build_machine:
            library = _on_path(wanted.links, build_machine)
    else:
        library = _on_path(wanted.links, run)
    source = CLIENTS / "module.c"
    # Many distributions link with --as-needed by default.
    options = ["-shared", "-fPIC", f"-DSYMBOL={wanted.imports}", str(source), "-Wl,--as-needed"]
    return _build("module.so", [*options, f"-L{library.parent}", f"-l:{library.name}"], [source])


def _on_path(name: str, run: Run) -> Path:
    paths = (Path(folder, name) for folder in run.env["LD_LIBRARY_PATH"].split(":"))
    return next(path for path in paths if path.exists())


def _build(filename: str, arguments: Sequence[str], inputs: Sequence[Path]) -> Path:
    name, *options = cache.compiler()
    # Unoptimised, so that a pattern which crashes does so where its source says.
    options += ["-std=gnu11", "-O0", *arguments]

    def fill(folder: Path) -> None:
        found = next(
            filter(None, map(shutil.which, [name, "gcc", "clang"] if name == "cc" else [name])), None
        )
        if found is None:
            raise SymmError(
                f"an incident's client is compiled on first use, and there is no C compiler (looked for "
                f"{name}). Install gcc or clang, or set CC to one."
            )
        command = [found, *options, "-o", str(folder / filename)]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            raise SymmError(f"`{shlex.join(command)}` failed:\n{done.stderr[-4000:]}")

    return cache.entry("repro", [name, *options, *map(Path.read_bytes, inputs)], fill) / filename
