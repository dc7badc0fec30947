#include "client.h"

static void load(const char *version) {
    char ptx[256];
    void *module, *kernel;
    snprintf(ptx, sizeof ptx, ".version %s\n.target sm_80\n.address_size 64\n.visible .entry k() { ret; }\n",
             version);
    start(0);
    MUST(cuModuleLoadData, 2000, &module, ptx);
    MUST(cuModuleGetFunction, 2000, &kernel, module, "k");
    SAY("loaded a kernel from PTX %s", version);
}

/* What CUDA 12.8 writes. */
void faulty(void) {
    load("8.7");
}

void right(void) {
    load("8.0");
}
