// A small collective in one trip: each rank pushes its messages into the ranks' inboxes, and polls its own.
//
// Compiled under one NAME, for one DTYPE and for exactly BUCKET ranks. DTYPE_BYTES puts the messages one
// after another in the output, and any other type combines them in rank order. With AVERAGE it divides. With
// SCATTER the input has a message for each rank, and with ROOTED only the root sends. A warp runs this once,
// with nothing to hide its latency, so whatever can be is settled at compile time, and a rank is its own
// peer.
//
// Each 64-bit word of an inbox holds 4 bytes of a message and the call's signature, or is 0. No wider access
// is atomic, so a word vouches for itself alone, and needs no fence. A thread moves 8 bytes, as a line of 2
// words.
//
// The collective also counts as one of the barriers of task.cuh, for which each block's first warp waits.
// That is how ranks in different calls find out, whatever their kernels. It also guards the inboxes, of which
// each sender has two, used in turn by the barrier's number n. The receiver zeroes what it has read, so no
// old word can pass for new, however the number wraps. The sender writes there again at n + 2, having seen
// the receiver arrive at n + 1, which it does in a later kernel than the one that zeroed.
//
// A rank sends its input before it knows that the peers have come. That is too soon if a peer's program can
// reach that input, and may have written it first. Such a peer says so as it arrives. Every rank then reads
// and sends again, over its first lines and with RESENT flipped in the signature.
#include "task.cuh"

#include "hurried.cuh"
#include "numbers.cuh"

#ifdef SCATTER
constexpr u32 INPUTS = BUCKET;
#else
constexpr u32 INPUTS = 1;
#endif
#ifdef ROOTED
constexpr u32 SENDERS = 1;
#else
constexpr u32 SENDERS = BUCKET;
#endif
constexpr u32 OUTPUTS = DTYPE == DTYPE_BYTES ? SENDERS : 1, WIDTH = 8 / sizeof(Stored);
constexpr u32 INBOX = 2 * LOW_LATENCY_ROOM(BUCKET);

struct Line {
    u64 low, high;

    __device__ u32 differs_from(u32 signature) const {
        return ((u32)(low >> 32) ^ signature) | ((u32)(high >> 32) ^ signature);
    }
    __device__ u64 payload() const {
        return (u32)low | high << 32;
    }
};

__device__ inline Line load_line(const char *place) {
    Line line;
    asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(line.low), "=l"(line.high)
                 : "l"(place)
                 : "memory");
    return line;
}

__device__ inline void store_line(char *place, u64 payload, u32 signature) {
    const u64 flag = (u64)signature << 32;
    asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};"
                 :
                 : "l"(place), "l"(flag | (u32)payload), "l"(flag | payload >> 32)
                 : "memory");
}

// The first sender's line for the 8 bytes at `at`. The other senders' follow, INBOX bytes apart.
__device__ inline char *first_line(SyncWords *words, u32 number, u32 at) {
    return (char *)(words + 1) + (number % 2 * BUCKET * INBOX + 2 * at);
}

template <bool HURRIED, class T> __device__ inline T load_input(const char *address) {
    if constexpr (HURRIED)
        return load_in_a_hurry<T>(address);
    else
        return *(const T *)address;
}

// These two are for a message's last bytes, and for addresses that are no multiple of 8.
template <bool HURRIED> __device__ __noinline__ u64 load_bytes(const char *start, u32 bytes) {
    u64 payload = 0;
#pragma unroll
    for (u32 i = 0; i < 8; i++)
        if (i < bytes)
            payload |= (u64)load_input<HURRIED, unsigned char>(start + i) << 8 * i;
    return payload;
}

__device__ __noinline__ void store_bytes(char *start, u32 bytes, u64 payload) {
#pragma unroll 1
    for (u32 i = 0; i < min(bytes, 8); i++)
        start[i] = payload >> 8 * i;
}

template <bool HURRIED> __device__ inline void read(const Messages &call, u32 at, u64 (&payloads)[INPUTS]) {
    if (__builtin_expect(at < call.aligned_bytes, 1)) {
#pragma unroll
        for (u32 i = 0; i < INPUTS; i++)
            payloads[i] = load_input<HURRIED, u64>(call.input + (i * call.bytes + at));
    } else {
#pragma unroll
        for (u32 i = 0; i < INPUTS; i++)
            payloads[i] = load_bytes<HURRIED>(call.input + (i * call.bytes + at), call.bytes - at);
    }
}

template <u32 N>
__device__ inline void write(const Messages &call, char *to, u32 at, const u64 (&payloads)[N]) {
    if (__builtin_expect(at < call.aligned_bytes, 1)) {
#pragma unroll
        for (u32 i = 0; i < N; i++)
            *(u64 *)(to + (i * call.bytes + at)) = payloads[i];
    } else {
#pragma unroll
        for (u32 i = 0; i < N; i++)
            store_bytes(to + (i * call.bytes + at), call.bytes - at, payloads[i]);
    }
}

