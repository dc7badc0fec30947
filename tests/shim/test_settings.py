"""Each machine setting, and the stand-in libcudart and NVML, seen from a program."""

import errno
import signal

import pytest

from symm.shim import Machine

UNTOUCHED = 0x5A5A
ENTRY_POINT = "ask(runtime.cudaGetDriverEntryPoint, 'cuInit', 0)"


def test_attributes_of_one_rank_add_to_those_of_all(child):
    plan = {
        "machine": {"gpus": 2, "attributes": {"multicast_supported": 0, "WARP_SIZE": 64}},
        "rank": {1: {"attributes": {"CU_DEVICE_ATTRIBUTE_WARP_SIZE": 16}}},
    }
    code = "use()\n[out(cuda.cuDeviceGetAttribute, number, 0)[1] for number in (132, 10)]"
    with Machine(plan=plan).start() as run:
        assert [child.value(run, code, rank) for rank in (0, 1)] == [[0, 64], [0, 16]]


def test_peer_access(child):
    code = "use()\n[out(cuda.cuDeviceCanAccessPeer, *pair)[1] for pair in [(0, 1), (1, 0), (0, 2)]]"
    assert child(code, gpus=3, settings={"no_peer": [[0, 1]]}) == [0, 0, 1]


def test_memory_limit(child):
    assert child("use()\n[create() for _ in range(3)]", settings={"memory": "4MiB"}) == [0, 0, 2]


def test_dirty_memory(child):
    assert child("use()\nctypes.string_at(alloc()[1], 2).hex()", settings={"dirty": "0xAB"}) == "abab"


def test_address_order_of_one_rank(child):
    code = """
        use()
        first, second = (out(cuda.cuMemAddressReserve, 2 * MIB, 0, 0, 0, kind=c_uint64)[1] for _ in range(2))
        first < second
    """
    with Machine(
        settings={"address_order": "ascending", "rank.1.address_order": "descending"}
    ).start() as run:
        assert [child.value(run, code, rank) for rank in (0, 1)] == [True, False]


@pytest.mark.parametrize(("machine", "result"), [({}, 0), ({"driver": 535}, 222), ({"max_ptx": 8.2}, 222)])
def test_ptx_ceiling(child, machine, result):
    ptx = b".version 8.4\n.target sm_90\n.address_size 64\n.visible .entry k()\n{\nret;\n}\n"
    assert child(f"use()\nout(cuda.cuModuleLoadData, {ptx!r}, kind=c_void_p)[0]", settings=machine) == result


def test_fabric(child):
    assert [child("use()\ncreate(8)", settings={"fabric": works}) for works in (False, True)] == [800, 0]


def test_host_names():
    with Machine(plan={"machine": {"host": "a"}, "rank": {"2": {"host": "b"}}}).start() as run:
        assert (run.env["SYMM_HOST_ID"], run.env["SYMM_HOST_ID_RANK2"]) == ("a", "b")


def test_inner_run_inherits_nothing_from_the_outer(child, monkeypatch):
    with Machine().start() as alone:
        pass
    with Machine(driver=525, settings={"rank.0.memory": 0, "dirty": 7}).start() as outer:
        for name, value in outer.env.items():
            monkeypatch.setenv(name, value)
        with Machine(settings={"memory": "2MiB"}).start() as inner:
            assert inner.startup_env == alone.startup_env
            assert child.value(inner, "use()\ncreate(), create()", rank=0) == [0, 2]


def test_absent_library_hides_one_that_is_there(child, fake_driver):
    code = f"""
        errors = [error_of(ctypes.CDLL, name) for name in ("libcuda.so.1", {str(fake_driver)!r})]
        errors, {ENTRY_POINT}, out(runtime.cudaDriverGetVersion)
    """
    errors, entry_point, version = child(code, settings={"library": "absent"})
    assert errors[0] == "libcuda.so.1: cannot open shared object file: No such file or directory"
    assert "No such file" in errors[1]
    assert (entry_point, version) == ([35, "untouched", "untouched"], [0, 0])


@pytest.mark.parametrize(("toolkit", "result"), [("12.1", 35), ("12.2", 34)])
def test_stub_library_answers_34_and_writes_nothing(child, toolkit, result):
    code = f"""
        direct = out(cuda.cuDriverGetVersion), lookup("cuInit", 2000)
        *direct, {ENTRY_POINT}, out(runtime.cudaDriverGetVersion)
    """
    assert child(code, toolkit=toolkit, settings={"library": "stub"}) == [
        [34, UNTOUCHED],
        [34, "untouched", "untouched"],
        [result, "untouched", "untouched"],
        [0, 0],
    ]


def test_empty_library(child):
    assert "file too short" in child("error_of(ctypes.CDLL, 'libcuda.so.1')", settings={"library": "empty"})


@pytest.mark.parametrize(("state", "size"), [("empty", 0), ("absent", None)])
def test_link_name(child, state, size):
    code = """
        path = os.environ["TRITON_LIBCUDA_PATH"] + "/libcuda.so"
        cuda.cuInit(0), os.path.getsize(path) if os.path.exists(path) else None
    """
    assert child(code, settings={"link_name": state}) == [0, size]


