"""One GPU, through the driver: its context, a private stream, events and kernels."""

import ctypes
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from ctypes import byref, c_int, c_uint64, c_void_p
from functools import partial
from typing import Any

from symm import _native, deadlines, kernels
from symm.devices.base import Capture, Device, Fence
from symm.devices.features import BARRIER_KERNEL, STREAM_OPS, Features
from symm.devices.plans import failure
from symm.devices.undo import Undo
from symm.driver import Driver, abi, nvrtc
from symm.errors import DriverError

_OPENING_SECONDS = 5.0  # at least: making a context takes seconds when many processes do it at once


def with_deadlines(driver: Driver) -> Driver:
    return Driver(driver.path, driver.version, driver.simulated, driver.entry_points, deadlines.bounded)


def opening_timeout() -> float:
    return max(deadlines.timeout(), _OPENING_SECONDS)


def device_count(driver: Driver) -> int:
    driver.cuDeviceGetCount(byref(count := c_int()))
    return count.value


class _Entered(threading.local):
    gpu: "Gpu | None" = None  # whose `queueing` block is innermost on this thread


_entered = _Entered()


class Gpu(Device):
    """A subclass, which seam.py chooses, adds what depends on whether torch can use this driver.

    Set-up and release call `driver` inside `current`, and each such call has a deadline. Work for a
    program's stream calls the driver that `queueing` gives, which costs nothing extra.
    """

    type = "cuda"
    sync_bytes = _native.SYNC_WORDS_SIZE + _native.INBOXES_SIZE

    def __init__(self, driver: Driver, index: int) -> None:
        self.direct = driver
        self.driver = driver = with_deadlines(driver)
        self.index = index
        self.name = f"cuda:{index}"
        self.features = Features(self.name)
        self.features.declare(STREAM_OPS, self._probe_stream_ops)
        self.features.declare(BARRIER_KERNEL, None)
        self.modules: dict[tuple[str, tuple[str, ...]], int] = {}
        self._kernels: dict[tuple[str, str, tuple[str, ...]], int] = {}
        self.handle, self.uuid = self._identify(index)
        major = self.attribute(abi.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        self.arch = 10 * major + self.attribute(abi.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        with deadlines.within(opening_timeout()), Undo() as undo:
            driver.cuDevicePrimaryCtxRetain(byref(context := c_void_p()), self.handle)
            undo.add(driver.cuDevicePrimaryCtxRelease, self.handle)
            self.context = context.value or 0
            with self.current():
                # Streams of one priority share hardware queues, where ours could sit behind a program's wait.
                driver.cuCtxGetStreamPriorityRange(byref(c_int()), byref(highest := c_int()))
                self._private = c_void_p()
                driver.cuStreamCreateWithPriority(byref(self._private), abi.CU_STREAM_NON_BLOCKING, highest)
        self.native: _native.Gpu = _native.Gpu(self.context, driver.address)
        self.spare_events: list[int] = []  # of graphs that have ended; see order.py
        self.captures: dict[int, Capture] = {}
        self._writes: dict[object, tuple[list[tuple[int, int]], object]] = {}  # spans, and what to keep

    @abstractmethod
    def torch_allocator(self, allocate: int, free: int) -> Any:
        """An allocator for `torch.cuda.MemPool`, from the addresses of two C functions."""

    def current(self) -> AbstractContextManager[None]:
        """Calls that have a deadline run in our context. That of the calling thread stays as it is."""
        return deadlines.prepared_by(self._prepare_helper)

    def _prepare_helper(self) -> None:
        self.direct.cuCtxSetCurrent(self.context)
        # Otherwise its calls would invalidate a capture that another thread has begun.
        self.direct.cuThreadExchangeStreamCaptureMode(byref(c_int(abi.CU_STREAM_CAPTURE_MODE_RELAXED)))

    @contextmanager
    def queueing(self) -> Iterator[Driver]:
        """Make our context current, and keep our calls from invalidating a capture on another stream.

        A nested block costs no driver call, so nothing inside one may leave another context current.
        """
        if deadlines.in_force():
            with self.current():
                yield self.driver
            return
        driver, outer = self.direct, _entered.gpu
        if outer is self:
            yield driver
            return
        driver.cuCtxGetCurrent(byref(before := c_void_p()))
        if pushed := before.value != self.context:
            driver.cuCtxPushCurrent(self.context)
        exchange = driver.unchecked("cuThreadExchangeStreamCaptureMode")
        relaxed = not exchange(byref(mode := c_int(abi.CU_STREAM_CAPTURE_MODE_RELAXED)))
        _entered.gpu = self
        try:
            yield driver
        finally:
            _entered.gpu = outer
            # Unchecked, so that what the block made is not lost to an error here.
            if relaxed:
                exchange(byref(mode))
            if pushed:
                driver.unchecked("cuCtxPopCurrent")(byref(c_void_p()))

    def undo(self) -> Undo:
        return Undo(self.current)

    def attribute(self, which: int) -> int:
        self.driver.cuDeviceGetAttribute(byref(value := c_int()), which, self.handle)
        return value.value

    def require(self, *functions: str, attribute: str | None = None) -> None:
        """The cheap first half of a probe."""
        if missing := self.driver.missing(*functions):
            version = abi.version_name(self.driver.version)
            raise DriverError(f"this CUDA {version} driver has no {', '.join(missing)}", call=missing[0])
        if attribute and not self.attribute(getattr(abi, f"CU_DEVICE_ATTRIBUTE_{attribute}")):
            raise DriverError(f"the device's {attribute} attribute is 0")

    def lacks_path_to(self, uuid: str) -> int | None:
        """The index of the GPU with that UUID, if we can see it and cannot access it."""
        for index in range(device_count(self.driver)):
            handle, other = self._identify(index)
            if other == uuid and index != self.index:
                self.driver.cuDeviceCanAccessPeer(byref(reachable := c_int()), self.handle, handle)
                return None if reachable.value else index
        return None

    def capturing(self, stream: int) -> bool:
        if not stream:
            return False  # The default stream cannot be captured.
        if isinstance(answer := self.native.capturing(stream), tuple):
            raise failure(*answer)
        return answer

    def capture(self, stream: int) -> Capture | None:
        if not self.capturing(stream):
            return None
        number, graph = c_uint64(), c_void_p()
        try:
            self.direct.cuStreamGetCaptureInfo(
                stream, byref(c_int()), byref(number), byref(graph), None, None
            )
        except DriverError:
            number.value = 0  # All such graphs then count as one, which never ends.
        if (found := self.captures.get(number.value)) is None:
            found = self.captures[number.value] = Capture()
            if graph:
                found.on_end.append(partial(self.captures.pop, number.value))
                self._call_at_end(graph, found.end)
        return found

    def graphs(self) -> list[Capture]:
        return list(self.captures.values())

    def _call_at_end(self, graph: c_void_p, end: Callable[[], None]) -> None:
        """If the driver cannot, what the graph uses is kept for good, which is safe."""
        destructor, notice = _native.notice(end)
        with self.queueing() as driver, suppress(DriverError):
            flags = abi.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
            driver.cuUserObjectCreate(byref(made := c_void_p()), notice, destructor, 1, flags)
            driver.cuGraphRetainUserObject(graph, made, 1, abi.CU_GRAPH_USER_OBJECT_MOVE)

    def fence(self, streams: Iterable[int]) -> Fence | None:
        fence = _Events(self)
        with self.queueing() as driver, fence.undo:
            for stream in streams:
                if not self.capturing(stream):
                    fence.record(driver, stream)
                    # Another thread may just have begun a capture, which would swallow the event.
                    if not self.capturing(stream):
                        continue
                fence.undo.run()
                return None
        return fence

    def zero(self, spans: Iterable[tuple[int, int]], keep: object = None) -> None:
        runs = list(spans)

        def queue() -> None:
            for address, size in runs:
                self.direct.cuMemsetD32Async(address, 0, size // 4, self._private)

        self._write("cuMemsetD32Async", queue, runs, keep)

    def upload(self, address: int, data: bytes) -> None:
        queue = partial(self.direct.cuMemcpyHtoDAsync, address, data, len(data), self._private)
        self._write("cuMemcpyHtoDAsync", queue, [(address, len(data))])

    def upload_word(self, address: int, value: int) -> None:
        # A copy is no atomic write, so it would race with the kernel's read.
        stream = self._private.value or 0
        if self.features.use("stream_ops"):
            write, flags = self.direct.cuStreamWriteValue32, abi.CU_STREAM_WRITE_VALUE_DEFAULT
            self._write("cuStreamWriteValue32", partial(write, stream, address, value, flags), [(address, 4)])
        else:
            kernel, parameter = self.kernel("signals.cu", "store_word"), _native.pack_store(address, value)
            launch = partial(self.launch, kernel, 1, 1, stream, parameter)
            self._write("cuLaunchKernel", launch, [(address, 4)])

    def unfinished_writes(self) -> list[tuple[int, int]]:
        return [span for spans, _ in list(self._writes.values()) for span in spans]

    def _write(
        self, name: str, queue: Callable[[], None], spans: list[tuple[int, int]], keep: object = None
    ) -> None:
        """Work on the private stream. One helper does all of it, so it knows when a late write is over."""

        synchronize = self.direct.unchecked("cuStreamSynchronize")

        def write() -> None:
            try:
                queue()
            finally:
                code = synchronize(self._private)  # also after an error, for what was queued before it
                del self._writes[queue]
            if code:
                raise failure("cuStreamSynchronize", code)

        self.require("cuStreamSynchronize")
        with self.current():
            self._writes[queue] = spans, keep
            deadlines.bounded(f"{name} or cuStreamSynchronize", write)()

    def launch(self, kernel: int, blocks: int, threads: int, stream: int, parameter: bytes) -> None:
        if failed := self.native.launch(kernel, blocks, threads, stream, parameter):
            raise failure(*failed)

    def fill32(self, address: int, value: int, count: int, stream: int) -> None:
        with self.queueing() as driver:
            driver.cuMemsetD32Async(address, value, count, stream)

    def write32(self, address: int, value: int, stream: int) -> None:
        if self.features.use("stream_ops"):
            with self.queueing() as driver:
                driver.cuStreamWriteValue32(stream, address, value, abi.CU_STREAM_WRITE_VALUE_DEFAULT)
        else:
            kernel, parameter = self.kernel("signals.cu", "store_word"), _native.pack_store(address, value)
            self.launch(kernel, 1, 1, stream, parameter)

    def follow(self, earlier: int, later: int) -> None:
        """Hold one stream until another has done what it has now."""
        # A graph cannot depend on work outside it, nor the other way round.
        if self.capturing(earlier) != self.capturing(later):
            return
        with self.queueing() as driver:
            driver.cuEventCreate(byref(event := c_void_p()), abi.CU_EVENT_DISABLE_TIMING)
            try:
                driver.cuEventRecord(event, earlier)
                driver.cuStreamWaitEvent(later, event, abi.CU_EVENT_WAIT_DEFAULT)
            finally:
                driver.cuEventDestroy(event)

    def synchronize(self) -> None:
        with self.queueing() as driver:
            driver.cuCtxSynchronize()

    def pinned(self, size: int, undo: Undo) -> int:
        """Host memory that every GPU can address."""
        with self.current():
            flags = abi.CU_MEMHOSTALLOC_PORTABLE | abi.CU_MEMHOSTALLOC_DEVICEMAP
            self.driver.cuMemHostAlloc(byref(address := c_void_p()), size, flags)
        undo.add(self.driver.cuMemFreeHost, address)
        return address.value or 0

    def device_pointer(self, host_address: int) -> int:
        with self.current():
            self.driver.cuMemHostGetDevicePointer(byref(address := c_uint64()), host_address, 0)
        return address.value

    def kernel(self, file: str, name: str, options: tuple[str, ...] = ()) -> int:
        """One of symm/kernels, ready to launch. It stays loaded for the life of the process."""
        if (kernel := self._kernels.get((file, name, options))) is None:
            self.require("cuModuleLoadData", "cuModuleGetFunction", "cuLaunchKernel")
            with self.current():
                module = self._module(file, options)
                self.driver.cuModuleGetFunction(byref(found := c_void_p()), module, name.encode())
            kernel = self._kernels[file, name, options] = found.value or 0
        return kernel

    def variable(self, file: str, name: str, options: tuple[str, ...]) -> int:
        """The address of a global variable in one of symm/kernels."""
        self.require("cuModuleLoadData", "cuModuleGetGlobal")
        with self.current():
            module = self._module(file, options)
            self.driver.cuModuleGetGlobal(byref(address := c_uint64()), None, module, name.encode())
        return address.value

    def _module(self, file: str, options: tuple[str, ...]) -> int:
        if (file, options) not in self.modules:
            compiler, driver = nvrtc.load(self.arch), self.driver
            if compiler.version // 1000 > driver.version // 1000:
                raise DriverError(
                    f"{compiler.path} is NVRTC {abi.version_name(compiler.version)}, whose code a CUDA "
                    f"{abi.version_name(driver.version)} driver cannot load. Set SYMM_LIBNVRTC to a "
                    f"libnvrtc.so.{driver.version // 1000}, or upgrade the driver."
                )
            cubin = nvrtc.compile_cubin(kernels.source(file), file, self.arch, (*kernels.OPTIONS, *options))
            driver.cuModuleLoadData(byref(module := c_void_p()), cubin)
            self.modules[file, options] = module.value or 0
        return self.modules[file, options]

    def _identify(self, index: int) -> tuple[int, str]:
        """Ordinals depend on CUDA_VISIBLE_DEVICES, so ranks compare UUIDs."""
        self.driver.cuDeviceGet(byref(handle := c_int()), index)
        self.driver.cuDeviceGetUuid(byref(uuid := abi.CUuuid()), handle)
        return handle.value, bytes(uuid).hex()

    def _probe_stream_ops(self) -> None:
        driver, stream = self.direct, self._private
        self.require("cuStreamWriteValue32", "cuStreamWaitValue32", "cuStreamBatchMemOp")
        self.require("cuMemHostRegister", "cuMemHostUnregister")
        with self.current(), self.undo() as undo:
            word = ctypes.c_uint32.from_address(host := self.pinned(4, undo))
            word.value = 0
            address = self.device_pointer(host)
            write = abi.CUstreamBatchMemOpParams(operation=abi.CU_STREAM_MEM_OP_WRITE_VALUE_32)
            write.writeValue.address, write.writeValue.value = address, 2

            def queue() -> None:
                driver.cuStreamWriteValue32(stream, address, 1, 0)
                # True whether or not the write worked, so that the probe cannot hang.
                driver.cuStreamWaitValue32(stream, address, 0, abi.CU_STREAM_WAIT_VALUE_GEQ)
                driver.cuStreamBatchMemOp(stream, 1, byref(write), 0)

            try:
                self._write(
                    "cuStreamWriteValue32, cuStreamWaitValue32, cuStreamBatchMemOp", queue, [(address, 4)]
                )
            finally:
                if queue in self._writes:
                    Undo().adopt(undo)  # The word is never freed, since the write may yet come.
            if word.value != 2:
                raise DriverError("a stream write did not arrive")
            undo.run()


def _destroy_event(gpu: Gpu, event: c_void_p) -> None:
    """Perhaps on another thread than the one that made it, so that one's driver will not do."""
    (gpu.driver if deadlines.in_force() else gpu.direct).cuEventDestroy(event)


class _Events:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._events: list[c_void_p] = []
        self.undo = Undo(gpu.queueing)

    def record(self, driver: Driver, stream: int) -> None:
        driver.cuEventCreate(byref(event := c_void_p()), abi.CU_EVENT_DISABLE_TIMING)
        self.undo.add(_destroy_event, self._gpu, event)
        driver.cuEventRecord(event, stream)
        self._events.append(event)

    def passed(self) -> bool:
        with self._gpu.queueing() as driver:
            while self._events:
                code = driver.unchecked("cuEventQuery")(self._events[-1])
                if code == abi.CUDA_ERROR_NOT_READY:
                    return False
                if code:
                    raise failure("cuEventQuery", code)
                self._events.pop()
            self.undo.run()
        return True
