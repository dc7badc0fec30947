// One collective step in one launch: meet the peers, combine the sources into the targets, meet again.
// native/job.c is the host twin and describes the meetings.
//
// Compiled for one DTYPE and for BUCKET, the most ranks that the parameter has room for. With MULTICAST it
// loads or stores through the job's multicast addresses wherever it moves 16 bytes at a time. With
// STREAMING it tells the cache that it will not touch those bytes again.
#include "wait.cuh"

#include "numbers.cuh"

enum { MEET_BEFORE = 1, MEET_AFTER = 2, ALIGNED = 4, WRITES_TO_PEERS = 8, ARRIVE_EARLY = 16 };
constexpr int MOST_THREADS = 512;

struct Lane {
    u64 arrivals[2][MAX_RANKS];
    u32 meetings, finished_blocks;
    u32 failed; // a meeting did, so the launch that was to follow it must write nothing
};

struct Job {
    char *out;
    Status *status;
    u64 timeout_ms, rows, columns, source_pitch, target_pitch;
    char *multicast_source, *multicast_target;
    u32 signature, flags, dtype, op, rank, world, source_count, target_count;
    Lane *lanes[BUCKET];
    const char *sources[BUCKET];
    char *targets[BUCKET];
};

template <int N> struct alignas(N * sizeof(Stored)) Item {
    Stored values[N];
};

// Earlier kernels' writes are already visible, so only this kernel's writes to peers need a release.
__device__ void arrive(const Job &job, u32 number, u32 signature, bool release) {
    if (threadIdx.x >= job.world)
        return;
    u64 *word = &job.lanes[threadIdx.x]->arrivals[number & 1][job.rank];
    const u64 value = (u64)number << 32 | signature;
    if (release)
        store_release(word, value);
    else
        asm volatile("st.relaxed.sys.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
}

__device__ bool all_arrive(const Job &job, u32 number, u32 signature) {
    const u32 peer = threadIdx.x;
    u64 absent = 0, different = 0;
    if (peer < job.world && peer != job.rank) {
        const u64 *word = &job.lanes[job.rank]->arrivals[number & 1][peer];
        u64 seen;
        auto arrived = [&] { return (seen = load_acquire(word)) >> 32 == number; };
        if (!await(arrived, 1ull << peer, job.status, job.timeout_ms))
            absent = 1ull << peer;
        else if ((u32)seen != signature)
            different = 1ull << peer;
    }
    return !__syncthreads_or(absent || different) ||
           (nobody(absent, job.status, OP_COLLECTIVE, 0, job.timeout_ms) &&
            nobody(different, job.status, OP_MISMATCH, 0, 0));
}

#ifdef MULTICAST
__device__ uint4 multicast_sum(const char *address) {
    uint4 sum = {};
#ifdef MULTICAST_SUM
    asm volatile("multimem.ld_reduce.relaxed.sys.global.add" MULTICAST_SUM " {%0, %1, %2, %3}, [%4];"
                 : "=r"(sum.x), "=r"(sum.y), "=r"(sum.z), "=r"(sum.w)
                 : "l"(address)
                 : "memory");
#endif
    return sum;
}

__device__ void multicast_store(char *address, uint4 bits) {
    asm volatile("multimem.st.relaxed.sys.global.v4.f32 [%0], {%1, %2, %3, %4};"
                 :
                 : "l"(address), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w)
                 : "memory");
}
#endif

// A choice at run time would cost more registers than the 16-bit types have to spare.
template <int N> __device__ Item<N> load(const char *address) {
#ifdef STREAMING
    if constexpr (sizeof(Item<N>) == 16) {
        Item<N> item;
        (uint4 &)item = __ldcs((const uint4 *)address);
        return item;
    }
#endif
    return *(const Item<N> *)address;
}

template <int N> __device__ void store(char *address, const Item<N> &item) {
#ifdef STREAMING
    if constexpr (sizeof(Item<N>) == 16)
        return __stcs((uint4 *)address, (const uint4 &)item);
#endif
    *(Item<N> *)address = item;
}

