#include "client.h"

static void allocate(bool virtual) {
    struct allocation_properties properties = {.type = 1, .handle_types = DESCRIPTOR, .location = {1, 0}};
    size_t granularity;
    uint64_t handle, address;
    if (!virtual) {
        SAY("using cuMemAlloc");
        use_plain_memory();
        return;
    }
    MUST(cuMemGetAllocationGranularity, 10020, &granularity, &properties, 0);
    check(create(&handle, DESCRIPTOR));
    check(map(&address, handle, 0));
    use(address);
}

void faulty(void) {
    start(0);
    allocate(driver_version() >= 10020);
}

void right(void) {
    start(0);
    allocate(attribute(VMM_SUPPORTED));
}
