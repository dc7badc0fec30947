"""The private names of torch that the layers below integration/ use, so that a new torch changes one file."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch._C import _distributed_c10d as c10d
from torch._C import _is_torch_function_mode_enabled, _is_tracing, _len_torch_dispatch_stack

from_dlpack = torch._C._from_dlpack  # takes a capsule, without the public function's checks
function_modes = torch._C._len_torch_function_stack
device_context = torch._GLOBAL_DEVICE_CONTEXT  # thread-local; what `set_default_device` has set
Store = c10d.Store
PrefixStore = c10d.PrefixStore
AllToAllOptions = c10d.AllToAllOptions
scaled_mm = torch._scaled_mm
increment_versions = torch._C._increment_version  # tells autograd that these tensors were written
transforming = torch._C._are_functorch_transforms_active
register_work = c10d._register_work
resolve_process_group: Callable[[Any], c10d.ProcessGroup] = c10d._resolve_process_group
record_function = torch._C._profiler._RecordFunctionFast
foreach_copy = torch._foreach_copy_
default_group = partial(attrgetter("_world._default_pg"), torch.distributed.distributed_c10d)  # with no frame
# What Inductor's code allocates with: on the current device, and with no trip through the dispatcher.
empty_strided = {kind: getattr(torch._C._dynamo.guards, f"_empty_strided_{kind}") for kind in ("cpu", "cuda")}

# A build without CUDA lacks these four, and never calls them.
_cuda: Any = vars(torch._C)
current_device: Callable[[], int] = _cuda.get("_cuda_getDevice")
current_stream: Callable[[int], int] = _cuda.get("_cuda_getCurrentRawStream")
current_stream_ids: Callable[[int], tuple[int, int, int]] = _cuda.get("_cuda_getCurrentStream")
custom_allocator: Callable[[int, int], Any] = _cuda.get("_cuda_customAllocator")


def open_gloo(store: Store, rank: int, size: int, timeout: timedelta) -> Any:
    """Unlike `new_group`, this involves only those ranks, and leaves torch's record of its groups alone."""
    return c10d.ProcessGroupGloo(store, rank, size, timeout)


def open_nccl(store: Store, rank: int, size: int, timeout: timedelta) -> Any:
    options = c10d.ProcessGroupNCCL.Options()
    options._timeout = timeout
    return c10d.ProcessGroupNCCL(store, rank, size, options)


def world() -> Any:
    """Torch's record of its process groups. Its threaded test backend replaces the object."""
    return torch.distributed.distributed_c10d._world


def watched() -> bool:
    """Whether a tracer or a dispatch mode is following this thread's ops. Warm paths ask, so it is quick."""
    if _len_torch_dispatch_stack() or _is_tracing():
        return True
    return _is_torch_function_mode_enabled() and _before_dispatch()


def recording() -> bool:
    """Whether what is watching builds a graph or fakes the tensors, and does not just let the ops run."""
    keys = torch._C._TorchDispatchModeKey
    modes = map(torch._C._get_dispatch_mode, (keys.PROXY, keys.FAKE, keys.FUNCTIONAL))
    return _is_tracing() or _before_dispatch() or any(mode is not None for mode in modes)


def _before_dispatch() -> bool:
    return bool(torch._ops._len_torch_dispatch_stack_pre_dispatch())  # type: ignore[no-untyped-call]
