"""Find the ELF files in a library, a folder or a wheel."""

import os
import re
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from . import elf
from .report import Finding

MAX_UNPACKED_BYTES = 16 << 30
MAX_MEMBERS = 100_000

Progress = Callable[[int, int], None]

_LIBRARY_NAME = re.compile(r"\.so(\.[0-9]+)*$")
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError)
_ENCRYPTED = 0x1


@dataclass
class Contents:
    binaries: dict[str, elf.Binary] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)  # another name for a file: its name in `binaries`
    findings: list[Finding] = field(default_factory=list)

    def add(self, name: str, file: IO[bytes]) -> None:
        try:
            binary = elf.read(file)
        except elf.CorruptError as error:
            message = f"is a corrupt ELF file: {error}. Build or download it again."
            self.findings.append(Finding("error", "corrupt", name, message))
        else:
            if binary is not None:
                self.binaries[name] = binary

    def pass_over(self, name: str) -> None:
        """Most files that are not ELF are of no interest, but silence about these would read as a pass."""
        if _LIBRARY_NAME.search(name):
            self.findings.append(
                Finding("warning", "not-read", name, "is named as a library but is not ELF.")
            )
        elif name.endswith(".whl"):
            self.findings.append(Finding("warning", "not-read", name, "is a wheel: audit it on its own."))


def collect(path: Path, progress: Progress) -> Contents:
    """Raises `ValueError` for an input that is none of the three, and `OSError` for one it cannot read."""
    if path.is_dir():
        return _from_folder(path, progress)
    # Opening a pipe would wait for ever.
    if not stat.S_ISREG(path.stat().st_mode):
        raise ValueError(f"{path} is not a regular file. Give a shared library, a folder or a wheel.")
    with path.open("rb") as file:
        magic = file.read(4)
        if magic == elf.MAGIC:
            return _from_library(path, file)
        if not magic.startswith(b"PK"):
            raise ValueError(
                f"{path} is neither ELF nor a zip file. Give a shared library, a folder or a wheel."
            )
        try:
            return _from_wheel(path, file, progress)
        except _ZIP_ERRORS as error:
            raise ValueError(f"{path} is a corrupt wheel: {error}. Build or download it again.") from error


def _from_library(path: Path, file: IO[bytes]) -> Contents:
    try:
        binary = elf.read(file)
    except elf.CorruptError as error:
        raise ValueError(f"{path} is a corrupt ELF file: {error}. Build or download it again.") from error
    if binary is None:
        raise ValueError(f"{path} is not linked dynamically. Give a shared library, a folder or a wheel.")
    return Contents({path.name: binary})


def _from_folder(folder: Path, progress: Progress) -> Contents:
    def fail(error: OSError) -> None:
        raise error

    contents = Contents()
    paths: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=fail):
        paths += [Path(parent, name) for name in names]
        for inner in (Path(parent, name) for name in sorted(folders)):
            if inner.is_symlink() and not inner.resolve().is_relative_to(folder.resolve()):
                message = "is a link to a folder outside this one: audit that on its own."
                name = str(inner.relative_to(folder))
                contents.findings.append(Finding("warning", "not-read", name, message))
    # Links come last, so that a file is reported under its own name.
    paths.sort(key=lambda path: (path.is_symlink(), path))
    seen: dict[tuple[int, int], str] = {}
    for done, path in enumerate(paths):
        progress(done, len(paths))
        name = str(path.relative_to(folder))
        if not path.is_file():
            contents.pass_over(name)
            continue
        status = path.stat()
        first = seen.setdefault((status.st_dev, status.st_ino), name)
        if first != name:
            contents.links[name] = first
            continue
        with path.open("rb") as file:
            if file.read(4) == elf.MAGIC:
                contents.add(name, file)
            else:
                contents.pass_over(name)
    return contents


def _from_wheel(path: Path, file: IO[bytes], progress: Progress) -> Contents:
    contents = Contents()
    with zipfile.ZipFile(file) as wheel:
        # Not ZipInfo.is_dir, which fails on an empty name.
        members = [member for member in wheel.infolist() if not member.filename.endswith("/")]
        members.sort(key=lambda member: member.filename)
        _check_members(path, members)
        done, total = 0, sum(member.file_size for member in members)
        for member in members:
            progress(done, total)
            done += member.file_size
            with wheel.open(member) as packed:
                if packed.read(4) != elf.MAGIC:
                    contents.pass_over(member.filename)
                    continue
                # Seeking back in a packed member inflates it again from the start, so it is copied out. The
                # copy has no name: a member's path is only ever a label, and nothing can be left behind.
                with tempfile.TemporaryFile() as copy:
                    _check_room(path, member)
                    copy.write(elf.MAGIC)
                    shutil.copyfileobj(packed, copy, 1 << 20)
                    contents.add(member.filename, copy)
    return contents


def _check_members(path: Path, members: list[zipfile.ZipInfo]) -> None:
    """The declared sizes can be trusted as bounds, since zipfile stops reading a member at its own."""
    remedy = "Unpack it and audit the folder."
    if len(members) > MAX_MEMBERS:
        raise ValueError(f"{path} holds {len(members):,} files; the limit is {MAX_MEMBERS:,}. {remedy}")
    total = sum(member.file_size for member in members)
    if total > MAX_UNPACKED_BYTES:
        limit = f"the limit is {MAX_UNPACKED_BYTES >> 30} GiB"
        raise ValueError(f"{path} unpacks to {total / 2**30:,.1f} GiB; {limit}. {remedy}")
    names = set()
    for member in members:
        if member.filename in names:
            raise zipfile.BadZipFile(f"it holds {member.filename!r} twice")
        if member.header_offset < 0:
            raise zipfile.BadZipFile(f"{member.filename!r} lies before the start of the file")
        names.add(member.filename)
        if member.flag_bits & _ENCRYPTED:
            raise ValueError(f"{member.filename!r} in {path} is encrypted. {remedy}")
        # zipfile puts no bound on the memory that one read of a bzip2 or LZMA member takes.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{member.filename!r} in {path} is neither stored nor deflated. {remedy}")


def _check_room(path: Path, member: zipfile.ZipInfo) -> None:
    folder = tempfile.gettempdir()
    if shutil.disk_usage(folder).free < member.file_size:
        raise OSError(
            f"{folder} has no room for {member.filename!r} of {path} ({member.file_size:,} bytes). "
            "Set TMPDIR to a folder that has."
        )
