"""Which of the audited files the dynamic linker would load together."""

import os.path
import re
from collections import defaultdict
from dataclasses import dataclass, field

from .inputs import Contents

# auditwheel puts a hash in the names of the libraries that it copies into a wheel.
DRIVER = re.compile(r"libcuda\.so(\.1)?\Z")
ANY_DRIVER = re.compile(r"libcuda(-[0-9a-f]+)*\.so(\.[0-9]+)*\Z")
RUNTIME = re.compile(r"libcudart(?:-[0-9a-f]+)*\.so(?:\.([0-9]{1,3}))?(\.[0-9]+)*\Z")

# These neither define CUDA functions nor depend on a library that does.
_SYSTEM = re.compile(
    r"(lib(c|m|dl|rt|pthread|util|resolv|stdc\+\+|gcc_s|gomp|atomic|z|python3[.\w]*)|ld-linux[-\w]*)\.so"
)


@dataclass
class Scope:
    """Everything that loading one file brings in."""

    inside: list[str] = field(default_factory=list)  # audited files, nearest first
    outside: list[str] = field(default_factory=list)  # the names of other libraries

    @property
    def has_driver(self) -> bool:
        return any(DRIVER.match(name) for name in self.outside)

    @property
    def runtimes(self) -> list[str]:
        return [name for name in self.outside if RUNTIME.match(name)]

    @property
    def unknown(self) -> list[str]:
        """The libraries that could define anything, for all that the audit can tell."""
        return [name for name in self.outside if not any(p.match(name) for p in (DRIVER, RUNTIME, _SYSTEM))]


class Linker:
    def __init__(self, contents: Contents) -> None:
        self.binaries = contents.binaries
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for file, binary in self.binaries.items():
            for name in {os.path.basename(file), binary.soname or os.path.basename(file)}:
                self._by_name[name].append(file)
        for link, file in contents.links.items():
            if file in self.binaries:
                self._by_name[os.path.basename(link)].append(file)
        self.scopes = {file: self._scope(file) for file in self.binaries}

    def library_name(self, file: str) -> str:
        return self.binaries[file].soname or os.path.basename(file)

    def find(self, name: str, needed_by: str) -> str | None:
        """The audited file that a dependency names; of several, the one nearest in the tree."""
        name = os.path.basename(name)
        # A copy of libcuda is a stub or belongs to one driver: letting it stand in would pass everything.
        if DRIVER.match(name):
            return None
        folder = os.path.dirname(f"/{needed_by}")

        def nearness(file: str) -> tuple[int, int]:
            return len(os.path.commonpath([f"/{file}", folder])), -len(file)

        return max(self._by_name.get(name, ()), key=nearness, default=None)

    def definers(self, symbol: str, files: list[str]) -> list[str]:
        return [file for file in files if symbol in self.binaries[file].exports]

    def loaded_with(self, file: str) -> list[Scope]:
        """The scopes of the audited files that depend on this one, and lend it their other dependencies."""
        return [scope for scope in self.scopes.values() if file in scope.inside]

    def _scope(self, root: str) -> Scope:
        queue, outside = [root], {}
        for file in queue:
            for name in self.binaries[file].needed:
                found = self.find(name, file)
                if found is None:
                    outside[os.path.basename(name)] = True
                elif found not in queue:
                    queue.append(found)
        return Scope(queue[1:], list(outside))
