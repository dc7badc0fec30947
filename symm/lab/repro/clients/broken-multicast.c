#include "client.h"

/* One process stands for both ranks. */
static int bind_multicast(uint64_t memory) {
    struct multicast_properties properties = {.devices = 2, .size = GRANULE, .handle_types = DESCRIPTOR};
    uint64_t object;
    int result = CALL(cuMulticastCreate, 12010, &object, &properties);
    if (result)
        return result;
    for (int device = 0; device < 2 && !result; device++)
        result = CALL(cuMulticastAddDevice, 12010, object, device);
    if (!result)
        result = CALL(cuMulticastBindMem, 12010, object, 0ul, memory, 0ul, (size_t)GRANULE, 0ul);
    if (result)
        MUST(cuMemRelease, 10020, object);
    return result;
}

void faulty(void) {
    uint64_t memory;
    start(0);
    check(create(&memory, DESCRIPTOR));
    check(bind_multicast(memory));
}

void right(void) {
    uint64_t memory, address;
    start(0);
    check(create(&memory, DESCRIPTOR));
    if (!attribute(MULTICAST_SUPPORTED))
        SAY("using unicast: the attribute is 0");
    else if (bind_multicast(memory))
        SAY("using unicast: %s", last_error());
    check(map(&address, memory, 0));
    use(address);
}
