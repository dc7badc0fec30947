"""Sort one file's imports into what it takes from the driver, from the runtime and from its neighbours."""

import os.path
from collections import defaultdict
from typing import Literal

from symm.shim import profiles

from .elf import DRIVER_NAME, RUNTIME_NAME, Import
from .linking import ANY_DRIVER, DRIVER, RUNTIME, Linker
from .report import Finding, Need

# Real drivers export these, but no stub does, so no profile can say since when.
_UNDOCUMENTED = {"cuEGLApiInit", "cuMemGetAttribute", "cuMemGetAttribute_v2"}


def _major(library: str) -> int | None:
    match = RUNTIME.match(library)
    return int(match[1]) if match and match[1] else None


class FileNeeds:
    def __init__(self, file: str, linker: Linker, *, lazy: bool) -> None:
        self.file = file
        self.driver: list[Need] = []
        self.runtime: list[Need] = []
        self.provided: dict[str, str] = {}
        self._linker = linker
        self._binary = linker.binaries[file]
        self._scope = linker.scopes[file]
        # Python loads libraries with RTLD_NOW, whereas a program starts with lazy binding.
        self._lazy = lazy or self._binary.is_program
        self._notes: dict[tuple[Literal["error", "warning"], str, str], list[str]] = defaultdict(list)

        for library in self._binary.needed:
            self._add_library(os.path.basename(library))
        for imported in self._binary.imports:
            if DRIVER_NAME.match(imported.symbol) or RUNTIME_NAME.match(imported.symbol):
                self._add_import(imported)

    @property
    def findings(self) -> list[Finding]:
        found = [
            Finding(severity, kind, self.file, message, tuple(symbols))
            for (severity, kind, message), symbols in self._notes.items()
        ]
        if ANY_DRIVER.match(self._linker.library_name(self.file)):
            message = "is a copy of libcuda. It must not be loaded in place of the machine's driver."
            found.append(Finding("warning", "bundled-driver", self.file, message))
        return found

    def _add_library(self, library: str) -> None:
        if DRIVER.match(library):
            self.driver.append(Need(self.file, library, "immediate", True, _drivers()))
        elif (major := _major(library)) is not None:
            # The dynamic linker would accept an older driver, but every call of the runtime then fails.
            drivers = tuple(d.name for d in profiles.drivers() if d.cuda_version // 1000 >= major)
            self.driver.append(Need(self.file, library, "immediate", True, drivers))
            if self._linker.find(library, self.file) is None and self._is_covered(major):
                self.runtime.append(Need(self.file, library, "immediate", True, _toolkits(major)))

    def _is_covered(self, major: int | None) -> bool:
        oldest = profiles.toolkits()[0]
        if major is None or major >= oldest.version // 1000:
            return True
        message = f"needs a CUDA {major} runtime, which is not checked: the tables start at {oldest.name}."
        self._notes.setdefault(("warning", "old-runtime", message), [])
        return False

    def _add_import(self, imported: Import) -> None:
        symbol = imported.symbol
        owner = os.path.basename(imported.version_of) if imported.version_of else None
        bundled = self._linker.find(owner, self.file) if owner else None
        # A version ties the import to one library; without one, any dependency may define it.
        candidates = self._scope.inside if owner is None else [bundled] if bundled else []
        if definers := self._linker.definers(symbol, candidates):
            self.provided[symbol] = definers[0]
        elif bundled:
            self._note(
                imported,
                "missing",
                f"imports symbols that {bundled} lacks. Bundle the one it was built with.",
                fatal=True,
            )
        elif owner and not (DRIVER.match(owner) or RUNTIME.match(owner)):
            return
        elif DRIVER_NAME.match(symbol):
            self._add_driver_import(imported)
        else:
            self._add_runtime_import(imported, owner)

    def _add_driver_import(self, imported: Import) -> None:
        symbol, linked = imported.symbol, self._scope.has_driver
        available = _drivers(symbol)
        if not available and profiles.base_name(symbol) not in profiles.drivers()[-1].lookups:
            doubt = not linked or (self._scope.unknown and not imported.version_of)
            if doubt or symbol in _UNDOCUMENTED:
                return self._note_unknown(imported)
        self.driver.append(self._need(imported, available))
        if available and (current := profiles.replacement(symbol)):
            message = f"imports a legacy entry point, which can fail or take other arguments. Use {current}."
            self._notes["warning", "legacy", message].append(symbol)
        if not linked:
            lent = any(scope.has_driver for scope in self._linker.loaded_with(self.file))
            self._note_unlinked(imported, "libcuda", "driver", lent=lent)

    def _add_runtime_import(self, imported: Import, owner: str | None) -> None:
        runtime = owner or next(iter(self._scope.runtimes), None)
        major = _major(runtime) if runtime else None
        if not self._is_covered(major):
            return
        known = _toolkits(symbol=imported.symbol)
        if not known and not owner and (runtime is None or self._scope.unknown):
            return self._note_unknown(imported)
        self.runtime.append(self._need(imported, _toolkits(major, imported.symbol)))
        if runtime is None:
            lent = any(scope.runtimes for scope in self._linker.loaded_with(self.file))
            self._note_unlinked(imported, "libcudart", "runtime", lent=lent)

    def _note_unlinked(self, imported: Import, library: str, api: str, *, lent: bool) -> None:
        """`lent`: a file that depends on this one brings the library in."""
        # Any audited file that defines the symbol may have been loaded globally before this one.
        others = [f for f in self._linker.binaries if not ANY_DRIVER.match(self._linker.library_name(f))]
        possible = lent or self._scope.unknown or self._linker.definers(imported.symbol, others)
        message = (
            f"imports {api} functions but does not depend on {library}, so they resolve only if "
            f"something else has loaded it globally. Link with -l{library.removeprefix('lib')}."
        )
        self._note(imported, f"no-{library}", message, fatal=not possible)

    def _note_unknown(self, imported: Import) -> None:
        message = "imports names that look like CUDA's but are in no table. They are not checked."
        self._note(imported, "unknown", message, fatal=False)

    def _note(self, imported: Import, kind: str, message: str, *, fatal: bool) -> None:
        # A weak import is meant to be absent, and one that nothing refers to is never looked up.
        if imported.binding in ("immediate", "lazy"):
            stops_loading = fatal and self._is_required(imported)
            self._notes["error" if stops_loading else "warning", kind, message].append(imported.symbol)

    def _need(self, imported: Import, available: tuple[str, ...]) -> Need:
        return Need(self.file, imported.symbol, imported.binding, self._is_required(imported), available)

    def _is_required(self, imported: Import) -> bool:
        return imported.binding == "immediate" or (imported.binding == "lazy" and not self._lazy)


def _drivers(symbol: str | None = None) -> tuple[str, ...]:
    return tuple(d.name for d in profiles.drivers() if symbol is None or symbol in d.exports)


def _toolkits(major: int | None = None, symbol: str | None = None) -> tuple[str, ...]:
    return tuple(
        toolkit.name
        for toolkit in profiles.toolkits()
        if major in (None, toolkit.version // 1000) and (symbol is None or symbol in toolkit.exports)
    )
