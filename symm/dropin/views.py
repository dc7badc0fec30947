"""Keeps the views that a handle gives out of compiled graphs.

A graph that writes part of an input writes all of it back, over what other ranks have put there meanwhile.
It also takes two views of the same memory for separate tensors, and moves their reads across collectives.
"""

import functools
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch._guards import TracingContext
from torch._subclasses.meta_utils import MetaTensorDescriber

from symm.dropin.tracing import ADVICE, end_graph


def refuse_in_graphs() -> None:
    """Torch has no hook on a graph's inputs, but it describes the storage of each in order to fake it."""
    describe = MetaTensorDescriber.describe_storage

    @functools.wraps(describe)
    def checked(self: Any, storage: UntypedStorage, *args: Any, **keywords: Any) -> Any:
        if TracingContext.try_get() is not None:
            _guard_later_calls()
            if _is_view(storage):
                end_graph(
                    f"using a view of a rank's buffer or pad cannot be part of a compiled graph. {ADVICE}"
                )
        return describe(self, storage, *args, **keywords)

    MetaTensorDescriber.describe_storage = checked  # type: ignore[method-assign,assignment]


def _is_view(storage: UntypedStorage) -> bool:
    marks = vars(storage)
    if (lease := marks.get("_symm_lease")) is None:
        return "_symm_view_lease" in marks
    # A view of this rank's own buffer: the memory has met a group, but through another storage.
    return bool(lease.block.bindings) and "_symm_handles" not in marks


@functools.cache
def _guard_later_calls() -> None:
    """To torch's own guards a view is like any tensor, so it would run a graph that was traced for one."""
    from torch._dynamo.guards import install_guard
    from torch._dynamo.output_graph import OutputGraph

    compile_graph = OutputGraph.call_user_compiler

    @functools.wraps(compile_graph)
    def guarded(self: Any, module: torch.fx.GraphModule, *args: Any, **keywords: Any) -> Any:
        # A guard costs every call, and a graph that only reads a view, with no collective, is right.
        meets = _has_collective(module)
        for each in self.graphargs:
            fake = each.fake_tensor
            if each.source and isinstance(fake, Tensor) and (meets or fake.is_inference() or fake._version):
                install_guard(each.source.make_guard(_add_guard))
        return compile_graph(self, module, *args, **keywords)

    OutputGraph.call_user_compiler = guarded  # type: ignore[method-assign,assignment]


def _has_collective(module: torch.fx.GraphModule) -> bool:
    graphs = [each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule)]
    calls = [node.target for graph in graphs for node in graph.nodes if node.op == "call_function"]
    return any(str(call).startswith(("symm.", "symm_mem.")) for call in calls)


def _add_guard(builder: Any, guard: Any) -> None:
    reason = f"{guard.name} is not a view of a rank's buffer or pad"
    builder.get_guard_manager(guard).add_lambda_guard(_is_no_view, [reason], guard.user_stack)


def _is_no_view(value: object) -> bool:
    if not isinstance(value, Tensor):
        return True
    with torch._C.DisableTorchFunction():
        return not (torch._C._has_storage(value) and _is_view(value.untyped_storage()))
