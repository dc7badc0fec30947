#include "client.h"

void faulty(void) {
    by_runtime_version("cuMemAlloc");
    by_runtime_version("cuMulticastAddDevice");
    by_runtime_version("cuMulticastBindMem");
    by_runtime_version("cuMulticastCreate");
}

void right(void) {
    bool multicast = optional("cuMulticastAddDevice", 12010) && optional("cuMulticastBindMem", 12010) &&
                     optional("cuMulticastCreate", 12010);
    SAY("the multicast functions are %s", multicast ? "there" : "missing, so multicast is off");
    start(0);
    use_plain_memory();
}
