/* Packs the structs of kernels/shared.h, so that Python knows none of their layouts. */
#include "native.h"

#include "../kernels/ragged.h"

#include <stddef.h>

static PyObject *as_bytes(const void *start, size_t size) {
    return PyBytes_FromStringAndSize(start, size);
}

/* Stores a tuple's addresses `stride` bytes apart, and adds their bits to `bits`. */
static bool scatter(PyObject *addresses, size_t room, void *first, size_t stride, u32 *count, u64 *bits) {
    *count = PyTuple_Size(addresses);
    if (*count > room)
        PyErr_Format(PyExc_ValueError, "%u addresses do not fit in a task for %zu ranks", *count, room);
    for (u32 i = 0; i < *count && !PyErr_Occurred(); i++) {
        u64 address = PyLong_AsUnsignedLongLong(PyTuple_GetItem(addresses, i));
        memcpy((char *)first + i * stride, &address, sizeof address);
        *bits |= address;
    }
    return !PyErr_Occurred();
}

/* All but `out`. */
static PyObject *pack_task(PyObject *Py_UNUSED(module), PyObject *args) {
    Task task = {0};
    unsigned bucket;
    PyObject *words, *sources, *targets, *sizes;
    if (!PyArg_ParseTuple(args, "IKKIO!IIIIO!O!O!KKKKKKKK", &bucket, &task.status, &task.timeout_ms,
                          &task.rank, &PyTuple_Type, &words, &task.signature, &task.flags, &task.dtype,
                          &task.op, &PyTuple_Type, &sources, &PyTuple_Type, &targets, &PyTuple_Type, &sizes,
                          &task.rows, &task.columns, &task.source_pitch, &task.target_pitch,
                          &task.multicast_source, &task.multicast_target, &task.result, &task.result_bytes))
        return NULL;
    size_t room = Py_MIN(bucket, MAX_RANKS), stride = sizeof task.each[0];
    u64 bits = task.source_pitch | task.target_pitch | (uintptr_t)task.multicast_source |
               (uintptr_t)task.multicast_target;
    if (!scatter(words, room, &task.each[0].words, stride, &task.world, &(u64){0}) ||
        !scatter(sources, room, &task.each[0].source, stride, &task.source_count, &bits) ||
        !scatter(targets, room, &task.each[0].target, stride, &task.target_count, &bits) ||
        !scatter(sizes, room, &task.each[0].bytes, stride, &(u32){0}, &(u64){0}))
        return NULL;
    task.flags |= bits % 16 ? 0 : ALIGNED;
    return as_bytes((char *)&task + sizeof task.out, offsetof(Task, each) + room * stride - sizeof task.out);
}

static PyObject *pack_messages(PyObject *Py_UNUSED(module), PyObject *args) {
    Messages call = {0};
    PyObject *words;
    u32 world;
    if (!PyArg_ParseTuple(args, "KKKKIIIbbbbbKKO!", &call.input, &call.output, &call.copy, &call.exposed,
                          &call.bytes, &call.aligned_bytes, &call.signature, &call.op, &call.rank, &call.root,
                          &call.spoils, &call.asks, &call.status, &call.timeout_ms, &PyTuple_Type, &words) ||
        !scatter(words, LOW_LATENCY_RANKS, call.words, sizeof call.words[0], &world, &(u64){0}))
        return NULL;
    if (call.rank >= world || call.bytes > LOW_LATENCY_ROOM(world))
        return PyErr_Format(PyExc_ValueError, "rank %d of %u cannot push %u bytes", call.rank, world,
                            call.bytes);
    call.own = call.words[call.rank];
    return as_bytes(&call, offsetof(Messages, words) + world * sizeof call.words[0]);
}

static PyObject *pack_signal(PyObject *Py_UNUSED(module), PyObject *args) {
    Signal signal = {0};
    const char *words;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "KKIIIIIpy#", &signal.status, &signal.timeout_ms, &signal.op, &signal.channel,
                          &signal.peer, &signal.rank, &signal.world, &signal.wary, &words, &size))
        return NULL;
    memcpy(signal.words, words, Py_MIN((size_t)size, sizeof signal.words));
    return as_bytes(&signal, sizeof signal);
}

static PyObject *pack_store(PyObject *Py_UNUSED(module), PyObject *args) {
    Store store = {0};
    return PyArg_ParseTuple(args, "KI", &store.word, &store.value) ? as_bytes(&store, sizeof store) : NULL;
}

static PyObject *pack_value(PyObject *Py_UNUSED(module), PyObject *args) {
    Value value = {0};
    if (!PyArg_ParseTuple(args, "KKK|KKK", &value.status, &value.word, &value.value, &value.senders,
                          &value.timeout_ms, &value.or_more))
        return NULL;
    return as_bytes(&value, sizeof value);
}

static PyObject *pack_ragged(PyObject *Py_UNUSED(module), PyObject *args) {
    Ragged call = {0};
    if (!PyArg_ParseTuple(args, "K(KKK)(KKK)KKKKKKKKKKppp", &call.out, &call.splits.start, &call.splits.pitch,
                          &call.splits.stride, &call.result.start, &call.result.pitch, &call.result.stride,
                          &call.header[RAGGED_OFFSET], &call.header[RAGGED_LENGTH], &call.header[RAGGED_ROOM],
                          &call.width, &call.experts, &call.runs, &call.align, &call.tables, &call.spans,
                          &call.refused, &call.combines, &call.publishes, &call.copies))
        return NULL;
    return as_bytes(&call, sizeof call);
}

PyMethodDef parameter_functions[] = {
    {"pack_task", pack_task, METH_VARARGS, NULL},
    {"pack_signal", pack_signal, METH_VARARGS, NULL},
    {"pack_store", pack_store, METH_VARARGS, NULL},
    {"pack_value", pack_value, METH_VARARGS, NULL},
    {"pack_messages", pack_messages, METH_VARARGS, NULL},
    {"pack_ragged", pack_ragged, METH_VARARGS, NULL},
    {0},
};
