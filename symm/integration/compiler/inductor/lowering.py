"""Generates the eager op's own call in place of `symm::_collective` and `symm::_in_order`.

A rare case stays a call of those two, which do the same in Python and may make copies.
"""

import importlib
import itertools
import operator
from typing import Any

import torch
from torch._inductor import ir, lowering
from torch._inductor.virtualized import V
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from symm.group import process_group
from symm.integration.compiler import buffers, calls, collective
from symm.integration.compiler.inductor import nodes, uses
from symm.ops.table import BY_NAME, Op

_TAKE = f"from {buffers.__name__} import take as symm_buffer"
_USUAL_PRODUCERS = "aten::mm", "aten::addmm", "aten::bmm", "aten::clone"
_FLOATS = torch.float16, torch.bfloat16, torch.float32, torch.float64


def register() -> None:
    importlib.import_module("symm.integration.ahead")  # Generated code holds on to the fronts.
    lowering.lowerings[torch.ops.symm._collective.default] = _collective
    lowering.lowerings[torch.ops.symm._in_order.default] = _in_order


def _is_plain() -> bool:
    """Whether the generated code is Python, and the op's sizes are known before the graph runs."""
    values = [each.meta["val"] for each in uses.operands(V.graph.current_node)]
    return not (V.graph.cpp_wrapper or V.graph.fx_wrapper or free_unbacked_symbols(values))


def _in_order(call: str, operands: list[Any], sizes: list[Any]) -> list[Any]:
    name, arguments, symmetric, targets = calls.parse(call)
    op, node = operator.attrgetter(name)(torch.ops), V.graph.current_node
    made = [str(each.type) for each in op._schema.returns if not each.alias_info]
    if _is_plain() and op.namespace == "aten":
        keywords = dict(calls.decode(arguments, operands, sizes))
        args = []
        for each in op._schema.arguments:
            if each.kwarg_only or each.name not in keywords:
                break
            args.append(keywords.pop(each.name))
        if targets and not made and set(targets) <= set(symmetric):
            nodes.call_op(op, args, keywords)
            return [None]
        if not targets and made == ["Tensor"]:
            if _compiles(op, operands) and uses.feeds_next_collective(node, uses.results(node).get(1)):
                return _compile(op, args, keywords)
            return [None, nodes.call_for_results(op, *args, **keywords)]
    results: list[Any] = nodes.call_for_results(torch.ops.symm._in_order.default, call, operands, sizes)
    return results


def _compiles(op: Any, operands: list[Any]) -> bool:
    usual = torch.Tag.pointwise in op.tags or op._name in _USUAL_PRODUCERS
    return usual and op in lowering.lowerings and all(each.get_dtype() in _FLOATS for each in operands)


def _compile(op: Any, args: list[Any], keywords: dict[str, Any]) -> list[Any]:
    """Inductor's own kernel, which can write to the buffer of the collective that waits for it."""
    start = len(V.graph.operations)
    (result := lowering.lowerings[op](*args, **keywords)).realize()
    for each in V.graph.operations[start:]:
        nodes.follow(each)
    # Inductor has the next ordered op wait for our last node, and the kernel may have to wait for that op.
    return [lowering.empty_strided([0], [1], dtype=result.get_dtype(), device=result.get_device()), result]


def _collective(call: str, operands: list[Any], sizes: list[Any]) -> list[Any]:
    op, args, keywords, resident = calls.unpack(call, operands, sizes)
    plain = _is_plain()
    if plain and op.fake and collective.shared_place(op) is None:  # a fused matmul, of any strides
        made = nodes.call_for_results(getattr(torch.ops.symm, op.name).default, *args, **keywords)
        return [each for each in tree_leaves(made) if each is not None] or [None]
    if not plain or not _is_simple(op, args, operands, resident):
        results: list[Any] = nodes.call_for_results(torch.ops.symm._collective.default, call, operands, sizes)
        return results
    targets = _written(op, args)
    ordinary = [each for each in targets if not calls.among(each, resident)]
    made = collective.perform(op, args, _Buffers(operands, resident, ordinary))
    values = zip(targets, _written(op, args), strict=True)
    return [value for target, value in values if calls.among(target, ordinary)] + made or [None]


def _written(op: Op, args: list[Any]) -> list[Any]:
    return tree_leaves([args[place] for place in op.written])


