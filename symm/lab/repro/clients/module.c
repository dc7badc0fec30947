/* A module that imports SYMBOL directly, as one does that calls a function from NVIDIA's headers. */
extern int SYMBOL();

int module_call(void *first) {
    return SYMBOL(first);
}
