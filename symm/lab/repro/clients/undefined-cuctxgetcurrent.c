#include "client.h"

void faulty(void) {
    /* A driver that is loaded locally lends its symbols only to modules that name it as a dependency. */
    driver();
    open_library(argument, RTLD_LOCAL);
}

void right(void) {
    void *context = NULL;
    start(0);
    if (optional("cuCtxGetCurrent", 4000)) {
        MUST(cuCtxGetCurrent, 4000, &context);
        SAY("cuCtxGetCurrent gave %s", context ? "the context" : "no context");
    } else {
        SAY("this driver has no cuCtxGetCurrent, so what needs it is off");
    }
    use_plain_memory();
}
