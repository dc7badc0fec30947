"""Puts the table's ops into torch's dispatcher.

Torch cannot functionalize a custom op that returns the tensor it changed. So such an op is a composite over a
hidden one that returns nothing, which is what a compiler sees.
"""

import functools
import importlib
import re
from collections.abc import Callable
from typing import Any

import torch

from symm.ops import fakes
from symm.ops.table import OPS, Op

_library: Any = torch.library.Library("symm", "FRAGMENT")  # type: ignore[no-untyped-call]


@functools.cache
def implementation(function: str) -> Callable[..., Any]:
    module, _, name = function.partition(".")
    found: Callable[..., Any] = getattr(importlib.import_module(f"symm.ops.{module}"), name)
    return found


def register_all() -> None:
    for op in OPS:
        if op.returns.startswith("Tensor("):
            _register_in_place(op)
        else:
            for name in (op.name, *op.aliases):
                _register(name, op.arguments, op.returns, op.function)


def _register(name: str, arguments: str, returns: str, function: str) -> None:
    def kernel(*args: Any, **keywords: Any) -> Any:
        result = implementation(function)(*args, **keywords)
        return None if returns == "()" else result

    _library.define(f"{name}({arguments}) -> {returns}", tags=[torch.Tag.needs_fixed_stride_order])
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    fake = (lambda *args, **keywords: None) if returns == "()" else fakes.FAKES[function]
    torch.library.register_fake(f"symm::{name}", fake, lib=_library)


def _register_in_place(op: Op) -> None:
    hidden = f"_{op.name.strip('_')}_body"
    _register(hidden, op.arguments, "()", op.function)
    body = getattr(torch.ops.symm, hidden).default
    returned = [each.startswith(op.returns) for each in re.split(r",\s*", op.arguments)].index(True)
    function = op.function

    def composite(*args: Any) -> Any:
        if _is_eager(args):  # A second trip through the dispatcher would cost more than a small collective.
            implementation(function)(*args)
        else:
            body(*args)
        return args[returned]

    for name in (op.name, *op.aliases):
        _library.define(f"{name}({op.arguments}) -> {op.returns}")
        _library.impl(name, composite, "CompositeImplicitAutograd")


def _is_eager(args: tuple[Any, ...]) -> bool:
    for each in args:
        if isinstance(each, torch.Tensor) and (
            type(each) is not torch.Tensor
            or each.requires_grad
            or each.is_meta
            or torch._is_functional_tensor(each)
        ):
            return False
    return not torch._C._len_torch_dispatch_stack()
