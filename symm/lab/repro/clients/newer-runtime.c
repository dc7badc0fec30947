#include "client.h"

static void get_device(int (*function)(int *, int)) {
    int device = -1;
    MUST(cuInit, 2000, 0);
    check(noted("cuDeviceGet", function(&device, 0)));
    SAY("cuDeviceGet gave device %d, with runtime %d on driver %d", device, runtime_version(),
        driver_version());
}

void faulty(void) {
    get_device(by_runtime_version("cuDeviceGet"));
}

void right(void) {
    get_device(required("cuDeviceGet", 2000));
}
