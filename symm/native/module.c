#include "control.h"

static int add_type(PyObject *module, PyType_Spec *spec) {
    PyObject *type = PyType_FromSpec(spec);
    int result = type ? PyModule_AddType(module, (PyTypeObject *)type) : -1;
    Py_XDECREF(type);
    return result;
}

static int populate(PyObject *module) {
    return add_type(module, &lease_spec) || add_type(module, &control_spec) || add_type(module, &gpu_spec) ||
                   PyModule_AddIntMacro(module, MAX_RANKS) || PyModule_AddIntMacro(module, CELLS) ||
                   PyModule_AddIntMacro(module, DOORBELL_ROWS) ||
                   PyModule_AddIntMacro(module, DOORBELL_CHANNELS) ||
                   PyModule_AddIntMacro(module, OP_BARRIER) || PyModule_AddIntMacro(module, OP_PUT) ||
                   PyModule_AddIntMacro(module, OP_WAIT) || PyModule_AddFunctions(module, hook_functions) ||
                   PyModule_AddIntConstant(module, "STATUS_SIZE", sizeof(KernelStatus))
               ? -1
               : 0;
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
