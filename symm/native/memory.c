/* Raw memory: shared mappings, ordered stores, and DLPack capsules that describe an address. */
#include "native.h"

#include <stdatomic.h>
#include <sys/mman.h>

/* DLPack's DLManagedTensor, with the shape stored behind it. */
typedef struct Managed {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
    void *context;
    void (*deleter)(struct Managed *);
    int64_t sizes[];
} Managed;

static void free_managed(Managed *managed) {
    free(managed);
}

static void free_unused_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor"))
        free(PyCapsule_GetPointer(capsule, "dltensor"));
}

static PyObject *dlpack(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned long long address;
    PyObject *sizes;
    unsigned char code, itemsize;
    int device_type, device_id;
    if (!PyArg_ParseTuple(args, "KO!bb(ii)", &address, &PyTuple_Type, &sizes, &code, &itemsize, &device_type,
                          &device_id))
        return NULL;
    Py_ssize_t ndim = PyTuple_Size(sizes);
    Managed *managed = malloc(sizeof(Managed) + ndim * sizeof(int64_t));
    if (!managed)
        return PyErr_NoMemory();
    *managed =
        (Managed){POINTER(address), device_type, device_id, (int32_t)ndim, code,        8 * itemsize, 1,
                  managed->sizes,   NULL,        0,         NULL,          free_managed};
    for (Py_ssize_t i = 0; i < ndim && !PyErr_Occurred(); i++)
        managed->sizes[i] = PyLong_AsLongLong(PyTuple_GetItem(sizes, i));
    PyObject *capsule = PyErr_Occurred() ? NULL : PyCapsule_New(managed, "dltensor", free_unused_capsule);
    if (!capsule)
        free(managed);
    return capsule;
}

/* Python's mmap keeps a duplicate of the descriptor for as long as the mapping lives. */
static PyObject *map_shared(PyObject *Py_UNUSED(module), PyObject *args) {
    int fd;
    unsigned long long size;
    if (!PyArg_ParseTuple(args, "iK", &fd, &size))
        return NULL;
    void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return address == MAP_FAILED ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromVoidPtr(address);
}

static PyObject *unmap(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned long long address, size;
    if (!PyArg_ParseTuple(args, "KK", &address, &size))
        return NULL;
    return munmap(POINTER(address), size) ? PyErr_SetFromErrno(PyExc_OSError) : Py_NewRef(Py_None);
}

static PyObject *discard(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned long long address, size;
    if (!PyArg_ParseTuple(args, "KK", &address, &size))
        return NULL;
    madvise(POINTER(address), size,
            MADV_REMOVE); /* Where that is not supported, the last unmapping does it. */
    Py_RETURN_NONE;
}

/* A peer that reads one of these words also sees everything that this thread wrote before. */
static PyObject *fill32(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned long long address, count;
    unsigned int value;
    if (!PyArg_ParseTuple(args, "KIK", &address, &value, &count))
        return NULL;
    _Atomic uint32_t *words = POINTER(address);
    atomic_thread_fence(memory_order_release);
    for (size_t i = 0; i < count; i++)
        atomic_store_explicit(&words[i], value, memory_order_relaxed);
    Py_RETURN_NONE;
}

PyMethodDef memory_functions[] = {
    {"dlpack", dlpack, METH_VARARGS, NULL}, {"map_shared", map_shared, METH_VARARGS, NULL},
    {"unmap", unmap, METH_VARARGS, NULL},   {"discard", discard, METH_VARARGS, NULL},
    {"fill32", fill32, METH_VARARGS, NULL}, {0},
};
