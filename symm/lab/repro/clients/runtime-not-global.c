#include "client.h"

static void load_runtime_as_the_program_does(void) {
    open_library(getenv("SYMM_LIBCUDART"), strcmp(argument, "local") ? RTLD_GLOBAL : RTLD_LOCAL);
}

void faulty(void) {
    load_runtime_as_the_program_does();
    if (!dlsym(RTLD_DEFAULT, "cudaGetDriverEntryPointByVersion"))
        exported(RTLD_DEFAULT, "cudaGetDriverEntryPoint");
}

void right(void) {
    load_runtime_as_the_program_does();
    start(0);
    use_plain_memory();
}
