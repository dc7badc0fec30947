#include "handle.h"
#include "replay.h"

#include "../kernels/ragged.h"

#include <stddef.h>

#include <stddef.h>

static int add_type(PyObject *module, PyType_Spec *spec) {
    PyObject *type = PyType_FromSpec(spec);
    int result = type ? PyModule_AddType(module, (PyTypeObject *)type) : -1;
    Py_XDECREF(type);
    return result;
}

static int keep_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type) {
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type ? PyModule_AddType(module, *type) : -1;
}

static int add_table(PyObject *module, const char *name, PyObject *table) {
    int result = PyModule_AddObjectRef(module, name, table);
    Py_XDECREF(table);
    return result;
}

#define CONSTANT(name) {#name, name}

static const struct {
    const char *name;
    long value;
} constants[] = {
    CONSTANT(MAX_RANKS),
    CONSTANT(REFMASKS),
    CONSTANT(LINE),
    CONSTANT(CALL_BYTES),
    CONSTANT(MAILBOX_BYTES),
    CONSTANT(DOORBELL_ROWS),
    CONSTANT(DOORBELL_CHANNELS),
    CONSTANT(TASK_THREADS),
    CONSTANT(CHECKING_THREADS),
    CONSTANT(CLOSES),
    CONSTANT(RESENT),
    CONSTANT(LOW_LATENCY_RANKS),
    CONSTANT(INBOXES_SIZE),
    CONSTANT(OP_BARRIER),
    CONSTANT(OP_PUT),
    CONSTANT(OP_WAIT),
    CONSTANT(OP_NO_CHANNEL),
    CONSTANT(OP_NO_RANK),
    CONSTANT(REDUCE_SUM),
    CONSTANT(REDUCE_AVG),
    CONSTANT(REDUCE_MIN),
    CONSTANT(REDUCE_MAX),
    CONSTANT(DTYPE_HALF),
    CONSTANT(DTYPE_BFLOAT),
    CONSTANT(DTYPE_FLOAT),
    CONSTANT(DTYPE_DOUBLE),
    CONSTANT(DTYPE_INT32),
    CONSTANT(DTYPE_INT64),
    CONSTANT(DTYPE_BYTES),
    CONSTANT(BARRIER_BEFORE),
    CONSTANT(BARRIER_AFTER),
    CONSTANT(ARRIVE_EARLY),
    CONSTANT(SPOILS_TARGETS),
    CONSTANT(CHECK_ONLY),
    CONSTANT(RAGGED_HEADER),
    CONSTANT(STEP_HOST),
    CONSTANT(STEP_LAUNCH),
    CONSTANT(STEP_COPY),
    CONSTANT(STEP_DOORBELLS),
    CONSTANT(EAGER),
    CONSTANT(CAPTURED),
    CONSTANT(ALWAYS),
    CONSTANT(ALIGNMENT),
    CONSTANT(SLOTS),
    CONSTANT(NO_RESULT),
    CONSTANT(NEW_TENSOR),
    {"STATUS_SIZE", sizeof(Status)},
    {"STATUS_STOP", offsetof(Status, stop)},
    {"STATUS_FAILED", offsetof(Status, failed)},
    {"STATUS_GAVE_UP", offsetof(Status, gave_up)},
    {"STATUS_TOLD", offsetof(Status, told)},
    {"STATUS_DEAD", offsetof(Status, dead)},
    {"STATUS_OP", offsetof(Status, op)},
    {"STATUS_CHANNEL", offsetof(Status, channel)},
    {"STATUS_MISSING", offsetof(Status, missing)},
    {"STATUS_TIMEOUT_MS", offsetof(Status, timeout_ms)},
    {"STATUS_ALARM", offsetof(Status, alarm)},
    {"SPAN_SIZE", sizeof(Span)},
    {"SYNC_WORDS_SIZE", sizeof(SyncWords)},
};

static int populate(PyObject *module) {
    for (size_t i = 0; i < sizeof constants / sizeof constants[0]; i++)
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value))
            return -1;
    bool failed = keep_type(module, &lease_spec, &lease_type) || keep_type(module, &pool_spec, &pool_type) ||
                  keep_type(module, &block_spec, &block_type) || add_type(module, &control_spec) ||
                  add_type(module, &gpu_spec) || PyModule_AddFunctions(module, hook_functions) ||
                  PyModule_AddFunctions(module, parameter_functions) ||
                  PyModule_AddFunctions(module, wrap_functions) ||
                  PyModule_AddFunctions(module, collective_functions) ||
                  PyModule_AddFunctions(module, notice_functions);
    failed =
        failed || keep_type(module, &plan_spec, &plan_type) || keep_type(module, &lane_spec, &lane_type) ||
        keep_type(module, &replay_spec, &replay_type) || add_type(module, &front_spec) ||
        add_type(module, &method_front_spec) || keep_type(module, &handle_spec, &handle_type) ||
        PyModule_AddFunctions(module, tensor_functions) || PyModule_AddFunctions(module, replay_functions) ||
        add_table(module, "HOST_STEPS", list_host_steps()) ||
        add_table(module, "WARM", list_warm_functions());
    return failed ? -1 : 0;
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, populate}, {0, NULL}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "symm._native",
    .m_methods = memory_functions,
    .m_slots = slots,
};

PyMODINIT_FUNC PyInit__native(void) {
    return PyModuleDef_Init(&definition);
}
