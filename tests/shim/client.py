"""The start of every test's child program: driver calls through ctypes, which return their raw result."""

import ctypes
import os
from ctypes import byref, c_int, c_uint64, c_void_p

MIB = 1 << 20
UNTOUCHED = 0x5A5A


class Library:
    def __init__(self, path):
        self.path = path

    @property
    def library(self):
        return ctypes.CDLL(self.path)

    def __getattr__(self, symbol):
        function = getattr(self.library, symbol)
        return lambda *arguments: function(*(c_uint64(a) if type(a) is int else a for a in arguments))


cuda = Library("libcuda.so.1")
nvml = Library("libnvidia-ml.so.1")
runtime = Library(os.environ.get("SYMM_LIBCUDART"))


def out(function, *arguments, kind=c_int):
    """The result of a function whose first argument is its output, and that output."""
    value = kind(UNTOUCHED)
    return [function(byref(value), *arguments), value.value]


def use(device=0):
    assert cuda.cuInit(0) == 0
    result, context = out(cuda.cuDevicePrimaryCtxRetain, device, kind=c_void_p)
    assert result == 0
    assert cuda.cuCtxSetCurrent(context) == 0


def alloc(size=256):
    return out(cuda.cuMemAlloc_v2, size, kind=c_uint64)


def allocs(count):
    return [alloc()[0] for _ in range(count)]


def create(handle_type=1, device=0, size=2 * MIB):
    properties = (c_int * 8)(1, handle_type, 1, device)
    return out(cuda.cuMemCreate, size, properties, 0, kind=c_uint64)[0]


class _Info(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("base", c_void_p), ("name", ctypes.c_char_p), ("at", c_void_p))


_libc = ctypes.CDLL(None)


def name_of(address):
    """The export that starts at an address."""
    if address in (None, UNTOUCHED):
        return "untouched" if address else None
    info = _Info()
    _libc.dladdr(c_void_p(address), byref(info))
    return info.name.decode() if info.at == address else "unexported"


def ask(function, name, *arguments):
    """A look-up's result, status and symbol."""
    address, status = c_void_p(UNTOUCHED), c_int(UNTOUCHED)
    result = function(name.encode(), byref(address), *arguments, byref(status))
    return [result, "untouched" if status.value == UNTOUCHED else status.value, name_of(address.value)]


def lookup(name, version, flags=0):
    return ask(cuda.cuGetProcAddress_v2, name, version, flags)


def error_of(function, *arguments):
    try:
        function(*arguments)
    except OSError as error:
        return error.errno or str(error)
    return None


def ledger():
    import symm.shim

    return symm.shim.ledger()._asdict()
