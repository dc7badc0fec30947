#include "client.h"

static int count_devices(int *count) {
    return noted("cudaGetDeviceCount", ((int (*)(int *))exported(runtime(), "cudaGetDeviceCount"))(count));
}

/* Many test suites take this failure to mean "no GPU", skip everything and stay green. */
void faulty(void) {
    int count;
    check(count_devices(&count));
}

void right(void) {
    int count;
    if (!count_devices(&count)) {
        SAY("%d GPUs", count);
        return;
    }
    SAY("no GPU: %s", last_error());
    SAY("the runtime is version %d and the driver %d. Upgrade the driver, or use an older build",
        runtime_version(), driver_version());
}
