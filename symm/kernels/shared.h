/* Everything that the kernels, the C extension and Python must lay out or number alike.
 *
 * It is both C and CUDA, and includes nothing, since NVRTC has no system headers. Python gets the constants
 * from the extension (native/module.c), and has it pack the structs (native/parameters.c). */
#pragma once

typedef unsigned int u32;
typedef unsigned long long u64;

#ifdef __CUDACC__
#define ATOMIC /* kernels use PTX's own loads and stores on these */
#define POLLED volatile
#else
#define ATOMIC _Atomic
#define POLLED _Atomic
#endif

enum { MAX_RANKS = 64, TASK_THREADS = 512 };

/* What a rank was doing when it failed. The first three also tell a signal kernel what to do. */
enum {
    OP_BARRIER,
    OP_PUT,
    OP_WAIT,
    OP_COLLECTIVE,
    OP_VALUE,
    OP_MISMATCH,
    OP_SPLITS,
    OP_NO_CHANNEL,
    OP_NO_RANK
};

enum { REDUCE_SUM, REDUCE_AVG, REDUCE_MIN, REDUCE_MAX };

/* Macros, because the preprocessor chooses a kernel's element type. */
#define DTYPE_HALF 0
#define DTYPE_BFLOAT 1
#define DTYPE_FLOAT 2
#define DTYPE_DOUBLE 3
#define DTYPE_INT32 4
#define DTYPE_INT64 5
#define DTYPE_BYTES 6 /* copied from the one source, and not combined */

/* Pinned host memory through which a group's waiting kernels and its watchdog talk. */
typedef struct {
    POLLED u32 stop;    /* host to kernel: the group is broken */
    POLLED u32 failed;  /* kernel to host: the fields from `op` on are filled in */
    POLLED u32 gave_up; /* kernel to host: work of this rank's has failed, and the program must hear of it */
    POLLED u32 told;    /* host to kernel: it will, so the stream may go on */
    POLLED u64 dead;    /* host to kernel */
    POLLED u32 op, channel;
    POLLED u64 missing, timeout_ms;
    u32 *POLLED alarm; /* host to kernel: a word on the GPU to set when giving up, or null. See signals.cu */
} Status;

/* The top bits of a doorbell. See native/watchdog.c. */
#define WAITING 0x80000000u
#define ARRIVED 0x40000000u

/* Each rank's words for the barriers inside one group's collectives. */
typedef struct {
    ATOMIC u64 arrivals[2][MAX_RANKS]; /* by the barrier's parity: its number, then the call's signature */
    u32 started_blocks, barriers;      /* low_latency.cu adds to these two as one 64-bit word */
    u32 finished_blocks;
    u32 failed;    /* a barrier did, so every later task fails too */
    u32 spare[28]; /* fills the cache line */
} SyncWords;

enum {
    BARRIER_BEFORE = 1,
    BARRIER_AFTER = 2,
    ALIGNED = 4,         /* every address and pitch is a multiple of 16 */
    CHECK_ONLY = 8,      /* fail if the group is broken; it follows a barrier that was no kernel */
    ARRIVE_EARLY = 16,   /* at the next barrier, without waiting for it */
    SPOILS_TARGETS = 32, /* a failure fills `bytes` of each target with NaN */
};

/* Takes the place of an arrival at a barrier that failed, so that a late peer fails there too. */
#define RETRACTED(number) ((u64)((number) ^ 0x80000000u) << 32)

/* A kernel is compiled for at most BUCKET ranks, since a small parameter launches sooner. */
#ifndef BUCKET
#define BUCKET MAX_RANKS
#endif

/* One piece of a collective: a barrier, then sources are combined into targets, then a barrier. */
typedef struct {
    char *out; /* if set, the only target. It comes first, so that each run can put its own in front */
    Status *status;
    u64 timeout_ms, rows, columns, source_pitch, target_pitch;
    char *multicast_source, *multicast_target;
    char *result; /* this rank's, if it is more than `out`: what a kernel that fails fills with NaN */
    u64 result_bytes;
    u32 signature, flags, dtype, op, rank, world, source_count, target_count;
    struct {
        SyncWords *words;
        const char *source;
        char *target;
        u64 bytes;  /* for copies.cu, in place of `columns` */
    } each[BUCKET]; /* last, so that a smaller bucket's task is a prefix of a larger one's */
} Task;

/* On a GPU, a rank's sync words are followed by two inboxes for each rank. A message takes twice its size. */
enum { LOW_LATENCY_RANKS = 8, INBOXES_SIZE = 896 << 10, CHECKING_THREADS = 32 };
#define LOW_LATENCY_ROOM(ranks) (INBOXES_SIZE / (4 * (ranks)) / 128 * 128)

/* What a rank can ask of all ranks in a small collective: to end with a barrier, and to send again. */
enum { CLOSES = 1, RESENT = 2 };

/* A whole small collective. See low_latency.cu. */
typedef struct {
    const char *input;
    char *output;
    char *copy; /* if set, it gets the input too */
    SyncWords *own;
    const u32 *exposed; /* if set, it says whether this rank's program can reach the peers' inputs by now */
    u32 bytes;          /* of each message */
    u32 aligned_bytes;  /* how many of those can be moved 8 at a time */
    u32 signature;      /* with the bits CLOSES and RESENT set */
    unsigned char op, rank, root;
    unsigned char spoils; /* whether a failure fills the output with NaN */
    unsigned char asks;
    Status *status;
    u64 timeout_ms;
    SyncWords *words[BUCKET];
} Messages;

typedef struct {
    Status *status;
    u64 timeout_ms;
    u32 op, channel, peer, rank, world;
    u32 wary;           /* a wait of this group can fail without setting the alarm */
    u32 *words[BUCKET]; /* each rank's pad, or its barrier bits; for a doorbell barrier, the row */
} Signal;

typedef struct {
    u32 *word;
    u32 value;
} Store;

/* A 64-bit signal, to store or to wait for. */
typedef struct {
    Status *status;
    u64 *word;
    u64 value, senders, timeout_ms, or_more;
} Value;
