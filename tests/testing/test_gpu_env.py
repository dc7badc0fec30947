"""`ci/gpu-env`, whose commands start in a checkout that has the source and no extension."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROBE = """
def test_where():
    import matrix, symm._native, symm.errors
    print("", *(f"found {each.__file__}" for each in (matrix, symm, symm._native, symm.errors)), sep="\\n")
"""


@pytest.mark.host
def test_pytest_imports_the_install_and_not_the_checkout(tmp_path):
    (probe := tmp_path / "test_probe.py").write_text(PROBE)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PYTHON": sys.executable, "PATH": path, "TMPDIR": str(tmp_path)}
    command = [ROOT / "ci" / "gpu-env", sys.executable, "-m", "pytest", "-s", "-p", "no:cacheprovider", probe]
    output = subprocess.check_output(command, cwd=ROOT, env=environment, text=True, timeout=300)
    matrix, *ours = (Path(line[6:]) for line in output.splitlines() if line.startswith("found "))
    assert matrix.is_relative_to(ROOT.resolve())
    assert [each.is_relative_to(tmp_path) for each in ours] == [True] * 3
