#include "client.h"

void faulty(void) {
    open_library(argument, RTLD_LOCAL);
}

void right(void) {
    SAY("runtime version %d is not asked for anything", runtime_version());
    start(0);
    use_plain_memory();
}