def _is_simple(op: Op, args: list[Any], operands: list[Any], resident: list[Any]) -> bool:
    shared = collective.shared_place(op)
    if len(set(map(id, operands))) < len(operands):
        return False
    operand = None if shared is None else args[shared]
    if isinstance(operand, list):
        if {*map(id, operand)} != {*map(id, resident)} or not operand:
            return False
    elif operand is not None and not calls.among(operand, resident) and uses.may_be_partitioned(operand):
        return False
    if not resident:
        return True
    views = [ir.ExternKernel.realize_input(each) for each in resident]
    rank = process_group(collective.group_of(op, args)).rank()
    pairs = itertools.combinations(views, 2)
    return all(map(nodes.is_contiguous, views)) and not any(_may_clash(*pair, rank) for pair in pairs)


def _may_clash(one: Any, other: Any, rank: int) -> bool:
    """Whether they may overlap, unless one is this rank's share of the other."""
    known = V.graph.sizevars

    def allowed(part: Any, whole: Any) -> bool:
        (start, length), (base, total) = _span(part), _span(whole)
        share = known.statically_known_equals(start, base + rank * length)
        return bool(known.statically_known_leq(start + length, base)) or (
            share and known.statically_known_lt(length, total)
        )

    return one.get_name() == other.get_name() and not allowed(one, other) and not allowed(other, one)


def _span(tensor: Any) -> tuple[Any, Any]:
    itemsize = tensor.get_dtype().itemsize
    return tensor.get_layout().offset * itemsize, tensor.get_numel() * itemsize


class _Buffers:
    """`collective.Memory`, for Inductor's tensors. `ordinary` has those whose new values are results."""

    def __init__(self, operands: list[Any], resident: list[Any], ordinary: list[Any]) -> None:
        self._node, self._resident = V.graph.current_node, resident
        self._sources = dict(zip(map(id, operands), uses.operands(self._node), strict=True))
        used = uses.results(self._node)
        self._results = {id(each): used.get(place) for place, each in enumerate(ordinary)}

    def stays(self, operand: Any) -> bool:
        return all(calls.among(each, self._resident) for each in tree_leaves(operand))

    def stage(self, operand: Any, group_name: str, *, keep: bool, required: bool) -> Any:
        producer = uses.sole_producer(self._sources[id(operand)], operand) if keep else None
        if keep and (producer is None or not uses.can_wait(producer)):
            operand = nodes.copy(operand)
            producer = operand.data.data
        layout = nodes.contiguous_layout(producer or operand)
        args = group_name, tuple(layout.size), str(layout.dtype), str(layout.device), required
        buffer = ir.StorageBox(nodes.Call("symm_buffer", _TAKE, args, layout=layout))
        if producer is None:
            return ir.TensorBox(buffer)
        # As for a part of a `cat`, the kernel's result becomes a view. It must now wait for the buffer.
        producer.layout = ir.NonOwningLayout(ir.ReinterpretView(data=buffer, layout=layout))
        V.graph.additional_star_deps[producer.get_operation_name()].add(buffer.get_name())
        V.graph.never_reuse_buffers.add(producer.get_name())
        return operand

    def unstage(self, staged: Any, operand: Any) -> Any:
        if self._results[id(operand)] is None:
            return None
        nodes.keep_in_order((value := nodes.copy(staged)).data.data)
        return value

    def writable(self, tensor: Any, *, keep: bool) -> Any:
        if self.stays(tensor):
            return tensor
        source = self._sources[id(tensor)]
        final = uses.final_input(self._node, source, self._results[id(tensor)])
        if final is not None and (final is source or not keep):
            home = V.graph.env[final]
            if nodes.contiguous_layout(home) == nodes.contiguous_layout(tensor) and nodes.is_contiguous(home):
                return home
        if not keep:
            return _blank(tensor)
        return nodes.copy(tensor) if uses.sole_producer(source, tensor) is None else tensor

    def is_number(self, tensor: Any) -> bool:
        return bool(V.graph.sizevars.statically_known_equals(tensor.get_numel(), 1))

    def call(self, op: Op, args: list[Any]) -> list[Any]:
        made = []
        if op.fake == "fakes.like_first":  # Inductor allocates the result, and so can reuse its memory.
            op, made = BY_NAME[f"{op.name}_out"], [_blank(args[0])]
        args = [*args, *made]
        for place, value in enumerate(args):
            if place not in op.written and isinstance(value, ir.IRNode) and not self.stays(value):
                args[place] = ir.ExternKernel.require_contiguous(value)
        target = getattr(torch.ops.symm, op.name).default
        if op.fake:
            made = [nodes.call_for_results(target, *args)]
            if collective.is_background(op):
                nodes.call_op(torch.ops._c10d_functional.wait_tensor.default, made, {}, made)
        else:
            nodes.call_op(target, args, {}, [each for each in _written(op, args) if not self.stays(each)])
        return made


def _blank(tensor: Any) -> Any:
    layout = nodes.contiguous_layout(tensor)
    return lowering.empty_strided(layout.size, layout.stride, dtype=layout.dtype, device=layout.device)
