// Signals that carry a value, and copies whose sizes only the GPU knows.
#include "wait.cuh"

struct Value {
    Status *status;
    u64 *word;
    u64 value, senders, timeout_ms, or_more;
};

extern "C" __global__ void store_value(const Value signal) {
    store_release(signal.word, signal.value);
}

extern "C" __global__ void await_value(const Value signal) {
    auto sent = [&] {
        const u64 seen = load_acquire(signal.word);
        return signal.or_more ? seen >= signal.value : seen == signal.value;
    };
    if (!await(sent, signal.senders, signal.status, signal.timeout_ms))
        report(signal.status, OP_VALUE, 0, signal.senders, signal.timeout_ms);
}

struct Span {
    u64 from, to, bytes;
};

struct Spans {
    Status *status;
    const bool *valid;
    const Span *spans;
    u64 count;
};

template <class Unit> __device__ void copy(const Span &span, u64 thread, u64 threads) {
    for (u64 i = thread; i < span.bytes / sizeof(Unit); i += threads)
        ((Unit *)span.to)[i] = ((const Unit *)span.from)[i];
}

extern "C" __global__ void copy_spans(const Spans job) {
    const u64 threads = (u64)gridDim.x * blockDim.x, thread = (u64)blockIdx.x * blockDim.x + threadIdx.x;
    if (!*job.valid) {
        if (thread == 0)
            report(job.status, OP_SPLITS, 0, 0, 0);
        return;
    }
    for (u64 index = 0; index < job.count; index++) {
        const Span span = job.spans[index];
        // Each span starts on another block, so that short ones do not all fall to the first.
        const u64 turn = (thread + index * blockDim.x) % threads, bits = span.from | span.to | span.bytes;
        if (bits % 16 == 0)
            copy<uint4>(span, turn, threads);
        else if (bits % 4 == 0)
            copy<u32>(span, turn, threads);
        else
            copy<char>(span, turn, threads);
    }
}