__device__ inline void send(const Messages &call, u32 number, u32 signature, u32 at,
                            const u64 (&payloads)[INPUTS]) {
    const u32 inbox = SENDERS == 1 ? 0 : call.rank * INBOX;
#pragma unroll
    for (u32 peer = 0; peer < BUCKET; peer++)
        store_line(first_line(call.words[peer], number, at) + inbox, payloads[peer % INPUTS], signature);
    if (INPUTS == 1 && call.copy)
        write(call, call.copy, at, payloads);
}

// A thread sends everything before it waits, and before it writes over an input that it has read.
template <bool HURRIED>
__device__ inline void send_all(const Messages &call, u32 number, u32 signature, bool release, u32 at,
                                u32 stride, u64 (&payloads)[INPUTS]) {
#pragma unroll 1
    for (;;) {
        if (release) // of the read, to a peer that will write there next
            asm volatile("fence.acq_rel.sys;" : : : "memory");
        send(call, number, signature, at, payloads);
        if ((at += stride) >= call.bytes)
            break;
        read<HURRIED>(call, at, payloads);
    }
}

__device__ inline u64 combine(const Line (&lines)[SENDERS], const char *first, u32 op) {
    Wide totals[WIDTH];
    Stored values[WIDTH];
    auto total = [&](u32 op) {
#pragma unroll
        for (u32 sender = 0; sender < SENDERS; sender++) {
            const u64 payload = lines[sender].payload();
            memcpy(values, &payload, 8);
            accumulate(totals, values, op, sender == 0);
        }
    };
    op <= REDUCE_AVG ? total(REDUCE_SUM) : total(op);
#pragma unroll
    for (u32 i = 0; i < WIDTH; i++) {
        auto reread = [first, i](u32 sender) {
            const u64 bits = load_line(first + sender * INBOX).payload() >> 8 * sizeof(Stored) * i;
            Stored value;
            memcpy(&value, &bits, sizeof value);
            return value;
        };
        values[i] = narrow(finish(totals[i], SENDERS, reread));
    }
    u64 result;
    memcpy(&result, values, 8);
    return result;
}

// Waits for each sender's line with that signature, whatever its `ignored` bits. Returns the ranks on which
// it gave up.
__device__ inline u32 receive(const Messages &call, const char *first, u32 signature, u32 ignored,
                              Line (&lines)[SENDERS]) {
    auto missing = [&] {
        u32 differences = 0, ranks = 0;
#pragma unroll
        for (u32 sender = 0; sender < SENDERS; sender++)
            lines[sender] = load_line(first + sender * INBOX);
#pragma unroll
        for (u32 sender = 0; sender < SENDERS; sender++)
            differences |= lines[sender].differs_from(signature);
        if (!(differences & ~ignored))
            return 0u;
#pragma unroll
        for (u32 sender = 0; sender < SENDERS; sender++)
            ranks |= lines[sender].differs_from(signature) & ~ignored ? 1 << sender : 0;
        return SENDERS == 1 ? 1 << call.root : ranks;
    };
    return await_ranks(missing, call.status, call.timeout_ms);
}

// Makes the output's 8 bytes at `at`.
__device__ inline void deliver(const Messages &call, char *first, u32 at, const Line (&lines)[SENDERS]) {
    u64 results[OUTPUTS];
#pragma unroll
    for (u32 i = 0; i < OUTPUTS; i++)
        results[i] = DTYPE == DTYPE_BYTES ? lines[i].payload() : combine(lines, first, call.op);
    if (SENDERS == BUCKET || call.rank != call.root)
        write(call, call.output, at, results);
#pragma unroll
    for (u32 sender = 0; sender < SENDERS; sender++)
        store_line(first + sender * INBOX, 0, 0);
}

// The barrier's number. The blocks' shares add up to one more barrier only when all of them have asked, so
// none has to wait for the others in order to count it.
__device__ inline u32 take_number(SyncWords *own) {
    const u64 share = blockIdx.x ? 1 : (1ull << 32) - (gridDim.x - 1);
    u64 before;
    // threadIdx.y is 0. It keeps ptxas from adding up the shares of a warp in which only one thread asks.
    asm volatile("atom.relaxed.gpu.global.add.u64 %0, [%1], %2;"
                 : "=l"(before)
                 : "l"((u64 *)&own->started_blocks + threadIdx.y), "l"(share)
                 : "memory");
    return (before >> 32) + 1;
}

// By one warp. What it reports also ends the other warps' waits, for messages that will never come. A rank
// arrives with its `asks` flipped in the signature, and they become those of all ranks. Its own count as
// block 0 has them, since the program may take a view of a peer while the kernel starts.
__device__ inline bool all_in_this_call(const Messages &call, u32 number, u32 &asks) {
    const u32 peer = threadIdx.x;
    const u64 plain = (u64)number << 32 | call.signature;
    const u64 *word = &call.own->arrivals[number & 1][peer];
    u64 seen = plain;
    bool absent = false;
    if (peer < BUCKET) {
        if (blockIdx.x == 0)
            store_relaxed(&call.words[peer]->arrivals[number & 1][call.rank], plain ^ asks);
        auto arrived = [&] { return (seen = load_relaxed(word)) >> 32 == number; };
        absent = !await(arrived, 1ull << peer, call.status, call.timeout_ms);
    }
    const bool different = (seen ^ plain) > (CLOSES | RESENT);
    asks = CLOSES * __any_sync(~0u, !(seen & CLOSES)) | RESENT * __any_sync(~0u, !(seen & RESENT));
    if (asks & RESENT && peer < BUCKET)
        load_acquire(word); // of what the peer has written to our input
    const u32 blamed = __ballot_sync(~0u, different), absentees = __ballot_sync(~0u, absent);
    if (blamed && peer == 0)
        report(call.status, absentees ? OP_COLLECTIVE : OP_MISMATCH, 0, absentees ? absentees : blamed,
               call.timeout_ms);
    return !blamed;
}

