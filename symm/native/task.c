/* Tasks on memory that the CPU can address. kernels/task.cuh runs them on a GPU. */
#include "mailbox.h"
#include "reduce.h"

static void combine_sources(const Task *task) {
    Row row;
    row.source_count = task->source_count;
    row.target_count = task->out ? 1 : task->target_count;
    row.op = task->op;
    row.stream = false;
    for (uint64_t index = 0; row.source_count && row.target_count && index < task->rows; index++) {
        for (unsigned i = 0; i < row.source_count; i++)
            row.sources[i] = task->each[i].source + index * task->source_pitch;
        for (unsigned i = 0; i < row.target_count; i++)
            row.targets[i] = (task->out ? task->out : task->each[i].target) + index * task->target_pitch;
        reduce_row(&row, task->dtype, task->columns);
    }
}

/* Each source to the target beside it. */
static void copy_sources(const Task *task) {
    for (unsigned i = 0; i < task->source_count; i++)
        for (uint64_t index = 0; index < task->rows; index++)
            memcpy(task->each[i].target + index * task->target_pitch,
                   task->each[i].source + index * task->source_pitch, task->each[i].bytes);
}

PyObject *run_task(Control *self, const void *parameter, const char *call) {
    const Task *task = parameter;
    const bool opens = task->flags & BARRIER_BEFORE;
    Visit visit = {self, opens ? call : NULL, opens ? task->signature : 0, task->timeout_ms, NULL, MEETING,
                   false};
    const bool copies = task->each[0].bytes;
    expect_work(&visit,
                task->rows * task->columns * (copies ? task->source_count : element_size(task->dtype)));
    if (!opens || meet(&visit)) {
        (copies ? copy_sources : combine_sources)(task);
        if (task->flags & BARRIER_AFTER)
            meet(&visit);
    }
    return end_visit(&visit);
}

static uint64_t unsent(Control *Py_UNUSED(self), void *state) {
    const Value *expected = state;
    uint64_t seen = atomic_load((_Atomic u64 *)expected->word);
    return seen == expected->value || (expected->or_more && seen > expected->value) ? 0 : expected->senders;
}

PyObject *await_value(Control *self, const void *parameter, const char *Py_UNUSED(call)) {
    const Value *expected = parameter;
    return await_or_report(self, unsent, (void *)expected, OP_VALUE, 0, expected->timeout_ms);
}

PyObject *store_value(Control *self, const void *parameter, const char *Py_UNUSED(call)) {
    const Value *value = parameter;
    atomic_store((_Atomic u64 *)value->word, value->value);
    ring(self, self->peers);
    Py_RETURN_TRUE;
}
