import tomllib
from dataclasses import dataclass
from pathlib import Path

import pytest


@dataclass(frozen=True)
class Mutant:
    name: str
    incident: str
    kind: str
    file: str
    old: str
    new: str
    tests: list[str]

    def planted_in(self, root):
        """The text of its file under `root`, with the bug."""
        text = (root / self.file).read_text()
        assert text.count(self.old) == 1, (
            f"{self.file} has {self.old!r} {text.count(self.old)} times, not once. "
            f"Bring [{self.name}] in tests/mutants/mutants.toml up to date."
        )
        return text.replace(self.old, self.new)


TABLES = tomllib.loads(Path(__file__).with_name("mutants.toml").read_text())
assert TABLES.pop("version") == 1
MUTANTS = [Mutant(name, **table) for name, table in TABLES.items()]


def pytest_itemcollected(item):
    item.add_marker("host")


@pytest.fixture(params=MUTANTS, ids=lambda mutant: mutant.name)
def mutant(request):
    return request.param


@pytest.fixture(scope="session")
def mutants():
    return MUTANTS
