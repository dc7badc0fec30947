"""Every op: its schema, which is upstream's, and the function that carries it out.

One annotation differs: the `_copy` reductions write to `symm_buffer`, and here their schemas say so.
"""

from typing import NamedTuple


class Op(NamedTuple):
    name: str
    arguments: str
    returns: str
    function: str  # module.name, within symm.ops
    aliases: tuple[str, ...] = ()

    def places(self, annotation: str) -> list[int]:
        """The places of the arguments whose types contain that text."""
        return [place for place, each in enumerate(self.arguments.split(",")) if annotation in each]

    @property
    def returned(self) -> int | None:
        """The place of the argument that an in-place op hands back."""
        return self.places(self.returns)[0] if self.returns.startswith("Tensor(") else None


_REDUCE = "str reduce_op, str group_name"
_OUT = "Tensor(a!) out"
_SAME = "Tensor(a!)"
_OPTIONAL_GROUP = "str? group_name=None"
_SCALES = "Tensor A_scale, int scaling_type_a, int swizzle_type_a, {} int scaling_type_b, int swizzle_type_b"
_RAGGED = "Tensor input, Tensor(a!) out, Tensor {}, Tensor(a!) out_splits_offsets, str group_name"

OPS = (
    Op("get_remote_tensors", "Tensor x, str group_name", "Tensor[]", "one_sided.get_remote_tensors"),
    Op("one_shot_all_reduce", f"Tensor input, {_REDUCE}", "Tensor", "reductions.one_shot"),
    Op("one_shot_all_reduce_out", f"Tensor input, {_REDUCE}, {_OUT}", _SAME, "reductions.one_shot"),
    Op(
        "one_shot_all_reduce_copy",
        f"Tensor(b!) symm_buffer, Tensor local_input, {_REDUCE}",
        "Tensor",
        "reductions.one_shot_copy",
    ),
    Op(
        "one_shot_all_reduce_copy_out",
        f"Tensor(b!) symm_buffer, Tensor local_input, {_REDUCE}, {_OUT}",
        _SAME,
        "reductions.one_shot_copy",
    ),
    Op("two_shot_all_reduce_", f"Tensor(a!) input, {_REDUCE}", _SAME, "reductions.two_shot"),
    Op(
        "two_shot_all_reduce_out",
        f"Tensor(a!) input, {_REDUCE}, Tensor(b!) output",
        "Tensor(b!)",
        "reductions.two_shot_out",
    ),
    Op(
        "reduce_scatter_out",
        "Tensor(a!) input, str group_name, bool split_last_dim, Tensor(b!) output",
        "Tensor(b!)",
        "reductions.reduce_scatter_out",
    ),
    Op(
        "reduce_scatter_offset",
        "Tensor input, Tensor(a!)[] out, str group_name, int dim, int[]? offsets=None, "
        "int[]? dst_ranks=None, str red_op='sum'",
        "()",
        "tiles.reduce_scatter_offset",
        ("nccl_reduce_scatter_offset",),
    ),
    Op(
        "tile_reduce",
        "Tensor in_tile, Tensor(a!) out_tile, int root, str group_name, str reduce_op='sum'",
        "()",
        "tiles.tile_reduce",
    ),
    Op(
        "multi_root_tile_reduce",
        "Tensor[] in_tiles, Tensor(a!) out_tile, int[] roots, str group_name, str reduce_op='sum'",
        "()",
        "tiles.multi_root_tile_reduce",
    ),
    Op("multimem_all_reduce_", f"Tensor(a!) input, {_REDUCE}", _SAME, "multimem.all_reduce"),
    Op("multimem_one_shot_all_reduce", f"Tensor input, {_REDUCE}", "Tensor", "multimem.one_shot"),
    Op("multimem_one_shot_all_reduce_out", f"Tensor input, {_REDUCE}, {_OUT}", _SAME, "multimem.one_shot"),
    Op(
        "multimem_one_shot_reduce_out",
        f"Tensor input, str reduce_op, int root, str group_name, {_OUT}",
        _SAME,
        "multimem.reduce",
    ),
    Op("multimem_all_gather_out", f"Tensor input, str group_name, {_OUT}", _SAME, "multimem.all_gather"),
    Op(
        "memcpy_to_multicast_",
        "Tensor(a!) symm_mem_out, Tensor src, int byte_offset, str group_name",
        _SAME,
        "multimem.memcpy",
    ),
    Op(
        "_low_contention_all_gather",
        "Tensor tensor, str group_name",
        "Tensor",
        "background.all_gather",
        ("_low_contention_all_gather_ce_multicast",),
    ),
    Op(
        "_low_contention_all_gather_ce_multicast_out",
        f"Tensor tensor, str group_name, {_OUT}",
        _SAME,
        "background.all_gather",
    ),
    Op("_low_contention_reduce_scatter", f"Tensor tensor, {_REDUCE}", "Tensor", "background.reduce_scatter"),
    Op(
        "stream_write_value32_",
        "Tensor(a!) input, int offset, int val",
        _SAME,
        "one_sided.stream_write_value32",
    ),
    Op("memset32_", "Tensor(a!) input, int offset, int val, int count", _SAME, "one_sided.memset32"),
    Op("put", f"Tensor(a!) tensor, int peer, {_OPTIONAL_GROUP}", "()", "one_sided.put", ("nccl_put",)),
    Op("get", f"Tensor(a!) tensor, int peer, {_OPTIONAL_GROUP}", "()", "one_sided.get", ("nccl_get",)),
    Op("nvshmem_put", "Tensor(a!) tensor, int peer", "()", "one_sided.put"),
    Op("nvshmem_get", "Tensor(a!) tensor, int peer", "()", "one_sided.get"),
    Op(
        "put_with_signal",
        "Tensor(a) tensor, Tensor(a) sigpad, int signal, int peer",
        "()",
        "one_sided.put_with_signal",
        ("nvshmem_put_with_signal",),
    ),
    Op(
        "wait_for_signal",
        "Tensor sigpad, int signal, int peer",
        "()",
        "one_sided.wait_for_signal",
        ("nvshmem_wait_for_signal",),
    ),
    Op(
        "nccl_put_with_signal",
        f"Tensor(a) tensor, int signal, int peer, {_OPTIONAL_GROUP}",
        "()",
        "one_sided.put_with_own_signal",
    ),
    Op(
        "nccl_wait_for_signal",
        f"Tensor sigpad, int signal, {_OPTIONAL_GROUP}",
        "()",
        "one_sided.wait_for_own_signal",
    ),
    Op(
        "broadcast",
        "Tensor(a!) input, int root, str group_name",
        _SAME,
        "movement.broadcast",
        ("nvshmem_broadcast",),
    ),
    Op(
        "all_to_all",
        f"Tensor input, {_OUT}, str group_name",
        _SAME,
        "movement.all_to_all",
        ("nvshmem_all_to_all",),
    ),
    Op(
        "all_to_all_nd",
        f"Tensor input, {_OUT}, int scatter_dim, int gather_dim, str group_name",
        "()",
        "movement.all_to_all_nd",
        ("nccl_all_to_all_nd",),
    ),
    Op("all_to_all_vdev", _RAGGED.format("in_splits"), "()", "ragged.all_to_all"),
    Op(
        "all_to_all_vdev_2d", _RAGGED.format("in_splits") + ", int? major_align=None", "()", "ragged.dispatch"
    ),
    Op("all_to_all_vdev_2d_offset", _RAGGED.format("in_splits_offsets"), "()", "ragged.combine"),
    Op(
        "fused_all_gather_matmul",
        "Tensor A, Tensor[] Bs, int gather_dim, str group_name, *, bool return_A=True",
        "(Tensor?, Tensor[])",
        "matmul.all_gather_matmul",
    ),
    Op(
        "fused_matmul_reduce_scatter",
        "Tensor A, Tensor B, str reduce_op, int scatter_dim, str group_name",
        "Tensor",
        "matmul.matmul_reduce_scatter",
    ),
    Op(
        "fused_all_gather_scaled_matmul",
        f"Tensor A, Tensor[] Bs, {_SCALES.format('Tensor[] B_scales,')}, int gather_dim, "
        "str group_name, Tensor?[] biases, ScalarType?[] out_dtypes, bool[] use_fast_accum",
        "(Tensor, Tensor[])",
        "scaled.all_gather_matmul",
    ),
    Op(
        "fused_scaled_matmul_reduce_scatter",
        f"Tensor A, Tensor B, {_SCALES.format('Tensor B_scale,')}, str reduce_op, "
        "int orig_scatter_dim, int scatter_dim_after_maybe_reshape, str group_name, SymInt[]? output_shape, "
        "Tensor? bias=None, ScalarType? out_dtype=None, bool use_fast_accum=False",
        "Tensor",
        "scaled.matmul_reduce_scatter",
    ),
)

# What a compiler sees of `symm.all_reduce` and its kin.
_INTO = "Tensor(a!) output, Tensor input, str group_name"
HELPERS = (
    Op("_all_reduce", "Tensor(a!) tensor, str group_name, str op", "()", "collectives.all_reduce"),
    Op("_all_gather", _INTO, "()", "collectives.all_gather"),
    Op("_reduce_scatter", f"{_INTO}, str op", "()", "collectives.reduce_scatter"),
    Op("_broadcast", "Tensor(a!) tensor, str group_name, int root", "()", "collectives.broadcast"),
    Op("_all_to_all", _INTO, "()", "collectives.all_to_all"),
)

BY_NAME = {name: op for op in (*OPS, *HELPERS) for name in (op.name, *op.aliases)}
