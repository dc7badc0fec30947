"""Plants each mutant in a copy of the tree. Its name keeps it from pytest; `ci/nox -s mutants` runs it."""

import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import symm._native

# An editable install's finder would lead `import symm` back to the real tree, in every process.
SITECUSTOMIZE = """
import sys
sys.meta_path[:] = [each for each in sys.meta_path if "editable" not in type(each).__module__]
"""


class Copy:
    def __init__(self, source, root):
        self.root = root
        for folder in ("symm", "tests"):
            shutil.copytree(source / folder, root / folder, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(source / "pyproject.toml", root)
        shutil.copy(symm._native.__file__, root / "symm")
        (root / "sitecustomize.py").write_text(SITECUSTOMIZE)
        found = self.python("-P", "-c", "import symm._native as n, symm; print(symm.__file__, n.__file__)")
        assert [path.startswith(str(root)) for path in found.stdout.split()] == [True, True], found

    def python(self, *words):
        env = os.environ | {"PYTHONPATH": str(self.root)}
        return subprocess.run(
            [sys.executable, *words], cwd=self.root, env=env, capture_output=True, text=True, timeout=1800
        )

    def write(self, file, text):
        path = self.root / file
        path.write_text(text)
        # Bytecode is known by its source's size and whole seconds, which a mutant may share.
        for stale in path.parent.glob(f"__pycache__/{path.stem}.*"):
            stale.unlink()

    def pytest(self, *words):
        """The set of outcomes, and the output."""
        results = self.root / "results.xml"
        results.unlink(missing_ok=True)
        done = self.python("-m", "pytest", "--quiet", "--tb=short", f"--junitxml={results}", *words)
        assert done.returncode in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED), (
            done.stdout + done.stderr
        )
        outcomes = {
            next((tag for tag in ("error", "failure", "skipped") if case.find(tag) is not None), "passed")
            for case in ElementTree.parse(results).iter("testcase")
        }
        return outcomes, done.stdout


@pytest.fixture(scope="module")
def copy(request, tmp_path_factory):
    """A failure means nothing unless the same tests pass in the same copy, without the bugs."""
    copy = Copy(request.config.rootpath, tmp_path_factory.mktemp("tree"))
    chosen = [item.callspec.params["mutant"] for item in request.session.items if item.path == request.path]
    outcomes, output = copy.pytest(*sorted({test for mutant in chosen for test in mutant.tests}))
    assert outcomes == {"passed"}, f"These tests must pass with no mutant:\n{output}"
    return copy


def test_it_is_caught(mutant, copy):
    original = (copy.root / mutant.file).read_text()
    copy.write(mutant.file, mutant.planted_in(copy.root))
    try:
        for test in mutant.tests:
            outcomes, output = copy.pytest("--exitfirst", test)
            print(output)
            assert "failure" in outcomes, f"The bug of {mutant.incident} survives {test}"
    finally:
        copy.write(mutant.file, original)
