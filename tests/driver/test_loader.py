"""Calls, their errors, and drivers that cannot be used."""

import subprocess
import sys
from ctypes import byref, c_int

import pytest

import symm.driver
from symm.driver import abi
from symm.errors import DriverError
from symm.shim import Machine


@pytest.mark.symm(ranks=1)
def test_the_driver_is_found_by_soname_and_a_struct_reaches_it():
    driver = symm.driver.load()
    assert driver is symm.driver.load()
    assert driver.path.endswith("/libcuda.so.1")
    version, uuid = c_int(), abi.CUuuid()
    assert driver.cuDriverGetVersion(byref(version)) is None
    driver.cuDeviceGetUuid(byref(uuid), 0)
    assert version.value == driver.version
    assert any(uuid.bytes)


@pytest.mark.host
@pytest.mark.forked
class TestCalls:
    def test_a_failure_names_the_call_and_the_code(self, simulate):
        simulate(fail=["cuMemAlloc=OUT_OF_MEMORY"])
        driver = symm.driver.load()
        with pytest.raises(DriverError, match=r"^cuMemAlloc returned OUT_OF_MEMORY \(2\)$") as caught:
            driver.cuMemAlloc(byref(abi.CUdeviceptr()), 1)
        assert (caught.value.call, caught.value.code) == ("cuMemAlloc", 2)
        assert driver.unchecked("cuMemAlloc")(byref(abi.CUdeviceptr()), 1) == 2

    def test_a_missing_optional_function_raises_only_when_called(self, simulate):
        simulate(driver="525")
        driver = symm.driver.load()
        assert driver.address("cuMulticastCreate") == 0
        for function in (driver.cuMulticastCreate, driver.unchecked("cuMulticastCreate")):
            with pytest.raises(
                DriverError, match=r"needs a CUDA 12\.1 driver and this one is 12\.0"
            ) as caught:
                function(None, None)
            assert (caught.value.call, caught.value.code) == ("cuMulticastCreate", None)

    def test_a_name_outside_the_table_is_refused(self, simulate):
        simulate()
        with pytest.raises(ValueError, match=r"'cuMemAlloc_v2' is not in the table.* cuMemAlloc,"):
            symm.driver.load().missing("cuMemAlloc_v2")

    def test_reset_reads_the_environment_again(self, simulate, monkeypatch):
        simulate()
        assert symm.driver.load().route == "cuGetProcAddress"
        monkeypatch.setenv("SYMM_DRIVER_ROUTE", "DLSYM")
        assert symm.driver.load().route == "cuGetProcAddress"
        symm.driver.reset()
        assert symm.driver.load().route == "dlsym"


@pytest.mark.host
@pytest.mark.forked
@pytest.mark.parametrize(
    ("machine", "code", "message"),
    [
        ({"settings": {"library": "stub"}}, 34, r"STUB_LIBRARY \(34\).*stub.*LD_LIBRARY_PATH"),
        ({"settings": {"library": "empty"}}, None, "cannot be loaded|is not a driver"),
        ({"gpus": 0}, 100, r"cuInit returned NO_DEVICE \(100\).*CUDA_VISIBLE_DEVICES"),
        ({"fail": ["cuInit=803"]}, 803, "SYSTEM_DRIVER_MISMATCH.*kernel module"),
        ({"fail": ["cuInit=804"]}, 804, "COMPAT_NOT_SUPPORTED_ON_DEVICE.*forward-compatibility"),
        ({"fail": ["cuInit=999"]}, 999, "UNKNOWN.*nvidia-smi"),
        ({"hide": ["cuInit"]}, None, "is not a driver: it does not export cuInit"),
        ({"hide": ["cuCtxGetCurrent"]}, None, "cuCtxGetCurrent is required.*Reinstall"),
    ],
)
def test_an_unusable_driver_gets_its_path_and_a_remedy(simulate, machine, code, message):
    path = simulate(**machine)
    with pytest.raises(DriverError, match=message) as caught:
        symm.driver.load()
    assert path in str(caught.value)
    assert caught.value.code == code


@pytest.mark.host
@pytest.mark.forked
def test_a_failure_is_not_cached(simulate):
    simulate(fail=["cuInit=SYSTEM_NOT_READY,nth=1"])
    with pytest.raises(DriverError, match="Fabric Manager"):
        symm.driver.load()
    assert symm.driver.load().simulated


@pytest.mark.host
@pytest.mark.forked
def test_a_driver_before_cuda_12_is_refused(simulate, monkeypatch, tmp_path):
    simulate()
    source = "int cuDriverGetVersion(int *version) { *version = 11080; return 0; }"
    command = ["cc", "-shared", "-fPIC", "-o", tmp_path / "old.so", "-x", "c", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    monkeypatch.setenv("SYMM_LIBCUDA", str(tmp_path / "old.so"))
    with pytest.raises(DriverError, match=r"CUDA 11\.8 driver.*Install driver 525"):
        symm.driver.load()


@pytest.mark.host
@pytest.mark.forked
def test_a_bad_override_is_named_and_not_worked_around(simulate, monkeypatch):
    simulate()
    monkeypatch.setenv("SYMM_LIBCUDA", "/no/such/libcuda.so.1")
    with pytest.raises(DriverError, match=r"SYMM_LIBCUDA names a library that cannot be loaded: /no/such"):
        symm.driver.load()


@pytest.mark.host
def test_no_driver_gets_one_message_and_no_torch():
    program = "import sys, symm.driver; assert 'torch' not in sys.modules; symm.driver.load()"
    with Machine(settings={"library": "absent"}).start() as run:
        environment = run.environ() | {"SYMM_LIBCUDA": ""}
        result = subprocess.run(
            [sys.executable, "-c", program], env=environment, capture_output=True, text=True
        )
    assert result.stderr.count("Traceback") == 1
    assert "DriverError: No NVIDIA driver could be loaded" in result.stderr
    assert "Install driver 525 or later" in result.stderr


@pytest.mark.host
def test_error_names_need_no_driver():
    assert [abi.error_name(code) for code in (0, 801, 12345)] == [
        "SUCCESS",
        "NOT_SUPPORTED",
        "an unlisted error",
    ]
