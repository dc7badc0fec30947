"""`ci/with-mps`, over a mock of NVIDIA's control program that logs what it is told."""

import os
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "ci" / "with-mps"
CONTROL = """#!/bin/sh
echo "${1:-$(cat)} $CUDA_MPS_PIPE_DIRECTORY" >> "$(dirname "$0")/log"
"""


@pytest.mark.parametrize(("ending", "status"), [("exit 0", 0), ("exit 3", 3), ("kill -TERM $PPID", 143)])
def test_the_private_daemon_is_stopped_however_the_command_ends(tmp_path, ending, status):
    control = tmp_path / "nvidia-cuda-mps-control"
    control.write_text(CONTROL)
    control.chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = [SCRIPT, "sh", "-c", f'cd "$CUDA_MPS_PIPE_DIRECTORY" && pwd; {ending}']
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    pipe = result.stdout.strip()
    assert result.returncode == status
    assert (tmp_path / "log").read_text() == f"-d {pipe}\nquit {pipe}\n"
    assert not Path(pipe).parent.exists()
