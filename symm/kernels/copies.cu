// A task that copies each source to the target beside it. `columns` is the most `bytes` of any copy.
//
// Compiled under one NAME, and for BUCKET copies at most. With ROWS, each copy has the task's rows and
// pitches.
#include "task.cuh"

#include "tiles.cuh"

// A place among rows of `width` bytes. A tile runs on from one row into the next, so narrow rows idle no
// lane.
template <class Byte> struct InRows {
    Byte *row;
    u64 column, width, pitch;

    __device__ Byte *operator+(u32 offset) const {
        const u64 at = column + offset;
        const u32 rows = width >= TILE ? at >= width : (u32)at / (u32)width;
        return row + rows * (pitch - width) + at;
    }
};

__device__ inline void copy_from(const Task &task, u32 copy, u64 start) {
    char *target = task.each[copy].target;
    const char *source = task.each[copy].source;
    const u64 width = task.each[copy].bytes;
#ifdef ROWS
    if (start >= task.rows * width)
        return;
    const u64 row = start / width, column = start % width;
    copy_tile(InRows<char>{target + row * task.target_pitch, column, width, task.target_pitch},
              InRows<const char>{source + row * task.source_pitch, column, width, task.source_pitch},
              min(task.rows * width - start, (u64)TILE),
              (u64)target | (u64)source | task.target_pitch | task.source_pitch | width);
#else
    if (start < width)
        copy_tile(target + start, source + start, min(width - start, (u64)TILE));
#endif
}

// The copies take turns, tile by tile, so that every link is busy from start to end. Neighbouring tiles go to
// different blocks, so that a short task still uses all of them.
__device__ void copy_all(const Task &task) {
    const u32 tiles = (task.rows * task.columns + TILE - 1) / TILE * task.source_count;
    const u32 warps = gridDim.x * (blockDim.x / LANES);
    for (u32 tile = threadIdx.x / LANES * gridDim.x + blockIdx.x; tile < tiles; tile += warps)
        copy_from(task, tile % task.source_count, (u64)(tile / task.source_count) * TILE);
}

extern "C" __global__ void __launch_bounds__(TASK_THREADS, 2) NAME(const __grid_constant__ Task task) {
    run_task(task, [&] { copy_all(task); });
}
