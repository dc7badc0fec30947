#include "client.h"

static void allocate(int handle_type) {
    uint64_t handle, address;
    check(create(&handle, handle_type));
    check(map(&address, handle, 0));
    use(address);
}

static bool fabric_works(void) {
    uint64_t handle, imported;
    char name[64];
    if (create(&handle, FABRIC))
        return false;
    bool works = !CALL(cuMemExportToShareableHandle, 10020, name, handle, FABRIC, 0ul) &&
                 !CALL(cuMemImportFromShareableHandle, 10020, &imported, name, FABRIC);
    if (works)
        MUST(cuMemRelease, 10020, imported);
    MUST(cuMemRelease, 10020, handle);
    return works;
}

void faulty(void) {
    start(0);
    allocate(attribute(FABRIC_SUPPORTED) ? FABRIC : DESCRIPTOR);
}

void right(void) {
    start(0);
    bool fabric = fabric_works();
    if (!fabric)
        SAY("using descriptors: %s", last_error());
    allocate(fabric ? FABRIC : DESCRIPTOR);
}
