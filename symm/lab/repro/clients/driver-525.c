#include "client.h"

static void resolve(const char *name, unsigned version) {
    void *function = NULL;
    int status = -1;
    int (*get)(const char *, void **, unsigned, uint64_t, int *) =
        exported(runtime(), "cudaGetDriverEntryPointByVersion");
    int result = get(name, &function, version, 0, &status);
    if (!function)
        FAIL("no %s at version %u: result %d, status %d", name, version, result, status);
}

void faulty(void) {
    resolve("cuMemCreate", 12000);
    resolve("cuMulticastCreate", 12030);
}

void right(void) {
    uint64_t handle, address;
    SAY("driver version %d: multicast is %s", driver_version(),
        optional("cuMulticastCreate", 12010) ? "on" : "off");
    start(0);
    check(create(&handle, DESCRIPTOR));
    check(map(&address, handle, 0));
    use(address);
}
