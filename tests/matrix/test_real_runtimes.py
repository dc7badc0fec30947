"""The stand-in libcudart answers as NVIDIA's does: live on a GPU, and from a recording anywhere.

Set SYMM_TEST_RECORD to a path to have the GPU test write a new recording there.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from matrix import hardware
from symm.shim import Machine

TOOLKITS = ["12.0", "12.4", "12.6", "12.9", "13.0"]
PROBE = Path(__file__).with_name("runtime_probe.py")
RECORDING = Path(__file__).with_name("real_runtimes.json")


def probe(environment):
    done = subprocess.run(
        [sys.executable, PROBE], env=environment, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def stand_in(toolkit, driver):
    with Machine(driver=driver, toolkit=toolkit).start() as run:
        environment = run.environ()
        environment.pop("CUDA_VISIBLE_DEVICES", None)
        return probe(environment)


@pytest.mark.parametrize("toolkit", TOOLKITS)
def test_the_stand_in_gives_the_recorded_answers(toolkit):
    recording = json.loads(RECORDING.read_text())
    assert recording["format"] == 1
    assert stand_in(toolkit, recording["driver"]) == recording["answers"][toolkit]


@pytest.mark.gpu
@pytest.mark.toolkit
def test_the_stand_in_gives_the_real_answers(toolkit_dir):
    machine, answers = hardware.probe(), {}
    for toolkit in TOOLKITS:
        found = list((toolkit_dir.parent / toolkit).glob("nvidia/*/lib/libcudart.so.*"))
        assert found, f"Toolkit {toolkit} is not in {toolkit_dir.parent}. `ci/nox -s matrix` installs it."
        answers[toolkit] = probe(os.environ | {"SYMM_LIBCUDART": str(found[0])})
    if path := os.environ.get("SYMM_TEST_RECORD"):
        recording = {"format": 1, "gpu": machine.name, "driver": machine.cuda, "answers": answers}
        Path(path).write_text(json.dumps(recording, indent=1) + "\n")
    assert {toolkit: stand_in(toolkit, machine.cuda) for toolkit in TOOLKITS} == answers
