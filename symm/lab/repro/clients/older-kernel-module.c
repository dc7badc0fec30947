#include "client.h"

static int allocate_and_free(void) {
    uint64_t handle, address;
    check(create(&handle, DESCRIPTOR));
    check(map(&address, handle, 0));
    int result = CALL(cuMemUnmap, 10020, address, (size_t)GRANULE);
    MUST(cuMemRelease, 10020, handle);
    return result;
}

static const char *kernel_module(void) {
    static char version[80] = "unknown";
    void *nvml = open_library("libnvidia-ml.so.1", RTLD_LOCAL);
    if (!((int (*)(void))exported(nvml, "nvmlInit_v2"))())
        ((int (*)(char *, unsigned))exported(nvml, "nvmlSystemGetDriverVersion"))(version, sizeof version);
    return version;
}

/* The unmapping is in a destructor, which has no way to fail but this. */
void faulty(void) {
    start(0);
    if (driver_version() >= 12050 && allocate_and_free()) {
        SAY("%s", last_error());
        abort();
    }
}

void right(void) {
    start(0);
    if (allocate_and_free())
        SAY("using cuMemAlloc, with libcuda %d on kernel module %s: %s", driver_version(), kernel_module(),
            last_error());
    use_plain_memory();
}