def test_runtime_resolves_at_its_own_version_unless_given_one(child):
    code = """
        plain, by_version = runtime.cudaGetDriverEntryPoint, runtime.cudaGetDriverEntryPointByVersion
        per_thread = runtime.cudaGetDriverEntryPointByVersion_ptsz
        answers = [ask(plain, "cuCtxCreate", 0), ask(by_version, "cuCtxCreate", 3020, 0)]
        answers += [ask(per_thread, "cuStreamQuery", 12000, flags) for flags in (0, 1)]
        answers + [ask(plain, "cuNothing", 0), ask(by_version, "cuInit", 13010, 0)]
    """
    assert child(code, driver=580) == [
        [0, 0, "cuCtxCreate_v4"],
        [0, 0, "cuCtxCreate_v2"],
        [0, 0, "cuStreamQuery_ptsz"],
        [0, 0, "cuStreamQuery"],
        [0, 1, None],
        [1, "untouched", "untouched"],
    ]


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ({"toolkit": "12.4"}, [False, 12040, 12060, 0]),
        ({"toolkit": "12.5"}, [True, 12050, 12060, 0]),
        ({"toolkit": "13.0"}, [True, 13000, 12060, 35]),
        ({"hide": ["cudaGetDriverEntryPointByVersion"]}, [False, 12060, 12060, 0]),
        ({"gpus": 0}, [True, 12060, 12060, 100]),
        ({"fail": ["cudaGetDriverEntryPoint=cudaErrorCallRequiresNewerDriver"]}, [True, 12060, 12060, 36]),
    ],
)
def test_runtime_versions_and_errors(child, machine, expected):
    code = f"""
        versions = [out(runtime.cudaRuntimeGetVersion)[1], out(runtime.cudaDriverGetVersion)[1]]
        [hasattr(runtime, "cudaGetDriverEntryPointByVersion"), *versions, {ENTRY_POINT}[0]]
    """
    assert child(code, **machine) == expected


def test_runtime_is_on_the_path_only_on_request(child):
    code = "os.path.dirname(runtime.path) in os.environ['LD_LIBRARY_PATH'].split(':')"
    assert [child(code, settings={"runtime_on_path": wanted}) for wanted in (False, True)] == [False, True]


def test_kernel_module_can_be_older_than_libcuda(child):
    code = """
        text = ctypes.create_string_buffer(80)
        get = nvml.nvmlSystemGetDriverVersion
        results = [get(text, 80), nvml.nvmlInit_v2(), get(text, 80)]
        results, text.value.decode(), out(cuda.cuDriverGetVersion)[1]
    """
    assert child(code, driver="12.8", settings={"kernel_module": "535.104.05"}) == [
        [1, 0, 0],
        "535.104.05",
        12080,
    ]


def test_nvml_names_gpus_as_the_driver_does_and_takes_faults(child):
    code = """
        import uuid
        use(); nvml.nvmlInit_v2()
        handle, text, raw = c_void_p(), ctypes.create_string_buffer(96), ctypes.create_string_buffer(16)
        nvml.nvmlDeviceGetHandleByIndex_v2(1, byref(handle)); nvml.nvmlDeviceGetUUID(handle, text, 96)
        cuda.cuDeviceGetUuid_v2(raw, 1)
        same = text.value.decode() == f"GPU-{uuid.UUID(bytes=raw.raw)}"
        has_fabric_info = hasattr(nvml, "nvmlDeviceGetGpuFabricInfoV")
        same, out(nvml.nvmlDeviceGetCount_v2), nvml.nvmlShutdown(), has_fabric_info
    """
    machine = {"gpus": 2, "hide": ["nvmlDeviceGetGpuFabricInfoV"], "fail": ["nvmlShutdown=not_supported"]}
    assert child(code, **machine) == [True, [0, 2], 3, False]


def test_descriptor_limit_of_one_rank(child):
    code = "error_of(lambda: [os.dup(1) for _ in range(40)])"
    with Machine(settings={"rank.1.descriptors": 32}).start() as run:
        assert [child.value(run, code, rank) for rank in (0, 1)] == [None, errno.EMFILE]
        late = f"os.environ['RANK'] = '1'; cuda.cuInit(0)\n{code}"
        assert child.value(run, late, 0) == errno.EMFILE


def test_shared_memory_fills_and_frees_but_spares_device_memory_and_files(child, tmp_path):
    code = f"""
        import mmap
        def reserve(fd): return error_of(os.posix_fallocate, fd, 0, 3 * MIB)
        first, second = os.memfd_create("a"), os.memfd_create("b")
        results = [reserve(first), reserve(second)]
        mapping = mmap.mmap(first, MIB); os.close(first)
        results.append(reserve(second))
        mapping.close()
        use()
        file = os.open({str(tmp_path / "f")!r}, os.O_CREAT | os.O_RDWR)
        [*results, reserve(second), create(size=8 * MIB), reserve(file)]
    """
    assert child(code, settings={"shared_memory": "4MiB"}) == [
        None,
        errno.ENOSPC,
        errno.ENOSPC,
        None,
        0,
        None,
    ]


def test_shared_memory_that_was_not_reserved_faults_when_touched(child):
    code = """
        import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        fd = os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR); os.ftruncate(fd, 2 * MIB)
        libc = ctypes.CDLL(None); libc.mmap.restype = c_void_p
        address = libc.mmap(None, c_uint64(2 * MIB), 3, 1, fd, c_uint64(0))
        ctypes.memset(address, 1, MIB); print("fits", flush=True)
        import signal; signal.signal(signal.SIGBUS, signal.SIG_DFL)
        ctypes.memset(address, 1, 2 * MIB)
    """
    with Machine(settings={"shared_memory": "1MiB"}).start() as run:
        done = child.finish(run, code)
    assert (done.stdout, done.returncode) == ("fits\n", -signal.SIGBUS)


def test_pidfd_refused(child):
    code = """
        libc = ctypes.CDLL(None, use_errno=True)
        libc.syscall(438, -1, 0, 0)
        ctypes.get_errno(), error_of(os.pidfd_open, os.getpid())
    """
    assert child(code, settings={"pidfd": "ENOSYS"}) == [errno.ENOSYS, errno.ENOSYS]
    getfd, opened = child(code, settings={"pidfd_getfd": "eperm"})
    assert (getfd, opened) == (errno.EPERM, child(code)[1])
