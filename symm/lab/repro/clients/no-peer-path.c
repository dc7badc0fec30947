#include "client.h"

/* One process stands for both ranks. */
static void map_on_gpu_1(void) {
    uint64_t handle, imported, address;
    int fd;
    check(create(&handle, DESCRIPTOR));
    MUST(cuMemExportToShareableHandle, 10020, &fd, handle, DESCRIPTOR, 0ul);
    start(1);
    MUST(cuMemImportFromShareableHandle, 10020, &imported, (intptr_t)fd, DESCRIPTOR);
    check(map(&address, imported, 1));
    use(address);
}

void faulty(void) {
    start(0);
    map_on_gpu_1();
}

void right(void) {
    int connected;
    start(0);
    MUST(cuDeviceCanAccessPeer, 4000, &connected, 1, 0);
    if (connected)
        map_on_gpu_1();
    else
        SAY("GPUs 0 and 1 have no peer path, so nothing is mapped");
}
