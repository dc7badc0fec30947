// One task in one launch: a barrier, then the kernel's own work, then a barrier. native/task.c describes the
// barriers.
#include "wait.cuh"

// A release orders this kernel's reads of a peer's memory, as well as its writes, before what the peer does
// next. An opening barrier has none to order: the end of each earlier kernel released that kernel's.
__device__ void arrive(const Task &task, u32 number, u64 value, bool release) {
    if (threadIdx.x >= task.world)
        return;
    u64 *word = &task.each[threadIdx.x].words->arrivals[number & 1][task.rank];
    if (release)
        store_release(word, value);
    else
        store_relaxed(word, value);
}

// A multicast address is an alias of the unicast ones, and barriers alone order nothing between aliases.
__device__ inline void fence_aliases() {
#ifdef MULTICAST
    asm volatile("fence.proxy.alias;" : : : "memory");
#endif
}

__device__ bool all_arrive(const Task &task, u32 number, u32 signature) {
    const u32 peer = threadIdx.x;
    u64 absent = 0, different = 0;
    if (peer < task.world && peer != task.rank) {
        const u64 *word = &task.each[task.rank].words->arrivals[number & 1][peer];
        u64 seen;
        auto arrived = [&] { return (seen = load_acquire(word)) >> 32 == number; };
        if (!await(arrived, 1ull << peer, task.status, task.timeout_ms))
            absent = 1ull << peer;
        else if ((u32)seen != signature)
            different = 1ull << peer;
    }
    return !__syncthreads_or(absent || different) ||
           (nobody(absent, task.status, OP_COLLECTIVE, 0, task.timeout_ms) &&
            nobody(different, task.status, OP_MISMATCH, 0, 0));
}

// Blocks wait only for the peers, never for each other, so they need not all be resident at once. The last
// learns whether all of them `passed`.
__device__ bool last_to_finish(SyncWords *own, bool &passed) {
    constexpr u32 FAILED = 1 << 16;
    __shared__ u32 count;
    __syncthreads();
    if (gridDim.x == 1)
        return true;
    if (threadIdx.x == 0) {
        u32 before;
        asm volatile("atom.acq_rel.gpu.add.u32 %0, [%1], %2;"
                     : "=r"(before)
                     : "l"(&own->finished_blocks), "r"(passed ? 1 : 1 + FAILED)
                     : "memory");
        if (before % FAILED == gridDim.x - 1)
            own->finished_blocks = 0;
        count = before;
    }
    __syncthreads();
    passed &= count < FAILED;
    return count % FAILED == gridDim.x - 1;
}

// Bytes of 0xff are a NaN in every floating-point type that has one.
__device__ void spoil(char *start, u64 bytes) {
    const u64 head = min(bytes, -(u64)start % 16), vectors = (bytes - head) / 16;
    for (u64 i = threadIdx.x; i < vectors; i += blockDim.x)
        ((uint4 *)(start + head))[i] = {~0u, ~0u, ~0u, ~0u};
    for (u64 i = threadIdx.x; i < bytes - 16 * vectors; i += blockDim.x)
        start[i < head ? i : i + 16 * vectors] = (char)0xff;
}

// One block does this, when no other is writing.
__device__ void fail(const Task &task, SyncWords *own, u32 number) {
    arrive(task, 0, RETRACTED(number), false);
    arrive(task, 1, RETRACTED(number), false);
    __threadfence_system();
    __syncthreads();
    spoil(task.result, task.result_bytes);
    for (u32 i = 0; task.flags & SPOILS_TARGETS && i < task.target_count; i++)
        spoil(task.each[i].target, task.each[i].bytes);
    const u64 itemsize = task.dtype == DTYPE_DOUBLE ? 8 : task.dtype == DTYPE_FLOAT ? 4 : 2;
    for (u64 row = 0; task.dtype <= DTYPE_DOUBLE && task.out && row < task.rows; row++)
        spoil(task.out + row * task.target_pitch, task.columns * itemsize);
    if (threadIdx.x == 0) {
        own->failed = 1;
        give_up(task.status);
    }
}

template <class Work> __device__ void run_task(const Task &task, Work work) {
    SyncWords *own = task.each[task.rank].words;
    u32 number = own->barriers;
    bool passed = !own->failed;
    if (task.flags & ARRIVE_EARLY) {
        if (passed)
            arrive(task, number + 1, (u64)(number + 1) << 32 | task.signature, false);
        return;
    }
    if (task.flags & CHECK_ONLY)
        passed = !__syncthreads_or(!passed || task.status->stop);
    if (passed && task.flags & BARRIER_BEFORE) {
        number++;
        if (blockIdx.x == 0)
            arrive(task, number, (u64)number << 32 | task.signature, false);
        passed = all_arrive(task, number, task.signature);
    }
    if (passed && task.source_count && (task.out || task.target_count))
        work();
    if ((passed && !(task.flags & (BARRIER_BEFORE | BARRIER_AFTER))) || !last_to_finish(own, passed))
        return;
    if (passed && task.flags & BARRIER_AFTER) {
        number++;
        arrive(task, number, (u64)number << 32, true);
        passed = all_arrive(task, number, 0);
        fence_aliases();
    }
    if (!passed)
        fail(task, own, number);
    else if (threadIdx.x == 0)
        own->barriers = number;
}