// Each block spoils its own part of the output, so none disturbs another. Bytes of 0xff are a NaN.
__device__ __noinline__ void fail(const Messages &call, u32 number, u32 missing, u32 first, u32 stride) {
    nobody(missing, call.status, OP_COLLECTIVE, 0, call.timeout_ms);
    if (threadIdx.x < 2 * BUCKET)
        store_relaxed(&call.words[threadIdx.x / 2]->arrivals[threadIdx.x % 2][call.rank], RETRACTED(number));
    __threadfence_system(); // The peers see that before this rank's stream goes on.
    __syncthreads();
#pragma unroll 1
    for (u32 at = first; call.spoils && at < call.bytes; at += stride)
#pragma unroll 1
        for (u32 i = 0; i < OUTPUTS; i++)
            store_bytes(call.output + (i * call.bytes + at), call.bytes - at, ~0ull);
    if (threadIdx.x == 0) {
        store_relaxed(&call.own->failed, 1);
        give_up(call.status);
    }
}

// For an output that a peer may read as soon as its own call has ended.
__device__ __noinline__ void closing_barrier(const Messages &call, u32 number) {
    if (bool passed = true; !last_to_finish(call.own, passed))
        return;
    const u32 peer = threadIdx.x;
    u32 absent = 0;
    if (peer < BUCKET && peer != call.rank) {
        store_release(&call.words[peer]->arrivals[number & 1][call.rank], (u64)number << 32);
        auto arrived = [&] { return load_acquire(&call.own->arrivals[number & 1][peer]) >> 32 == number; };
        absent = await(arrived, 1ull << peer, call.status, call.timeout_ms) ? 0 : 1 << peer;
    }
    if (__syncthreads_or(absent))
        fail(call, number, absent, 8 * threadIdx.x, 8 * blockDim.x);
    else if (threadIdx.x == 0)
        call.own->barriers = number;
}

extern "C" __global__ void __launch_bounds__(CHECKING_THREADS + TASK_THREADS)
    NAME(const __grid_constant__ Messages call) {
    __shared__ u32 shared_number, failed_before, own_asks, all_asks;
    const bool checks = threadIdx.x < CHECKING_THREADS, sends = SENDERS == BUCKET || call.rank == call.root;
    const u32 movers = blockDim.x - CHECKING_THREADS, stride = 8 * movers * gridDim.x;
    const u32 first = checks ? call.bytes : 8 * (blockIdx.x * movers + threadIdx.x - CHECKING_THREADS);
    const bool moves = first < call.bytes, hurries = moves && !(call.asks & RESENT);

    // The input is on its way while the number is.
    u64 payloads[INPUTS];
    if (threadIdx.x == 0) {
        const u32 failed = load_relaxed(&call.own->failed);
        const u32 exposed = call.exposed ? load_relaxed(call.exposed) : 0;
        shared_number = take_number(call.own);
        failed_before = failed;
        own_asks = call.asks | (exposed ? RESENT : 0);
    } else if (sends && hurries) {
        read<true>(call, first, payloads);
    }
    __syncthreads();

    const u32 number = shared_number;
    bool passed = !failed_before;
    u32 missing = 0;
    Line lines[SENDERS];
    if (passed && checks) {
        u32 asks = own_asks;
        passed = all_in_this_call(call, number, asks);
        if (threadIdx.x == 0)
            all_asks = asks;
    } else if (passed && hurries) {
        if (sends)
            send_all<true>(call, number, call.signature, false, first, stride, payloads);
        missing = receive(call, first_line(call.own, number, first), call.signature, RESENT, lines);
    }
    passed = !__syncthreads_or(!passed || missing);

    const u32 asks = passed ? all_asks : 0, signature = call.signature ^ (asks & RESENT);
    if (asks & RESENT && sends && moves) {
        read<false>(call, first, payloads);
        send_all<false>(call, number, signature, !(asks & CLOSES), first, stride, payloads);
    }
#pragma unroll 1
    for (u32 at = first; passed && at < call.bytes; at += stride) {
        char *line = first_line(call.own, number, at);
        if ((at != first || asks & RESENT) && (missing = receive(call, line, signature, 0, lines)))
            break;
        deliver(call, line, at, lines);
    }
    if (__syncthreads_or(!passed || missing))
        fail(call, number, missing, first, stride);
    else if (asks & CLOSES)
        closing_barrier(call, number + 1);
}
