// How a warp copies a tile of bytes. It follows shared.h.

constexpr u32 LANES = 32, IN_FLIGHT = 4, TILE = LANES * IN_FLIGHT * 16;

// A lane starts several loads before it stores any. Adding an offset to `target` or `source` gives an
// address.
template <class Unit, class Target, class Source>
__device__ void copy_units(Target target, Source source, u32 bytes) {
    constexpr u32 SIZE = sizeof(Unit);
    const u32 lane = threadIdx.x % LANES, units = bytes / SIZE;
#pragma unroll 1
    for (u32 first = lane; first < units; first += IN_FLIGHT * LANES) {
        Unit loaded[IN_FLIGHT];
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; i++)
            if (first + i * LANES < units)
                loaded[i] = *(const Unit *)(source + (first + i * LANES) * SIZE);
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; i++)
            if (first + i * LANES < units)
                *(Unit *)(target + (first + i * LANES) * SIZE) = loaded[i];
    }
    if (lane < bytes % SIZE)
        *(target + (bytes - 1 - lane)) = *(source + (bytes - 1 - lane));
}

// `bits` has those of each address, pitch and width that could put a unit out of line.
template <class Target, class Source>
__device__ inline void copy_tile(Target target, Source source, u32 bytes, u32 bits) {
    if (bits % 16 == 0)
        copy_units<uint4>(target, source, bytes);
    else if (bits % 4 == 0)
        copy_units<u32>(target, source, bytes);
    else
        copy_units<char>(target, source, bytes);
}

__device__ inline void copy_tile(char *target, const char *source, u32 bytes) {
    copy_tile(target, source, bytes, (u64)source | (u64)target);
}