// Loads are issued in groups, before any is used, so that each thread has several in flight.
template <int N, int ITEMS>
__device__ void combine_items(const Job &job, const u64 (&from)[ITEMS], Item<N> (&results)[ITEMS]) {
#ifdef MULTICAST
    if constexpr (sizeof(Item<N>) == 16) {
        if (job.multicast_source) {
            for (int item = 0; item < ITEMS; item++)
                (uint4 &)results[item] = multicast_sum(job.multicast_source + from[item]);
            return;
        }
    }
#endif
    if constexpr (sizeof(Stored) == 1) {
        for (int item = 0; item < ITEMS; item++)
            results[item] = *(const Item<N> *)(job.sources[0] + from[item]);
    } else {
        constexpr int GROUP = BUCKET < 4 ? BUCKET : 4;
        Wide totals[ITEMS][N];
#pragma unroll 1
        for (u32 first = 0; first < BUCKET && (first == 0 || first < job.source_count); first += GROUP) {
            Item<N> loaded[ITEMS][GROUP];
#pragma unroll
            for (int at = 0; at < ITEMS * GROUP; at++)
                if (first + at % GROUP < job.source_count)
                    loaded[at / GROUP][at % GROUP] =
                        load<N>(job.sources[first + at % GROUP] + from[at / GROUP]);
#pragma unroll
            for (int at = 0; at < ITEMS * GROUP; at++)
                if (first + at % GROUP < job.source_count)
                    accumulate(totals[at / GROUP], loaded[at / GROUP][at % GROUP].values, job.op,
                               first + at % GROUP == 0);
        }
#pragma unroll
        for (int item = 0; item < ITEMS; item++)
            finish(results[item].values, totals[item], job.op, job.source_count);
    }
}

template <int N> __device__ void store_item(const Job &job, u64 to, const Item<N> &result) {
    if (job.out) {
        *(Item<N> *)(job.out + to) = result;
        return;
    }
#ifdef MULTICAST
    if constexpr (sizeof(Item<N>) == 16)
        if (job.multicast_target)
            return multicast_store(job.multicast_target + to, (const uint4 &)result);
#endif
    for (u32 target = 0; target < job.target_count; target++)
        store(job.targets[target] + to, result);
}

// Covers `per_row` items of N elements in each row, from `start` bytes in.
template <int N, int ITEMS> __device__ void work(const Job &job, u64 start, u64 per_row) {
    const u64 total = job.rows * per_row, stride = (u64)gridDim.x * blockDim.x;
    for (u64 first = (u64)blockIdx.x * blockDim.x + threadIdx.x; first < total; first += ITEMS * stride) {
        u64 from[ITEMS], to[ITEMS];
#pragma unroll
        for (int item = 0; item < ITEMS; item++) {
            const u64 index = first + item * stride < total ? first + item * stride : first;
            const u64 row = job.rows == 1 ? 0 : index / per_row;
            const u64 offset = start + (index - row * per_row) * sizeof(Item<N>);
            from[item] = row * job.source_pitch + offset;
            to[item] = row * job.target_pitch + offset;
        }
        Item<N> results[ITEMS];
        combine_items(job, from, results);
#pragma unroll
        for (int item = 0; item < ITEMS; item++)
            if (first + item * stride < total)
                store_item(job, to[item], results[item]);
    }
}

// Blocks wait only for the peers, never for each other, so they need not all be resident at once.
__device__ bool last_to_finish(Lane *own) {
    __syncthreads();
    if (gridDim.x == 1)
        return true;
    u32 before = 0;
    if (threadIdx.x == 0)
        asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;"
                     : "=r"(before)
                     : "l"(&own->finished_blocks), "r"(gridDim.x - 1)
                     : "memory");
    return __syncthreads_or(before == gridDim.x - 1);
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, 2) collective(const __grid_constant__ Job job) {
    Lane *own = job.lanes[job.rank];
    u32 number = own->meetings;
    if (job.flags & ARRIVE_EARLY)
        return arrive(job, number + 1, job.signature, false);
    bool met = true;
    if (!(job.flags & MEET_BEFORE)) {
        met = !own->failed;
    } else {
        number++;
        if (blockIdx.x == 0)
            arrive(job, number, job.signature, false);
        met = all_arrive(job, number, job.signature);
        if (!met)
            own->failed = 1;
    }
    if (met && job.source_count && (job.out || job.target_count)) {
        constexpr int WIDTH = 16 / sizeof(Stored);
        const u64 vectors = job.flags & ALIGNED && (u64)job.out % 16 == 0 ? job.columns / WIDTH : 0;
        work<WIDTH, BUCKET <= 2 ? 2 : 1>(job, 0, vectors);
        work<1, 1>(job, 16 * vectors, job.columns - WIDTH * vectors);
    }
    if (!(job.flags & (MEET_BEFORE | MEET_AFTER)) || !last_to_finish(own))
        return;
    if (met && job.flags & MEET_AFTER) {
        arrive(job, ++number, 0, job.flags & WRITES_TO_PEERS);
        all_arrive(job, number, 0);
    }
    if (threadIdx.x == 0)
        own->meetings = number;
}
